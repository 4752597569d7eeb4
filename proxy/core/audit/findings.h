/* What an audit has found in one topic. Empty when zeroed. */
#ifndef PROXY_CORE_AUDIT_FINDINGS_H
#define PROXY_CORE_AUDIT_FINDINGS_H

#include "proxy/base/util.h"
#include "proxy/core/audit/timeline.h"

#define SAMPLES_MAX 3
/* More copies of a content than this are an app's habit. No library that restamps tries as often.
 */
#define COPIES_MAX 10

/* A record whose content came before is of exactly one kind up to COPY_RECURRING. */
enum copy_kind {
	COPY_RETRY,
	COPY_RESTAMPED,   /* within retry.window, but not with the same timestamp and partition */
	COPY_SAME_SECOND, /* like a retry, from a clock that has only whole seconds */
	COPY_REPLAYED,    /* later than retry.window, or from another producer ID */
	COPY_RECURRING,   /* of a content that is not otherwise distinct, such as a heartbeat */
	COPY_OF_ID,
	COPY_KINDS,
};

/* Records in a row that repeat earlier ones. The timestamp and the original are the first one's. */
struct copies {
	int32_t partition, original_partition;
	int64_t offset, last_offset, original_offset;
	int64_t count;
	msec timestamp;
};

struct tally {
	int64_t records, runs;
	struct copies samples[SAMPLES_MAX]; /* the first runs */
	struct copies latest;
};

struct findings {
	int64_t records, without_producer_id, tombstones;
	struct tally tallies[COPY_KINDS];
	int64_t lookalikes; /* are no retries, and yet equal an earlier record in timestamp too */
	int64_t
	    copies_with_id; /* have a producer ID, and are not COPY_RECURRING or COPY_REPLAYED */
	struct timeline timeline;

	int64_t append_times, undated; /* records that lack their producer's timestamp */
	int64_t whole_seconds;         /* records whose timestamp is one */
	int64_t ticks;                 /* how often that was later than any before */
	msec last_tick;

	int64_t without_id;
	int64_t changed_ids; /* came again with another value */
	msec longest_id_gap;
	bool has_recurring_id; /* one came more than COPIES_MAX times */

	int64_t aborted, compacted; /* offsets that are not among the records */
	int64_t horizon;            /* each record was compared with this many before it */
};

void findings_add(struct findings *findings, enum copy_kind kind, const struct copies *copies);

static inline int64_t findings_count(const struct findings *findings, enum copy_kind kind)
{
	return findings->tallies[kind].records;
}

/* The repeats of content other than retries. */
int64_t findings_repeats(const struct findings *findings);
/* Whether some producer's timestamps are whole seconds by more than chance. */
bool findings_have_coarse_clock(const struct findings *findings);

#endif
