#include "proxy/core/produce/sender.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/produce/producer_id_collision.h"
#include "proxy/core/produce/refusal.h"
#include "proxy/core/produce/sender_internal.h"
#include "proxy/core/produce/window.h"

#define ROUND_BYTES (4 * MIB)
#define BACKOFF_FIRST ((msec)10)
#define BACKOFF_DOUBLINGS 6
#define LOOKUP_RETRY ((msec)100)
#define BLOCKED_RETRY ((msec)10)
#define STUCK_RETRY ((msec)250)
#define REFILL_WAIT_MAX ((msec)5)
#define THROTTLE_MAX (5 * MINUTE)
#define LONG_THROTTLE SECOND
/* Longer than a broker that has just started needs to get producer IDs from its controller. */
#define PRODUCER_ID_WAIT (5 * SECOND)

static void delay(struct sender *sender, struct partition_queue *queue, msec until)
{
	queue->wake_at = until;
	sender->wake_at = MIN(sender->wake_at, until);
	sender_move(sender, queue, &sender->delayed);
}

/*
 * The longer a queue has waited, the less often it looks again, or thousands of them would keep the
 * thread busy. Stuck queues all look at the same moments, and so share one request for metadata.
 */
static msec next_look(const struct partition_queue *queue, msec interval, msec now)
{
	msec waited = now - queue->progress_at;

	if (waited >= QUEUE_STUCK_AFTER)
		return now - now % STUCK_RETRY + STUCK_RETRY;
	return now + MAX(interval, waited / 8);
}

static void delay_while_blocked(struct sender *sender, struct partition_queue *queue, msec now)
{
	queue->is_blocked = true;
	delay(sender, queue, next_look(queue, BLOCKED_RETRY, now));
}

/* New metadata wakes a stuck queue only once between two of its own looks. */
static void delay_for_lookup(struct sender *sender, struct partition_queue *queue, msec now)
{
	sender->awaits_metadata |= now >= queue->wake_at || !sender_queue_is_stuck(queue, now);
	delay(sender, queue, next_look(queue, LOOKUP_RETRY, now));
}

void sender_init(struct sender *sender, struct partition_queue_context context,
                 const struct sender_io *io, void *io_self)
{
	*sender = (struct sender){
	    .context = context,
	    .io = io,
	    .io_self = io_self,
	    .wake_at = NEVER,
	};
	sender->context.assigned_id.producer_id = NO_PRODUCER_ID;
}

void sender_free(struct sender *sender, msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct destination *destination, *next_destination;
	struct partition_queue *queue, *next;

	outcome.abandoned = true;
	HASH_ITER(hh, sender->queues, queue, next) {
		partition_queue_fail(queue, &outcome, now);
		sender_drop_queue(sender, queue);
	}
	assert(sender->idle_count == 0 && !sender->ready && !sender->delayed);
	LL_FOREACH_SAFE(sender->destinations, destination, next_destination)
		free(destination);
	partition_queue_context_drop_id(&sender->context);
}

static bool refilled(const struct partition_queue *queue)
{
	return queue->refill_sets > 0 && (queue->queued_sets >= queue->refill_sets ||
	                                  queue->queued_bytes >= queue->merge_bytes);
}

/* While a partition lacks replicas, a new write must not wait for an earlier batch's backoff. */
static bool ends_backoff(const struct partition_queue *queue, const struct record_set *record_set)
{
	return refusal_lacks_replicas(queue) && record_set->arrived < queue->not_before &&
	       record_set->arrived - queue->refusal.at >= REFUSAL_HOLDS;
}

void sender_submit(struct sender *sender, struct partition_queue *queue,
                   struct record_set *record_set)
{
	assert(queue->context == &sender->context && queue->list);
	partition_queue_append(queue, record_set);
	if (queue->destination)
		queue->destination->new_bytes += record_set->plain_len;

