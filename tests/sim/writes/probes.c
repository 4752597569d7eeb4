/*
 * Watches the proxy from inside, through the linker, and changes nothing. The manual's limits
 * speak of when the proxy read a request and of what it reports, so the oracle has to know both.
 * The journal's writes are also the places where a kill is of most interest.
 */
#include <utlist.h>

#include "proxy/core/produce/producer.h"
#include "proxy/core/retry/key_check.h"
#include "proxy/runtime/producer_io.h"
#include "tests/sim/writes/sim.h"

WRAPPED(produce_op_open);
WRAPPED(produce_op_conclude);
WRAPPED(key_check_consult);
WRAPPED(partition_queue_answered);
WRAPPED(journal_put_batch);
WRAPPED(journal_free_slot);
WRAPPED(journal_append);
WRAPPED(journal_set_acked);
WRAPPED(producer_stats_failure);
WRAPPED(producer_stats_duplicates);
WRAPPED(counters_degraded);

/* --- Requests --- */

struct produce_op *__wrap_produce_op_open(struct producer_source *source,
                                          const struct produce_request *body, struct buffer *frame,
                                          msec now, msec wall)
{
	struct request *request, *other;

	LL_SEARCH_SCALAR2(world.requests, request, tag, body->timeout_ms, next_made);
	limits_note_read(request);

	struct produce_op *op = __real_produce_op_open(source, body, frame, now, wall);

	/* An op that has been freed may have had the same address. */
	LL_SEARCH_SCALAR2(world.requests, other, op, op, next_made);
	if (other)
		other->op = NULL;
	return request->op = op;
}

struct produce_response *__wrap_produce_op_conclude(struct produce_op *op, msec now)
{
	struct request *request;

	LL_SEARCH_SCALAR2(world.requests, request, op, op, next_made);
	request->was_answered = true;
	request->connection->last_answer = now;

	struct produce_response *response = __real_produce_op_conclude(op, now);

	request_take_results(request, response);
	return response;
}

bool __wrap_partition_queue_answered(struct partition_queue *queue, struct outcome *answer,
                                     msec now)
{
	const struct producer *producer = queue->context->owner;
	struct app *app = app_named(client_key_id(producer->setup.name));

	event_counts[EVENT_PROBES] += queue->window.probe != NULL;
	event_counts[EVENT_IN_WINDOW] += queue->inflight.next != NULL;
	app->write_refused |= queue->window.probe
	                          ? answer->error == ERR_TOPIC_AUTHORIZATION_FAILED
	                          : queue->inflight.unknown && error_is_permanent(answer->error);
	app->collided_in_doubt |= app->collided && queue->inflight.unknown;
	return __real_partition_queue_answered(queue, answer, now);
}

void __wrap_key_check_consult(struct key_check *check, const struct history_table *histories)
{
	event_counts[EVENT_KEYS_UNREAD]++;
	world.key_unchecked |= check->end < 0 || world.bypassed || world.client_count > 1;
	__real_key_check_consult(check, histories);
}

/* --- The journal --- */

bool __wrap_journal_put_batch(struct journal *journal, msec time, struct span first,
                              struct checksummed second, size_t blocks_in_use,
                              struct journal_slot *slot)
{
	bool is_put = __real_journal_put_batch(journal, time, first, second, blocks_in_use, slot);

	process_may_die();
	return is_put;
}

void __wrap_journal_free_slot(struct journal *journal, struct journal_slot slot)
{
	__real_journal_free_slot(journal, slot);
	process_may_die();
}

uint64_t __wrap_journal_append(struct journal *journal, msec time, struct span body, bool acked)
{
	uint64_t position = __real_journal_append(journal, time, body, acked);

	world.ring_at = (size_t)(journal->ring - journal->image);
	world.ring_used = MIN(journal->head - journal->ring_size, journal->ring_size - 1);
	world.ring_wrapped |= journal->tail != journal->ring_size;
	process_may_die();
	return position;
}

void __wrap_journal_set_acked(struct journal *journal, uint64_t position)
{
	__real_journal_set_acked(journal, position);
	process_may_die();
}

/* --- What the operator is told --- */

static struct app *app_of(const struct producer_stats *stats)
{
	return app_named(client_key_id(CONTAINER_OF(stats, struct producer_io, stats)->key));
}

void __wrap_producer_stats_failure(struct producer_stats *stats, const struct outcome *outcome,
                                   msec now)
{
	app_of(stats)->write_failed = true;
	app_of(stats)->abandoned |= outcome->abandoned;

	event_counts[EVENT_ABANDONED] += outcome->abandoned;
	__real_producer_stats_failure(stats, outcome, now);
}

void __wrap_producer_stats_duplicates(struct producer_stats *stats,
                                      const struct partition_write *write, int rule, bool observed,
                                      int64_t count)
{
	event_counts[EVENT_BY_UNACKED + rule] += (uint64_t)count;
	__real_producer_stats_duplicates(stats, write, rule, observed, count);
}

void __wrap_counters_degraded(struct counters *counters, enum degraded_reason reason, msec until)
{
	world.forgot |= reason == DEGRADED_BATCH_TOO_LARGE || reason == DEGRADED_UNACKED_EVICTED ||
	                reason == DEGRADED_ANSWERED_EVICTED;
	__real_counters_degraded(counters, reason, until);
}
