/* Finds a sender's stuck queues, and takes record sets out of them. */
#include "proxy/core/produce/sender_internal.h"

/* A queue that only awaits its turn at a broker that answers is not stuck. */
bool sender_queue_is_stuck(const struct partition_queue *queue, msec now)
{
	msec progress_at = queue->progress_at;

	if (queue->destination && queue->inflight.failures == 0)
		progress_at = MAX(progress_at, queue->destination->answered_at);
	return queue->progress_at && partition_queue_has_work(queue) &&
	       now - progress_at >= QUEUE_STUCK_AFTER;
}

bool sender_queue_waits_for_cluster(const struct partition_queue *queue, msec now)
{
	return !queue->is_blocked && !partition_queue_txn_group(queue) &&
	       !(queue->destination && now < queue->destination->muted_until);
}

static bool is_sent(const struct partition_queue *queue)
{
	return queue->destination && queue->list == &queue->destination->sent;
}

bool sender_queue_may_be_stored(const struct partition_queue *queue)
{
	return queue->inflight.unknown || is_sent(queue);
}

static void visit_list(struct partition_queue *queues, msec now,
                       void (*visit)(void *context, struct partition_queue *queue), void *context)
{
	for (struct partition_queue *queue = queues; queue; queue = queue->next) {
		if (sender_queue_is_stuck(queue, now))
			visit(context, queue);
	}
}

void sender_visit_stuck(struct sender *sender, msec now,
                        void (*visit)(void *context, struct partition_queue *queue), void *context)
{
	visit_list(sender->ready, now, visit, context);
	visit_list(sender->delayed, now, visit, context);
	for (struct destination *destination = sender->destinations; destination;
	     destination = destination->next) {
		visit_list(destination->waiting, now, visit, context);
		visit_list(destination->sent, now, visit, context);
	}
}

void sender_withdraw(struct sender *sender, struct partition_queue *queue,
                     struct record_set *record_set, const struct outcome *outcome, msec now)
{
	if (record_set->in_batch && is_sent(queue)) {
		const struct destination *destination = queue->destination;

		if (destination->txn_group)
			return;
		sender->io->disconnect(sender->io_self, destination->broker);
		sender_answered(sender, destination->broker, NULL, now);
	}
	partition_queue_fail_set(queue, record_set, outcome, now);
	if (!partition_queue_has_work(queue))
		sender_move_to_idle(sender, queue, now);
}

static struct record_set *first_with_answer(const struct partition_queue *queue)
{
	struct record_set *record_set = queue->inflight.record_sets;

	if (record_set && record_set->has_answer && !(record_set->txn_group && is_sent(queue)))
		return record_set;
	for (record_set = queue->unsent; record_set && !record_set->has_answer;)
		record_set = record_set->next;
	return record_set;
}

void sender_withdraw_all(struct sender *sender, const struct outcome *outcome, msec now)
{
	for (struct partition_queue *queue = sender->queues; queue; queue = queue->hh.next) {
		for (struct record_set *record_set; (record_set = first_with_answer(queue));)
			sender_withdraw(sender, queue, record_set, outcome, now);
	}
}
