#include "proxy/core/produce/sender.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"

#define REQUEST_BYTES (4 * MIB)
#define BACKOFF_FIRST ((msec)10)
#define BACKOFF_DOUBLINGS 6
#define LOOKUP_RETRY ((msec)100)
#define BLOCKED_RETRY ((msec)10)
#define REFILL_WAIT_MAX ((msec)5)
#define THROTTLE_MAX (5 * MINUTE)
#define QUEUE_IDLE (10 * MINUTE)

/* A broker or a group's transaction, with the partition queues that have a batch for it. */
struct destination {
	const struct group_config *txn_group; /* NULL for a broker */
	int32_t broker;
	struct partition_queue *waiting, *sent;
	msec muted_until;
	struct destination *next;
};

static void move(struct sender *sender, struct partition_queue *queue,
                 struct partition_queue **list)
{
	if (queue->list)
		DL_DELETE(*queue->list, queue);
	if (list)
		DL_APPEND(*list, queue);
	sender->idle_count += (unsigned)((list == &sender->idle) - (queue->list == &sender->idle));
	queue->list = list;
}

static void delay(struct sender *sender, struct partition_queue *queue, msec until)
{
	queue->wake_at = until;
	sender->wake_at = MIN(sender->wake_at, until);
	move(sender, queue, &sender->delayed);
}

void sender_init(struct sender *sender, struct partition_queue_context context,
                 const struct sender_io *io, void *io_self)
{
	*sender = (struct sender){
	    .context = context,
	    .io = io,
	    .io_self = io_self,
	    .wake_at = NEVER,
	    .queue_idle = QUEUE_IDLE,
	};
	sender->context.assigned_id.producer_id = NO_PRODUCER_ID;
}

static void drop_queue(struct sender *sender, struct partition_queue *queue)
{
	partition_queue_retire(queue);
	move(sender, queue, NULL);
	HASH_DEL(sender->queues, queue);
	memory_refund(POOL_TABLES, sizeof(*queue));
	free(queue);
}

void sender_free(struct sender *sender, msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct destination *destination, *next_destination;
	struct partition_queue *queue, *next;

	outcome.abandoned = true;
	HASH_ITER(hh, sender->queues, queue, next) {
		partition_queue_fail(queue, &outcome, now);
		drop_queue(sender, queue);
	}
	assert(sender->idle_count == 0 && !sender->ready && !sender->delayed);
	LL_FOREACH_SAFE(sender->destinations, destination, next_destination)
		free(destination);
	partition_queue_context_drop_id(&sender->context);
}

static struct partition_queue *find_queue(const struct sender *sender,
                                          const struct topic_partition *tp)
{
	struct partition_queue *queue;

	HASH_FIND(hh, sender->queues, tp, topic_partition_size(tp), queue);
	return queue;
}

struct partition_queue *sender_queue(struct sender *sender, const struct topic_partition *tp)
{
	struct partition_queue *queue = find_queue(sender, tp);

	if (queue)
		return queue;
	if (sender->idle && (HASH_COUNT(sender->queues) >= QUEUES_MAX ||
	                     !memory_has_room(POOL_TABLES, sizeof(*queue))))
		drop_queue(sender, sender->idle);
	if (HASH_COUNT(sender->queues) >= QUEUES_MAX)
		return NULL;

	queue = xcalloc(1, sizeof(*queue));
	memory_charge(POOL_TABLES, sizeof(*queue));
	partition_queue_init(queue, &sender->context, tp);
	HASH_ADD(hh, sender->queues, tp, topic_partition_size(tp), queue);
	move(sender, queue, &sender->ready);
	return queue;
}

static bool refilled(const struct partition_queue *queue)
{
	return queue->refill_sets > 0 && (queue->queued_sets >= queue->refill_sets ||
	                                  queue->queued_bytes >= queue->merge_bytes);
}

