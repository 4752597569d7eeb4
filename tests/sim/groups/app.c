/* A copier that polls, sends, flushes and commits, on a library with one of several habits. */
#include "tests/sim/groups/sim.h"

#define HEARTBEAT_INTERVAL 700
#define BACKOFF 100

static void tick(void *argument);

static void tick_at(struct app *app, msec at)
{
	if (at < app->tick_at)
		schedule(app->tick_at = at, tick, app);
}

/* Whether the moment has come. If not, the app is woken for it. */
bool app_is_time(struct app *app, msec at)
{
	if (engine.now < at)
		tick_at(app, at);
	return engine.now >= at;
}

/* The manual's limit: no new consumer comes back from an instance without the [group]. */
static int some_proxy(void)
{
	return world.second_lacks_group ? 1 : between(0, PROXIES - 1);
}

static enum route route_of(enum call_kind kind)
{
	return kind == CALL_PRODUCE ? ROUTE_PRODUCE
	       : kind == CALL_FETCH ? ROUTE_FETCH
	                            : ROUTE_GROUP;
}

struct call *app_call(struct app *app, enum call_kind kind)
{
	struct call *call = call_new(kind, &world.links[app->proxies[route_of(kind)]][app->host]);

	call->app = app;
	call->life = app->life;
	call->consumer = app->consumer;
	app->writes += kind == CALL_PRODUCE;
	call->member = app->member;
	call->generation = app->generation;
	call->epoch = app->epoch;
	schedule(engine.now + between(1, 8), proxy_receive, call);
	return call;
}

/* --- The library --- */

/* Java keeps what it has prefetched, and uses it if it finds itself at that offset again. */
static void give_up(struct app *app, int partition)
{
	app->owns[partition] = false;
	app->positions[partition] = -1;
	if (world.style->background)
		app->buffer_from[partition] = app->buffer_to[partition] = 0;
}

static void give_up_all(struct app *app)
{
	for (int p = 0; p < world.partition_count; p++)
		give_up(app, p);
	app->epoch++;
}

static void take_group_error(struct app *app, const struct call *call)
{
	if (call->error == ERR_NETWORK_EXCEPTION ||
	    call->error == ERR_COORDINATOR_LOAD_IN_PROGRESS ||
	    call->generation != app->generation || call->member != app->member)
		return;
	app->must_join = true;
	if (call->error == ERR_REBALANCE_IN_PROGRESS)
		return;
	app->generation = -1;
	if (call->error == ERR_UNKNOWN_MEMBER_ID || !world.style->background)
		app->member = 0;
}

static void join(struct app *app)
{
	if (!app->must_join || app->joining || !app_is_time(app, app->join_at))
		return;
	if (!world.style->cooperative || app->generation < 0)
		give_up_all(app);
	trace("app %d joins", app->id);
	app->must_join = false;
	app->joining = true;
	app_call(app, CALL_JOIN);
}

static void take_offsets(struct app *app, const struct call *call)
{
	for (int p = 0; p < world.partition_count; p++) {
		if (!app->owns[p] || app->positions[p] >= 0)
			continue;
		app->positions[p] = call->offsets[p] >= 0    ? call->offsets[p]
		                    : world.starts_at_latest ? kafka_log_end(p)
		                                             : 0;
		trace("app %d resumes partition %d at %d", app->id, p, app->positions[p]);
	}
	app->joining = false;
}

static void go_on_joining(struct app *app, const struct call *call)
{
	if (call->error) {
		app->joining = false;
		app->must_join = true;
		app->join_at = engine.now + BACKOFF;
		if (call->error != ERR_NETWORK_EXCEPTION &&
		    call->error != ERR_REBALANCE_IN_PROGRESS)
			app->generation = -1;
		if (call->error == ERR_UNKNOWN_MEMBER_ID)
			app->member = 0;
	} else if (call->kind == CALL_JOIN) {
		app->member = call->member;
		app->generation = call->generation;
		app_call(app, CALL_SYNC);
	} else if (call->kind == CALL_SYNC) {
		for (int p = 0; p < world.partition_count; p++) {
			if (!(app->owns[p] = call->assigned[p]))
				give_up(app, p);
		}
		app->synced_on_first |= call->link->proxy == 0;
		app_call(app, CALL_OFFSETS);
	} else {
		take_offsets(app, call);
	}
}

static bool has_buffered(const struct app *app, int p)
{
	return app->owns[p] && app->buffer_from[p] == app->positions[p] &&
	       app->buffer_to[p] > app->buffer_from[p];
}

bool app_take(struct app *app, int partition, struct input_id *input)
{
	if (!has_buffered(app, partition))
		return false;
	*input = (struct input_id){partition, app->positions[partition]++};
	app->buffer_from[partition]++;
	promises_note_read(app, *input);
	return true;
}