	bool is_urgent = ends_backoff(queue, record_set);
	if (is_urgent)
		queue->not_before = record_set->arrived;
	if (queue->list == &sender->idle ||
	    (queue->list == &sender->delayed && (is_urgent || refilled(queue))))
		sender_move(sender, queue, &sender->ready);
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

/* Fails the writes for a partition that does not exist. False if metadata has to confirm that. */
static bool check_partition(struct sender *sender, struct partition_queue *queue, msec now)
{
	struct outcome outcome = outcome_of(ERR_UNKNOWN_TOPIC_OR_PARTITION);

	while (sender->io->is_missing && partition_queue_has_work(queue)) {
		bool confirmed = false;
		bool is_missing = sender->io->is_missing(
		    sender->io_self, &queue->tp, refusal_missing_deadline(queue, now), &confirmed);

		refusal_note_missing(queue, is_missing, now);
		if (!confirmed)
			return !is_missing;
		partition_queue_fail_set(queue, partition_queue_front(queue), &outcome, now);
		queue->progress_at = queue->not_before = now;
	}
	return true;
}

/* False if the queue has to wait for metadata, because its topic may have been recreated. */
static bool check_topic_id(struct sender *sender, struct partition_queue *queue)
{
	struct uuid id;

	if (!sender->io->topic_id || !partition_queue_has_work(queue))
		return true;
	queue->awaits_topic_id = !sender->io->topic_id(sender->io_self, &queue->tp,
	                                               queue->topic_id_stale_at, false, &id);
	if (queue->awaits_topic_id)
		return false;
	partition_queue_set_topic_id(queue, id);
	return true;
}

bool sender_topic_is_current(struct sender *sender, const struct topic_partition *tp, msec since)
{
	struct partition_queue *queue = sender_find_queue(sender, tp);
	struct uuid id;

	if (!sender->io->topic_id)
		return true;
	assert(queue);
	queue->topic_id_stale_at = MAX(queue->topic_id_stale_at, since);
	return sender->io->topic_id(sender->io_self, tp, since, true, &id) &&
	       uuid_equal(id, queue->topic_id);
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
	/* An ID that the sender never asked for comes from a claim, which was just read. */
	if (!*sender->older_topic.tp.topic)
		sender->older_topic = (struct known_topic){queue->tp, queue->topic_id};
	if (!sender->io->topic_id(sender->io_self, &sender->older_topic.tp, 0, false, &id))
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

/* Without its controller a cluster gives out no producer IDs, and still takes plain writes. */
static void check_wait_for_id(struct sender *sender, struct partition_queue *queue, msec now)
{
	const struct partition_queue_context *context = &sender->context;

	if (queue->lacks_id && !sender->id_withheld_since && !queue->inflight.has_seq)
		queue->lacks_id = queue->non_idempotent = false;
	if (partition_queue_needs_producer_id(queue) && sender->id_withheld_since &&
	    now - sender->id_withheld_since >= PRODUCER_ID_WAIT) {
		queue->lacks_id = queue->non_idempotent = true;
		context->hooks->degraded(context->owner, &queue->tp,
		                         "the brokers give out no producer ID, so a retry can "
		                         "repeat records; check the controller");
	}
	if (partition_queue_needs_producer_id(queue) ||
	    (queue->lacks_id && sender->id_withheld_since))
		want_producer_id(sender, queue);
}

/* Whether the connection that feeds the queue also feeds one with a leader other than `besides`. */
static bool carries_other_partition(struct sender *sender, int64_t connection, int32_t besides,
                                    msec now)
{
	bool *has_leader = &sender->last_search.has_leader;
	int16_t error;

	if (sender->last_search.connection == connection && sender->last_search.at == now &&
	    sender->last_search.besides == besides)
		return *has_leader;
	sender->last_search.connection = connection;
	sender->last_search.besides = besides;
	sender->last_search.at = now;
	*has_leader = false;
	for (const struct partition_queue *other = sender->queues; other && !*has_leader;
	     other = other->hh.next) {
		if (other->connection != connection || refusal_is_unreachable(other, now))
			continue;

		int32_t leader = sender->io->leader(sender->io_self, &other->tp, &error);
		*has_leader = leader >= 0 && leader != besides;
	}
	return *has_leader;
}

/* Directly, the connection to a broker that has gone would break, and hold up nothing. */
static void check_leader(struct sender *sender, struct partition_queue *queue, int32_t leader,
                         msec now)
{
	bool is_offline = refusal_note_offline(queue, leader < 0, now);
	bool is_unreachable = leader >= 0 && refusal_is_unreachable(queue, now);
	bool holds_up_others = (is_offline || is_unreachable) && queue->connection &&
	                       carries_other_partition(sender, queue->connection, leader, now);

	queue->refuses_writes = is_unreachable && holds_up_others;
	if (holds_up_others)
		refusal_turn_away(queue, is_offline, now);
}

static void route(struct sender *sender, struct partition_queue *queue, msec now)
{
	int16_t error = ERR_NONE;
	int32_t broker = sender->io->leader(sender->io_self, &queue->tp, &error);

	if (broker >= 0)
		check_wait_for_id(sender, queue, now);
	if (broker >= 0 || error == ERR_LEADER_NOT_AVAILABLE)
		check_leader(sender, queue, broker, now);
	if (!partition_queue_has_work(queue))
		return;
	if (broker < 0 && error_is_definite(error)) {
		struct outcome outcome = outcome_of(error);

		partition_queue_fail(queue, &outcome, now);
	} else if (broker < 0 || partition_queue_needs_producer_id(queue)) {
		delay_for_lookup(sender, queue, now);
	} else {
		sender_move_to_waiting(sender, queue, broker_destination(sender, broker));
	}
}

static bool may_send(const struct sender *sender, msec now)
{
	return !sender->io->may_send || sender->io->may_send(sender->io_self, now);
}

static void examine(struct sender *sender, struct partition_queue *queue, msec now)
{
	assert(queue->list == &sender->ready);
	if (!queue->progress_at)
		queue->progress_at = now;
	queue->is_blocked = false;
	partition_queue_expire(queue, now);
	if (!check_partition(sender, queue, now) || !check_topic_id(sender, queue)) {
		delay_for_lookup(sender, queue, now);
		return;
	}

	bool sendable = may_send(sender, now) && partition_queue_dedup(queue, now);
	if (!partition_queue_has_work(queue)) {
		sender_move_to_idle(sender, queue, now);
	} else if (!sendable) {
		delay_while_blocked(sender, queue, now);
	} else if (now < queue->not_before && !refilled(queue)) {
		delay(sender, queue, queue->not_before);
	} else if (partition_queue_txn_group(queue)) {
		sender_move_to_waiting(sender, queue,
		                       txn_destination(sender, partition_queue_txn_group(queue)));
	} else {
		route(sender, queue, now);
	}
}

/* --- Rounds --- */

struct round {
	struct partition_queue *first, **end;
	size_t bytes;
};

static void add_to_round(struct round *round, struct partition_queue *queue,
                         const struct inflight_batch *batch)
{
	queue->outgoing = batch;
	queue->next_in_round = NULL;
	queue->window.awaited++;
	queue->destination->new_bytes += queue->queued_bytes;
	*round->end = queue;
	round->end = &queue->next_in_round;
	round->bytes += batch->len;
}

/* Error 45 can also come from a new topic, which has taken a later batch and never the oldest. */
static bool may_probe(struct sender *sender, struct partition_queue *queue)
{
	return !queue->window.probe ||
	       sender_topic_is_current(sender, &queue->tp, queue->inflight.sent_at);
}

static void take_waiting(struct sender *sender, struct destination *destination,
                         struct round *round, msec now)
{
	struct partition_queue *queue = destination->waiting;

	partition_queue_expire(queue, now);
	window_note_leader(queue, destination->broker);
	if (!may_send(sender, now) || !check_topic_id(sender, queue) ||
	    !partition_queue_dedup(queue, now) ||
	    partition_queue_txn_group(queue) != destination->txn_group) {
		sender_move(sender, queue, &sender->ready);
	} else if (!check_producer_id(sender, queue) || !may_probe(sender, queue)) {
		delay_for_lookup(sender, queue, now);
	} else if (partition_queue_prepare(queue, now)) {
		sender_move(sender, queue, &destination->sent);
		add_to_round(round, queue,
		             queue->window.probe ? queue->window.probe : &queue->inflight);
	} else {
		delay_while_blocked(sender, queue, now);
	}
}

static bool keeps_topic_id(struct sender *sender, const struct partition_queue *queue)
{
	struct uuid id;

	return sender->io->topic_id(sender->io_self, &queue->tp, queue->topic_id_stale_at, false,
	                            &id) &&
	       uuid_equal(id, queue->topic_id);
}

static void extend_windows(struct sender *sender, struct destination *destination,
                           struct round *round, msec now)
{
	for (struct partition_queue *queue = destination->sent; queue; queue = queue->next) {
		bool may_extend = queue->unsent && round->bytes < ROUND_BYTES &&
		                  window_has_room(queue, now) && may_send(sender, now) &&
		                  keeps_topic_id(sender, queue);
		const struct inflight_batch *batch =
		    may_extend ? partition_queue_extend(queue, now) : NULL;

		if (batch)
			add_to_round(round, queue, batch);
	}
}

static bool takes_round(const struct sender *sender, const struct destination *destination,
                        msec now)
{
	const struct sender_io *io = sender->io;

	if (now < destination->muted_until || !destination->busy)
		return now >= destination->muted_until;
	return window_pays(destination->new_bytes) && !destination->txn_group &&
	       !destination->throttled && io->takes_more &&
	       io->takes_more(sender->io_self, destination->broker);
}

/*
 * A round's later requests would time out in a long pause, so a throttled broker gets one batch.
 * Queues that have nothing in flight go before the others get their next.
 */
static bool send_round(struct sender *sender, struct destination *destination, msec now)
{
	size_t enough = destination->throttled ? 1 : ROUND_BYTES;
	struct round round = {.end = &round.first};

	destination->new_bytes = 0;
	if (!destination->waiting)
		extend_windows(sender, destination, &round, now);
	else
		destination->new_bytes = destination->busy ? LARGE_SET : 0;
	while (destination->waiting && round.bytes < enough)
		take_waiting(sender, destination, &round, now);
	if (destination->waiting)
		destination->new_bytes += LARGE_SET;
	if (!round.first)
		return false;
	destination->busy = true;
	if (destination->txn_group)
		sender->io->send_to_txn(sender->io_self, round.first);
	else
		sender->io->send(sender->io_self, destination->broker, round.first);
	return true;
}

static void dispatch(struct sender *sender, struct destination *destination, msec now)
{
	while (takes_round(sender, destination, now) && send_round(sender, destination, now))
		continue;
}

/* --- Steps --- */

static void wake(struct sender *sender, msec until)
{
	struct partition_queue *queue, *next;

	sender->wake_at = NEVER;
	DL_FOREACH_SAFE(sender->delayed, queue, next) {
		if (queue->wake_at <= until)
			sender_move(sender, queue, &sender->ready);
		else
			sender->wake_at = MIN(sender->wake_at, queue->wake_at);
	}
}

void sender_wake_delayed(struct sender *sender)
{
	sender->awaits_metadata = false;
	wake(sender, NEVER);
}

void sender_wake_queue(struct sender *sender, const struct topic_partition *tp)
{
	struct partition_queue *queue = sender_find_queue(sender, tp);

	if (queue && queue->list == &sender->delayed)
		sender_move(sender, queue, &sender->ready);
}

static msec next_step(const struct sender *sender)
{
	msec due = sender->wake_at;

	for (const struct destination *destination = sender->destinations; destination;
	     destination = destination->next) {
		if (destination->waiting && !destination->busy)
			due = MIN(due, destination->muted_until);
	}
	return sender->idle ? MIN(due, sender->idle->idle_since + QUEUE_IDLE) : due;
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
	sender_drop_idle_queues(sender, now);
	return next_step(sender);
}

static void back_off(struct sender *sender, struct partition_queue *queue, int16_t error, msec now)
{
	const struct inflight_batch *inflight = &queue->inflight;
	bool was_leader_only = inflight->leader_only;

	if (error == ERR_NOT_ENOUGH_REPLICAS || error == ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND)
		refusal_apply_to_replicas(
		    queue, sender->table ? &sender->table->lacking_replicas : NULL, now);
	if (!inflight->record_sets) {
		queue->progress_at = now;
		return;
	}
	if (inflight->leader_only == was_leader_only)
		queue->not_before = refusal_next_attempt(
		    queue, now + (BACKOFF_FIRST << MIN(inflight->failures - 1, BACKOFF_DOUBLINGS)),
		    now);
	sender->io->retrying(sender->io_self, &queue->tp, error);
}

/*
 * Ends a queue's part in a round. After a success the queue waits briefly for more records,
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
	if (again)
		back_off(sender, queue, answer.error, now);
	else
		queue->progress_at = now;
	if (answer.error == ERR_NONE) {
		queue->refill_sets = window;
		queue->not_before += MIN(round_trip / 8, REFILL_WAIT_MAX);
	}
	sender_move(sender, queue, &sender->ready);
}

/*
 * Answers that follow a failure are ignored, and the queue acts on that failure when the last has
 * come. A batch that was refused must never be proved by a later one, which only a broker without
 * state can have taken. The refusal itself is asked for again, since its message is gone by now.
 */
static void conclude_failed_window(struct sender *sender, struct partition_queue *queue, msec now)
{
	int16_t error = queue->window.error;
	bool is_refusal = error == ERR_NOT_ENOUGH_REPLICAS || error_is_definite(error);

	queue->window.has_failed = false;
	if (is_refusal)
		partition_queue_renumber(queue);
	if (error && !is_refusal)
		conclude(sender, queue, outcome_of(error), now);
	else
		sender_move(sender, queue, &sender->ready);
}

static void take_answer(struct sender *sender, struct partition_queue *queue, struct outcome answer,
                        msec now)
{
	struct window *window = &queue->window;

	if (--window->awaited == 0 && window->has_failed) {
		conclude_failed_window(sender, queue, now);
	} else if (window->awaited == 0) {
		conclude(sender, queue, answer, now);
	} else if (window->has_failed) {
		return;
	} else if (answer.error || collision_explains(queue, &answer)) {
		window_close(queue);
		window->has_failed = true;
		window->error = answer.error;
	} else {
		partition_queue_answered(queue, &answer, now);
		queue->progress_at = now;
		queue->destination->new_bytes += queue->queued_bytes;
	}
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
		    .record_errors = result->record_errors,
		};

		tp.partition = result->index;
		struct partition_queue *queue = sender_find_queue(sender, &tp);
		if (!queue || queue->list != &destination->sent ||
		    queue->last_response == sender->responses)
			continue;
		queue->last_response = sender->responses;
		take_answer(sender, queue, answer, now);
	}
}

