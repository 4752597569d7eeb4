#include "proxy/core/fetch/prefetched.h"

#include <stdlib.h>

/* Twice the partitions of a Fetch. */
#define ENTRIES_MAX 131072

struct prefetched *prefetched_find(struct prefetched *table, uint64_t key)
{
	struct prefetched *entry;

	HASH_FIND(hh, table, &key, sizeof(key), entry);
	return entry;
}

void prefetched_drop_result(struct prefetched *entry)
{
	buffer_unref(entry->frame);
	free(entry->result.aborted.items);
	entry->result =
	    (struct fetched_partition){.high_watermark = entry->result.high_watermark,
	                               .log_start_offset = entry->result.log_start_offset};
	entry->frame = NULL;
	entry->has_result = false;
}

void prefetched_expire(struct prefetched **table, msec before)
{
	struct prefetched *entry, *next;

	HASH_ITER(hh, *table, entry, next) {
		if (entry->at >= before)
			continue;
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot follow the table's links */
		HASH_DEL(*table, entry);
		prefetched_drop_result(entry);
		memory_refund(POOL_TABLES, sizeof(*entry));
		free(entry);
	}
}

struct prefetched *prefetched_get(struct prefetched **table, uint64_t key, msec now)
{
	struct prefetched *entry = prefetched_find(*table, key);

	if (!entry && HASH_COUNT(*table) >= ENTRIES_MAX)
		prefetched_expire(table, NEVER);
	if (!entry) {
		entry = xcalloc(1, sizeof(*entry));
		entry->key = key;
		entry->result.high_watermark = -1;
		memory_charge(POOL_TABLES, sizeof(*entry));
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot follow the table's links */
		HASH_ADD(hh, *table, key, sizeof(entry->key), entry);
	}
	entry->at = now;
	return entry;
}

void prefetched_set(struct prefetched *entry, const struct fetched_partition *result,
                    struct buffer *frame)
{
	size_t size = (size_t)MAX(result->aborted.count, 0) * sizeof(*result->aborted.items);

	prefetched_drop_result(entry);
	entry->has_result = true;
	entry->result = *result;
	entry->result.aborted.items =
	    size ? memcpy(xcalloc(1, size), result->aborted.items, size) : NULL;
	if (result->records.len > 0)
		entry->frame = buffer_ref(frame);
	else
		entry->result.records = span_of("");
}

bool prefetched_serves(const struct prefetched *entry, int64_t offset)
{
	return entry && entry->has_result && entry->offset == offset;
}

bool prefetched_has_news(const struct prefetched *entry, int64_t offset)
{
	return prefetched_serves(entry, offset) && (entry->frame || entry->result.error);
}
