#include "tests/sim/engine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* How long after the last fault everything must have settled. */
#define SETTLING_TIME (3 * MINUTE)

struct event {
	msec at;
	void (*happen)(void *);
	void *argument;
	struct event *next;
};

struct engine engine;
uint64_t event_counts[EVENT_KINDS_MAX];
static struct event *events;

void schedule(msec at, void (*happen)(void *), void *argument)
{
	struct event *event = xcalloc(1, sizeof(*event)), **place = &events;

	at = MAX(at, engine.now);
	while (*place && (*place)->at <= at)
		place = &(*place)->next;
	*event = (struct event){at, happen, argument, *place};
	*place = event;
}

msec delay(msec *clear_at, int latency)
{
	*clear_at = MAX(*clear_at, engine.now + latency);
	return *clear_at;
}

int between(int low, int high)
{
	return random_between(&engine.random, low, high);
}

bool chance(int percent)
{
	return random_percent(&engine.random, percent);
}

bool fault_strikes(int percent)
{
	return engine.now < engine.faults_end && chance(percent);
}

void trace(const char *format, ...)
{
	va_list args;

	if (!engine.verbose)
		return;
	printf("%7" PRId64 " ", engine.now - START_TIME);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

void broken(const char *format, ...)
{
	va_list args;

	if (engine.failed)
		return;
	engine.failed = true;
	printf("seed %" PRIu64 " broke a promise: ", engine.seed);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

static struct event next_event(void)
{
	struct event event = *events;

	free(events);
	events = event.next;
	return event;
}

void engine_run(void (*after_event)(void))
{
	while (events && !engine.finished && events->at <= engine.faults_end + SETTLING_TIME) {
		struct event event = next_event();

		engine.now = event.at;
		event.happen(event.argument);
		after_event();
	}
}

bool engine_play(uint64_t seed, bool verbose)
{
	engine = (struct engine){seed, {seed}, verbose, .now = START_TIME};
	simulator.run();
	while (events)
		next_event();
	return !engine.failed;
}
