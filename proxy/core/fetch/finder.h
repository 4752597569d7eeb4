/* Finds what a request said of a partition, since brokers answer in an order of their own. */
#ifndef PROXY_CORE_FETCH_FINDER_H
#define PROXY_CORE_FETCH_FINDER_H

#include "protocol/schema.h"

struct finder_item {
	uint64_t key;
	void *value;
};

typedef ARRAY_OF(struct finder_item) finder;

/* A topic has a name or, in some versions, an ID in its place. */
uint64_t partition_key(struct span topic, const struct uuid *id, int32_t partition);

/* Call this once the items are filled in. */
void finder_sort(finder *items);
/* NULL if the key is not there. */
void *finder_get(const finder *items, uint64_t key);

#endif
