#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

#define DEFAULT_SEEDS 5000

static const char *const tally_names[TALLY_COUNT] = {
    [TALLY_RECORDS] = "records",
    [TALLY_BY_CREDIT] = "absorbed as unacknowledged",
    [TALLY_BY_TIMESTAMP] = "absorbed by timestamp",
    [TALLY_BY_CONTENT] = "absorbed by content",
    [TALLY_REPEATS_RECOGNISED] = "batches that a broker recognised",
    [TALLY_CRASHES] = "crashes of the proxy",
    [TALLY_RESENT] = "batches resent from the journal",
    [TALLY_ABANDONED] = "writes abandoned",
    [TALLY_APPS] = "apps",
    [TALLY_APPS_EXACT] = "apps held to no duplicates",
};

/* A run in which some fault never struck has proved less than it seems to. */
static bool print_tallies(void)
{
	bool complete = true;

	for (int i = 0; i < TALLY_COUNT; i++) {
		printf("%12" PRIu64 " %s\n", tallies[i], tally_names[i]);
		complete &= tallies[i] > 0;
	}
	return complete;
}

int main(int argc, char **argv)
{
	uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
	uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : argc > 1 ? 1 : DEFAULT_SEEDS;

	if (argc > 3 || first == 0 || count == 0) {
		fputs("usage: sim [FIRST-SEED [COUNT]]\nOne seed alone is traced.\n", stderr);
		return 2;
	}
	for (uint64_t seed = first; seed < first + count; seed++) {
		world_run(seed, count == 1);
		if (world.failed) {
			printf("to see it happen: %s %" PRIu64 "\n", argv[0], seed);
			return EXIT_FAILURE;
		}
	}
	printf("%" PRIu64 " seeds passed\n", count);
	return print_tallies() || count < DEFAULT_SEEDS ? EXIT_SUCCESS : EXIT_FAILURE;
}
