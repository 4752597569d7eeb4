/*
 * Finds entries by their content. Entries are their own hashes, come in arrays and are often all
 * equal, so this is a bare chained table, at a quarter of uthash's memory per entry.
 */
#ifndef PROXY_CORE_RETRY_INDEX_H
#define PROXY_CORE_RETRY_INDEX_H

#include "proxy/core/retry/run.h"

/* A run has an array of these for each index that it is in, parallel to its entries. */
struct slot {
	struct run *run;
	struct slot *prev, *next; /* prev is NULL while it is in no chain */
};

struct index {
	struct slot **chains;
	size_t size; /* a power of two */
};

void index_init(struct index *index, size_t entries);
void index_free(struct index *index);

/* Chains are in the order of insertion, and hold entries of other hashes too. */
struct slot *index_chain(const struct index *index, uint64_t hash);
void index_add(struct index *index, struct slot *slot, uint64_t hash);
/* Does nothing if the slot is in no chain. */
void index_remove(struct index *index, struct slot *slot, uint64_t hash);

#endif
