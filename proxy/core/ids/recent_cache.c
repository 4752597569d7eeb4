#include "proxy/core/ids/recent_cache.h"

#include <stdlib.h>
#include <string.h>

#define SETS ((size_t)1 << 15)
#define WAYS 16

/* The newest entry comes first. */
struct recent_set {
	struct {
		uint32_t tag, connection;
	} ways[WAYS];
};

void recent_init(struct recent *recent)
{
	recent->sets = xcalloc(SETS, sizeof(*recent->sets));
}

void recent_free(struct recent *recent)
{
	free(recent->sets);
}

static struct recent_set *set_of(const struct recent *recent, uint64_t hash)
{
	return &recent->sets[(hash >> 32) % SETS];
}

/* Returns the last way if the hash has none. */
static size_t way_of(const struct recent_set *set, uint64_t hash)
{
	size_t way = 0;

	while (way < WAYS - 1 && set->ways[way].tag != (uint32_t)hash)
		way++;
	return way;
}

void recent_prefetch(const struct recent *recent, uint64_t hash)
{
	for (size_t at = 0; at <= sizeof(struct recent_set); at += 64)
		__builtin_prefetch((const uint8_t *)set_of(recent, hash) + at);
}

void recent_put(struct recent *recent, uint64_t hash, int64_t connection)
{
	struct recent_set *set = set_of(recent, hash);

	memmove(set->ways + 1, set->ways, way_of(set, hash) * sizeof(*set->ways));
	set->ways[0].tag = (uint32_t)hash;
	set->ways[0].connection = (uint32_t)connection;
}

bool recent_has(const struct recent *recent, uint64_t hash, int64_t connection)
{
	const struct recent_set *set = set_of(recent, hash);
	size_t way = way_of(set, hash);

	return set->ways[way].tag == (uint32_t)hash &&
	       set->ways[way].connection == (uint32_t)connection;
}
