/*
 * One client's way into one partition: a queue of record sets, and at most one batch, the flight,
 * that a broker may have seen. The rules that keep records from being lost or repeated are in
 * partition_queue.c.
 */
#ifndef PROXY_CORE_PRODUCE_PARTITION_QUEUE_H
#define PROXY_CORE_PRODUCE_PARTITION_QUEUE_H

#include "proxy/base/table.h"
#include "proxy/core/journal/journal.h"
#include "proxy/core/produce/producer_ids.h"
#include "proxy/core/record/record_set.h"

/* Just under Kafka's default max.message.bytes. */
#define MERGE_BYTES ((size_t)1000000)

struct inflight_batch {
	struct payload
	    payload; /* none on a transaction route, where the record sets go as they are */
	size_t len;
	struct record_set *record_sets;
	int32_t set_count, count;
	bool has_seq;    /* its bytes are final, and must go again as they are */
	bool unknown;    /* some attempt under this sequence may have been stored */
	bool journalled; /* the journal has it under this sequence */
	bool inherited; /* from an earlier process; its record sets have no payloads of their own */
	struct journal_slot slot;
	msec newest_arrival, sent_at;
	int failures;
	int64_t log_end; /* before its first attempt under this sequence; 0 if unknown */
};

/* The producer ID from which a sender's partition queues take their sequences. */
struct assigned_id {
	int64_t producer_id;
	/* Higher than the epoch of any partition queue that was dropped, whose sequences are
	 * forgotten. */
	int16_t first_epoch;
};

enum dedup_result {
	DEDUP_WRITE, /* perhaps with fewer records than it had */
	DEDUP_WAIT,
	DEDUP_DONE, /* nothing of it needs writing */
};

struct partition_queue;

struct partition_queue_hooks {
	/* Sees record sets in order, just before they would join a flight, and perhaps more than
	 * once. */
	enum dedup_result (*dedup)(void *owner, struct record_set *record_set, msec now);
	/* Journals a flight that has a new sequence. False if that has to wait. */
	bool (*journal)(void *owner, struct partition_queue *queue);
	/* The flight will not go again under that sequence. If it was stored, its record sets have
	 * settled.
	 */
	void (*release)(void *owner, struct partition_queue *queue);
	/* The partition queue is done with the record set. This may put record sets at the front of
	 * the same partition queue. */
	void (*settled)(void *owner, struct record_set *record_set, const struct outcome *outcome,
	                msec now);
	/* The partition takes no producer ID, so retries can repeat records there. */
	void (*degraded)(void *owner, const struct topic_partition *tp);
	/*
	 * The topic's ID has changed, so what was stored in the partition is gone. This comes
	 * before the partition queue screens another record set. It may be NULL.
	 */
	void (*recreated)(void *owner, const struct topic_partition *tp);
	/* The partition queue is about to be freed, and its topic's ID with it. */
	void (*retired)(void *owner, const struct partition_queue *queue);
};

/* What a sender's partition queues have in common. */
struct partition_queue_context {
	struct assigned_id assigned_id;
	msec delivery_timeout;
	const struct partition_queue_hooks *hooks;
	void *owner;
	struct producer_ids *producer_ids; /* shared with other senders; may be NULL */
};

struct partition_queue {
	struct partition_queue_context *context;
	struct record_set *unsent;
	int32_t queued_sets;
	size_t queued_bytes;
	struct inflight_batch inflight;
	struct producer_seq seq; /* of the flight, or else of the next one */
	bool seq_is_inherited;   /* an earlier process chose it, and may have gone on further */
	bool non_idempotent;     /* the topic's format has no producer IDs */

	/* What it knows of its partition. */
	struct uuid topic_id;   /* zero if unknown */
	bool create_time;       /* an append was answered without a log append time */
	int64_t next_offset;    /* after its last batch */
	msec log_end_at;        /* when it was last told the log's end */
	msec topic_id_stale_at; /* when it last had a reason to think the topic new */

	bool nearby; /* its last round trip was short */

	/* Limits of a merge, lowered when one is refused. */
	int32_t merge_sets;
	size_t merge_bytes;

	/* The rest belongs to the sender. */
	struct partition_queue **list, *prev, *next;
	msec not_before, wake_at, idle_since;
	int32_t refill_sets;
	int16_t last_error;   /* for the operator */
	bool awaits_topic_id; /* likewise */
	UT_hash_handle hh;
	struct topic_partition tp;
};

/* The partition queues keep the sequences of their in-flight batches, and take a new producer ID
 * for the next ones. */
void partition_queue_context_drop_id(struct partition_queue_context *context);

void partition_queue_init(struct partition_queue *queue, struct partition_queue_context *context,
                          const struct topic_partition *tp);
/* For a partition queue without work that is about to be freed. */
void partition_queue_retire(struct partition_queue *queue);

/* Gives a new partition queue the unsettled flight of an earlier process, to send ahead of all
 * else. */
void partition_queue_inherit(struct partition_queue *queue, const struct inflight_batch *inflight,
                             struct producer_seq seq);

/* Takes the ID that the topic has now. Not for a partition queue whose flight is on the wire. */
void partition_queue_set_topic_id(struct partition_queue *queue, struct uuid topic_id);
/* Takes the answer to the question of collision_needs_log_end(). */
void partition_queue_set_log_end(struct partition_queue *queue, int64_t log_end, msec now);

void partition_queue_append(struct partition_queue *queue, struct record_set *record_set);
void partition_queue_prepend(struct partition_queue *queue, struct record_set *record_set);
bool partition_queue_has_work(const struct partition_queue *queue);

/* Abandons what is past delivery.timeout. Not for a partition queue whose flight is on the wire. */
void partition_queue_expire(struct partition_queue *queue, msec now);
/* Fails all its work, which no broker would take. Not for a partition queue whose flight is on the
 * wire. */
void partition_queue_fail(struct partition_queue *queue, const struct outcome *outcome, msec now);

/* Settles record sets at the front that need no broker. True if something can be sent now. */
bool partition_queue_dedup(struct partition_queue *queue, msec now);

/* The record set that is next to go, and its transaction route. The partition queue must have work.
 */
const struct record_set *partition_queue_front(const struct partition_queue *queue);
const struct group_config *partition_queue_txn_group(const struct partition_queue *queue);
/* Whether partition_queue_prepare() would sequence with a producer ID that the partition queue has
 * not used yet. */
bool partition_queue_takes_new_id(const struct partition_queue *queue);
/* Whether partition_queue_prepare() would need a producer ID that the sender does not have. */
bool partition_queue_needs_producer_id(const struct partition_queue *queue);
/* Makes the flight ready to send. False if that has to wait. */
MUST_CHECK bool partition_queue_prepare(struct partition_queue *queue, msec now);

/*
 * Takes the broker's answer; a broken link is ERR_NETWORK_EXCEPTION. True if it must go again.
 * A success that speaks of another producer's batch becomes ERR_DUPLICATE_SEQUENCE_NUMBER.
 */
bool partition_queue_answered(struct partition_queue *queue, struct outcome *answer, msec now);

bool error_is_permanent(int16_t error);

#endif
