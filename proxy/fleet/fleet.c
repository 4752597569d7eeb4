#include "proxy/fleet/fleet.h"

#include "config.h"
#include "proxy/auth/keyring.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/config/fleet.h"

#define TICKS_PER_TIMEOUT 16
#define CUT_OFF "the fleet goes on without this instance, which does not reach its coordinator"
#define HOT_SHARD_PERCENT 90
#define HOT_SHARD_WRITES_MIN 1000

void fleet_wake(struct fleet *fleet)
{
	timer_fire_now(&fleet->timer);
}

struct member_info fleet_own_info(const struct fleet *fleet, int32_t *shards)
{
	const struct config *config = config_latest(fleet->setup.config);
	const struct address *address = &fleet_settings(fleet)->advertised;
	struct member_info info = {.instance = fleet->instance,
	                           .host = span_of(address->host),
	                           .port = address->port,
	                           .admin_port = config->proxy.admin.port,
	                           .release = span_of(PACKAGE_VERSION),
	                           .secret = fleet->key.tag,
	                           .settings = fleet->digest,
	                           .draining = fleet->draining,
	                           .shard_count = fleet->shards.count ? fleet->shards.count
	                                                              : fleet->topic.partitions,
	                           .generation = fleet->generation,
	                           .shards = {shards, 0}};

	EACH(shard, fleet->shards) {
		if (shard->role != SHARD_ELSEWHERE)
			shards[info.shards.count++] = shard->index;
	}
	return info;
}

/* --- Maps --- */

bool fleet_settings_differ(const struct fleet *fleet, const struct member_info *member)
{
	return member->secret != fleet->key.tag || member->settings != fleet->digest;
}

static void warn_of_members(const struct fleet *fleet)
{
	const struct address *own = &fleet_settings(fleet)->advertised;

	EACH(member, fleet->map.members) {
		struct address address = member_info_address(member);
		struct address_text text = address_format(address.host, address.port);

		if (member->instance == fleet->instance)
			continue;
		if (address_equal(&address, own))
			log_error(
			    "another member of the fleet has the address %s too; give each its own "
			    "advertised.host",
			    text.text);
		else if (member->secret != fleet->key.tag)
			log_error("member %s of the fleet has another secret", text.text);
		else if (fleet_settings_differ(fleet, member))
			log_warning(
			    "member %s of the fleet has other settings for listeners, topics or "
			    "groups, so clients are treated by their home's",
			    text.text);
	}
}

static void make_shards(struct fleet *fleet, int count)
{
	fleet->shards.items = xcalloc((size_t)count, sizeof(struct shard));
	fleet->shards.count = count;
	for (int i = 0; i < count; i++) {
		fleet->shards.items[i].fleet = fleet;
		fleet->shards.items[i].index = i;
	}
}

int fleet_own_shards(const struct fleet *fleet)
{
	int count = 0;

	EACH(shard, fleet->shards)
		count += shard->role != SHARD_ELSEWHERE;
	return count;
}

/* The leader's secret may not be the one that counts, so this goes by who has the shards. */
static const char *find_misfit(const struct fleet *fleet, const struct shard_map *map)
{
	int home = map->shards.items->home;

	if (fleet->shards.count > 0 && map->shards.count != fleet->shards.count)
		return "the fleet has another number of shards now; restart this instance";
	if (home != NO_MEMBER && map->members.items[home].secret != fleet->key.tag)
		return "this instance has another secret than the fleet";
	return shard_map_find(map, fleet->instance) == NO_MEMBER
	           ? "the fleet's leader has left this instance out; see its log"
	           : NULL;
}

static void drop_map(struct fleet *fleet, struct shard_map *map)
{
	log_error("%s", fleet->misfit);
	shard_map_free(map);
	fleet->own_index = NO_MEMBER;
	EACH(place, fleet->map.shards)
		*place = (struct shard_place){NO_MEMBER, NO_MEMBER};
	EACH(shard, fleet->shards)
		shard_follow_map(shard, false, clock_now());
}

void fleet_take_map(struct fleet *fleet, struct shard_map *map, int32_t generation, bool was_out)
{
	bool is_first = fleet->shards.count == 0;

	fleet->view_is_stale = true;
	fleet->cut_off_until = 0;
	if ((fleet->misfit = find_misfit(fleet, map))) {
		drop_map(fleet, map);
		return;
	}
	if (is_first)
		make_shards(fleet, map->shards.count);
	shard_map_free(&fleet->map);
	fleet->map = *map;
	fleet->generation = generation;
	fleet->own_index = shard_map_find(map, fleet->instance);
	EACH(shard, fleet->shards)
		shard_follow_map(shard, was_out, clock_now());
	log_info("the fleet has %d member%s in generation %d, and %d of its %d shards are here",
	         map->members.count, map->members.count == 1 ? "" : "s", generation,
	         fleet_own_shards(fleet), fleet->shards.count);
	warn_of_members(fleet);
	fleet_forget_attempts(fleet);
	if (is_first)
		fleet->setup.joined(fleet->setup.owner);
}