static void conclude_request(struct sender *sender, struct destination *destination,
                             const struct produce_response *response, msec now)
{
	assert(destination->busy);
	destination->answered_at = now;
	sender->responses++;
	destination->muted_until = now + MIN(response->throttle_ms, THROTTLE_MAX);
	destination->throttled = response->throttle_ms >= LONG_THROTTLE;
	EACH(topic, response->topics)
		conclude_topic(sender, destination, topic, response->throttle_ms, now);
}

static void conclude_round(struct sender *sender, struct destination *destination,
                           const struct produce_response *response, msec now)
{
	struct outcome silence = outcome_of(ERR_NETWORK_EXCEPTION);

	if (response)
		conclude_request(sender, destination, response, now);
	destination->busy = false;
	while (destination->sent)
		take_answer(sender, destination->sent, silence, now);
	/* The waiting queues would meet the same failure, so they look up their leaders again. */
	while (!response && destination->waiting) {
		sender->io->retrying(sender->io_self, &destination->waiting->tp, silence.error);
		sender_move(sender, destination->waiting, &sender->ready);
	}
}

void sender_answered_in_part(struct sender *sender, int32_t broker,
                             const struct produce_response *response, msec now)
{
	conclude_request(sender, broker_destination(sender, broker), response, now);
}

