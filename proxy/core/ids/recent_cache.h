/* A cache of fixed size, from a hash to a connection's ID. It forgets the oldest entries first. */
#ifndef PROXY_CORE_IDS_RECENT_CACHE_H
#define PROXY_CORE_IDS_RECENT_CACHE_H

#include "proxy/base/util.h"

struct recent {
	struct recent_set *sets;
};

void recent_init(struct recent *recent);
void recent_free(struct recent *recent);

void recent_prefetch(const struct recent *recent, uint64_t hash);
/* Replaces the connection that the hash had. */
void recent_put(struct recent *recent, uint64_t hash, int64_t connection);
bool recent_has(const struct recent *recent, uint64_t hash, int64_t connection);

#endif
