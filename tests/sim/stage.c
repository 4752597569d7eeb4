#include "tests/sim/stage.h"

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

struct stage stage;
uint64_t tallies[TALLIES_MAX];
static struct event *events;

void schedule(msec at, void (*happen)(void *), void *argument)
{
	struct event *event = xcalloc(1, sizeof(*event)), **place = &events;

	at = MAX(at, stage.now);
	while (*place && (*place)->at <= at)
		place = &(*place)->next;
	*event = (struct event){at, happen, argument, *place};
	*place = event;
}

msec delay(msec *clear_at, int latency)
{
	*clear_at = MAX(*clear_at, stage.now + latency);
	return *clear_at;
}

int between(int low, int high)
{
	return random_between(&stage.random, low, high);
}

bool chance(int percent)
{
	return random_percent(&stage.random, percent);
}

bool fault_strikes(int percent)
{
	return stage.now < stage.faults_end && chance(percent);
}

void trace(const char *format, ...)
{
	va_list args;

	if (!stage.verbose)
		return;
	printf("%7" PRId64 " ", stage.now - START_TIME);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

void broken(const char *format, ...)
{
	va_list args;

	if (stage.failed)
		return;
	stage.failed = true;
	printf("seed %" PRIu64 " broke a promise: ", stage.seed);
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

void stage_run(void (*after_event)(void))
{
	while (events && !stage.finished && events->at <= stage.faults_end + SETTLING_TIME) {
		struct event event = next_event();

		stage.now = event.at;
		event.happen(event.argument);
		after_event();
	}
}

bool stage_play(uint64_t seed, bool verbose)
{
	stage = (struct stage){seed, {seed}, verbose, .now = START_TIME};
	simulator.run();
	while (events)
		next_event();
	return !stage.failed;
}
