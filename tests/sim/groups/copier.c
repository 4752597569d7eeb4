/* An app that polls, sends, flushes and commits. */
#include "tests/sim/groups/sim.h"

#define POLL_TIMEOUT 300

/* An app that commits ahead must not sit on its records for commit.delay. */
static int percent_slow(const struct app *app)
{
	if (world.scenario)
		return 0;
	if (world.ahead_percent == 0)
		return 1;
	return app->written == app->held ? 20 : 0;
}

/* An app that rejoins in the background must not sit on its records for rewind.quiet. */
static void take_time(struct app *app)
{
	app->work_at =
	    engine.now + world.least_work + (chance(80) ? between(0, 30) : between(0, 600));
	if (!world.style->background && fault_strikes(percent_slow(app)))
		app->work_at += TRANSACTION_TIMEOUT;
}

/* A rebalance drops the held commits of a link that has fallen back, so the app must repeat them.
 */
static bool commits_positions(const struct app *app)
{
	return !world.style->background || world.ahead_percent > 0 ||
	       (app->held == 0 && (world.splits || world.one_host));
}

static void poll_records(struct app *app)
{
	struct consumer *consumer = &app->consumer;

	app->held = app->written = app->committed = 0;
	app->polled_at = app->active_at = engine.now;
	if (app->wants_new_consumer)
		app_replace_consumer(app);
	if (!world.style->background) {
		consumer_join(app);
		if (consumer->joining || consumer->must_join)
			return;
	}
	EACH_PARTITION(p) {
		while (app->held < world.hand_size && consumer_take(app, p, &app->hand[app->held]))
			app->held++;
	}
	if (!world.style->background)
		consumer_fetch(app);
	app->has_rejoined = false;
	app->must_commit = commits_positions(app) && app->held == 0 && chance(30);
	app->work_at = engine.now + POLL_TIMEOUT;
	if (app->held > 0) {
		take_time(app);
		scenario_reach(app, MOMENT_POLLED);
	}
	app_is_time(app, app->work_at + 1);
}

/* A record that is too large has a batch to itself. */
static void produce(struct app *app)
{
	struct call *call = app_new_call(app, CALL_PRODUCE);
	const struct job *jobs = app->hand + app->written;
	int most = MIN(app->held, app->committed + world.commit_every) - app->written;
	int count = chance(50) ? most : between(1, most);

	do
		call->outputs[call->output_count++] = *jobs++;
	while (call->output_count < count && !is_refused_output(jobs[-1].input) &&
	       !is_refused_output(jobs->input));
	trace("app %d writes %d outputs from %d-%d", app->id, call->output_count,
	      call->outputs[0].input.partition, call->outputs[0].input.offset);
	app->waiting = true;
	connection_send(call);
}

/* The manual's limit. No proxy sees a commit that finds no coordinator, and the instance with a
 * split app's consumer does not see its writes. */
static void excuse_long_hold(const struct app *app)
{
	msec since = world.splits ? app->polled_at : app->active_at;

	if (!world.style->background || engine.now - since < world.rewind_quiet)
		return;
	for (int i = 0; i < app->held; i++)
		promises_excuse(app->hand[i].input);
}

static bool may_commit(const struct app *app)
{
	return app->consumer.generation >= 0 &&
	       !(world.drops_stale_commits && (app->has_rejoined || app->consumer.must_join));
}

static void commit(struct app *app)
{
	struct call *call = app_new_call(app, CALL_COMMIT);

	excuse_long_hold(app);
	for (int p = 0; commits_positions(app) && p < world.partition_count; p++)
		call->offsets[p] = app->consumer.partitions[p].position;
	for (int i = app->committed; i < app->written; i++)
		call->offsets[app->hand[i].input.partition] = app->hand[i].input.offset + 1;
	EACH_PARTITION(p)
		app->waiting |= call->offsets[p] >= 0 && may_commit(app);
	trace("app %d commits %d, %d, %d", app->id, call->offsets[0], call->offsets[1],
	      call->offsets[2]);
	if (app->waiting)
		connection_send(call);
	app->must_commit = false;
	app->committed = app->written;
	app_is_time(app, engine.now + 1);
}

/* librdkafka's asynchronous commit does this, and so do a short timer and a commit after the poll.
 */
static void poll_and_commit(struct app *app)
{
	poll_records(app);
	event_counts[EVENT_AHEAD] += app->held > 0;
	commit(app);
}

void copier_work(struct app *app)
{
	if (app->waiting || !app_is_time(app, app->work_at))
		return;
	if (app->must_commit && app->written == app->held && chance(world.ahead_percent))
		poll_and_commit(app);
	else if (app->must_commit)
		commit(app);
	else if (app->written < app->held)
		produce(app);
	else
		poll_records(app);
}

static void take_acknowledgement(struct app *app, const struct call *call)
{
	if (call->error && call->error != ERR_INVALID_RECORD) {
		app->work_at = MAX(app->work_at, engine.now + BACKOFF);
		return;
	}
	app->written += call->output_count;
	app->must_commit =
	    app->written == app->held || app->written - app->committed == world.commit_every;
	scenario_reach(app, MOMENT_WROTE);
}

/* A commit that got no answer is tried again, or the last inputs would never be committed. */
static void take_verdict(struct app *app, const struct call *call)
{
	if (is_retriable(call->error) ||
	    (call->error == ERR_UNKNOWN_TOPIC_OR_PARTITION && chance(50))) {
		app->must_commit = true;
		app->committed = MAX(app->written - world.commit_every, 0);
	} else if (!call->error) {
		scenario_reach(app, MOMENT_COMMITTED);
	} else if (!world.style->deaf_to_commits) {
		consumer_take_error(app, call);
	}
}

/* An app that waits in its poll goes on as soon as there is something to do. */
static void interrupt_poll(struct app *app, const struct call *call)
{
	bool has_news = call->kind == CALL_OFFSETS || call->kind == CALL_LIST_OFFSETS;

	EACH_PARTITION(p)
		has_news |= call->ends[p] > 0;
	if (has_news && app->held == 0 && !app->waiting && !world.polls_lazily) {
		app->work_at = engine.now;
		app->must_commit = false;
	}
}

void copier_answered(struct app *app, const struct call *call)
{
	if (call->kind != CALL_PRODUCE && call->kind != CALL_COMMIT) {
		interrupt_poll(app, call);
		return;
	}
	if (call->correlation_id)
		app->active_at = engine.now;
	app->waiting = false;
	take_time(app);
	(call->kind == CALL_PRODUCE ? take_acknowledgement : take_verdict)(app, call);
}
