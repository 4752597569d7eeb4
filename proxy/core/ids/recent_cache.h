/* A cache of fixed size, from a hash to a connection's ID. It forgets the oldest entries first. */
#ifndef PROXY_CORE_IDS_RECENT_CACHE_H
#define PROXY_CORE_IDS_RECENT_CACHE_H

#include "proxy/base/util.h"

struct recent_cache {
	struct recent_set *sets;
};

void recent_cache_init(struct recent_cache *cache);
void recent_cache_free(struct recent_cache *cache);

void recent_cache_prefetch(const struct recent_cache *cache, uint64_t hash);
/* Replaces the connection that the hash had. */
void recent_cache_put(struct recent_cache *cache, uint64_t hash, int64_t connection);
bool recent_cache_has(const struct recent_cache *cache, uint64_t hash, int64_t connection);

#endif
