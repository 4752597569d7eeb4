/*
 * Watches the instances from inside, through the linker. The limits speak of
 * when a home has read a request and of what it reports, so the oracle has to know both.
 */
#include <utlist.h>

#include "proxy/core/fleet/takeover.h"
#include "proxy/core/record/client_key.h"
#include "proxy/fleet/fleet.h"
#include "proxy/runtime/producer_conn.h"
#include "proxy/runtime/term.h"
#include "tests/sim/fleet/sim.h"

WRAPPED(produce_op_open);
WRAPPED(produce_op_conclude);
WRAPPED(producer_conn_send);
WRAPPED(fleet_claim);
WRAPPED(takeover_take_producers);
WRAPPED(takeover_take_records);
WRAPPED(producer_stats_failure);
WRAPPED(counters_degraded);
WRAPPED(sender_set_epochs);

static struct app *app_of(const struct producer *producer)
{
	return app_named(client_key_id(producer->setup.name));
}

static void note_degraded(enum degraded_reason reason)
{
	msec *since = &world.lives[current->life].degraded_at[reason];

	*since = *since ? *since : engine.now;
}

/* --- Requests --- */

struct produce_op *__wrap_produce_op_open(struct producer_source *source,
                                          const struct produce_request *body, struct buffer *frame,
                                          msec now, msec wall)
{
	struct app *app = app_of(source->producer);
	struct produce_op *op = __real_produce_op_open(source, body, frame, now, wall);

	for (struct request *request = app ? app->requests : NULL; request;
	     request = request->next) {
		/* An op that has been freed may have had the same address. */
		if (request->op == op)
			request->op = NULL;
		if (request->tag != body->timeout_ms)
			continue;
		trace("proxy %d reads record %d of app %d, from connection %d", current->id,
		      request->records[0], app->id, request->connection->id);
		event_counts[EVENT_RELAYED] += request->connection->entry != current->life;
		for (int i = 0; i < request->count; i++)
			app->records[request->records[i]].has_been_read = true;
		request->op = op;
		request->reader = current->life;
		request->read_at = engine.now;
	}
	return op;
}

struct produce_response *__wrap_produce_op_conclude(struct produce_op *op, msec now)
{
	const struct app *app = app_of(op->source->producer);
	struct produce_response *response = __real_produce_op_conclude(op, now);
	struct request *request = NULL;

	if (app)
		LL_SEARCH_SCALAR(app->requests, request, op, op);
	if (request) {
		request->answered_at = engine.now;
		request->has_succeeded = !response->topics.items->partitions.items->error;
		trace("proxy %d answers for record %d of app %d", current->id, request->records[0],
		      app->id);
	}
	return response;
}

void __wrap_producer_conn_send(struct producer_io *io, int32_t broker,
                               const struct partition_queue *queues)
{
	const struct app *app = app_of(&io->producer);

	if (io->term->table->fleet_worker.fleet->unproven_at)
		note_degraded(DEGRADED_FLEET_UNREACHABLE);
	if (app && io->term->state != TERM_MOVED)
		promises_check_lease(app, current->life, queues->seq);
	__real_producer_conn_send(io, broker, queues);
}

/* --- Claims and takeovers --- */

/* Whether its home may have left it without a sign that it fails. */
static bool may_seem_sound(const struct connection *connection)
{
	return !connection->closed_at || world.balanced || connection->socket->peer->loses_output ||
	       world.lives[connection->entry].was_struck;
}

static void note_settled(struct app *app, const struct claim *claim)
{
	for (struct app_record *record = app->records; record < app->records + app->made; record++)
		record->was_settled_unsent |=
		    !record->has_been_read && record->timestamp <= claim->settled_until;
	for (struct request *request = app->requests; request; request = request->next)
		request->was_settled |= request->reader == current->life &&
		                        request->has_succeeded &&
		                        may_seem_sound(request->connection);
}

void __wrap_fleet_claim(struct claim_request *request)
{
	const struct term_table *table =
	    CONTAINER_OF(request->worker, struct term_table, fleet_worker);
	const struct claim *claim = &request->proposal.claim;
	const struct term *term;

	HASH_FIND(hh, table->terms, &claim->term, sizeof(claim->term), term);
	if (term && app_of(&term->io->producer) &&
	    (claim->expects_no_retry || claim->settled_until > term->claim.settled_until))
		note_settled(app_of(&term->io->producer), claim);
	__real_fleet_claim(request);
}

static struct app *app_in(const struct takeover *takeover)
{
	return app_of(CONTAINER_OF(takeover->rules.history, struct producer, history));
}

void __wrap_takeover_take_producers(struct takeover *takeover,
                                    const struct active_producers *producers, msec now)
{
	if (app_in(takeover))
		traffic_note_checked(app_in(takeover), current->life, takeover->rules.tp.partition);
	__real_takeover_take_producers(takeover, producers, now);
}

/* --- What the operator is told --- */

void __wrap_takeover_take_records(struct takeover *takeover,
                                  const struct fetched_partition *fetched, msec now, msec wall)
{
	struct app *app = app_in(takeover);
	int64_t recovered = takeover->recovered_records, late = takeover->late_batches;

	__real_takeover_take_records(takeover, fetched, now, wall);
	event_counts[EVENT_RECOVERED] += (uint64_t)(takeover->recovered_records - recovered);
	if (app)
		app->late_batches += (int)(takeover->late_batches - late);
}

void __wrap_producer_stats_failure(struct producer_stats *stats, const struct outcome *outcome,
                                   msec now)
{
	struct app *app = app_of(&CONTAINER_OF(stats, struct producer_io, stats)->producer);

	if (app)
		app->was_abandoned |= outcome->abandoned;
	world.lives[current->life].has_lost_term |=
	    CONTAINER_OF(stats, struct producer_io, stats)->term->state == TERM_LOST;
	__real_producer_stats_failure(stats, outcome, now);
}

void __wrap_counters_degraded(struct counters *counters, enum degraded_reason reason, msec until)
{
	if (until > clock_now() && !world.is_over)
		note_degraded(reason);
	__real_counters_degraded(counters, reason, until);
}

/* --- The one thing that is changed --- */

void __wrap_sender_set_epochs(struct sender *sender, struct assigned_id id)
{
	const struct app *app = app_of(CONTAINER_OF(sender, struct producer, sender));

	if (app)
		id.first_epoch = faults_first_epoch(app, id.first_epoch, id.end_epoch);
	__real_sender_set_epochs(sender, id);
}
