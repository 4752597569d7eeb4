/* A seeded generator, so that a failing test can be replayed. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>
#include <xxhash.h>

struct random {
	uint64_t seed, drawn;
};

static inline uint64_t random_next(struct random *random)
{
	random->drawn++;
	return XXH3_64bits_withSeed(&random->drawn, sizeof(random->drawn), random->seed);
}

/* From 0 to limit - 1. */
static inline int random_below(struct random *random, int limit)
{
	return (int)(random_next(random) % (uint64_t)limit);
}

static inline int random_between(struct random *random, int low, int high)
{
	return low + random_below(random, high - low + 1);
}

static inline bool random_percent(struct random *random, int percent)
{
	return random_below(random, 100) < percent;
}

#endif
