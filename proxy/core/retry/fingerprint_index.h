/*
 * Finds entries by their content. Entries are their own hashes, come in arrays and are often all
 * equal, so this is a bare chained table, at a quarter of uthash's memory per entry.
 */
#ifndef PROXY_CORE_RETRY_FINGERPRINT_INDEX_H
#define PROXY_CORE_RETRY_FINGERPRINT_INDEX_H

#include "proxy/core/retry/fingerprint.h"

#define INDEX_MIN_SIZE 16

/* A fingerprint set has an array of these for each index that it is in, parallel to its entries. */
struct index_node {
	struct fingerprint_set *set;
	struct index_node *prev, *next; /* prev is NULL while it is in no chain */
};

struct fingerprint_index {
	struct index_node **chains;
	size_t size; /* a power of two */
};

void fingerprint_index_init(struct fingerprint_index *index, size_t entries);
void fingerprint_index_free(struct fingerprint_index *index);

/* Chains are in the order of insertion, and hold entries of other hashes too. */
struct index_node *fingerprint_index_chain(const struct fingerprint_index *index, uint64_t hash);
void fingerprint_index_add(struct fingerprint_index *index, struct index_node *node, uint64_t hash);
/* Does nothing if the node is in no chain. */
void fingerprint_index_remove(struct fingerprint_index *index, struct index_node *node,
                              uint64_t hash);

#endif
