#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <utlist.h>

#include "tests/sim/sim.h"

/* How long after the last fault everything must have settled. */
#define SETTLING_TIME (3 * MINUTE)

struct event {
	msec at;
	void (*happen)(void *);
	void *argument;
	struct event *next;
};

struct world world;
uint64_t tallies[TALLY_COUNT];
static struct event *events;

void schedule(msec at, void (*happen)(void *), void *argument)
{
	struct event *event = xcalloc(1, sizeof(*event)), **place = &events;

	at = MAX(at, world.now);
	while (*place && (*place)->at <= at)
		place = &(*place)->next;
	*event = (struct event){at, happen, argument, *place};
	*place = event;
}

msec delay(msec *clear_at, int latency)
{
	*clear_at = MAX(*clear_at, world.now + latency);
	return *clear_at;
}

int between(int low, int high)
{
	return random_between(&world.random, low, high);
}

bool chance(int percent)
{
	return random_percent(&world.random, percent);
}

bool fault_strikes(int percent)
{
	return world.now < world.faults_end && chance(percent);
}

void trace(const char *format, ...)
{
	va_list args;

	if (!world.verbose)
		return;
	printf("%7" PRId64 " ", world.now - START_TIME);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

void broken(const char *format, ...)
{
	va_list args;

	if (world.failed)
		return;
	world.failed = true;
	printf("seed %" PRIu64 " broke a promise: ", world.seed);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

static void run_events(void)
{
	while (events && events->at <= world.faults_end + SETTLING_TIME) {
		struct event event = *events;

		free(events);
		events = event.next;

		world.now = event.at;
		event.happen(event.argument);
		gate_after_event();
	}
}

static void free_batches(struct sink batches[PARTITIONS_MAX])
{
	for (int i = 0; i < PARTITIONS_MAX; i++)
		sink_free(&batches[i]);
}

static void free_world(void)
{
	struct connection *connection, *next_connection;
	struct shipment *shipment, *next_shipment;
	struct request *request, *next_request;
	struct event *event, *next_event;

	LL_FOREACH_SAFE(events, event, next_event)
		free(event);
	events = NULL;

	LL_FOREACH_SAFE2(world.requests, request, next_request, next_made) {
		free_batches(request->batches);
		free(request);
	}
	LL_FOREACH_SAFE2(world.shipments, shipment, next_shipment, next_made) {
		free_batches(shipment->batches);
		free(shipment);
	}
	LL_FOREACH_SAFE2(world.connections, connection, next_connection, next_made)
		free(connection);
}

void world_run(uint64_t seed, bool verbose)
{
	world =
	    (struct world){.seed = seed, .random = {seed}, .verbose = verbose, .now = START_TIME};
	world.partition_count = between(1, PARTITIONS_MAX);
	world.app_count = between(1, APPS_MAX);
	cluster_init();
	for (int i = 0; i < world.app_count; i++)
		app_init(&world.apps[i], i);
	gate_configure();
	gate_start(NULL);
	faults_plan();

	run_events();

	for (int i = 0; i < world.app_count; i++)
		promises_check_app(&world.apps[i]);
	gate_finish();
	free_world();
}
