/*
 * Takes one client's record sets to their leaders. It does no I/O and reads no clock: the owner
 * feeds it events, then calls sender_step(), which asks for I/O through `struct sender_io`.
 *
 * A partition queue is always on exactly one list, which is its state:
 *
 *   idle --record set--> ready --leader known--> broker queue's waiting --broker queue free-->
 * broker queue's sent ^             | ^                                                           |
 *     +-- no work --+ +--- resting: backs off, refills, or lacks leader or ID <---+ answer
 *
 * A broker serves one request per connection at a time, so each broker queue has one in flight,
 * shared by all the partition queues that were waiting when it left.
 */
#ifndef PROXY_CORE_PRODUCE_SENDER_H
#define PROXY_CORE_PRODUCE_SENDER_H

#include "protocol/messages/produce.h"
#include "proxy/core/produce/partition_queue.h"

#define QUEUES_MAX 65536

/* None of these may call back into the sender. */
struct sender_io {
	/* Negative if unknown; `*error` then says whether the cluster refuses the topic. */
	int32_t (*leader)(void *self, const struct topic_partition *tp, int16_t *error);
	/* A batch has to go again, perhaps to another leader. */
	void (*retrying)(void *self, const struct topic_partition *tp, int16_t error);
	/* Called again and again until sender_set_producer_id() or sender_refuse(). */
	void (*want_producer_id)(void *self);
	/* Sends the in-flight batches of a list of partition queues to a broker or on their
	 * transaction route. sender_answered() follows, once. */
	void (*send)(void *self, int32_t broker, const struct partition_queue *queues);
	/*
	 * Gives the topic's ID, which is zero if it has none, as of `since` or later. False if the
	 * cluster has to be asked first. This may be NULL.
	 */
	bool (*topic_id)(void *self, const struct topic_partition *tp, msec since, struct uuid *id);
	/*
	 * Like `send`, for batches that join their group's transaction. sender_txn_answered()
	 * follows, once. May be NULL if no record set ever has a `txn_group`.
	 */
	void (*send_to_txn)(void *self, const struct partition_queue *queues);
};

/* A topic that existed before the sender's producer ID. While it lasts, the cluster was not wiped.
 */
struct known_topic {
	struct topic_partition tp;
	struct uuid id;
};

struct sender {
	struct partition_queue_context context;
	const struct sender_io *io;
	void *io_self;
	struct partition_queue *queues; /* all of them, by place */
	struct partition_queue *idle, *ready, *delayed;
	struct destination *destinations;
	unsigned idle_count;
	msec wake_at;
	msec queue_idle; /* a partition queue without work lasts so long, and with it the ID of its
	                    topic */
	bool wants_producer_id;
	struct known_topic older_topic;
	struct uuid last_topic_id; /* that the idle partition queues were told */
};

void sender_init(struct sender *sender, struct partition_queue_context context,
                 const struct sender_io *io, void *io_self);
/* Record sets that are still open are settled as abandoned. */
void sender_free(struct sender *sender, msec now);

/* NULL if QUEUES_MAX partition queues are busy. The partition queue lasts while it has work. */
struct partition_queue *sender_queue(struct sender *sender, const struct topic_partition *tp);
void sender_submit(struct sender *sender, struct partition_queue *queue,
                   struct record_set *record_set);

/* Whether the partition queue's topic still had its ID at `since`. If not, the partition queue
 * looks before it goes on.
 */
bool sender_topic_is_current(struct sender *sender, const struct topic_partition *tp, msec since);

/* `response` is NULL if the link broke or fell silent. */
void sender_answered(struct sender *sender, int32_t broker, const struct produce_response *response,
                     msec now);
void sender_txn_answered(struct sender *sender, const struct group_config *group,
                         const struct produce_response *response, msec now);
/* The leader's answer to collision_needs_log_end(), which comes before sender_answered(). */
void sender_set_log_end(struct sender *sender, const struct topic_partition *tp, int64_t log_end,
                        msec now);
/* False if another sender uses that ID, so that this one still wants one. */
bool sender_set_producer_id(struct sender *sender, int64_t producer_id);
/* The cluster will not give a producer ID: fails the record sets that wait for one. */
void sender_refuse(struct sender *sender, int16_t error, msec now);
/* Has partition queues that lack a leader look again. */
void sender_wake_delayed(struct sender *sender);

/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec sender_step(struct sender *sender, msec now);

bool sender_busy(const struct sender *sender);

#endif
