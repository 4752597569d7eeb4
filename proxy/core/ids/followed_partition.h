/*
 * Reads one partition into the ID index. It does no I/O and reads no clock: the owner sends the
 * request that `step` calls for, and brings the answer.
 *
 *              +--> seek --+
 *              |           v
 *     --> end -+---------> read --(error, or a long pause)--> end
 *              |           ^
 *              +-> check --+
 *
 * Whenever the leader may have changed, the log may have been cut back. `end` and `check` find that
 * out: the log must be long enough, and still have the batch that was read last.
 */
#ifndef PROXY_CORE_IDS_FOLLOWED_PARTITION_H
#define PROXY_CORE_IDS_FOLLOWED_PARTITION_H

#include "proxy/core/ids/log_index.h"

enum follow_step {
	FOLLOW_END,  /* ListOffsets, which a new leader answers only once its watermark is right */
	FOLLOW_SEEK, /* ListOffsets, for where the window begins */
	FOLLOW_CHECK,
	FOLLOW_READ,
};

enum follow_result {
	FOLLOW_GOES_ON,
	FOLLOW_FAILED,    /* the request is to be sent again, after a pause */
	FOLLOW_TRUNCATED, /* the index has IDs that the log has lost */
	FOLLOW_LEFT_OUT,  /* some records could not be indexed; `complaint` says why */
};

/* When a request was sent, and the topic's highest ticket by then. */
struct follow_attempt {
	msec sent_at;
	uint64_t ticket;
};

struct followed_partition {
	struct indexed_partition indexed;
	size_t inflate_limit;

	enum follow_step step;
	bool must_seek;
	int64_t position, listed_end;
	int32_t leader_epoch;  /* from `end`; a Fetch names it, and so fails after any election */
	msec elected_at;       /* when that was last seen to change; or 0 */
	int32_t checked_epoch; /* the last in which the log was found whole */
	struct read_position last; /* its `stable` is only for saving */
	struct open_txn *open_txns;
	msec answered_at, saved_at;

	/* A watermark that is being read towards, and the request that has brought it. */
	int64_t target;
	struct follow_attempt target_of;
	uint64_t reached; /* a ticket */
	bool has_more;    /* the last answer did not reach its watermark */
	const char *complaint;
};

void followed_partition_init(struct followed_partition *partition, struct indexed_partition indexed,
                             size_t inflate_limit, msec now);
void followed_partition_free(struct followed_partition *partition);

/* Call this before each request. Returns the timestamp for ListOffsets, or the offset for Fetch. */
int64_t followed_partition_next(struct followed_partition *partition, msec now, msec wall);
bool followed_partition_fetches(const struct followed_partition *partition);

enum follow_result followed_partition_listed(struct followed_partition *partition,
                                             const struct listed_offset *listed, msec now);
enum follow_result followed_partition_fetched(struct followed_partition *partition,
                                              const struct fetched_partition *fetched,
                                              struct follow_attempt attempt, msec now, msec wall);
/* No answer has come. */
void followed_partition_failed(struct followed_partition *partition);

/* The first offset of an open transaction, or else the position. */
int64_t followed_partition_stable(const struct followed_partition *partition);

#endif
