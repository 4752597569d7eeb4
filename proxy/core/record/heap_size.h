/* What allocations really take. For small ones, that is far more than their own size. */
#ifndef PROXY_CORE_RECORD_HEAP_SIZE_H
#define PROXY_CORE_RECORD_HEAP_SIZE_H

#include "proxy/base/table.h"

/* malloc() puts a word in front of each block, and rounds up to 16 bytes. */
static inline size_t heap_size(size_t size)
{
	return (size + sizeof(size_t) + 15) / 16 * 16;
}

/* A hash table without its items. It is freed with the last of them. */
#define HASH_HEAP_SIZE(table)                                                                      \
	((table) ? heap_size(sizeof(UT_hash_table)) +                                              \
	               heap_size((table)->hh.tbl->num_buckets * sizeof(UT_hash_bucket))            \
	         : 0)

/* A hash table with its items, each of which is an allocation. */
#define HASH_TOTAL_HEAP_SIZE(table)                                                                \
	(HASH_HEAP_SIZE(table) + HASH_COUNT(table) * heap_size(sizeof(*(table))))

#endif
