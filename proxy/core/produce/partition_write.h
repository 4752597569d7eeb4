/*
 * A record set on its way through history, journal and sender. The order of those steps is what
 * makes a crash safe: a flight is journalled before it is sent, its fingerprint sets are noted
 * before it is released, and a fingerprint set is marked before its success leaves.
 */
#ifndef PROXY_CORE_PRODUCE_PARTITION_WRITE_H
#define PROXY_CORE_PRODUCE_PARTITION_WRITE_H

#include "proxy/core/produce/producer.h"

struct partition_write {
	struct record_set record_set;
	struct fingerprint_set
	    *fingerprints;     /* NULL once it is retired, or if the records were refused */
	struct produce_op *op; /* NULL for one from the journal, which frees itself */
	struct span topic;
	int32_t partition;
	struct produced_partition *result;
	char *message;
	struct gate *gate;                /* if it is a link's output */
	const struct topic_config *rules; /* may be NULL */
	struct reservations *reservations;
	ARRAY_OF(uint64_t) traced;
	bool is_routed, identified, deduped, settled;
	struct split *split;           /* while it goes in slices */
	struct partition_write *whole; /* of a slice, whose result it partition writes */
	struct partition_write *prev, *next;
};

extern const struct partition_queue_hooks partition_write_hooks;

/* May free the partition write. */
void partition_write_settle(struct producer *producer, struct partition_write *write,
                            const struct outcome *written, msec now);
/* The partition write's answer is about to leave or, without `delivered`, never will. */
void partition_write_answered(struct producer *producer, struct partition_write *write,
                              bool delivered, msec now);

/* For the modules of a client alone. The last may free the partition write. */
bool producer_source_is_over_budget(const struct producer_source *source);
void producer_source_free_if_done(struct producer_source *source);
struct partition_write *produce_op_add_write(struct produce_op *op, struct span topic,
                                             struct produced_partition *result);
void produce_op_write_settled(struct partition_write *write, const struct outcome *outcome);

#endif
