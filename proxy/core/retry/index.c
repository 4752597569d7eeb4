#include "proxy/core/retry/index.h"

#include <stdlib.h>
#include <utlist.h>

#define INDEX_MIN_SIZE 16

void index_init(struct index *index, size_t entries)
{
	index->size = INDEX_MIN_SIZE;
	while (index->size < entries)
		index->size *= 2;
	index->chains = xcalloc(index->size, sizeof(*index->chains));
}

void index_free(struct index *index)
{
	free(index->chains);
	*index = (struct index){0};
}

struct slot *index_chain(const struct index *index, uint64_t hash)
{
	return index->chains[hash & (index->size - 1)];
}

void index_add(struct index *index, struct slot *slot, uint64_t hash)
{
	DL_APPEND(index->chains[hash & (index->size - 1)], slot);
}

void index_remove(struct index *index, struct slot *slot, uint64_t hash)
{
	if (!slot->prev)
		return;
	DL_DELETE(index->chains[hash & (index->size - 1)], slot);
	slot->prev = NULL;
}
