#ifndef TESTS_UNIT_SUPPORT_H
#define TESTS_UNIT_SUPPORT_H

#include <criterion/criterion.h>

#include "proxy/core/record/record_set.h"
#include "tests/random.h"

#define LITERAL(text) ((struct span){(const uint8_t *)(text), sizeof(text) - 1})
#ifndef FIXTURES
#define FIXTURES "tests/fixtures"
#endif
#define SOME_TIME ((msec)1700000000123)

#define assert_span(actual, expected) cr_assert(span_equal(actual, expected))

void load_fixture(const char *path, uint8_t *image, size_t size);

/*
 * A batch with a record for each word of `words`; "k=v" has the key k, "k=~" is a
 * tombstone, and "k=v@1" has 1 in the header "id".
 */
struct sink batch_of(const char *words, int64_t timestamp, enum codec codec);

/* The same as a message set, numbered from `offset`, in one wrapper unless the codec is none. */
struct sink set_of(const char *words, int8_t magic, int64_t offset, enum codec codec);
/* Appends a wrapper around any bytes. */
void wrap(struct span inner, int8_t magic, int64_t offset, enum codec codec, struct sink *out);

struct words {
	char text[512];
};

/* The opposite of batch_of(). It also checks the CRC and the numbering. */
struct words words_in(struct span batch);
/* Each record as "OFFSET:word", and then "!" and the reason if reading stopped early. */
struct words words_in_set(struct span set);

#endif
