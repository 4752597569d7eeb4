/*
 * One partition of a Produce request, on its way through history, journal and sender. A crash is
 * safe because of the order of three steps:
 *
 *  - a batch is in the journal before it is sent;
 *  - its fingerprint sets are in the journal's ring before the batch's slot is freed;
 *  - a fingerprint set is flagged as acked before the success goes to the client.
 */
#ifndef PROXY_CORE_PRODUCE_PARTITION_WRITE_H
#define PROXY_CORE_PRODUCE_PARTITION_WRITE_H

#include "proxy/core/produce/producer.h"

struct partition_write {
	struct record_set record_set;
	/* NULL once the history has taken them over, or if the records were refused. */
	struct fingerprint_set *fingerprints;
	struct produce_op *op;         /* the owner; NULL for a write from the journal */
	struct partition_queue *queue; /* of a write with an op, until it has settled */
	struct span topic;
	int32_t partition;
	size_t size_limit; /* it is split if the proxy's changes make it larger than this */
	struct produced_partition *result;
	void *error_details; /* what the result's messages and record errors point into */
	struct gate *gate;   /* if it is a link's output */
	const struct topic_config *rules; /* may be NULL */
	struct adopted_batch adopted;
	struct reservations *reservations;
	uint64_t ticket;           /* for the follower, with message.id.scope = cluster */
	msec waits_since;          /* for that; or 0 */
	ARRAY_OF(uint64_t) traced; /* hashes of its trace IDs */
	bool is_routed;            /* the gate has said whether it joins the transaction */
	bool observes_ids;         /* repeats are written, and only counted */
	bool identified;           /* its message IDs are reserved */
	bool deduped;              /* its record set has only records that are to be written */
	bool answered_early;       /* its result is an error, though it goes on */
	bool settled;
	struct split *split;           /* while it is sent in slices */
	struct partition_write *whole; /* of a slice: the write that it was cut from */
	struct partition_write *prev, *next;
};

extern const struct partition_queue_hooks partition_write_hooks;

/* Ends the write. This frees a write from the journal, and may free the op of any other. */
void partition_write_settle(struct producer *producer, struct partition_write *write,
                            const struct outcome *written, msec now);
/* The write's result is about to go to the client or, without `delivered`, never will. */
void partition_write_answered(struct producer *producer, struct partition_write *write,
                              bool delivered, msec now);

/* Private to core/produce/. produce_op_write_settled() and produce_op_unpin() may free the op. */
void producer_source_add_backlog(struct producer_source *source, size_t size);
void producer_source_remove_backlog(struct producer_source *source, size_t size);
bool producer_source_is_over_budget(const struct producer_source *source);
void producer_source_free_if_done(struct producer_source *source);
struct partition_write *produce_op_add_write(struct produce_op *op, struct span topic,
                                             struct produced_partition *result);
void produce_op_write_settled(struct partition_write *write, const struct outcome *outcome);
void produce_op_report_stale_metadata(const struct partition_write *write);
void produce_op_answer_early(struct partition_write *write, int16_t error);
/* Between these two the op lasts, and counts as unsettled. */
void produce_op_pin(struct produce_op *op);
void produce_op_unpin(struct produce_op *op);

#endif
