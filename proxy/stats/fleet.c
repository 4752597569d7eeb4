#include "proxy/stats/fleet.h"

#include <utlist.h>

#define REMEMBERED (7 * (24 * HOUR))
/* Of the pool for tables, for all workers together. */
#define SHARE_DIVISOR 8
#define CURRENT_FORMAT 2

const char *protection_name(enum protection protection)
{
	static const char *const names[PROTECTION_COUNT] = {
	    [RULE_MESSAGE_ID] = "message.id",     [PROTECTION_BROKER_RETRIES] = "broker-retries",
	    [PROTECTION_OBSERVE] = "observe",     [PROTECTION_TRANSACTION] = "transaction",
	    [PROTECTION_OWN] = "own-producer-id", [PROTECTION_DEGRADED] = "degraded"};

	return names[protection] ? names[protection] : match_level_names[protection];
}

void fleet_init(struct fleet *fleet, const struct proxy_config *config)
{
	*fleet = (struct fleet){.size_limit = memory_size(POOL_TABLES) / SHARE_DIVISOR /
	                                      (size_t)config->threads};
}

void fleet_free(struct fleet *fleet)
{
	memory_refund(POOL_TABLES, fleet->size);
	HASH_DESTROY(fleet->profiles, free);
}

static size_t profile_size(struct span name)
{
	return sizeof(struct profile) + name.len;
}

static void forget_oldest(struct fleet *fleet)
{
	struct profile *profile = fleet->idle;

	DL_DELETE(fleet->idle, profile);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that an idle one is in the table */
	HASH_DEL(fleet->profiles, profile);
	fleet->size -= profile_size(profile->name);
	memory_refund(POOL_TABLES, profile_size(profile->name));
	free(profile);
}

static struct profile *enrol(struct fleet *fleet, struct span name)
{
	size_t size = profile_size(name);

	while (fleet->idle && fleet->size + size > fleet->size_limit)
		forget_oldest(fleet);
	if (fleet->size + size > fleet->size_limit)
		return &fleet->unlisted;

	struct profile *profile = profile_copy(&(struct profile){.name = name});
	HASH_ADD_KEYPTR(hh, fleet->profiles, profile->name.data, (unsigned)name.len, profile);
	fleet->size += size;
	memory_charge(POOL_TABLES, size);
	return profile;
}

struct profile *fleet_hold(struct fleet *fleet, struct span name)
{
	struct profile *profile;

	HASH_FIND(hh, fleet->profiles, name.data, (unsigned)name.len, profile);
	if (!profile)
		profile = enrol(fleet, name);
	else if (profile->holders == 0)
		DL_DELETE(fleet->idle, profile);
	profile->holders++;
	profile->seen_at = clock_now();
	return profile;
}

void fleet_release(struct fleet *fleet, struct profile *profile)
{
	if (--profile->holders == 0 && profile != &fleet->unlisted)
		DL_APPEND(fleet->idle, profile);
}

void fleet_tidy(struct fleet *fleet, msec now)
{
	while (fleet->idle && now - fleet->idle->seen_at > REMEMBERED)
		forget_oldest(fleet);
}

void fleet_outdate(struct fleet *fleet)
{
	for (struct profile *profile = fleet->profiles; profile; profile = profile->hh.next)
		profile->outdated = true;
}

void profile_note_request(struct profile *profile, const struct request_header *header, msec now)
{
	profile->versions[header->key] |= (uint16_t)(1U << MIN(header->version, 15));
	profile->seen_at = now;
}

/* A client writes one format, so the first partition tells it. */
void profile_note_produce(struct profile *profile, const struct produce_request *request)
{
	const struct produce_topic *first = request->topics.items;
	int magic = request->topics.count > 0 && first->partitions.count > 0
	                ? records_magic(first->partitions.items->records)
	                : -1;

	if (magic >= 0 && magic <= CURRENT_FORMAT)
		profile->formats |= (uint8_t)(1U << magic);
	if (request->acks >= ACKS_ALL && request->acks <= 1)
		profile->acks |= (uint8_t)(1U << (request->acks + 1));
}

void profile_note_protection(struct profile *profile, enum protection protection)
{
	profile->protections = (profile->outdated ? 0 : profile->protections) | 1U << protection;
	profile->outdated = false;
}

unsigned profile_refused_versions(const struct profile *profile, int16_t key)
{
	unsigned sent = profile->versions[key];

	return sent ? sent & ((1U << api_find(key)->modern_since) - 1) : 0;
}

unsigned profile_refused_formats(const struct profile *profile)
{
	return profile->formats & ((1U << CURRENT_FORMAT) - 1);
}

bool profile_needs_proxy(const struct profile *profile)
{
	unsigned refused = profile_refused_formats(profile);

	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++)
		refused |= profile_refused_versions(profile, key);
	return refused;
}

struct profile *profile_copy(const struct profile *profile)
{
	struct profile *copy = xcalloc(1, profile_size(profile->name));

	*copy = *profile;
	copy->name.data = memcpy(copy + 1, profile->name.data, profile->name.len);
	return copy;
}
