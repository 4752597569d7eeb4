/*
 * An app with auto-commit, which commits what it has only buffered. Its workers finish out of
 * order, each within commit.delay, and it writes nothing for some inputs.
 *
 * One kind commits its first offset plus the number of records that it has finished. That is
 * ahead of the slow ones too, and yet each commit matches the number of outputs before it.
 */
#include "tests/sim/groups/sim.h"

#define COMMIT_INTERVAL 900

static bool is_filtered(struct input_id input)
{
	return (input.offset * 37 + input.partition * 11) % 100 < world.filter_percent;
}

void transformer_commit(struct app *app)
{
	struct call *call = app_new_call(app, CALL_COMMIT);
	bool has_offsets = false;

	if (call->generation < 0 || (app->consumer.joining && !world.style->cooperative))
		return;
	EACH_PARTITION(p) {
		const struct consumed_partition *partition = &app->consumer.partitions[p];

		call->offsets[p] =
		    world.commits_by_count ? partition->counted : partition->position;
		has_offsets |= call->offsets[p] >= 0;
	}
	trace("app %d commits %d, %d, %d", app->id, call->offsets[0], call->offsets[1],
	      call->offsets[2]);
	if (has_offsets)
		connection_send(call);
}

static int work_time(void)
{
	msec longest = holds_commits() ? COMMIT_DELAY_TIME : world.rewind_quiet;

	return chance(world.slow_percent) ? between((int)world.least_work, (int)longest - 200)
	                                  : between(0, 300);
}

static void fill_buffer(struct app *app)
{
	EACH_PARTITION(p) {
		while (app->held < world.hand_size && consumer_take(app, p, &app->hand[app->held]))
			app->hand[app->held++].done_at = engine.now + work_time();
	}
}

static void produce(struct app *app, struct job job)
{
	struct call *call = app_new_call(app, CALL_PRODUCE);

	call->outputs[call->output_count++] = job;
	connection_send(call);
}

static void finish(struct app *app, int index)
{
	struct job job = app->hand[index];
	struct consumed_partition *partition = &app->consumer.partitions[job.input.partition];

	trace("app %d %s %d-%d", app->id, is_filtered(job.input) ? "filters" : "writes",
	      job.input.partition, job.input.offset);
	partition->counted += job.resumption == partition->resumptions;
	app->hand[index] = app->hand[--app->held];
	if (is_filtered(job.input)) {
		promises_excuse(job.input);
		return;
	}
	app->writes++;
	produce(app, job);
	scenario_reach(app, MOMENT_SENT);
}

void transformer_work(struct app *app)
{
	for (int i = app->held - 1; i >= 0; i--) {
		if (engine.now >= app->hand[i].done_at)
			finish(app, i);
	}
	fill_buffer(app);
	if (engine.now >= app->commit_at) {
		transformer_commit(app);
		app->commit_at = engine.now + COMMIT_INTERVAL;
	}
	app_is_time(app, app->commit_at);
	for (int i = 0; i < app->held; i++)
		app_is_time(app, MAX(app->hand[i].done_at, engine.now + 1));
}

static void send_again(void *argument)
{
	const struct call *failed = argument;

	if (failed->app->life == failed->life)
		produce(failed->app, failed->outputs[0]);
}

/* Where commits are held, it gives up on a write that has taken answer.timeout. */
static void take_acknowledgement(struct app *app, struct call *call)
{
	bool gives_up = holds_commits() && call->error == ERR_NOT_LEADER_OR_FOLLOWER;

	if (call->error && call->error != ERR_INVALID_RECORD && !gives_up) {
		schedule(engine.now + BACKOFF, send_again, call);
		return;
	}
	app->writes--;
	if (gives_up)
		promises_note_given_up(call);
	scenario_reach(app, gives_up ? MOMENT_GAVE_UP : MOMENT_WROTE);
}

void transformer_answered(struct app *app, struct call *call)
{
	if (call->kind == CALL_PRODUCE)
		take_acknowledgement(app, call);
	else if (call->kind == CALL_COMMIT && call->error)
		consumer_take_error(app, call);
	else if (call->kind == CALL_COMMIT)
		scenario_reach(app, MOMENT_COMMITTED);
}
