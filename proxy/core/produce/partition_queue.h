/*
 * One producer's queue for one partition. It has the record sets that wait to be sent, and the
 * in-flight batches, which a broker may have seen. Most of the code deals only with the oldest of
 * those, which is "the in-flight batch"; window.h says when there can be more. The queue owns the
 * partition's epoch and sequence; partition_queue.c has the rules that keep records from being lost
 * or repeated.
 */
#ifndef PROXY_CORE_PRODUCE_PARTITION_QUEUE_H
#define PROXY_CORE_PRODUCE_PARTITION_QUEUE_H

#include "proxy/base/table.h"
#include "proxy/core/journal/journal.h"
#include "proxy/core/produce/producer_ids.h"
#include "proxy/core/record/record_set.h"

/* What clients send by default, and so what brokers are set up for. Only one batch can be larger.
 */
#define REQUEST_BYTES ((size_t)1000000)
/* This leaves room for a request's header, and for a codec that enlarges the records. */
#define MERGE_BYTES (REQUEST_BYTES - 4 * KIB)
/* Merging a record set of this size costs more than a short round trip does. */
#define LARGE_SET (128 * KIB)

struct inflight_batch {
	struct payload payload; /* empty for a transaction, which takes the record sets */
	size_t len;
	size_t own_bytes; /* of the payload, unless that is a record set's */
	struct record_set *record_sets;
	int32_t set_count, count;
	bool has_seq;     /* its bytes are final, and must go again as they are */
	bool unknown;     /* some attempt under this sequence may have been stored */
	bool journalled;  /* the journal has it under this sequence */
	bool inherited;   /* from the journal */
	bool leader_only; /* it goes with acks=1 */
	struct journal_slot slot;
	msec newest_arrival, sent_at;
	int failures;
	int server_errors;           /* how many of the last attempts got error -1 */
	int64_t log_end;             /* before this sequence was first sent; 0 if unknown */
	struct inflight_batch *next; /* in the window; it has the next sequence */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `batch` is a declared name */
#define EACH_BATCH(batch, queue)                                                                   \
	for (__typeof__((queue)->inflight) *batch = &(queue)->inflight;                            \
	     batch && batch->record_sets; batch = batch->next)
/* NOLINTEND(bugprone-macro-parentheses) */

struct window {
	int awaited; /* answers; those count for the batches in their order */
	/* The oldest batch has had this in place of a success, and further answers are awaited. */
	bool has_failed;
	int16_t error;
	/* What the last success has shown. */
	msec open_until;
	int32_t leader;
	struct producer_seq seq;
	struct inflight_batch *probe; /* it is sent in place of the oldest; or NULL */
};

/* The producer ID that the cluster has assigned to a sender, for all its partition queues. */
struct assigned_id {
	int64_t producer_id;
	/* Above the epoch of every queue that was freed, since its sequence is forgotten. */
	int16_t first_epoch;
	int16_t
	    end_epoch; /* in a fleet, the epochs from here on are for the client's later homes */
};

enum dedup_result {
	DEDUP_WRITE, /* perhaps with fewer records than it had */
	DEDUP_WAIT,
	DEDUP_DONE,         /* nothing of it needs writing */
	DEDUP_TOO_LARGE,    /* it has grown beyond what may be sent */
	DEDUP_OUT_OF_ORDER, /* this and the next are for an adopted producer */
	DEDUP_OLD_EPOCH,
};

/* An error that the cluster keeps giving for a partition. See refusal.h. */
struct refusal {
	int16_t error;
	msec since, at;   /* the first time, and the last */
	bool is_reported; /* to clients with acks=0 */
};

struct partition_queue;

struct partition_queue_hooks {
	/*
	 * Removes duplicates from a record set just before it would join a batch. It sees the
	 * record sets in order, and may see one more than once.
	 */
	enum dedup_result (*dedup)(void *owner, struct record_set *record_set, msec now);
	/* Journals an in-flight batch that has a new sequence. False if that has to wait. */
	bool (*journal)(void *owner, struct partition_queue *queue, struct inflight_batch *batch);
	/*
	 * The journalled batch will not be sent again under its sequence. If it was stored, its
	 * record sets have settled by now.
	 */
	void (*release)(void *owner, struct inflight_batch *batch);
	/* The queue is done with the record set. The hook may prepend others to the queue. */
	void (*settled)(void *owner, struct record_set *record_set, const struct outcome *outcome,
	                msec now);
	/* The record set's client need wait no longer, though the queue goes on with it. */
	void (*answer_early)(void *owner, struct record_set *record_set, int16_t error);
	/* The record set has acks=0, and its client should refresh its metadata. */
	void (*misdirected)(void *owner, struct record_set *record_set);
	/* The partition is written without a producer ID, so retries can repeat records there. */
	void (*degraded)(void *owner, const struct topic_partition *tp, const char *why);
	/*
	 * The topic's ID has changed or the log was cut short, so what was stored may be gone. This
	 * is called before `dedup` sees another record set.
	 */
	void (*records_lost)(void *owner, const struct topic_partition *tp);
	/* The queue has a new `topic_id`, or its first. */
	void (*identified)(void *owner, const struct partition_queue *queue);
};

/* What a sender's partition queues have in common. */
struct partition_queue_context {
	struct assigned_id assigned_id;
	msec delivery_timeout;
	const struct partition_queue_hooks *hooks;
	void *owner;
	struct producer_ids *producer_ids; /* shared with other senders; may be NULL */
	size_t batch_bytes;                /* the sum of the in-flight batches' `own_bytes` */
};

struct partition_queue {
	struct partition_queue_context *context;
	struct record_set *unsent;
	int32_t queued_sets;
	size_t queued_bytes;
	struct inflight_batch inflight;
	struct window window;
	struct producer_seq seq; /* of the in-flight batch, or else of the next */
	bool seq_is_inherited;   /* an earlier process may have used later ones too */
	bool non_idempotent;     /* the topic's format has no producer IDs, or `lacks_id` */
	bool lacks_id;           /* the cluster gives out none at present */
	int64_t connection;      /* of the client, on which its last write came */

