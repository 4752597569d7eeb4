/*
 * Makes, lists and frees a sender's partition queues. A queue with work counts as part of the
 * requests that it holds. An idle one counts among the tables, and is only a cache: its successor
 * begins with a new epoch.
 */
#include <stdatomic.h>
#include <utlist.h>

#include "proxy/core/produce/sender_internal.h"
#include "proxy/core/record/heap_size.h"

#define QUEUE_SIZE heap_size(sizeof(struct partition_queue))
#define QUEUE_COLD (5 * SECOND)
#define MARKS_LAST MINUTE

/* Of all threads. */
static _Atomic size_t idle_queues;

static void enter_idle(struct sender *sender, struct partition_queue *queue)
{
	sender->idle_count++;
	idle_queues++;
	memory_refund(POOL_REQUESTS, QUEUE_SIZE);
	memory_charge(POOL_TABLES, QUEUE_SIZE);
	if (sender->table)
		DL_APPEND2(sender->table->idle, queue, lru_prev, lru_next);
}

static void leave_idle(struct sender *sender, struct partition_queue *queue)
{
	sender->idle_count--;
	idle_queues--;
	memory_refund(POOL_TABLES, QUEUE_SIZE);
	memory_charge(POOL_REQUESTS, QUEUE_SIZE);
	if (sender->table)
		DL_DELETE2(sender->table->idle, queue, lru_prev, lru_next);
}

void sender_move(struct sender *sender, struct partition_queue *queue,
                 struct partition_queue **list)
{
	if (queue->list == &sender->idle)
		leave_idle(sender, queue);
	if (queue->list)
		DL_DELETE(*queue->list, queue);
	if (list)
		DL_APPEND(*list, queue);
	if (list == &sender->idle)
		enter_idle(sender, queue);
	if (queue->destination && list != &queue->destination->sent)
		queue->destination = NULL;
	queue->list = list;
}

void sender_move_to_waiting(struct sender *sender, struct partition_queue *queue,
                            struct destination *destination)
{
	sender_move(sender, queue, &destination->waiting);
	queue->destination = destination;
	destination->new_bytes += queue->inflight.len + queue->queued_bytes;
}

void sender_move_to_idle(struct sender *sender, struct partition_queue *queue, msec now)
{
	queue->idle_since = now;
	queue->progress_at = 0;
	sender_move(sender, queue, &sender->idle);
}

void sender_drop_queue(struct sender *sender, struct partition_queue *queue)
{
	size_t before = HASH_HEAP_SIZE(sender->queues);

	partition_queue_retire(queue);
	sender_move(sender, queue, NULL);
	HASH_DEL(sender->queues, queue);
	free(queue);
	memory_refund(POOL_REQUESTS, QUEUE_SIZE);
	memory_refund(POOL_TABLES, before - HASH_HEAP_SIZE(sender->queues));
}

struct partition_queue *sender_find_queue(const struct sender *sender,
                                          const struct topic_partition *tp)
{
	struct partition_queue *queue;

	HASH_FIND(hh, sender->queues, tp, topic_partition_size(tp), queue);
	return queue;
}

struct partition_queue *sender_queue(struct sender *sender, const struct topic_partition *tp)
{
	struct partition_queue *queue = sender_find_queue(sender, tp);

	if (queue)
		return queue;
	if (sender->idle && HASH_COUNT(sender->queues) >= QUEUES_MAX)
		sender_drop_queue(sender, sender->idle);
	if (HASH_COUNT(sender->queues) >= QUEUES_MAX)
		return NULL;

	size_t before = HASH_HEAP_SIZE(sender->queues);
	queue = xcalloc(1, sizeof(*queue));
	partition_queue_init(queue, &sender->context, tp);
	HASH_ADD(hh, sender->queues, tp, topic_partition_size(tp), queue);
	memory_charge(POOL_REQUESTS, QUEUE_SIZE);
	memory_charge(POOL_TABLES, HASH_HEAP_SIZE(sender->queues) - before);
	sender_move(sender, queue, &sender->ready);
	return queue;
}

/* Idle queues give way before the histories do, but may always have `kept` bytes in all. */
static void evict(struct sender_table *table, size_t kept, msec idle_before)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that a dropped queue leaves the list */
	while (table->idle && table->idle->idle_since <= idle_before &&
	       idle_queues * QUEUE_SIZE > kept &&
	       !memory_has_room(POOL_TABLES, memory_size(POOL_TABLES) / 4))
		sender_drop_queue(CONTAINER_OF(table->idle->context, struct sender, context),
		                  table->idle);
}

void sender_drop_idle_queues(struct sender *sender, msec now)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that a dropped queue leaves the list */
	while (sender->idle && now - sender->idle->idle_since >= QUEUE_IDLE)
		sender_drop_queue(sender, sender->idle);
	if (sender->table)
		evict(sender->table, memory_size(POOL_TABLES) / 8, now);
}

/* A table evicts only its own queues, so a quiet one has to leave room for the others. */
void sender_table_tidy(struct sender_table *table, msec now)
{
	evict(table, memory_size(POOL_TABLES) / 16, now - QUEUE_COLD);
	partition_marks_remove_before(&table->lacking_replicas, now - MARKS_LAST);
}

void sender_table_free(struct sender_table *table)
{
	partition_marks_remove_before(&table->lacking_replicas, NEVER);
}

bool sender_busy(const struct sender *sender)
{
	return HASH_COUNT(sender->queues) > sender->idle_count;
}

size_t sender_size(const struct sender *sender)
{
	return (HASH_COUNT(sender->queues) - sender->idle_count) * QUEUE_SIZE +
	       sender->context.batch_bytes;
}