void sender_submit(struct sender *sender, struct partition_queue *queue,
                   struct record_set *record_set)
{
	assert(queue->context == &sender->context && queue->list);
	partition_queue_append(queue, record_set);
	if (queue->list == &sender->idle || (queue->list == &sender->delayed && refilled(queue)))
		move(sender, queue, &sender->ready);
}

static struct destination *get_destination(struct sender *sender,
                                           const struct group_config *txn_group, int32_t broker)
{
	struct destination *destination;

	LL_FOREACH(sender->destinations, destination) {
		if (destination->txn_group == txn_group && destination->broker == broker)
			return destination;
	}
	destination = xcalloc(1, sizeof(*destination));
	*destination = (struct destination){.txn_group = txn_group, .broker = broker};
	LL_PREPEND(sender->destinations, destination);
	return destination;
}

static struct destination *broker_destination(struct sender *sender, int32_t broker)
{
	assert(broker >= 0);
	return get_destination(sender, NULL, broker);
}

static struct destination *txn_destination(struct sender *sender, const struct group_config *group)
{
	assert(group);
	return get_destination(sender, group, 0);
}

/*
 * Idle queues must learn of a recreated topic too: with retry.match = content, a record that their
 * partition has lost could absorb a copy that goes to another partition.
 */
static void tell_idle_queues(struct sender *sender, const char *topic, struct uuid id)
{
	sender->last_topic_id = id;
	for (struct partition_queue *queue = sender->idle; queue; queue = queue->next) {
		if (strcmp(queue->tp.topic, topic) == 0)
			partition_queue_set_topic_id(queue, id);
	}
}

/* False if the queue has to wait for metadata, because its topic may have been recreated. */
static bool check_topic_id(struct sender *sender, struct partition_queue *queue)
{
	struct uuid id;

	if (!sender->io->topic_id || !partition_queue_has_work(queue))
		return true;
	queue->awaits_topic_id =
	    !sender->io->topic_id(sender->io_self, &queue->tp, queue->topic_id_stale_at, &id);
	if (queue->awaits_topic_id)
		return false;
	if (!uuid_equal(id, queue->topic_id) && !uuid_equal(id, sender->last_topic_id))
		tell_idle_queues(sender, queue->tp.topic, id);
	partition_queue_set_topic_id(queue, id);
	return true;
}

bool sender_topic_is_current(struct sender *sender, const struct topic_partition *tp, msec since)
{
	struct partition_queue *queue = find_queue(sender, tp);
	struct uuid id;

	if (!sender->io->topic_id)
		return true;
	assert(queue);
	queue->topic_id_stale_at = MAX(queue->topic_id_stale_at, since);
	return sender->io->topic_id(sender->io_self, tp, since, &id) &&
	       (uuid_is_zero(id) || uuid_equal(id, queue->topic_id));
}

/*
 * Before a queue first uses the producer ID, this checks that the cluster was not wiped since it
 * assigned the ID, which a new queue cannot tell from its own topic. False if the queue has to wait
 * for metadata.
 */
static bool check_producer_id(struct sender *sender, const struct partition_queue *queue)
{
	struct uuid id;

	if (!sender->io->topic_id || !partition_queue_takes_new_id(queue) ||
	    partition_queue_needs_producer_id(queue))
		return true;
	if (!sender->io->topic_id(sender->io_self, &sender->older_topic.tp, 0, &id))
		return false;
	if (!uuid_equal(id, sender->older_topic.id))
		partition_queue_context_drop_id(&sender->context);
	return true;
}

static void want_producer_id(struct sender *sender, const struct partition_queue *queue)
{
	if (!sender->wants_producer_id)
		sender->older_topic = (struct known_topic){queue->tp, queue->topic_id};
	sender->wants_producer_id = true;
	sender->io->want_producer_id(sender->io_self);
}

static void route(struct sender *sender, struct partition_queue *queue, msec now)
{
	int16_t error = ERR_NONE;
	int32_t broker = sender->io->leader(sender->io_self, &queue->tp, &error);

	if (broker >= 0 && partition_queue_needs_producer_id(queue))
		want_producer_id(sender, queue);
	if (broker < 0 && error_is_permanent(error)) {
		struct outcome outcome = outcome_of(error);

		partition_queue_fail(queue, &outcome, now);
	} else if (broker < 0 || partition_queue_needs_producer_id(queue)) {
		delay(sender, queue, now + LOOKUP_RETRY);
	} else {
		move(sender, queue, &broker_destination(sender, broker)->waiting);
	}
}

