/* What the simulators share: a clock, a queue of events, and random numbers that one seed decides.
 */
#ifndef TESTS_SIM_ENGINE_H
#define TESTS_SIM_ENGINE_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"
#include "tests/random.h"

#define START_TIME ((msec)1700000000000)
#define EVENT_KINDS_MAX 32

struct simulator {
	void (*run)(void); /* plays one seed */
	uint64_t default_seeds;
	int event_kinds;
	const char *const *event_names;
};

struct engine {
	uint64_t seed;
	struct random random;
	bool verbose, failed;
	bool finished; /* ends the run early */
	msec now, faults_end;
};

extern const struct simulator simulator;
extern struct engine engine;
extern uint64_t event_counts[EVENT_KINDS_MAX];

/* False if the seed breaks a promise. */
bool engine_play(uint64_t seed, bool verbose);

void schedule(msec at, void (*happen)(void *), void *argument);
/* Plays the events, up to some minutes after the faults end. */
void engine_run(void (*after_event)(void));
/* When something that is sent now arrives, which is never before what was sent earlier. */
msec delay(msec *clear_at, int latency);
int between(int low, int high);
bool chance(int percent);
bool fault_strikes(int percent);
void trace(const char *format, ...) PRINTF(1);
void broken(const char *format, ...) PRINTF(1);

#endif
