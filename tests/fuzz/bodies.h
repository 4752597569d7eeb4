/* The bodies of requests and responses, which the same tables describe. */
#ifndef TESTS_FUZZ_BODIES_H
#define TESTS_FUZZ_BODIES_H

#include "protocol/api.h"
#include "tests/fuzz/fuzz.h"

/* NULL unless the proxy would decode that. */
const struct api *described_api(int16_t key, int16_t version);

/* Calls `add` for each version of each such API. */
void each_version(void (*add)(const struct request_header *header));

/* A body in which every string has text, and every array an element. */
void *example_body(const struct schema *schema, struct arena *arena);

/*
 * Writes a body that was read, and reads it back. In its own version nothing may change. In
 * another, which the correlation ID chooses, no field that both have may.
 */
void check_body(const struct schema *schema, const struct request_header *header, const void *body);

#endif
