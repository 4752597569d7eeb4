/* All the cases in which a fleet may break a promise, each as narrow as the manual has it. */
#include "proxy/core/fleet/claims.h"
#include "tests/sim/fleet/sim.h"

/* After a job has closed, its home needs this long to say so in the shard. */
#define SETTLING_TIME 400

static bool carries(const struct request *request, int value)
{
	for (int i = 0; i < request->count; i++) {
		if (request->connection->app->records[request->records[i]].value == value)
			return true;
	}
	return false;
}

/* The first request with the record that has reached that home. */
static const struct request *first_read(const struct app *app, int value, int life)
{
	const struct request *first = NULL;

	for (const struct request *request = app->requests; request; request = request->next) {
		if (request->reader == life && carries(request, value) &&
		    (!first || request->read_at <= first->read_at))
			first = request;
	}
	return first;
}

static bool is_same_term(const struct append *a, const struct append *b)
{
	return a->seq.producer_id == b->seq.producer_id &&
	       a->seq.epoch / EPOCHS_PER_TERM == b->seq.epoch / EPOCHS_PER_TERM;
}

static bool was_degraded(int life, int reason, msec by)
{
	msec since = world.lives[life].degraded_at[reason];

	return since && since <= by;
}

/* --- Duplicates --- */

/* Two copies of a record, in the log's order. */
struct duplicate {
	const struct app *app;
	int value;
	const struct append *first, *second;
};

/* Whether the new home has asked after it had read the retry, and before the original landed. */
static bool has_checked(const struct duplicate *duplicate)
{
	const struct append *second = duplicate->second;
	const struct request *retry = first_read(duplicate->app, duplicate->value, second->life);

	for (const struct check *check = second->checks; check; check = check->next) {
		if (check->app == duplicate->app && check->life == second->life &&
		    check->at >= retry->read_at && check->at - ANSWER_TIME <= duplicate->first->at)
			return true;
	}
	return false;
}

/*
 * The old home's batch has landed between the new one's check and its first write. It has been
 * counted, unless the new home has failed or lost the client before it could read that far.
 */
static bool is_late_batch(const struct duplicate *duplicate)
{
	const struct append *second = duplicate->second;
	const struct life *home = &world.lives[second->life];

	return !is_same_term(duplicate->first, second) && second->is_first_of_term &&
	       has_checked(duplicate) &&
	       (duplicate->app->late_batches > 0 || home->was_struck || home->has_lost_term);
}

/* One of the two writers had said by then that it works without its guarantees. */
static bool is_of_degraded_instance(const struct duplicate *duplicate)
{
	static const int reasons[] = {DEGRADED_FLEET_UNREACHABLE, DEGRADED_PEER_UNREACHABLE,
	                              DEGRADED_TAKEOVER_INCOMPLETE};
	const struct append *first = duplicate->first, *second = duplicate->second;

	for (size_t i = 0; i < COUNT_OF(reasons) && !is_same_term(first, second); i++) {
		if (was_degraded(first->life, reasons[i], second->at) ||
		    was_degraded(second->life, reasons[i], second->at))
			return true;
	}
	return false;
}

/* An answer is lost, and the content repeats anyway or the retry has a new timestamp. */
static bool has_no_sign_of_retry(const struct duplicate *duplicate)
{
	const struct app *app = duplicate->app;
	bool restamps = app->kind == APP_RESTAMPING && app->topic == BY_TIMESTAMP;

	for (const struct request *request = app->requests; request; request = request->next) {
		if (!request->reader || !carries(request, duplicate->value) ||
		    (request->has_answer && request->has_succeeded))
			continue;
		if (app->run_length < RECORDS_MAX || (restamps && request->has_succeeded))
			return true;
	}
	return false;
}

/* The home cannot hear of its end from the app: a balancer, or a relay in trouble, is between. */
static bool hides_its_end(const struct request *request)
{
	int entry = request->connection->entry;

	return world.balanced ||
	       (entry != request->reader &&
	        (world.lives[entry].was_struck || world.lives[request->reader].was_struck));
}

static bool has_carried(const struct connection *connection, int value)
{
	const struct request *request = connection->app->requests;

	while (request && !(request->connection == connection && carries(request, value)))
		request = request->next;
	return request;
}

/*
 * A home that has no sign of a lost answer goes by the rules of a lone instance behind a balancer,
 * whose limits the workload of writes checks. All that is retried with it can be written again.
 */
static bool is_hidden_lost_answer(const struct duplicate *duplicate)
{
	const struct request *retry = duplicate->app->requests, *lost;

	for (; retry && duplicate->app->topic == BY_TIMESTAMP; retry = retry->next) {
		if (retry->reader != duplicate->second->life || !carries(retry, duplicate->value))
			continue;
		for (lost = retry->next; lost; lost = lost->next) {
			if (lost->reader == retry->reader && lost->has_succeeded &&
			    !lost->has_answer && hides_its_end(lost) &&
			    has_carried(retry->connection, lost->records[0]))
				return true;
		}
	}
	return false;
}

