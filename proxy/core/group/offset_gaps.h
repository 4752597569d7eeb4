/*
 * The offsets of one partition that a consumer has fetched and that hold no record for it:
 * transaction markers, aborted records, and what compaction has removed. They are kept until they
 * are committed.
 */
#ifndef PROXY_CORE_GROUP_OFFSET_GAPS_H
#define PROXY_CORE_GROUP_OFFSET_GAPS_H

#include "protocol/messages/fetch.h"

/* Further gaps count as records, which can only make the gate more careful. */
#define OFFSET_GAPS_MAX 100000

/* Empty when zeroed. */
struct offset_gaps {
	struct offset_gap *first;
	int count;
};

/* Adds those in the response to a Fetch from `offset`. It reads only the batches' headers. */
void offset_gaps_scan(struct offset_gaps *gaps, const struct fetched_partition *fetched,
                      int64_t offset);
/* Returns how many offsets in [from, to) are in gaps, and forgets all gaps below `to`. */
int64_t offset_gaps_take(struct offset_gaps *gaps, int64_t from, int64_t to);
void offset_gaps_clear(struct offset_gaps *gaps);

#endif
