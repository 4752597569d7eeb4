/*
 * The message IDs that were stored, in a block of memory that the caller has mapped from a file. It
 * is a hash table of fixed size, in which a slot is free again once its entry has expired, so there
 * is nothing to load, sweep or compact. It also has the markers of key_markers.h, which it evicts
 * last.
 */
#ifndef PROXY_CORE_IDS_ID_TABLE_H
#define PROXY_CORE_IDS_ID_TABLE_H

#include <xxhash.h>

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define ID_TABLE_FORMAT 2

struct id_entry {
	XXH128_hash_t id;
	uint32_t value; /* a hash of the record's value */
	int64_t end;    /* the offset behind the record, if that was read from the log; else 0 */
};

struct id_table {
	struct id_page *pages;
	uint64_t page_count;
	uint64_t seed;
};

enum id_image {
	ID_IMAGE_SOUND,
	ID_IMAGE_FORMAT_1, /* only its seed and id_table_migrate() may be used */
	ID_IMAGE_DAMAGED,
	ID_IMAGE_TOO_NEW,
};

size_t id_table_size(uint64_t capacity);
/* `image` must be all zeroes. */
void id_table_create(struct id_table *table, uint8_t *image, size_t size, uint64_t seed);
enum id_image id_table_open(struct id_table *table, uint8_t *image, size_t size);
/* These copy all entries, and return how many did not fit. */
uint64_t id_table_copy(struct id_table *to, const struct id_table *from, msec now);
uint64_t id_table_migrate(struct id_table *to, const struct id_table *format_1, msec now);

/* Prefetches the memory that id_table_find() and id_table_put() will read. */
void id_table_prefetch(const struct id_table *table, XXH128_hash_t id);
/* Fills in the entry and returns its expiry, which may have passed. Returns 0 if it is not there.
 */
msec id_table_find(const struct id_table *table, struct id_entry *entry);
/* False if a live entry was evicted. An entry that has already expired evicts none. */
bool id_table_put(struct id_table *table, const struct id_entry *entry, msec expiry, msec now);

/* An ID for an entry that is evicted only after all others. */
XXH128_hash_t id_table_marker_id(uint64_t hash);
/*
 * The same for markers. A marker's expiry never moves back. If one may have been evicted, it is
 * found all the same, with a value of 0.
 */
void id_table_prefetch_marker(const struct id_table *table, uint64_t hash);
msec id_table_find_marker(const struct id_table *table, uint64_t hash, uint32_t *value);
bool id_table_put_marker(struct id_table *table, uint64_t hash, uint32_t value, msec expiry,
                         msec now);
void id_table_remove_marker(struct id_table *table, uint64_t hash);

#endif
