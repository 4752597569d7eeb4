/* What the fuzz targets share. Each file in targets/ defines fuzz() and make_seeds(). */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

/* The properties are assertions, and some of them do work. */
#undef NDEBUG
#include <assert.h>

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define LITERAL(text) ((struct span){(const uint8_t *)(text), sizeof(text) - 1})
#define SOME_TIME ((msec)1700000000123)
#define INFLATE_LIMIT (64 * KIB)

/* Runs one input, and aborts if a property does not hold. */
void fuzz(struct cursor *input);
/* Calls add_seed() for each input that the search should start from. */
void make_seeds(void);

/* Adds `options`, which steer the target, and then the sink's bytes. It frees the sink. */
void add_seed(struct span options, struct sink *bytes);
#define OPTIONS(...)                                                                               \
	((struct span){(const uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})})

/* Takes a byte, and makes it a number below `count`. */
unsigned choose(struct cursor *input, unsigned count);

/* Unlike span_equal(), this tells null from empty. */
bool same_span(struct span a, struct span b);

#endif
