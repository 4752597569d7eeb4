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
	"usage: sim [--all] [FIRST-SEED [COUNT]]\n"                                                \
	"One seed alone is traced. With --all, a seed that fails does not end the run.\n"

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
		complete &= event_counts[i] > 0;
	}
	return complete;
}

int main(int argc, char **argv)
{
	bool plays_all = argc > 1 && strcmp(argv[1], "--all") == 0;
	char **numbers = argv + 1 + plays_all;
	int given = argc - 1 - plays_all;
	uint64_t first = given > 0 ? strtoull(numbers[0], NULL, 10) : 1, failures = 0;
	uint64_t count = given > 1   ? strtoull(numbers[1], NULL, 10)
	                 : given > 0 ? 1
	                             : workload.default_seeds;

	if (given > 2 || first == 0 || count == 0) {
		fputs(USAGE, stderr);
		return 2;
	}
	signal(SIGABRT, on_crash);
	signal(SIGSEGV, on_crash);
	signal(SIGTERM, on_stop);
	signal(SIGINT, on_stop);
	system_init();
	for (uint64_t seed = first; seed < first + count && (plays_all || !failures); seed++)
		failures += !play(seed, count == 1);
	if (failures > 0) {
		printf("to see it happen: %s SEED\n", argv[0]);
		return EXIT_FAILURE;
	}
	printf("%" PRIu64 " seeds passed\n", count);
	return print_event_counts() || count < workload.default_seeds ? EXIT_SUCCESS : EXIT_FAILURE;
}
