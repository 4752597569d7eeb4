/*
 * Tells which of a topic's records repeat earlier ones, and how. It takes each partition's records
 * in their order, and the partitions in any order. It keeps only hashes, within a fixed memory.
 */
#ifndef PROXY_CORE_AUDIT_JUDGE_H
#define PROXY_CORE_AUDIT_JUDGE_H

#include "protocol/batch.h"
#include "proxy/config/config.h"
#include "proxy/core/audit/runs.h"

#define JUDGE_AT_ONCE 32

struct judge_rules {
	size_t memory;
	msec retry_window;
	struct id_source id; /* borrowed */
	uint64_t seed;
};

/* What the judge knows of one partition. The caller keeps it, and zeroes all but the index. */
struct judged_partition {
	int32_t index;
	uint32_t clock;          /* its latest timestamp, in seconds */
	int64_t replayed_before; /* a replay began at this offset */
};

/* It must not be moved. */
struct judge {
	struct judge_rules rules;
	struct findings findings;
	struct sightings contents, ids;
	struct sightings stamps; /* of contents that have since come with another timestamp */
	struct runs runs;

	/* The batch that is being read. */
	struct judged_partition *partition;
	int64_t first_offset;
	uint16_t producer;
	struct run run; /* open if it has copies */
};

void judge_init(struct judge *judge, const struct judge_rules *rules);
void judge_free(struct judge *judge);

/* The records up to the next call are one batch, or one message of an old format. */
void judge_begin_batch(struct judge *judge, struct judged_partition *partition,
                       int64_t producer_id);
/* Takes up to JUDGE_AT_ONCE. Their lookups then wait for memory together, and not in turn. */
void judge_records(struct judge *judge, const struct record *records, int count);
/* Completes the findings. */
void judge_finish(struct judge *judge);

#endif
