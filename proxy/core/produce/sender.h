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
 *    idle     has no work, and is freed after a while
 *    ready    is examined in the next step
 *    delayed  backs off, waits for more records to merge, or lacks a leader, an ID or room
 *    waiting  is on its destination's list for the next request
 *    sent     is in its destination's current request
 *
 * A broker serves one request per connection at a time, so each destination has one request in
 * flight, with the batches of all the queues that were waiting when it was sent.
 */
#ifndef PROXY_CORE_PRODUCE_SENDER_H
#define PROXY_CORE_PRODUCE_SENDER_H

#include "protocol/messages/produce.h"
#include "proxy/core/produce/partition_queue.h"

#define QUEUES_MAX 65536

/* None of these may call back into the sender. */
struct sender_io {
	/* Negative if the leader is unknown; `*error` then says if the topic is refused. */
	int32_t (*leader)(void *self, const struct topic_partition *tp, int16_t *error);
	/* A batch has to go again, perhaps to another leader. */
	void (*retrying)(void *self, const struct topic_partition *tp, int16_t error);
	/* Called again and again until sender_set_producer_id() or sender_refuse(). */
	void (*want_producer_id)(void *self);
	/* Sends the in-flight batches of a list of queues. sender_answered() follows, once. */
	void (*send)(void *self, int32_t broker, const struct partition_queue *queues);
	/*
	 * Gives the topic's ID as of `since` or later, or zero if it has none. False if metadata
	 * has to be fetched first. May be NULL.
	 */
	bool (*topic_id)(void *self, const struct topic_partition *tp, msec since, struct uuid *id);
	/*
	 * Like `send`, for batches that join their group's transaction. sender_txn_answered()
	 * follows, once. May be NULL if no record set ever has a `txn_group`.
	 */
	void (*send_to_txn)(void *self, const struct partition_queue *queues);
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
	struct partition_queue *queues; /* all of them, by topic and partition */
	struct partition_queue *idle, *ready, *delayed;
	struct destination *destinations;
	unsigned idle_count;
	msec wake_at;
	msec queue_idle; /* how long an idle queue is kept, and with it its topic's ID */
	bool wants_producer_id;
	struct known_topic older_topic;
	struct uuid last_topic_id; /* the last that idle queues were given */
};

void sender_init(struct sender *sender, struct partition_queue_context context,
                 const struct sender_io *io, void *io_self);
/* Record sets that are still open are settled as abandoned. */
void sender_free(struct sender *sender, msec now);

/* NULL if QUEUES_MAX partition queues are busy. The partition queue lasts while it has work. */
struct partition_queue *sender_queue(struct sender *sender, const struct topic_partition *tp);
void sender_submit(struct sender *sender, struct partition_queue *queue,
                   struct record_set *record_set);

/*
 * Whether the topic is known to have had its queue's topic ID at `since`. If not, the queue checks
 * the ID before it sends again.
 */
bool sender_topic_is_current(struct sender *sender, const struct topic_partition *tp, msec since);

/* `response` is NULL if the connection broke or timed out. */
void sender_answered(struct sender *sender, int32_t broker, const struct produce_response *response,
                     msec now);
void sender_txn_answered(struct sender *sender, const struct group_config *group,
                         const struct produce_response *response, msec now);
/* Gives the offset that collision_needs_log_end() called for. Call it before sender_answered(). */
void sender_set_log_end(struct sender *sender, const struct topic_partition *tp, int64_t log_end,
                        msec now);
/* False if another sender uses that ID, so that this one still wants one. */
bool sender_set_producer_id(struct sender *sender, int64_t producer_id);
/* The cluster will not give a producer ID: fails the record sets that wait for one. */
void sender_refuse(struct sender *sender, int16_t error, msec now);
/* Makes all delayed queues ready, for example because leaders have changed. */
void sender_wake_delayed(struct sender *sender);

/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec sender_step(struct sender *sender, msec now);

bool sender_busy(const struct sender *sender);

#endif
