#include "proxy/core/fetch/partition_index.h"

#include <stdlib.h>
#include <xxhash.h>

uint64_t partition_key(struct span topic, const struct uuid *id, int32_t partition)
{
	if (!topic.data && id)
		topic = (struct span){id->bytes, sizeof(id->bytes)};
	return XXH3_64bits_withSeed(topic.data, topic.len, (uint64_t)partition);
}

static int by_key(const void *a, const void *b)
{
	uint64_t left = ((const struct partition_index_item *)a)->key;
	uint64_t right = ((const struct partition_index_item *)b)->key;

	return (left > right) - (left < right);
}

void partition_index_sort(partition_index *items)
{
	qsort(items->items, (size_t)items->count, sizeof(*items->items), by_key);
}

void *partition_index_get(const partition_index *items, uint64_t key)
{
	const struct partition_index_item *found =
	    bsearch(&(struct partition_index_item){key}, items->items, (size_t)items->count,
	            sizeof(*items->items), by_key);

	return found ? found->value : NULL;
}
