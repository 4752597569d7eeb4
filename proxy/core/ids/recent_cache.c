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

void recent_cache_init(struct recent_cache *cache)
{
	cache->sets = xcalloc(SETS, sizeof(*cache->sets));
}

void recent_cache_free(struct recent_cache *cache)
{
	free(cache->sets);
}

static struct recent_set *set_of(const struct recent_cache *cache, uint64_t hash)
{
	return &cache->sets[(hash >> 32) % SETS];
}

/* Returns the last way if the hash has none. */
static size_t way_of(const struct recent_set *set, uint64_t hash)
{
	size_t way = 0;

	while (way < WAYS - 1 && set->ways[way].tag != (uint32_t)hash)
		way++;
	return way;
}

void recent_cache_prefetch(const struct recent_cache *cache, uint64_t hash)
{
	for (size_t at = 0; at <= sizeof(struct recent_set); at += 64)
		__builtin_prefetch((const uint8_t *)set_of(cache, hash) + at);
}

void recent_cache_put(struct recent_cache *cache, uint64_t hash, int64_t connection)
{
	struct recent_set *set = set_of(cache, hash);

	memmove(set->ways + 1, set->ways, way_of(set, hash) * sizeof(*set->ways));
	set->ways[0].tag = (uint32_t)hash;
	set->ways[0].connection = (uint32_t)connection;
}

bool recent_cache_has(const struct recent_cache *cache, uint64_t hash, int64_t connection)
{
	const struct recent_set *set = set_of(cache, hash);
	size_t way = way_of(set, hash);

	return set->ways[way].tag == (uint32_t)hash &&
	       set->ways[way].connection == (uint32_t)connection;
}
