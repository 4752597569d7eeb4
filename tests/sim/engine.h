/* A clock, a queue of what is to happen, and random numbers that one seed decides. */
#ifndef TESTS_SIM_ENGINE_H
#define TESTS_SIM_ENGINE_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"
#include "tests/random.h"

#define START_TIME ((msec)1700000000000)
#define EVENT_KINDS_MAX 32

/* Apps, faults and promises. Each folder that has one is linked into a program of its own. */
struct workload {
	void (*run)(void); /* plays one seed */
	uint64_t default_seeds;
	int event_kinds;
	const char *const *event_names;
	int rare_kinds; /* the last so many need not happen in a default run */
	/* Takes the numbers after --scale. May be NULL. */
	void (*measure)(int count, char **numbers);
};

struct engine {
	uint64_t seed;
	/*
	 * The network and the brokers draw from streams of their own. So if the proxy comes to send
	 * one more request, a seed still plays much the same story.
	 */
	struct random random, network, brokers;
	bool verbose, failed;
	bool finished; /* ends engine_run() early */
	msec now, faults_end;
};

extern const struct workload workload;
extern struct engine engine;
extern uint64_t event_counts[EVENT_KINDS_MAX];

/* Sets the clock back, and forgets what was to happen. */
void engine_reset(uint64_t seed, bool verbose);

void schedule(msec at, void (*happen)(void *), void *argument);
/* Plays until `finished` is set, or some minutes after the faults end. `after_each` may be NULL. */
void engine_run(void (*after_each)(void));
void engine_run_until(msec end, void (*after_each)(void));

/* A quarter of the seeds have routing = single, also of those that end in the same two digits. */
static inline bool is_single(void)
{
	return (engine.seed + engine.seed / 100) % 4 == 3;
}

#define FIRST_WIDE_SEED 1000001

/* From that seed on, every batch that may follow another in flight does so. */
static inline bool has_wide_windows(void)
{
	return engine.seed >= FIRST_WIDE_SEED;
}

static inline const char *routing_line(void)
{
	return is_single() ? "routing = single\n" : "";
}

/* For the arguments of a program. */
uint64_t number_or(int count, char **numbers, int index, uint64_t otherwise);

int between(int low, int high);
bool chance(int percent);
bool fault_strikes(int percent);

void trace(const char *format, ...) PRINTF(1);
/* The text begins with the promise's name and a colon. Only a seed's first is printed. */
void broken(const char *format, ...) PRINTF(1);

#endif