void sender_answered(struct sender *sender, int32_t broker, const struct produce_response *response,
                     msec now)
{
	conclude_round(sender, broker_destination(sender, broker), response, now);
}

void sender_txn_answered(struct sender *sender, const struct group_config *group,
                         const struct produce_response *response, msec now)
{
	conclude_round(sender, txn_destination(sender, group), response, now);
}

void sender_set_log_end(struct sender *sender, const struct topic_partition *tp, int64_t log_end,
                        msec now)
{
	struct partition_queue *queue = sender_find_queue(sender, tp);

	if (queue && queue->inflight.has_seq)
		partition_queue_set_log_end(queue, log_end, now);
}

static void assign(struct sender *sender, struct assigned_id assigned_id)
{
	partition_queue_context_drop_id(&sender->context);
	sender->context.assigned_id = assigned_id;
	sender->wants_producer_id = false;
	sender->id_withheld_since = 0;
	sender_wake_delayed(sender);
}

bool sender_set_producer_id(struct sender *sender, int64_t producer_id)
{
	if (!producer_ids_reserve(sender->context.producer_ids, producer_id))
		return false;
	assign(sender, (struct assigned_id){.producer_id = producer_id, .end_epoch = INT16_MAX});
	return true;
}

void sender_set_epochs(struct sender *sender, struct assigned_id assigned_id)
{
	producer_ids_ref(sender->context.producer_ids, assigned_id.producer_id);
	assign(sender, assigned_id);
}

void sender_note_id_withheld(struct sender *sender, msec now)
{
	if (!sender->id_withheld_since)
		sender->id_withheld_since = now;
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
