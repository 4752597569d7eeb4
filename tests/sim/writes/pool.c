/*
 * Short-lived processes that share an address and a client.id. They come in pairs: the first sends
 * three new events one by one, and the second repeats some of them, down to their timestamps. None
 * of those repeats is a retry, and each kind differs from one in a way that the manual names.
 */
#include "tests/sim/writes/sim.h"

#define EVENTS_PER_PAIR 4
/* Of a pair's events. Only one of its processes has the first. */
enum {
	OWN,
	FIRST,
	MIDDLE,
	LAST
};

static enum repeat repeat_in_pair(int pair)
{
	/* It takes a few processes before they can be known for a pool. */
	return world.repeat == REPEAT_LAST_IN_POOL && pair < 2 ? REPEAT_ALL : world.repeat;
}

static void add_event(struct app *app, int pair, int event)
{
	app->values[app->total++] = pair * EVENTS_PER_PAIR + event;
}

static void plan_first(struct app *app, int pair)
{
	for (int event = FIRST; event <= LAST; event++)
		add_event(app, pair, event);
	if (repeat_in_pair(pair) != REPEAT_LAST_MEANWHILE)
		return;
	app->lingers = between(60, 400);
	/* It is still at work, though its last event for partition 0 was answered long ago. */
	if (world.own_partition != 0) {
		app->pauses_before = app->total;
		add_event(app, pair, OWN);
	}
}

static void plan_second(struct app *app, int pair)
{
	enum repeat repeat = repeat_in_pair(pair);

	if (repeat == REPEAT_ALL)
		plan_first(app, pair);
	if (repeat == REPEAT_LAST_AFTER_OWN || repeat == REPEAT_LAST_AFTER_FRESH)
		add_event(app, pair, OWN);
	/* Fresh records for another partition may well come just before a retry. */
	if (repeat == REPEAT_LAST_AFTER_FRESH && world.own_partition != 0)
		app->pauses_before = app->total;
	if (repeat != REPEAT_ALL)
		add_event(app, pair, repeat == REPEAT_MIDDLE ? MIDDLE : LAST);
	/* New records for another partition show only if their answers are waited for. */
	app->waits =
	    (app->total > 1 && repeat != REPEAT_ALL && world.own_partition != 0) || chance(50);
	app->start_delay = (repeat == REPEAT_ALL || repeat == REPEAT_LAST) && chance(50)
	                       ? between(10, 6000)
	                       : between(10, 20);
	if (repeat == REPEAT_LAST_AFTER_FRESH)
		app->start_delay = between(300, 6000);
	if (repeat == REPEAT_LAST_LATER)
		app->start_delay = 40 * SECOND;
}

void pool_init(void)
{
	int first = world.app_count, pairs;

	world.repeat = between(0, REPEAT_KINDS - 1);
	world.own_partition = between(0, world.partition_count - 1);
	pairs = world.repeat == REPEAT_LAST_IN_POOL ? PROCESSES_MAX / 2 : 1;
	for (int i = 0; i < 2 * pairs; i++) {
		struct app *app = &world.apps[world.app_count];

		app_init_process(app, world.app_count++, first);
		app->counts_on = world.repeat == REPEAT_LAST;
		(i % 2 ? plan_second : plan_first)(app, i / 2);
		if (i > 0)
			app[-1].successor = app;
	}
	world.client_count++;
	trace("apps %d to %d are a pool, which repeats in way %d", first, world.app_count - 1,
	      world.repeat);
	app_start(&world.apps[first]);
}

int pool_partition(int value)
{
	return value % EVENTS_PER_PAIR == OWN ? world.own_partition : 0;
}

msec pool_timestamp(int value)
{
	if (value % EVENTS_PER_PAIR == OWN && world.repeat == REPEAT_LAST_AFTER_FRESH)
		return engine.now;
	return START_TIME + 1 + value;
}