/* librdkafka fetches on behind what it has buffered. */
static int next_fetch(const struct app *app, int p)
{
	if (has_buffered(app, p))
		return world.style->background ? app->buffer_to[p] : -1;
	return app->owns[p] ? app->positions[p] : -1;
}

static void fetch(struct app *app)
{
	struct call *call = NULL;

	for (int p = 0; !app->fetching && p < world.partition_count; p++) {
		if (next_fetch(app, p) < 0 || !app_is_time(app, app->fetch_at))
			continue;
		call = call ? call : app_call(app, CALL_FETCH);
		call->offsets[p] = next_fetch(app, p);
	}
	app->fetching |= call != NULL;
}

static void take_records(struct app *app, const struct call *call)
{
	app->fetching = false;
	app->fetch_at = engine.now + (call->error ? BACKOFF : 0);
	if (call->error || (world.style->background && call->epoch != app->epoch))
		return;
	for (int p = 0; p < world.partition_count; p++) {
		if (call->ends[p] <= call->offsets[p] || call->offsets[p] < 0 ||
		    (next_fetch(app, p) != call->offsets[p] &&
		     (world.style->background || app->positions[p] >= 0)))
			continue;
		if (!has_buffered(app, p))
			app->buffer_from[p] = call->offsets[p];
		app->buffer_to[p] = call->ends[p];
	}
}

static void beat(struct app *app)
{
	bool awaits_join = app->joining && world.ahead_percent > 0;

	if (app->beating || awaits_join || app->generation < 0 ||
	    !app_is_time(app, app->heartbeat_at))
		return;
	app->heartbeat_at = engine.now + HEARTBEAT_INTERVAL;
	app->beating = true;
	app_call(app, CALL_HEARTBEAT);
}

/* --- The app --- */

/* An app that commits ahead must not sit on its records for commit.delay. */
static int percent_slow(const struct app *app)
{
	if (world.ahead_percent == 0)
		return 1;
	return app->written == app->held ? 20 : 0;
}

/* An app that rejoins in the background must not sit on its records for rewind.quiet. */
static void take_time(struct app *app)
{
	app->work_at = engine.now + (chance(80) ? between(0, 30) : between(0, 600));
	if (!world.style->background && fault_strikes(percent_slow(app)))
		app->work_at += TRANSACTION_TIMEOUT;
}

/*
 * A rebalance drops the held commits of a link that has fallen back, so the app must repeat them.
 */
static bool commits_positions(const struct app *app)
{
	return !world.style->background || world.ahead_percent > 0 ||
	       (app->held == 0 && (world.splits || world.one_host));
}

/* The producer stays where it is. An app may forget to close the consumer that it had. */
static void replace_consumer(struct app *app)
{
	if (chance(70))
		app_call(app, CALL_LEAVE);
	app->proxies[ROUTE_GROUP] = app->proxies[ROUTE_FETCH] = some_proxy();
	trace("app %d makes a new consumer on proxy %d", app->id, app->proxies[ROUTE_GROUP]);
	app->consumer++;
	app->member = 0;
	app->generation = -1;
	app->must_join = true;
	app->wants_new_consumer = app->joining = app->beating = app->fetching = false;
	give_up_all(app);
	memset(app->buffer_to, 0, sizeof(app->buffer_to));
}

static void poll_records(struct app *app)
{
	app->held = app->written = app->committed = 0;
	app->polled_at = engine.now;
	if (app->wants_new_consumer)
		replace_consumer(app);
	if (!world.style->background) {
		join(app);
		if (app->joining || app->must_join)
			return;
	}
	for (int p = 0; p < world.partition_count; p++) {
		while (app->held < world.hand_size && app_take(app, p, &app->hand[app->held]))
			app->held++;
	}
	if (!world.style->background)
		fetch(app);
	app->must_commit = commits_positions(app) && app->held == 0 && chance(50);
	app->work_at = engine.now + 300;
	if (app->held > 0)
		take_time(app);
	tick_at(app, app->work_at + 1);
}

static void produce(struct app *app)
{
	struct call *call = app_call(app, CALL_PRODUCE);
	int most = MIN(app->held, app->committed + world.commit_every) - app->written;

	call->output_count = chance(50) ? most : between(1, most);
	memcpy(call->outputs, app->hand + app->written,
	       (size_t)call->output_count * sizeof(*app->hand));
	trace("app %d writes %d outputs from %d-%d", app->id, call->output_count,
	      call->outputs[0].partition, call->outputs[0].offset);
	app->waiting = true;
}

/* The manual's limit: the instance with the consumer cannot see writes that wait at the other. */
static void excuse_long_hold(const struct app *app)
{
	if (!world.splits || !world.style->background ||
	    engine.now - app->polled_at < world.config.rewind_quiet)
		return;
	for (int i = 0; i < app->held; i++)
		promises_excuse(app->hand[i]);
}