static void examine(struct sender *sender, struct partition_queue *queue, msec now)
{
	assert(queue->list == &sender->ready);
	partition_queue_expire(queue, now);
	if (!check_topic_id(sender, queue)) {
		delay(sender, queue, now + LOOKUP_RETRY);
		return;
	}

	bool sendable = partition_queue_dedup(queue, now);
	if (!partition_queue_has_work(queue)) {
		queue->idle_since = now;
		move(sender, queue, &sender->idle);
	} else if (!sendable) {
		delay(sender, queue, now + BLOCKED_RETRY);
	} else if (now < queue->not_before && !refilled(queue)) {
		delay(sender, queue, queue->not_before);
	} else if (partition_queue_txn_group(queue)) {
		move(sender, queue,
		     &txn_destination(sender, partition_queue_txn_group(queue))->waiting);
	} else {
		route(sender, queue, now);
	}
}

static void dispatch(struct sender *sender, struct destination *destination, msec now)
{
	size_t bytes = 0;

	if (destination->sent || now < destination->muted_until)
		return;
	while (destination->waiting && bytes < REQUEST_BYTES) {
		struct partition_queue *queue = destination->waiting;

		partition_queue_expire(queue, now);
		if (!check_topic_id(sender, queue) || !partition_queue_dedup(queue, now) ||
		    partition_queue_txn_group(queue) != destination->txn_group) {
			move(sender, queue, &sender->ready);
		} else if (check_producer_id(sender, queue) &&
		           partition_queue_prepare(queue, now)) {
			bytes += queue->inflight.len;
			move(sender, queue, &destination->sent);
		} else {
			delay(sender, queue, now + BLOCKED_RETRY);
		}
	}
	if (!destination->sent)
		return;
	if (destination->txn_group)
		sender->io->send_to_txn(sender->io_self, destination->sent);
	else
		sender->io->send(sender->io_self, destination->broker, destination->sent);
}

static void wake(struct sender *sender, msec until)
{
	struct partition_queue *queue, *next;

	sender->wake_at = NEVER;
	DL_FOREACH_SAFE(sender->delayed, queue, next) {
		if (queue->wake_at <= until)
			move(sender, queue, &sender->ready);
		else
			sender->wake_at = MIN(sender->wake_at, queue->wake_at);
	}
}

void sender_wake_delayed(struct sender *sender)
{
	wake(sender, NEVER);
}

static msec next_step(const struct sender *sender)
{
	msec due = sender->wake_at;

	for (const struct destination *destination = sender->destinations; destination;
	     destination = destination->next) {
		if (destination->waiting && !destination->sent)
			due = MIN(due, destination->muted_until);
	}
	return sender->idle ? MIN(due, sender->idle->idle_since + sender->queue_idle) : due;
}

msec sender_step(struct sender *sender, msec now)
{
	if (now >= sender->wake_at)
		wake(sender, now);
	do {
		while (sender->ready)
			examine(sender, sender->ready, now);
		for (struct destination *destination = sender->destinations; destination;
		     destination = destination->next)
			dispatch(sender, destination, now);
	} while (sender->ready);
	while (sender->idle && now - sender->idle->idle_since >= sender->queue_idle)
		drop_queue(sender, sender->idle);
	return next_step(sender);
}

/*
 * Ends a queue's part in a request. After a success the queue waits briefly for more records,
 * because a client that pipelines sends a new request for each response. Sending at once would
 * split its window into two batches that take turns, and halve its rate to a distant broker.
 */
