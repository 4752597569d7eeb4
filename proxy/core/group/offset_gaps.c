#include "proxy/core/group/offset_gaps.h"

#include <stdlib.h>
#include <utlist.h>

#include "proxy/base/memory.h"
#include "proxy/base/util.h"
#include "proxy/core/fetch/record_filter.h"

struct offset_gap {
	int64_t from, to;
	struct offset_gap *prev, *next;
};

struct scan {
	struct offset_gaps *gaps;
	int64_t offset; /* where the last batch ended */
};

/* A consumer may fetch the same offsets twice. */
static void add(struct offset_gaps *gaps, int64_t from, int64_t to)
{
	struct offset_gap *last = gaps->first ? gaps->first->prev : NULL;

	if (from >= to)
		return;
	if (last && from <= last->to) {
		last->to = MAX(last->to, to);
	} else if (gaps->count < OFFSET_GAPS_MAX && memory_has_room(POOL_TABLES, sizeof(*last))) {
		struct offset_gap *gap = xcalloc(1, sizeof(*gap));

		*gap = (struct offset_gap){.from = from, .to = to};
		memory_charge(POOL_TABLES, sizeof(*gap));
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has a prev */
		DL_APPEND(gaps->first, gap);
		gaps->count++;
	}
}

/* A compacted batch does not say which of its records are gone, so they count as its first. */
static void scan_batch(void *visitor, const struct batch *batch, bool is_hidden)
{
	struct scan *scan = visitor;
	int64_t end = batch_end_offset(batch);

	if (end <= scan->offset)
		return;
	add(scan->gaps, scan->offset, is_hidden ? end : end - MAX(batch->count, 0));
	scan->offset = end;
}

void offset_gaps_scan(struct offset_gaps *gaps, const struct fetched_partition *fetched,
                      int64_t offset)
{
	if (offset >= 0)
		record_filter_visit_batches(fetched, scan_batch,
		                            &(struct scan){.gaps = gaps, .offset = offset});
}

static void drop_first(struct offset_gaps *gaps)
{
	struct offset_gap *gap = gaps->first;

	DL_DELETE(gaps->first, gap);
	gaps->count--;
	memory_refund(POOL_TABLES, sizeof(*gap));
	free(gap);
}

int64_t offset_gaps_take(struct offset_gaps *gaps, int64_t from, int64_t to)
{
	int64_t taken = 0;

	while (gaps->first && gaps->first->from < to) {
		struct offset_gap *gap = gaps->first;

		taken += MAX(MIN(gap->to, to) - MAX(gap->from, from), 0);
		if (gap->to > to)
			gap->from = to;
		else
			drop_first(gaps);
	}
	return taken;
}

void offset_gaps_clear(struct offset_gaps *gaps)
{
	while (gaps->first)
		drop_first(gaps);
}
