/* A sorted index of a request's partitions, since brokers answer in an order of their own. */
#ifndef PROXY_CORE_FETCH_PARTITION_INDEX_H
#define PROXY_CORE_FETCH_PARTITION_INDEX_H

#include "protocol/schema.h"

struct partition_index_item {
	uint64_t key;
	void *value;
};

typedef ARRAY_OF(struct partition_index_item) partition_index;

/* A topic has a name or, in some versions, an ID in its place. */
uint64_t partition_key(struct span topic, const struct uuid *id, int32_t partition);

/* Call this once the items are filled in. */
void partition_index_sort(partition_index *items);
/* NULL if the key is not there. */
void *partition_index_get(const partition_index *items, uint64_t key);

#endif
