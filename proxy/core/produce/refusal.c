#include "proxy/core/produce/refusal.h"

#include <utlist.h>

#include "protocol/errors.h"

#define SERVER_ERRORS_MAX 4
/* An error that comes again after a longer pause than this gets a new grace. */
#define REFUSAL_LAPSES (10 * SECOND)
/* For this long after error 19, a write that can do without followers does not ask for them. */
#define LEADER_ONLY_LASTS SECOND
/* Longer than Kafka takes by default to replace a dead leader, which the client should not see. */
#define UNREACHABLE_GRACE (12 * SECOND)

static bool is_current(const struct refusal *refusal, int16_t error, msec now)
{
	return refusal->error == error && now - refusal->at < REFUSAL_LAPSES;
}

static void renew(struct refusal *refusal, int16_t error, msec now)
{
	if (!is_current(refusal, error, now))
		*refusal = (struct refusal){.error = error, .since = now};
	refusal->at = now;
}

static bool has_lasted(const struct refusal *refusal, int16_t error)
{
	return refusal->error == error && refusal->at - refusal->since >= REFUSAL_GRACE;
}

void refusal_note(struct partition_queue *queue, int16_t error, msec now)
{
	struct inflight_batch *inflight = &queue->inflight;
	struct refusal *refusal = &queue->refusal;

	inflight->server_errors =
	    error == ERR_UNKNOWN_SERVER_ERROR ? inflight->server_errors + 1 : 0;
	if (error == ERR_UNKNOWN_SERVER_ERROR)
		renew(refusal, error, now);
	else if (error == ERR_NOT_ENOUGH_REPLICAS || error == ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND)
		renew(refusal, ERR_NOT_ENOUGH_REPLICAS, now);
	else if (error_is_definite(error) || refusal->error == ERR_UNKNOWN_SERVER_ERROR ||
	         (!error && !(inflight->leader_only && refusal->error == ERR_NOT_ENOUGH_REPLICAS)))
		*refusal = (struct refusal){0};
}

/*
 * Error -1 can follow an append, and the next attempt then succeeds as a repeat. One attempt is
 * enough only if earlier batches have had nothing else for the whole grace, or in a transaction,
 * where each costs the app a rewind.
 */
bool refusal_is_final(const struct partition_queue *queue, int16_t error)
{
	const struct inflight_batch *inflight = &queue->inflight;
	bool can_be_halved = inflight->set_count > 1;

	if (error != ERR_UNKNOWN_SERVER_ERROR || partition_queue_txn_group(queue))
		return error_is_permanent(error);
	if (inflight->server_errors < SERVER_ERRORS_MAX)
		return inflight->failures == 0 && has_lasted(&queue->refusal, error);
	return can_be_halved || !inflight->record_sets->patient ||
	       has_lasted(&queue->refusal, error);
}

msec refusal_next_attempt(const struct partition_queue *queue, msec backed_off, msec now)
{
	msec grace_ends = queue->refusal.since + REFUSAL_GRACE;

	return queue->refusal.error && now < grace_ends ? MIN(backed_off, grace_ends) : backed_off;
}

/* --- A partition that does not exist --- */

void refusal_note_missing(struct partition_queue *queue, bool is_missing, msec now)
{
	if (is_missing)
		renew(&queue->refusal, ERR_UNKNOWN_TOPIC_OR_PARTITION, now);
	else if (queue->refusal.error == ERR_UNKNOWN_TOPIC_OR_PARTITION)
		queue->refusal = (struct refusal){0};
}

msec refusal_missing_deadline(const struct partition_queue *queue, msec now)
{
	const struct record_set *first = partition_queue_front(queue);
	msec arrived = MAX(first->arrived, queue->inflight.newest_arrival);
	msec since = is_current(&queue->refusal, ERR_UNKNOWN_TOPIC_OR_PARTITION, now)
	                 ? queue->refusal.since
	                 : now;

	return first->patient ? MAX(arrived, since + REFUSAL_GRACE) : arrived;
}

/* --- A partition without a leader that answers --- */

bool refusal_note_offline(struct partition_queue *queue, bool is_offline, msec now)
{
	if (is_offline)
		renew(&queue->refusal, ERR_LEADER_NOT_AVAILABLE, now);
	else if (queue->refusal.error == ERR_LEADER_NOT_AVAILABLE)
		queue->refusal = (struct refusal){0};
	return has_lasted(&queue->refusal, ERR_LEADER_NOT_AVAILABLE);
}

