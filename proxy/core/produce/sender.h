/*
 * Takes one producer's record sets to their destinations: partition leaders, or transactions. It
 * does no I/O and reads no clock. The owner feeds it events and then calls sender_step(), which
 * starts I/O through `struct sender_io`.
 *
 * A partition queue is always on exactly one list, which is its state:
 *
 *    idle <--> ready <--> waiting --> sent --(response)--> ready
 *               ^ |          |
 *               | v          |
 *             delayed <------+
 *
 *    idle     has no work, and is freed after a while, or for lack of memory
 *    ready    is examined in the next step
 *    delayed  backs off, waits for more records to merge, or lacks a leader, an ID or room
 *    waiting  is on its destination's list for the next round
 *    sent     awaits answers from its destination
 *
 * A round has a batch of each queue that was waiting when it was sent. The owner sends it as one
 * request, or as several if its batches differ in acks or exceed REQUEST_BYTES. A broker serves one
 * request per connection at a time, so small writes gain more from being merged while a round is in
 * flight. Only when much is waiting does a further round follow, which can also have the next batch
 * of a queue that is sent.
 */
#ifndef PROXY_CORE_PRODUCE_SENDER_H
#define PROXY_CORE_PRODUCE_SENDER_H

#include "protocol/messages/produce.h"
#include "proxy/core/produce/partition_marks.h"
#include "proxy/core/produce/partition_queue.h"

#define QUEUES_MAX 65536
/* A queue is stuck if none of its batches has been stored or failed for this long. */
#define QUEUE_STUCK_AFTER (2 * SECOND)

/* None of these may call back into the sender. */
struct sender_io {
	/* Negative if the leader is unknown; `*error` then says if the topic is refused or offline.
	 */
	int32_t (*leader)(void *self, const struct topic_partition *tp, int16_t *error);
	/* A batch has to go again, perhaps to another leader. */
	void (*retrying)(void *self, const struct topic_partition *tp, int16_t error);
	/* Called again and again until sender_set_producer_id() or sender_refuse(). */
	void (*want_producer_id)(void *self);
	/*
	 * Sends the `outgoing` batches of a round's queues. sender_answered() follows once no
	 * request is open, and sender_answered_in_part() for each answer before that.
	 */
	void (*send)(void *self, int32_t broker, const struct partition_queue *queues);
	/* Whether a round can follow those in flight, on their connection. May be NULL. */
	bool (*takes_more)(void *self, int32_t broker);
	/*
	 * Gives the topic's ID as of `since` or later, or zero if it has none. False if metadata
	 * has to be fetched first. Unless `is_strict`, an older ID does if the cluster is slow to
	 * answer. May be NULL.
	 */
	bool (*topic_id)(void *self, const struct topic_partition *tp, msec since, bool is_strict,
	                 struct uuid *id);
	/*
	 * Like `send`, for batches that join their group's transaction. sender_txn_answered()
	 * follows, once. May be NULL if no record set ever has a `txn_group`.
	 */
	void (*send_to_txn)(void *self, const struct partition_queue *queues);
	/*
	 * Whether the last metadata lacks the partition. It is then `confirmed` if that is sure to
	 * have held at `since` or later; if not, metadata is fetched. May be NULL.
	 */
	bool (*is_missing)(void *self, const struct topic_partition *tp, msec since,
	                   bool *confirmed);
	/* Drops a broker's round, and every reference to its batches. For sender_withdraw(). */
	void (*disconnect)(void *self, int32_t broker);
	/* False while another instance may have become the client's home. May be NULL. */
	bool (*may_send)(void *self, msec now);
};

/* What the senders of one principal on one thread share. It is empty when zeroed. */
struct sender_table {
	struct partition_queue *idle;            /* of all senders, oldest first */
	struct partition_marks lacking_replicas; /* topics, by their first partition */
};

/* A topic that is older than the producer ID. While it keeps its ID, the cluster was not wiped. */
struct known_topic {
	struct topic_partition tp;
	struct uuid id;
};

