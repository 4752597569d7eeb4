/* One thread's cache of the coordinators of groups and transactions, filled on demand. */
#ifndef PROXY_CLUSTER_COORDINATOR_CACHE_H
#define PROXY_CLUSTER_COORDINATOR_CACHE_H

#include "proxy/cluster/upstream.h"

#define COORDINATOR_PENDING (-1)

/* FindCoordinator's key types. */
enum {
	KEY_OF_GROUP,
	KEY_OF_TXN,
};

struct coordinator_key {
	int8_t type;
	struct span name;
};

/*
 * COORDINATOR_PENDING means "call again shortly". A key that the cluster refuses gets any broker,
 * which knows the proper error.
 */
int32_t coordinator_cache_find(struct upstream *upstream, struct coordinator_key key);
void coordinator_cache_learn(struct upstream *upstream, struct coordinator_key key, int32_t broker);
void coordinator_cache_forget(struct upstream *upstream, struct coordinator_key key);
void coordinator_cache_free(struct upstream *upstream);

#endif