/* The verdict lapses, so that the instance serves its clients again if the others die too. */
void fleet_note_cut_off(struct fleet *fleet, msec now)
{
	bool is_known = fleet_is_cut_off(fleet, now);

	fleet->cut_off_until = now + fleet_settings(fleet)->session_timeout;
	if (is_known)
		return;
	log_error(CUT_OFF "; its clients are sent away");
	fleet->view_is_stale = fleet->has_released = true;
	EACH(place, fleet->map.shards) {
		if (place->home == fleet->own_index)
			*place = (struct shard_place){NO_MEMBER, NO_MEMBER};
	}
	EACH(shard, fleet->shards)
		shard_follow_map(shard, false, now);
}

static struct fleet_view *view_new(const struct fleet *fleet, struct fleet_worker *worker)
{
	struct fleet_view *view = xcalloc(1, sizeof(*view));

	*view = (struct fleet_view){
	    .worker = worker,
	    .serial = fleet->view_serial,
	    .generation = fleet->generation,
	    .shards = {xcalloc((size_t)fleet->shards.count + 1, sizeof(struct shard_view))},
	    .members = {xcalloc((size_t)fleet->map.members.count + 1, sizeof(struct member_view))}};
	EACH(member, fleet->map.members)
		view->members.items[view->members.count++] =
		    (struct member_view){member->instance, member_info_address(member)};
	EACH(shard, fleet->shards) {
		int home = fleet->map.shards.items[shard->index].home;

		view->shards.items[view->shards.count++] =
		    (struct shard_view){shard->role, shard->tenure, shard->released,
		                        home == fleet->own_index ? NO_MEMBER : home};
	}
	return view;
}

static void send_views(struct fleet *fleet)
{
	fleet->view_is_stale = false;
	fleet->view_serial++;
	EACH(worker, fleet->workers)
		loop_post((*worker)->loop, (*worker)->take_view, view_new(fleet, *worker));
}

/* --- Steps --- */

static bool expects_change(const struct fleet *fleet)
{
	EACH(place, fleet->map.shards) {
		if (place->home != place->next)
			return true;
	}
	return false;
}

static void halve_writes(struct fleet *fleet, msec now)
{
	if (now - fleet->halved_at < MINUTE)
		return;
	fleet->halved_at = now;
	EACH(shard, fleet->shards)
		shard->writes = shard->writes / 2;
}

static void on_metadata(void *owner, const char *error)
{
	struct fleet *fleet = owner;
	msec now = clock_now();

	if (error)
		return;
	if (now - fleet->reached_at >= fleet_settings(fleet)->session_timeout / 2)
		fleet->reached_since = now;
	fleet->reached_at = now;
}

static void step(void *argument)
{
	struct fleet *fleet = argument;
	msec now = clock_now(), tick = fleet_settings(fleet)->session_timeout / TICKS_PER_TIMEOUT;

	if (!fleet->started)
		return;
	if (fleet_is_late(fleet, now))
		fleet->stalled_at = now;
	fleet->step_due = now + tick;
	fleet->lacks_proof = false;
	timer_set(&fleet->timer, now + tick);
	timer_set(&fleet->timer, fleet_topic_step(&fleet->topic, now));
	inquiry_step(&fleet->inquiry, now);
	EACH(shard, fleet->shards)
		timer_set(&fleet->timer, shard_step(shard, now));
	if (fleet->lacks_proof && now - fleet->reached_at >= tick)
		metadata_cache_refresh(fleet->setup.upstream.metadata_cache);
	if (fleet->has_released)
		membership_rejoin(&fleet->membership);
	fleet->has_released = false;
	if (fleet->topic.partitions > 0)
		timer_set(&fleet->timer,
		          membership_step(&fleet->membership, expects_change(fleet), now));
	if (fleet->view_is_stale)
		send_views(fleet);
	halve_writes(fleet, now);
}

/* --- Start and end --- */

struct fleet *fleet_new(const struct fleet_setup *setup, struct reason *why)
{
	char *secret = keyring_fleet_secret(&setup->config->fleet, why);

	if (!secret)
		return NULL;

	struct fleet *fleet = xcalloc(1, sizeof(*fleet));
	struct upstream *upstream = &fleet->setup.upstream;