struct sender {
	struct partition_queue_context context;
	const struct sender_io *io;
	void *io_self;
	struct sender_table *table;     /* for the owner to set; may be NULL */
	struct partition_queue *queues; /* all of them, by topic and partition */
	struct partition_queue *idle, *ready, *delayed;
	struct destination *destinations;
	unsigned idle_count;
	msec wake_at;
	uint64_t responses;
	msec id_withheld_since; /* when brokers began to have no producer ID to give; or 0 */
	struct {
		int64_t connection;
		msec at;
		int32_t besides;
		bool has_leader;
	} last_search; /* of carries_other_partition() */
	bool wants_producer_id;
	bool awaits_metadata; /* the owner should call sender_wake_delayed() when some comes */
	struct known_topic older_topic;
};

void sender_init(struct sender *sender, struct partition_queue_context context,
                 const struct sender_io *io, void *io_self);
/* Record sets that are still open are settled as abandoned. */
void sender_free(struct sender *sender, msec now);

/* Frees queues that have been idle for a while, if memory is short. Call it now and then. */
void sender_table_tidy(struct sender_table *table, msec now);
/* All its senders must have been freed. */
void sender_table_free(struct sender_table *table);

/* NULL if there is none. */
struct partition_queue *sender_find_queue(const struct sender *sender,
                                          const struct topic_partition *tp);
/* NULL if QUEUES_MAX partition queues are busy. The partition queue lasts while it has work. */
struct partition_queue *sender_queue(struct sender *sender, const struct topic_partition *tp);
void sender_submit(struct sender *sender, struct partition_queue *queue,
                   struct record_set *record_set);

/*
 * Whether the topic is known to have had its queue's topic ID at `since`. If not, the queue checks
 * the ID before it sends again.
 */
bool sender_topic_is_current(struct sender *sender, const struct topic_partition *tp, msec since);

/* Takes the answer to a request that further ones have followed. */
void sender_answered_in_part(struct sender *sender, int32_t broker,
                             const struct produce_response *response, msec now);
/* Ends all rounds. `response` is NULL if the connection broke or timed out. */
void sender_answered(struct sender *sender, int32_t broker, const struct produce_response *response,
                     msec now);
void sender_txn_answered(struct sender *sender, const struct group_config *group,
                         const struct produce_response *response, msec now);
/* Gives the offset that collision_needs_log_end() called for. Call it before sender_answered(). */
void sender_set_log_end(struct sender *sender, const struct topic_partition *tp, int64_t log_end,
                        msec now);
/* False if another sender uses that ID, so that this one still wants one. */
bool sender_set_producer_id(struct sender *sender, int64_t producer_id);
/* Gives it a range of epochs of a producer ID, whose other epochs others may use. */
void sender_set_epochs(struct sender *sender, struct assigned_id assigned_id);
/* A broker has no producer ID to give yet. If that lasts, records are written without one. */
void sender_note_id_withheld(struct sender *sender, msec now);
/* The cluster will not give a producer ID: fails the record sets that wait for one. */
void sender_refuse(struct sender *sender, int16_t error, msec now);
/* Makes all delayed queues ready, for example because leaders have changed. */
void sender_wake_delayed(struct sender *sender);
/* The same for one partition, if it has a queue. */
void sender_wake_queue(struct sender *sender, const struct topic_partition *tp);

/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec sender_step(struct sender *sender, msec now);

bool sender_busy(const struct sender *sender);
/* What it has of POOL_REQUESTS, besides its record sets. */
size_t sender_size(const struct sender *sender);

/* --- Stuck queues, for shedder.c --- */

bool sender_queue_is_stuck(const struct partition_queue *queue, msec now);
/* Whether a stuck queue waits for something that other senders' queues would wait for too. */
bool sender_queue_waits_for_cluster(const struct partition_queue *queue, msec now);
/* Whether a broker may have stored the queue's in-flight batch, or may be about to. */
bool sender_queue_may_be_stored(const struct partition_queue *queue);
/* `visit` must leave the queues on their lists. */
void sender_visit_stuck(struct sender *sender, msec now,
                        void (*visit)(void *context, struct partition_queue *queue), void *context);
/*
 * Fails a record set, or the in-flight batch that has it. This does nothing to one that is on its
 * way into a transaction. Call sender_step() afterwards.
 */
void sender_withdraw(struct sender *sender, struct partition_queue *queue,
                     struct record_set *record_set, const struct outcome *outcome, msec now);
/* Does that to all record sets whose clients can retry them. */
void sender_withdraw_all(struct sender *sender, const struct outcome *outcome, msec now);

#endif
