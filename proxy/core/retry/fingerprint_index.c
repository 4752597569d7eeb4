#include "proxy/core/retry/fingerprint_index.h"

#include <stdlib.h>
#include <utlist.h>

void fingerprint_index_init(struct fingerprint_index *index, size_t entries)
{
	index->size = INDEX_MIN_SIZE;
	while (index->size < entries)
		index->size *= 2;
	index->chains = xcalloc(index->size, sizeof(*index->chains));
}

void fingerprint_index_free(struct fingerprint_index *index)
{
	free(index->chains);
	*index = (struct fingerprint_index){0};
}

struct index_node *fingerprint_index_chain(const struct fingerprint_index *index, uint64_t hash)
{
	return index->chains[hash & (index->size - 1)];
}

void fingerprint_index_add(struct fingerprint_index *index, struct index_node *node, uint64_t hash)
{
	DL_APPEND(index->chains[hash & (index->size - 1)], node);
}

void fingerprint_index_remove(struct fingerprint_index *index, struct index_node *node,
                              uint64_t hash)
{
	if (!node->prev)
		return;
	DL_DELETE(index->chains[hash & (index->size - 1)], node);
	node->prev = NULL;
}