bool refusal_is_unreachable(const struct partition_queue *queue, msec now)
{
	return queue->last_error == ERR_NETWORK_EXCEPTION && queue->inflight.failures > 0 &&
	       now - queue->progress_at >= UNREACHABLE_GRACE;
}

/*
 * A client with acks=0 is told only once, and only if its metadata would show it why. Each close
 * can cost it records.
 */
static void turn_away(struct partition_queue *queue, struct record_set *record_set, bool is_offline,
                      msec now)
{
	const struct partition_queue_context *context = queue->context;
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	if (!record_set->has_answer) {
		if (is_offline && !queue->refusal.is_reported)
			context->hooks->misdirected(context->owner, record_set);
		return;
	}
	outcome.message = span_of(is_offline ? "the partition has no leader" : LEADER_UNREACHABLE);
	if (record_set->in_batch)
		context->hooks->answer_early(context->owner, record_set, outcome.error);
	else
		partition_queue_fail_set(queue, record_set, &outcome, now);
}

void refusal_turn_away(struct partition_queue *queue, bool is_offline, msec now)
{
	struct record_set *record_set, *next;

	EACH_BATCH(batch, queue) {
		DL_FOREACH(batch->record_sets, record_set)
			turn_away(queue, record_set, is_offline, now);
	}
	DL_FOREACH_SAFE(queue->unsent, record_set, next)
		turn_away(queue, record_set, is_offline, now);
	queue->refusal.is_reported |= is_offline;
}

/* --- A partition below min.insync.replicas --- */

bool refusal_lacks_replicas(const struct partition_queue *queue)
{
	return has_lasted(&queue->refusal, ERR_NOT_ENOUGH_REPLICAS);
}

/* A write with acks=0 would succeed on a direct connection, and nobody would retry it. */
static bool fails_without_replicas(const struct record_set *record_set)
{
	return record_set->has_answer && record_set->durability == DURABILITY_ALL;
}

/* The journal does not say which acks a batch had, so the client's next write has to. */
static bool can_do_without_followers(const struct partition_queue *queue)
{
	const struct record_set *record_set =
	    queue->inflight.inherited ? queue->unsent : queue->inflight.record_sets;

	return record_set && record_set->durability != DURABILITY_ALL;
}

static void share_grace(struct partition_queue *queue, struct partition_marks *topics, msec now)
{
	struct topic_partition topic = queue->tp;

	topic.partition = 0;
	if (now - partition_marks_get(topics, &topic) < REFUSAL_LAPSES)
		queue->refusal.since = MIN(queue->refusal.since, now - REFUSAL_GRACE);
	if (refusal_lacks_replicas(queue))
		partition_marks_set(topics, &topic, now);
}

/*
 * A batch that may be stored must go on under its sequence. Only so does the proxy learn whether
 * the client's retry is a duplicate.
 */
static void apply_to_batch(struct partition_queue *queue, const struct outcome *outcome, msec now)
{
	struct inflight_batch *inflight = &queue->inflight;
	struct record_set *record_set;

	if (can_do_without_followers(queue)) {
		inflight->leader_only = true;
	} else if (fails_without_replicas(inflight->record_sets) && !inflight->unknown) {
		partition_queue_fail_set(queue, inflight->record_sets, outcome, now);
	} else if (fails_without_replicas(inflight->record_sets)) {
		EACH_BATCH(batch, queue) {
			DL_FOREACH(batch->record_sets, record_set)
				queue->context->hooks->answer_early(
				    queue->context->owner, record_set,
				    ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND);
		}
	}
}

void refusal_apply_to_replicas(struct partition_queue *queue, struct partition_marks *topics,
                               msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_ENOUGH_REPLICAS);
	struct record_set *record_set, *next;

	if (topics)
		share_grace(queue, topics, now);
	if (!refusal_lacks_replicas(queue))
		return;
	DL_FOREACH_SAFE(queue->unsent, record_set, next) {
		if (fails_without_replicas(record_set))
			partition_queue_fail_set(queue, record_set, &outcome, now);
	}
	apply_to_batch(queue, &outcome, now);
}

bool refusal_excludes(const struct partition_queue *queue, const struct record_set *record_set,
                      msec now)
{
	return refusal_lacks_replicas(queue) && fails_without_replicas(record_set) &&
	       queue->inflight.failures > 0 && now - queue->refusal.at < REFUSAL_HOLDS;
}

bool refusal_allows_leader_only(const struct partition_queue *queue, msec now)
{
	return queue->inflight.record_sets->durability == DURABILITY_LEADER ||
	       (can_do_without_followers(queue) && refusal_lacks_replicas(queue) &&
	        now - queue->refusal.at < LEADER_ONLY_LASTS);
}
