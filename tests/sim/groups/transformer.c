/*
 * An app with auto-commit, which commits what it has only buffered. Its workers finish out of
 * order, each within commit.delay, and it writes nothing for some inputs.
 */
#include "tests/sim/groups/sim.h"

#define COMMIT_INTERVAL 900
#define BACKOFF 100

struct span transformer_id(struct input_id input, uint8_t *room)
{
	*room = (uint8_t)((input.partition * INPUTS_PER_PARTITION + input.offset) % world.id_count);
	return (struct span){room, 1};
}

static bool is_filtered(struct input_id input)
{
	return (input.offset * 37 + input.partition * 11) % 100 < world.filter_percent;
}

void transformer_commit(struct app *app)
{
	if (app->generation >= 0 && (!app->joining || world.style->cooperative))
		memcpy(app_call(app, CALL_COMMIT)->offsets, app->positions, sizeof(app->positions));
}

static int longest_work(void)
{
	return (int)(holds_commits() ? COMMIT_DELAY_TIME : world.config.rewind_quiet);
}

static void fill_buffer(struct app *app)
{
	for (int p = 0; p < world.partition_count; p++) {
		while (app->held < world.hand_size && app_take(app, p, &app->hand[app->held]))
			app->done_at[app->held++] =
			    engine.now +
			    (chance(85) ? between(0, 300) : between(0, longest_work() - 200));
	}
}

static void finish(struct app *app, int index)
{
	struct input_id input = app->hand[index];

	trace("app %d %s %d-%d", app->id, is_filtered(input) ? "filters" : "writes",
	      input.partition, input.offset);
	if (is_filtered(input)) {
		promises_excuse(input);
	} else {
		struct call *call = app_call(app, CALL_PRODUCE);

		call->outputs[call->output_count++] = input;
	}
	app->hand[index] = app->hand[--app->held];
	app->done_at[index] = app->done_at[app->held];
}

void transformer_work(struct app *app)
{
	for (int i = app->held - 1; i >= 0; i--) {
		if (engine.now >= app->done_at[i])
			finish(app, i);
	}
	fill_buffer(app);
	if (engine.now >= app->commit_at) {
		transformer_commit(app);
		app->commit_at = engine.now + COMMIT_INTERVAL;
	}
	app_is_time(app, app->commit_at);
	for (int i = 0; i < app->held; i++)
		app_is_time(app, MAX(app->done_at[i], engine.now + 1));
}

static void send_again(void *argument)
{
	const struct call *failed = argument;
	struct app *app = failed->app;

	if (app->life != failed->life)
		return;

	struct call *call = app_call(app, CALL_PRODUCE);
	call->outputs[call->output_count++] = failed->outputs[0];
}

/* It retries while the proxy is away, and gives up on a write that the proxy has given up. */
void transformer_acknowledged(struct app *app, const struct call *call)
{
	if (call->error == ERR_NETWORK_EXCEPTION)
		schedule(engine.now + BACKOFF, send_again, (void *)call);
}
