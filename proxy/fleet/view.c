#include "proxy/core/record/client_key.h"
#include "proxy/fleet/fleet.h"

/* A member counts as reachable again if nobody has failed to reach it for this long. */
#define FAILURE_LASTS MINUTE

void fleet_view_free(struct fleet_view *view)
{
	if (!view)
		return;
	free(view->shards.items);
	free(view->members.items);
	free(view);
}

bool fleet_view_has_member(const struct fleet_view *view, int64_t instance)
{
	EACH(member, view->members) {
		if (member->instance == instance)
			return true;
	}
	return false;
}

struct uuid fleet_client_hash(const struct fleet *fleet, struct span client_key)
{
	XXH128_canonical_t hash;
	struct uuid client;

	XXH128_canonicalFromHash(
	    &hash, XXH3_128bits_withSeed(client_key.data, client_key.len, fleet->key.seed));
	memcpy(client.bytes, hash.digest, sizeof(client.bytes));
	return client;
}

uint32_t fleet_shard_hash(const struct fleet *fleet, struct span client_key)
{
	size_t len = client_key_host(client_key).len;

	return (uint32_t)XXH3_64bits_withSeed(client_key.data, len, fleet->key.seed);
}

bool fleet_has_lease(const struct fleet *fleet, int shard, msec now)
{
	return now < fleet->shards.items[shard].lease_until;
}

bool fleet_has_stalled(const struct fleet *fleet, msec now)
{
	return fleet_is_late(fleet, now) ||
	       (fleet->stalled_at && now - fleet->stalled_at < SILENCE);
}

bool fleet_is_cut_off(const struct fleet *fleet, msec now)
{
	return now < fleet->cut_off_until;
}

int fleet_count_relayed(struct fleet *fleet, int shard, int change)
{
	return atomic_fetch_add(&fleet->shards.items[shard].relayed_sessions, change) + change;
}

void fleet_count_write(struct fleet *fleet, int shard)
{
	atomic_fetch_add_explicit(&fleet->shards.items[shard].writes, 1, memory_order_relaxed);
}

static void take_claim(void *argument)
{
	struct claim_request *request = argument;
	struct fleet *fleet = request->worker->fleet;

	if (fleet->stopped)
		free(request);
	else
		shard_claim(&fleet->shards.items[request->shard], request);
}

void fleet_claim(struct claim_request *request)
{
	loop_post(request->worker->fleet->setup.upstream.loop, take_claim, request);
}

struct done_report {
	struct fleet *fleet;
	int shard;
	uint64_t view_serial;
};

static void take_report(void *argument)
{
	struct done_report *report = argument;

	if (!report->fleet->stopped)
		shard_note_done(&report->fleet->shards.items[report->shard], report->view_serial);
	free(report);
}

void fleet_report_done(struct fleet_worker *worker, int shard, uint64_t view_serial)
{
	struct done_report *report = xcalloc(1, sizeof(*report));

	*report = (struct done_report){worker->fleet, shard, view_serial};
	loop_post(worker->fleet->setup.upstream.loop, take_report, report);
}

/* The caller has the lock. */
static struct unreachable_member *find_unreachable(struct fleet *fleet, int64_t instance)
{
	EACH(member, fleet->unreachable) {
		if (member->instance == instance)
			return member;
	}
	return NULL;
}

static struct unreachable_member *add_unreachable(struct fleet *fleet, int64_t instance)
{
	size_t index = (size_t)fleet->unreachable.count++;

	fleet->unreachable.items = must(
	    reallocarray(fleet->unreachable.items, index + 1, sizeof(struct unreachable_member)));
	fleet->unreachable.items[index] = (struct unreachable_member){.instance = instance};
	return &fleet->unreachable.items[index];
}

msec fleet_note_attempt(struct fleet *fleet, int64_t instance, bool has_failed, msec now)
{
	pthread_mutex_lock(&fleet->lock);

	struct unreachable_member *known = find_unreachable(fleet, instance);
	if (has_failed && !known)
		known = add_unreachable(fleet, instance);
	if (known && now - known->until >= FAILURE_LASTS)
		known->since = now;
	if (known)
		known->until = has_failed ? now : 0;

	msec since = known && has_failed ? known->since : NEVER;
	pthread_mutex_unlock(&fleet->lock);
	return since;
}

void fleet_forget_attempts(struct fleet *fleet)
{
	int kept = 0;

	pthread_mutex_lock(&fleet->lock);
	EACH(member, fleet->unreachable) {
		if (shard_map_find(&fleet->map, member->instance) != NO_MEMBER)
			fleet->unreachable.items[kept++] = *member;
	}
	fleet->unreachable.count = kept;
	pthread_mutex_unlock(&fleet->lock);
}

bool fleet_reaches(struct fleet *fleet, const struct member_info *member, msec now)
{
	pthread_mutex_lock(&fleet->lock);

	const struct unreachable_member *known = find_unreachable(fleet, member->instance);
	bool reaches = !known || now - known->until >= FAILURE_LASTS;
	pthread_mutex_unlock(&fleet->lock);
	return reaches;
}