/* The original has waited in a cut between two instances, and comes after its retry. */
static bool is_late_original(const struct duplicate *duplicate)
{
	const struct request *retry = duplicate->app->requests, *original;

	for (; retry && world.struck[CUT_FROM_PEERS] > 0; retry = retry->next) {
		if (!retry->reader || !carries(retry, duplicate->value))
			continue;
		for (original = retry->next; original; original = original->next) {
			if (carries(original, duplicate->value) &&
			    original->read_at > retry->read_at)
				return duplicate->app->topic == BY_TIMESTAMP;
		}
	}
	return false;
}

/*
 * A planned move takes it that the answers which have left will arrive, and that the client holds
 * no older records than those that it has sent.
 */
static bool is_settled_too_early(const struct duplicate *duplicate)
{
	const struct app *app = duplicate->app;
	const struct request *request = app->requests;

	while (request && !(carries(request, duplicate->value) && request->was_settled &&
	                    !request->has_answer))
		request = request->next;
	return (request || app->records[duplicate->value].was_settled_unsent) &&
	       app->topic == BY_TIMESTAMP && !is_same_term(duplicate->first, duplicate->second);
}

/* A home that is fenced cannot learn whether its batch is stored, and nobody else would write it.
 */
static bool is_fenced_without_acks(const struct duplicate *duplicate)
{
	const struct append *first = duplicate->first, *second = duplicate->second;

	return duplicate->app->kind == APP_NO_ACKS && first->life == second->life &&
	       first->seq.producer_id != second->seq.producer_id;
}

static const struct {
	bool (*covers)(const struct duplicate *duplicate);
	enum counted_event event;
} duplicate_limits[] = {
    {has_no_sign_of_retry, EVENT_NO_SIGN},     {is_hidden_lost_answer, EVENT_HIDDEN},
    {is_late_original, EVENT_HIDDEN},          {is_fenced_without_acks, EVENT_FENCED},
    {is_late_batch, EVENT_LATE_BATCH},         {is_settled_too_early, EVENT_SETTLED},
    {is_of_degraded_instance, EVENT_DEGRADED},
};

static bool is_covered(const struct duplicate *duplicate)
{
	for (size_t i = 0; i < COUNT_OF(duplicate_limits); i++) {
		if (duplicate_limits[i].covers(duplicate)) {
			event_counts[duplicate_limits[i].event]++;
			return true;
		}
	}
	return false;
}

/* Once a record is in the log twice, its content repeats, and it may well be written again. */
bool limits_allow_duplicate(const struct app *app, int value, const struct copies *copies)
{
	return is_covered(
	    &(struct duplicate){app, value, copies->items[0].append, copies->items[1].append});
}

/* --- The other promises --- */

static bool was_read(const struct connection *connection, int value, int life)
{
	const struct request *request = connection->app->requests;

	while (request && !(request->connection == connection && request->reader == life &&
	                    carries(request, value)))
		request = request->next;
	return request;
}

static bool has_failed_by(int life, msec time)
{
	return world.lives[life].was_struck && world.lives[life].struck_at < time;
}

/*
 * A job's next run looks like a retry once a connection of its own has failed, or if its home has
 * not come to say in the shard that the run is over.
 */
bool limits_allow_absorbed_rerun(const struct app *app, int index)
{
	const struct connection *own = app->records[index].connection;

	for (const struct request *request = app->requests; request; request = request->next) {
		const struct connection *connection = request->connection;
		msec settled_at = connection->closed_at + SETTLING_TIME;

		if (connection->id <= own->id && connection->has_failed)
			return true;
		if (connection->id < own->id &&
		    (has_failed_by(request->reader, settled_at) ||
		     has_failed_by(connection->entry, settled_at) ||
		     (world.kafka_is_slow &&
		      !was_read(own, app->records[index].value, request->reader))))
			return true;
	}
	return false;
}

/*
 * A home keeps the order in which records reach it, and the rest of a connection that has failed
 * may be first. With acks=0, no client waits for an earlier term to finish.
 */
bool limits_allow_overtaking(const struct app *app, int index, const struct append *earlier,
                             int other, const struct append *later)
{
	if (app->kind == APP_NO_ACKS)
		return !world.theme->is_planned && !is_same_term(earlier, later);
	for (const struct request *rest = app->requests; rest; rest = rest->next) {
		if (rest->reader == later->life && carries(rest, other) &&
		    rest->connection->has_failed && !was_read(rest->connection, index, later->life))
			return true;
	}
	return false;
}

/* Nobody would retry a write with acks=0. A home that takes the whole fleet to be down goes on. */
bool limits_allow_stale_home(const struct app *app, int life)
{
	return app->kind == APP_NO_ACKS ||
	       world.lives[life].degraded_at[DEGRADED_FLEET_UNREACHABLE];
}

bool limits_allow_degraded(int reason)
{
	return reason == DEGRADED_JOURNAL_OFF || !world.theme->is_timed;
}