	/* What the queue knows of its partition. */
	struct uuid topic_id;   /* zero if unknown */
	bool create_time;       /* an append was answered without a log append time */
	int64_t next_offset;    /* after its last batch */
	msec stored_at;         /* when it last had a success */
	msec log_end_at;        /* when it was last told the log's end */
	msec topic_id_stale_at; /* when the topic last showed signs of being recreated */
	struct refusal refusal;

	bool nearby; /* its last round trip was short */

	/* Limits of a merge, lowered when one is refused. */
	int32_t merge_sets;
	size_t merge_bytes;

	/* The rest belongs to the sender. `list` is the list that the queue is on. */
	struct partition_queue **list, *prev, *next;
	struct partition_queue *lru_prev, *lru_next; /* in the sender table, while it is idle */
	struct destination *destination;             /* while it is waiting or sent */
	/* For the round that is being sent. */
	const struct inflight_batch *outgoing;
	struct partition_queue *next_in_round;
	uint64_t last_response; /* that had an answer for it; the sender counts them */
	msec not_before, wake_at, idle_since;
	msec progress_at; /* when it got its work, or last had a batch decided; 0 while idle */
	bool is_blocked;  /* it waits for the proxy, and not for the cluster */
	int32_t refill_sets;
	bool refuses_writes; /* while its leader cannot be reached, since they would hold up others
	                      */
	int16_t last_error;
	bool awaits_topic_id; /* for the operator */
	UT_hash_handle hh;
	struct topic_partition tp;
};

/* Gives up the assigned producer ID. In-flight batches keep it; later ones get a new one. */
void partition_queue_context_drop_id(struct partition_queue_context *context);

void partition_queue_init(struct partition_queue *queue, struct partition_queue_context *context,
                          const struct topic_partition *tp);
/* Call this before freeing a queue, which must have no work. */
void partition_queue_retire(struct partition_queue *queue);

/* Whether the queue is empty, or its last batch is an inherited one that `seq` follows. */
bool partition_queue_can_inherit(const struct partition_queue *queue, struct producer_seq seq);
/* Gives the queue an in-flight batch of an earlier process, to be sent before any new one. */
void partition_queue_inherit(struct partition_queue *queue, const struct inflight_batch *inflight,
                             struct producer_seq seq);

/* Tells the queue its topic's current ID. The queue must not be waiting for a response. */
void partition_queue_set_topic_id(struct partition_queue *queue, struct uuid topic_id);
/* Tells the queue the offset that collision_needs_log_end() called for. */
void partition_queue_set_log_end(struct partition_queue *queue, int64_t log_end, msec now);

void partition_queue_append(struct partition_queue *queue, struct record_set *record_set);
void partition_queue_prepend(struct partition_queue *queue, struct record_set *record_set);
bool partition_queue_has_work(const struct partition_queue *queue);

/* For a window whose oldest batch has been refused: all its batches go again with new sequences. */
void partition_queue_renumber(struct partition_queue *queue);
/* Abandons what is past delivery.timeout. The queue must not be waiting for a response. */
void partition_queue_expire(struct partition_queue *queue, msec now);
/* Fails all the queue's record sets. The queue must not be waiting for a response. */
void partition_queue_fail(struct partition_queue *queue, const struct outcome *outcome, msec now);
/* Fails one record set. If that is in flight, the same goes for the whole window. */
void partition_queue_fail_set(struct partition_queue *queue, struct record_set *record_set,
                              const struct outcome *outcome, msec now);

/* Settles leading record sets that are all duplicates. True if something can be sent now. */
bool partition_queue_dedup(struct partition_queue *queue, msec now);

/* The record set that is next to go, and its `txn_group`. The queue must have work. */
struct record_set *partition_queue_front(const struct partition_queue *queue);
const struct group_config *partition_queue_txn_group(const struct partition_queue *queue);
/* Whether the next batch would go under a producer ID that this queue has not used yet. */
bool partition_queue_takes_new_id(const struct partition_queue *queue);
/* Whether the next batch needs a producer ID, and the sender has none. */
bool partition_queue_needs_producer_id(const struct partition_queue *queue);
/* Builds and journals the in-flight batch, as far as needed. False if that has to wait. */
MUST_CHECK bool partition_queue_prepare(struct partition_queue *queue, msec now);
/* Likewise for one more batch of the window. NULL if there can be none now. */
const struct inflight_batch *partition_queue_extend(struct partition_queue *queue, msec now);

/*
 * Takes the broker's answer, or ERR_NETWORK_EXCEPTION for a broken connection. True if the batch
 * must be sent again. A success that describes another producer's batch is changed to
 * ERR_DUPLICATE_SEQUENCE_NUMBER.
 */
bool partition_queue_answered(struct partition_queue *queue, struct outcome *answer, msec now);

/* Whether the error fails a batch for good. */
bool error_is_permanent(int16_t error);
/* The same without error -1, for callers that can try again at no cost. */
bool error_is_definite(int16_t error);

#endif