static void commit(struct app *app)
{
	excuse_long_hold(app);
	app->must_commit = false;
	if (app->generation >= 0) {
		struct call *call = app_call(app, CALL_COMMIT);

		for (int p = 0; commits_positions(app) && p < world.partition_count; p++)
			call->offsets[p] = app->positions[p];
		for (int i = app->committed; i < app->written; i++)
			call->offsets[app->hand[i].partition] = app->hand[i].offset + 1;
		app->waiting = true;
	}
	app->committed = app->written;
	tick_at(app, engine.now + 1);
}

/*
 * librdkafka's asynchronous commit does this, and so do a short timer and a commit after the poll.
 */
static void poll_and_commit(struct app *app)
{
	poll_records(app);
	event_counts[EVENT_AHEAD] += app->held > 0;
	commit(app);
}

static void work(struct app *app)
{
	if (app->waiting || !app_is_time(app, app->work_at))
		return;
	if (app->must_commit && app->written == app->held && world.ahead_percent > 0 &&
	    chance(world.ahead_percent))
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
	app->waiting = false;
	take_time(app);
	if (call->error == ERR_NETWORK_EXCEPTION)
		return;
	app->written += call->output_count;
	app->must_commit =
	    app->written == app->held || app->written - app->committed == world.commit_every;
}

/* A commit that got no answer is tried again, or the last inputs would never be committed. */
static void take_verdict(struct app *app, const struct call *call)
{
	app->waiting = false;
	take_time(app);
	if (call->error == ERR_NETWORK_EXCEPTION ||
	    call->error == ERR_COORDINATOR_LOAD_IN_PROGRESS) {
		app->must_commit = true;
		app->committed = MAX(app->written - world.commit_every, 0);
	} else if (call->error && !world.style->deaf_to_commits) {
		take_group_error(app, call);
	}
}

static void act(struct app *app)
{
	if (!app->running || !app_is_time(app, app->frozen_until))
		return;
	beat(app);
	if (world.style->background) {
		join(app);
		fetch(app);
	}
	(world.has_timer ? transformer_work : work)(app);
}

static void tick(void *argument)
{
	struct app *app = argument;

	if (app->tick_at > engine.now)
		return;
	app->tick_at = NEVER;
	act(app);
}

static void note_answer_to_write(struct app *app, const struct call *call)
{
	app->writes--;
	for (int i = 0; !call->error && i < call->output_count; i++)
		promises_note_acknowledged(app, call->outputs[i]);
}

void app_answered(void *argument)
{
	struct call *call = argument;
	struct app *app = call->app;

	if (call->life != app->life || call->consumer != app->consumer)
		return;
	if (engine.now < app->frozen_until) {
		schedule(app->frozen_until + between(0, 20), app_answered, call);
		return;
	}
	if (call->kind == CALL_HEARTBEAT) {
		app->beating = false;
		if (call->error && !app->joining)
			take_group_error(app, call);
	} else if (call->kind == CALL_FETCH) {
		take_records(app, call);
	} else if (call->kind == CALL_PRODUCE) {
		note_answer_to_write(app, call);
		(world.has_timer ? transformer_acknowledged : take_acknowledgement)(app, call);
	} else if (call->kind == CALL_COMMIT && world.has_timer) {
		if (call->error)
			take_group_error(app, call);
	} else if (call->kind == CALL_COMMIT) {
		take_verdict(app, call);
	} else {
		go_on_joining(app, call);
	}
	act(app);
}

void app_start(void *argument)
{
	struct app *app = argument;
	int proxy = chance(75) ? app->proxies[ROUTE_GROUP] : some_proxy();

	*app = (struct app){.id = app->id,
	                    .host = app->host,
	                    .life = app->life + 1,
	                    .proxies = {proxy, proxy, proxy},
	                    .running = true,
	                    .tick_at = NEVER,
	                    .generation = -1,
	                    .must_join = true};
	trace("app %d starts on proxy %d", app->id, proxy);
	give_up_all(app);
	act(app);
}

void app_split(struct app *app)
{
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

/* A timer's commits can reach the end of the inputs before its outputs do. */
bool app_is_idle(const struct app *app)
{
	if (app->running && world.ahead_percent > 0)
		return app->written == app->held;
	return !app->running || !world.has_timer || (app->held == 0 && app->writes == 0);
}

void app_stop(struct app *app, bool cleanly)
{
	if (!app->running || engine.now < app->frozen_until)
		return;
	trace("fault: app %d %s", app->id, cleanly ? "leaves" : "is killed");
	if (!cleanly)
		promises_note_crash();
	if (cleanly && world.has_timer)
		transformer_commit(app);
	if (cleanly)
		app_call(app, CALL_LEAVE);
	app->running = false;
	app->life++;
	schedule(engine.now + (chance(70) ? between(50, 1000) : between(50, 20000)), app_start,
	         app);
}
