/* An app's life: it starts, is woken, gets its answers, moves between instances, and stops. */
#include "tests/sim/groups/sim.h"

static void tick(void *argument)
{
	struct app *app = argument;

	if (app->tick_at > engine.now)
		return;
	app->tick_at = NEVER;
	app_act(app);
}

bool app_is_time(struct app *app, msec at)
{
	if (engine.now < at && at < app->tick_at)
		schedule(app->tick_at = at, tick, app);
	return engine.now >= at;
}

void app_act(struct app *app)
{
	if (!app->running || !app_is_time(app, app->frozen_until))
		return;
	consumer_beat(app);
	if (world.style->background) {
		consumer_join(app);
		consumer_fetch(app);
	}
	(world.has_timer ? transformer_work : copier_work)(app);
}

/* --- Calls --- */

static enum route route_of(enum call_kind kind)
{
	if (kind == CALL_FETCH || kind == CALL_LIST_OFFSETS)
		return ROUTE_FETCH;
	return kind == CALL_PRODUCE ? ROUTE_PRODUCE : ROUTE_GROUP;
}

struct call *app_new_call(struct app *app, enum call_kind kind)
{
	struct call *call = world_alloc(sizeof(*call));

	*call = (struct call){.kind = kind,
	                      .app = app,
	                      .life = app->life,
	                      .consumer = app->consumer.serial,
	                      .epoch = app->consumer.epoch,
	                      .proxy = app->proxies[route_of(kind)],
	                      .broker = kind == CALL_PRODUCE ? world.output_leader : NO_BROKER,
	                      .member = app->consumer.member,
	                      .generation = app->consumer.generation};
	EACH_PARTITION(p)
		call->offsets[p] = NO_OFFSET;
	return call;
}

void app_answered(void *argument)
{
	struct call *call = argument;
	struct app *app = call->app;

	if (call->life != app->life || call->consumer != app->consumer.serial)
		return;
	if (engine.now < app->frozen_until) {
		schedule(app->frozen_until + between(0, 20), app_answered, call);
		return;
	}
	if (call->error && call->error != KAFKA_MEMBER_ID_REQUIRED)
		trace("app %d gets %s for %s", app->id, error_name(call->error),
		      api_find(call_key(call))->name);
	promises_note_answer(call);
	if (call->kind != CALL_PRODUCE && call->kind != CALL_COMMIT)
		consumer_answered(app, call);
	if (world.has_timer)
		transformer_answered(app, call);
	else
		copier_answered(app, call);
	app_act(app);
}

/* --- Instances --- */

/* The manual's limit: no new consumer comes back from an instance without the [group]. */
static int some_proxy(void)
{
	return world.second_lacks_group ? 1 : between(0, PROXIES - 1);
}

static void leave(struct app *app)
{
	if (app->consumer.member.len > 0 && !world.has_static_members)
		connection_send(app_new_call(app, CALL_LEAVE));
}

/* The producer stays where it is. An app may forget to close the consumer that it had. */
void app_replace_consumer(struct app *app)
{
	if (chance(70))
		leave(app);
	connections_close_consumer(app);
	app->proxies[ROUTE_GROUP] = app->proxies[ROUTE_FETCH] = some_proxy();
	trace("app %d makes a new consumer on proxy %d", app->id, app->proxies[ROUTE_GROUP]);
	app->wants_new_consumer = false;
	consumer_init(app);
}

void app_split(void *argument)
{
	struct app *app = argument;

	if (chance(40)) {
		app->wants_new_consumer = true;
		return;
	}
	for (enum route route = 0; route < ROUTES; route++) {
		if (chance(50))
			app->proxies[route] =
			    app->synced_on_first ? between(0, PROXIES - 1) : some_proxy();
	}
	/* The manual's limit: its fetches do not go to an instance without the [group] first. */
	if (world.second_lacks_group && app->proxies[ROUTE_GROUP] == 0)
		app->proxies[ROUTE_FETCH] = 0;
	trace("fault: app %d has its group, fetches and writes on proxies %d, %d and %d", app->id,
	      app->proxies[ROUTE_GROUP], app->proxies[ROUTE_FETCH], app->proxies[ROUTE_PRODUCE]);
}

/* --- Starting and stopping --- */

void app_start(void *argument)
{
	struct app *app = argument;
	bool stays = (world.scenario && app->life == 0) || world.needs_no_rewind || chance(75);
	int proxy = world.is_fleet ? world.homes[app->host]
	            : stays        ? app->proxies[ROUTE_GROUP]
	                           : some_proxy();

	if (world.is_over)
		return;
	*app = (struct app){.id = app->id,
	                    .host = app->host,
	                    .life = app->life + 1,
	                    .proxies = {proxy, proxy, proxy},
	                    .running = true,
	                    .tick_at = NEVER};
	trace("app %d starts on proxy %d", app->id, proxy);
	consumer_init(app);
	app_act(app);
}

void app_stop(struct app *app, bool cleanly)
{
	if (cleanly && world.has_timer && !world.leaves_without_commit)
		transformer_commit(app);
	if (cleanly)
		leave(app);
	connections_close(app, !cleanly);
	app->running = false;
	app->life++;
}

/* A timer's commits can reach the end of the inputs before its outputs do. */
bool app_is_idle(const struct app *app)
{
	if (app->running && world.ahead_percent > 0)
		return app->written == app->held;
	return !app->running || !world.has_timer || (app->held == 0 && app->writes == 0);
}
