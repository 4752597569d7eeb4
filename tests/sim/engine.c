#include "tests/sim/engine.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* How long after the last fault everything must have settled. */
#define SETTLING_TIME (3 * MINUTE)
#define ACTIONS_MAX (1 << 22)

struct action {
	msec at;
	uint64_t serial; /* orders those of one millisecond */
	void (*happen)(void *);
	void *argument;
};

struct engine engine;
uint64_t event_counts[EVENT_KINDS_MAX];

/* A binary heap. It allocates nothing, since the proxy's system calls add to it. */
static struct action actions[ACTIONS_MAX];
static size_t action_count;
static uint64_t last_serial;

void engine_reset(uint64_t seed, bool verbose)
{
	engine = (struct engine){.seed = seed,
	                         .random = {seed},
	                         .network = {~seed},
	                         .brokers = {seed << 32},
	                         .verbose = verbose,
	                         .now = START_TIME};
	action_count = 0;
}

static bool is_before(const struct action *a, const struct action *b)
{
	return a->at != b->at ? a->at < b->at : a->serial < b->serial;
}

void schedule(msec at, void (*happen)(void *), void *argument)
{
	struct action action = {MAX(at, engine.now), ++last_serial, happen, argument};
	size_t place = action_count++;

	assert(place < ACTIONS_MAX);
	for (; place > 0 && is_before(&action, &actions[(place - 1) / 2]); place = (place - 1) / 2)
		actions[place] = actions[(place - 1) / 2];
	actions[place] = action;
}

static struct action take_first(void)
{
	struct action first = actions[0], last = actions[--action_count];
	size_t place = 0;

	for (size_t child = 1; child < action_count; child = 2 * place + 1) {
		child +=
		    child + 1 < action_count && is_before(&actions[child + 1], &actions[child]);
		if (!is_before(&actions[child], &last))
			break;
		actions[place] = actions[child];
		place = child;
	}
	actions[place] = last;
	return first;
}

void engine_run_until(msec end, void (*after_each)(void))
{
	engine.finished = false;
	while (action_count > 0 && actions[0].at <= end && !engine.finished && !engine.failed) {
		struct action action = take_first();

		engine.now = action.at;
		action.happen(action.argument);
		if (after_each)
			after_each();
	}
	if (!engine.finished && !engine.failed)
		engine.now = MAX(engine.now, end);
}

void engine_run(void (*after_each)(void))
{
	engine_run_until(engine.faults_end + SETTLING_TIME, after_each);
}

uint64_t number_or(int count, char **numbers, int index, uint64_t otherwise)
{
	return index < count ? strtoull(numbers[index], NULL, 10) : otherwise;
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
	fflush(stdout);
}
