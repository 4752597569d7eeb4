/* Plays a range of seeds of the workload that it is linked with. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/sim/engine.h"
#include "tests/sim/system/system.h"

#define USAGE                                                                                      \
	"usage: sim [--all] [FIRST-SEED [COUNT [STEP]]]\n"                                         \
	"       fleet/sim --scale [INSTANCES [CLIENTS [PARTITIONS]]]\n"                            \
	"One seed alone is traced. With --all, a seed that fails does not end the run.\n"          \
	"Seeds that are a step of 100 apart have the same theme.\n"

/* NOLINTBEGIN(bugprone-signal-handler): the process ends anyway */
/* A failed assertion or a sanitizer's report must name its seed too. */
static void on_crash(int number)
{
	broken("crash: %s", strsignal(number));
	files_remove_all();
	_exit(EXIT_FAILURE);
}

static void on_stop(int number)
{
	files_remove_all();
	_exit(EXIT_FAILURE);
}
/* NOLINTEND(bugprone-signal-handler) */

static bool play(uint64_t seed, bool verbose)
{
	engine_reset(seed, verbose);
	workload.run();
	system_reset();
	return !engine.failed;
}

/* A run in which some fault never struck has proved less than it seems to. */
static bool print_event_counts(void)
{
	bool complete = true;

	for (int i = 0; i < workload.event_kinds; i++) {
		printf("%12" PRIu64 " %s\n", event_counts[i], workload.event_names[i]);
		complete &= event_counts[i] > 0 || i >= workload.event_kinds - workload.rare_kinds;
	}
	return complete;
}

static void prepare(void)
{
	signal(SIGABRT, on_crash);
	signal(SIGSEGV, on_crash);
	signal(SIGTERM, on_stop);
	signal(SIGINT, on_stop);
	system_init();
}

static int measure(int count, char **numbers)
{
	prepare();
	engine_reset(1, false);
	workload.measure(count, numbers);
	system_reset();
	return engine.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	bool plays_all = argc > 1 && strcmp(argv[1], "--all") == 0;
	char **numbers = argv + 1 + plays_all;
	int given = argc - 1 - plays_all;
	uint64_t first = number_or(given, numbers, 0, 1), step = number_or(given, numbers, 2, 1);
	uint64_t count = number_or(given, numbers, 1, given > 0 ? 1 : workload.default_seeds);
	uint64_t failures = 0;

	if (argc > 1 && strcmp(argv[1], "--scale") == 0 && workload.measure)
		return measure(argc - 2, argv + 2);
	if (given > 3 || first == 0 || count == 0 || step == 0) {
		fputs(USAGE, stderr);
		return 2;
	}
	prepare();
	for (uint64_t i = 0; i < count && (plays_all || !failures); i++)
		failures += !play(first + i * step, count == 1);
	for (uint64_t i = 0; given == 0 && i < count / 2 && !failures; i++)
		failures += !play(FIRST_WIDE_SEED + i, false);
	if (failures > 0) {
		printf("to see it happen: %s SEED\n", argv[0]);
		return EXIT_FAILURE;
	}
	printf("%" PRIu64 " seeds passed\n", count);
	if (print_event_counts() || count < workload.default_seeds || step > 1)
		return EXIT_SUCCESS;
	return EXIT_FAILURE;
}
