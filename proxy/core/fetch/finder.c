#include "proxy/core/fetch/finder.h"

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
	uint64_t left = ((const struct finder_item *)a)->key;
	uint64_t right = ((const struct finder_item *)b)->key;

	return (left > right) - (left < right);
}

void finder_sort(finder *items)
{
	qsort(items->items, (size_t)items->count, sizeof(*items->items), by_key);
}

void *finder_get(const finder *items, uint64_t key)
{
	const struct finder_item *found =
	    bsearch(&(struct finder_item){key}, items->items, (size_t)items->count,
	            sizeof(*items->items), by_key);

	return found ? found->value : NULL;
}
