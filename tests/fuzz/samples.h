/* Records in all three formats, for the targets that convert them. */
#ifndef TESTS_FUZZ_SAMPLES_H
#define TESTS_FUZZ_SAMPLES_H

#include "protocol/message_set.h"
#include "tests/fuzz/fuzz.h"

/* A batch or a set of three records. */
struct sink sample_records(int8_t format);

/*
 * Copies a batch or a set, and compresses it unless the codec is none. A search that had to get
 * through a codec by itself would rarely change what lies behind it.
 */
struct sink pack_records(struct span records, enum codec codec);

/* Calls `visit` for each record of a batch or a set. False if it ends in damage. */
bool each_record(struct span records, void (*visit)(void *context, const struct record *record),
                 void *context);

#endif
