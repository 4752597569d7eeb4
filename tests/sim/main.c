#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/engine.h"

/* A run in which some fault never struck has proved less than it seems to. */
static bool print_event_counts(void)
{
	bool complete = true;

	for (int i = 0; i < simulator.event_kinds; i++) {
		printf("%12" PRIu64 " %s\n", event_counts[i], simulator.event_names[i]);
		complete &= event_counts[i] > 0;
	}
	return complete;
}

int main(int argc, char **argv)
{
	uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
	uint64_t count = argc > 2   ? strtoull(argv[2], NULL, 10)
	                 : argc > 1 ? 1
	                            : simulator.default_seeds;

	if (argc > 3 || first == 0 || count == 0) {
		fputs("usage: sim [FIRST-SEED [COUNT]]\nOne seed alone is traced.\n", stderr);
		return 2;
	}
	for (uint64_t seed = first; seed < first + count; seed++) {
		if (!engine_play(seed, count == 1)) {
			printf("to see it happen: %s %" PRIu64 "\n", argv[0], seed);
			return EXIT_FAILURE;
		}
	}
	printf("%" PRIu64 " seeds passed\n", count);
	return print_event_counts() || count < simulator.default_seeds ? EXIT_SUCCESS
	                                                               : EXIT_FAILURE;
}