	fleet->setup = *setup;
	fleet->instance = (int64_t)random_seed();
	fleet->digest = (int64_t)fleet_config_digest(setup->config);
	fleet->own_index = NO_MEMBER;
	fleet->topic = (struct fleet_topic){upstream, &fleet->timer, .is_wanted = true};
	fleet->membership.fleet = fleet->inquiry.fleet = fleet;
	fleet_key_init(&fleet->key, secret, setup->config->fleet.name);
	free_secret(secret);
	pthread_mutex_init(&fleet->lock, NULL);
	upstream->metadata_cache = metadata_cache_new(upstream, on_metadata, fleet);
	timer_init(&fleet->timer, upstream->loop, step, fleet);
	return fleet;
}

void fleet_add_worker(struct fleet *fleet, struct fleet_worker *worker)
{
	fleet->workers.items = must(reallocarray(
	    fleet->workers.items, (size_t)fleet->workers.count + 1, sizeof(struct fleet_worker *)));
	fleet->workers.items[fleet->workers.count++] = worker;
	worker->fleet = fleet;
}

void fleet_start(struct fleet *fleet)
{
	fleet->started = true;
	fleet_wake(fleet);
}

void fleet_renew(struct fleet *fleet)
{
	int64_t digest = (int64_t)fleet_config_digest(config_latest(fleet->setup.config));

	upstream_renew(&fleet->setup.upstream);
	if (digest != fleet->digest)
		membership_rejoin(&fleet->membership);
	fleet->digest = digest;
}

void fleet_drain(struct fleet *fleet)
{
	fleet->draining = true;
	membership_rejoin(&fleet->membership);
}

/* A rebalance that waits for a dead member takes up to session.timeout. */
static bool is_in_touch(const struct fleet *fleet, msec now)
{
	return fleet->own_index != NO_MEMBER &&
	       now - fleet->membership.heard_at < fleet_settings(fleet)->session_timeout * 3 / 2;
}

bool fleet_is_moving_out(const struct fleet *fleet, msec now)
{
	bool has_taker = false, has_shards = false;

	EACH(member, fleet->map.members)
		has_taker |= member->instance != fleet->instance && !member->draining &&
		             member->secret == fleet->key.tag;
	EACH(place, fleet->map.shards)
		has_shards |= place->home == fleet->own_index;
	return has_taker && has_shards && is_in_touch(fleet, now);
}

bool fleet_leave(struct fleet *fleet)
{
	return membership_leave(&fleet->membership);
}

void fleet_free(struct fleet *fleet)
{
	if (!fleet)
		return;

	struct upstream *upstream = &fleet->setup.upstream;
	fleet->stopped = true;
	loop_deliver(upstream->loop);
	EACH(shard, fleet->shards)
		shard_log_close(&shard->log);
	membership_free(&fleet->membership);
	inquiry_end(&fleet->inquiry);
	fleet_topic_close(&fleet->topic);
	coordinators_free(upstream);
	partition_requests_free(upstream);
	metadata_cache_free(upstream->metadata_cache);
	timer_free(&fleet->timer);
	shard_map_free(&fleet->map);
	fleet_key_free(&fleet->key);
	pthread_mutex_destroy(&fleet->lock);
	free(fleet->shards.items);
	free(fleet->workers.items);
	free(fleet->unreachable.items);
	free(fleet);
}

/* --- Status --- */

/*
 * The coordinator's silence alone does not count. It may be silent for all instances, and each can
 * still serve the shards that it has, and relay the others.
 */
const char *fleet_unready(const struct fleet *fleet)
{
	if (fleet->misfit)
		return fleet->misfit;
	if (fleet_is_cut_off(fleet, clock_now()))
		return CUT_OFF;
	return fleet->shards.count == 0 ? "the fleet is not joined" : NULL;
}

const char *fleet_trouble(const struct fleet *fleet, msec now)
{
	if (fleet->misfit)
		return fleet->misfit;
	if (fleet_is_cut_off(fleet, now))
		return CUT_OFF;
	if (*fleet->topic.trouble.text)
		return fleet->topic.trouble.text;
	if (*fleet->membership.trouble.text)
		return fleet->membership.trouble.text;
	return is_in_touch(fleet, now) ? NULL : "does not hear from its coordinator";
}

int fleet_hot_shard(const struct fleet *fleet)
{
	uint64_t total = 0;

	EACH(shard, fleet->shards)
		total += shard->writes;
	EACH(shard, fleet->shards) {
		if (fleet->map.members.count > 1 && total >= HOT_SHARD_WRITES_MIN &&
		    shard->writes * 100 >= total * HOT_SHARD_PERCENT)
			return shard->index;
	}
	return -1;
}
