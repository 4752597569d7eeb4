/* What the files of the sender share. */
#ifndef PROXY_CORE_PRODUCE_SENDER_INTERNAL_H
#define PROXY_CORE_PRODUCE_SENDER_INTERNAL_H

#include "proxy/core/produce/sender.h"

#define QUEUE_IDLE (10 * MINUTE)

/* A broker or a group's transaction, with the partition queues that have a batch for it. */
struct destination {
	const struct group_config *txn_group; /* NULL for a broker */
	int32_t broker;
	struct partition_queue *waiting, *sent;
	bool busy; /* its round has not ended, though all its queues may have had their answers */
	bool throttled; /* its last answer asked for a long pause */
	msec muted_until, answered_at;
	size_t new_bytes; /* that its queues may have for a further round */
	struct destination *next;
};

/* Puts the queue at the end of one of the sender's own lists, or of a destination's. */
void sender_move(struct sender *sender, struct partition_queue *queue,
                 struct partition_queue **list);
void sender_move_to_waiting(struct sender *sender, struct partition_queue *queue,
                            struct destination *destination);
void sender_move_to_idle(struct sender *sender, struct partition_queue *queue, msec now);
/* Frees a queue that has no work. */
void sender_drop_queue(struct sender *sender, struct partition_queue *queue);
/* Frees the sender's queues that have been idle for long, and anyone's that do not fit. */
void sender_drop_idle_queues(struct sender *sender, msec now);

#endif
