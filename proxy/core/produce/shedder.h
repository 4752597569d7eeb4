/*
 * Keeps the writes to stuck partitions from using up the memory and the journal that all clients
 * share. Pausing a connection cannot do that, because clients give up and retry on new ones.
 *
 * A producer with a stuck queue counts as stuck with all that it holds, since its later answers
 * wait too. When such producers hold over three eighths of POOL_REQUESTS, those with more than an
 * equal share lose writes to their stuck queues, newest first and with error 6:
 *
 *   1. those that no client waits for any more;
 *   2. if the pool has run short, those that a client waits for.
 *
 * If they still hold over half of the pool, and the shortage lasts:
 *
 *   3. batches that may be stored, so that a retry can be a duplicate;
 *   4. writes with acks=0, which are lost.
 *
 * For a while after a shortage, new writes to partitions that are stuck for any producer are
 * refused, unless they have acks=0.
 */
#ifndef PROXY_CORE_PRODUCE_SHEDDER_H
#define PROXY_CORE_PRODUCE_SHEDDER_H

#include "proxy/core/produce/producer.h"

#define NO_ROOM_FOR_WRITE "the partition is stuck, and open writes fill the proxy's memory"

struct stuck_counts {
	size_t producers, bytes, journal_blocks;
};

/* One thread's. It is empty when zeroed. */
struct shedder {
	void (*wake)(struct producer *producer); /* its sender needs a step; the owner sets this */
	struct producer *producers;
	struct stuck_counts stuck; /* its part of the totals of all shedders */
	struct partition_marks stuck_partitions;
	msec called_at, stepped_at; /* marks age only by its steps */
	msec short_since;           /* 0 while the pool has room */
	msec refuses_until;
	int64_t
	    refused_until; /* when the refusals so far are paid for, in bytes at the allowed rate */
};

void shedder_add(struct shedder *shedder, struct producer *producer);
void shedder_remove(struct shedder *shedder, struct producer *producer);
void shedder_free(struct shedder *shedder);
/* Call this every second, and at the time that it returns. */
msec shedder_step(struct shedder *shedder, msec now);

/* These are for the write path, and do nothing for a producer without a shedder. */
MUST_CHECK bool shedder_admits(struct producer *producer, const struct topic_partition *tp,
                               msec now);
void shedder_note_queued(const struct partition_write *write, msec now);
/* If the op has a refusal, this sets how long its source should rest. */
void shedder_note_opened(const struct produce_op *op, msec now);
void shedder_note_stored(struct producer *producer, const struct topic_partition *tp);
void shedder_note_journal_wait(const struct partition_queue *queue, msec now);
/* Whether the producer is stuck, and would lose writes if it had any that can be retried. */
bool shedder_is_over_share(const struct producer *producer);

#endif