static void conclude(struct sender *sender, struct partition_queue *queue, struct outcome answer,
                     msec now)
{
	int32_t window = queue->inflight.set_count + queue->queued_sets;
	msec round_trip = now - queue->inflight.sent_at;

	queue->refill_sets = 0;
	queue->not_before = now;

	bool again = partition_queue_answered(queue, &answer, now);
	queue->last_error = answer.error;
	if (again) {
		queue->not_before += BACKOFF_FIRST
		                     << MIN(queue->inflight.failures - 1, BACKOFF_DOUBLINGS);
		sender->io->retrying(sender->io_self, &queue->tp, answer.error);
	} else if (answer.error == ERR_NONE) {
		queue->refill_sets = window;
		queue->not_before += MIN(round_trip / 8, REFILL_WAIT_MAX);
	}
	move(sender, queue, &sender->ready);
}

/* An absurd offset counts as unknown, since adding the batch's records to it could overflow. */
static int64_t credible_offset(const struct produced_partition *result)
{
	return result->error || result->base_offset > INT64_MAX / 2 ? -1 : result->base_offset;
}

static void conclude_topic(struct sender *sender, struct destination *destination,
                           const struct produced_topic *topic, int32_t throttle_ms, msec now)
{
	struct topic_partition tp;

	if (!topic_partition_make(&tp, topic->name, 0))
		return;
	EACH(result, topic->partitions) {
		struct outcome answer = {
		    .error = result->error,
		    .base_offset = credible_offset(result),
		    .log_append_time = result->log_append_time,
		    .log_start_offset = result->log_start_offset,
		    .throttle_ms = throttle_ms,
		    .message = result->error_message,
		};

		tp.partition = result->index;
		struct partition_queue *queue = find_queue(sender, &tp);
		if (queue && queue->list == &destination->sent)
			conclude(sender, queue, answer, now);
	}
}

static void conclude_request(struct sender *sender, struct destination *destination,
                             const struct produce_response *response, msec now)
{
	struct outcome silence = outcome_of(ERR_NETWORK_EXCEPTION);

	assert(destination->sent);
	if (response) {
		destination->muted_until = now + MIN(response->throttle_ms, THROTTLE_MAX);
		EACH(topic, response->topics)
			conclude_topic(sender, destination, topic, response->throttle_ms, now);
	}
	while (destination->sent)
		conclude(sender, destination->sent, silence, now);
	/* The waiting queues would meet the same failure, so they look up their leaders again. */
	while (!response && destination->waiting) {
		sender->io->retrying(sender->io_self, &destination->waiting->tp, silence.error);
		move(sender, destination->waiting, &sender->ready);
	}
}

void sender_answered(struct sender *sender, int32_t broker, const struct produce_response *response,
                     msec now)
{
	conclude_request(sender, broker_destination(sender, broker), response, now);
}

void sender_txn_answered(struct sender *sender, const struct group_config *group,
                         const struct produce_response *response, msec now)
{
	conclude_request(sender, txn_destination(sender, group), response, now);
}

void sender_set_log_end(struct sender *sender, const struct topic_partition *tp, int64_t log_end,
                        msec now)
{
	struct partition_queue *queue = find_queue(sender, tp);

	if (queue && queue->inflight.has_seq)
		partition_queue_set_log_end(queue, log_end, now);
}

bool sender_set_producer_id(struct sender *sender, int64_t producer_id)
{
	if (!producer_ids_reserve(sender->context.producer_ids, producer_id))
		return false;
	partition_queue_context_drop_id(&sender->context);
	sender->context.assigned_id = (struct assigned_id){.producer_id = producer_id};
	sender->wants_producer_id = false;
	sender_wake_delayed(sender);
	return true;
}

void sender_refuse(struct sender *sender, int16_t error, msec now)
{
	struct outcome outcome = outcome_of(error);

	sender_wake_delayed(sender);
	for (struct partition_queue *queue = sender->ready; queue; queue = queue->next) {
		if (partition_queue_needs_producer_id(queue))
			partition_queue_fail(queue, &outcome, now);
	}
}

bool sender_busy(const struct sender *sender)
{
	return HASH_COUNT(sender->queues) > sender->idle_count;
}
