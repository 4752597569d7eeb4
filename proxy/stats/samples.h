/*
 * One worker's memory of the hashes that it has lately sampled from records. A hash pushes out
 * the oldest of a few, so the table can miss a repeat, and never reports a false one.
 */
#ifndef PROXY_STATS_SAMPLES_H
#define PROXY_STATS_SAMPLES_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define SAMPLE_TABLE_MAX (768 * KIB)

struct sample {
	uint64_t hash;
	uint32_t value; /* the low bits of a content's timestamp, or of an ID's content */
	uint32_t conn;
	uint32_t second;
	uint8_t count;     /* how often it was seen; 0 for one that is new */
	bool is_first;     /* it came at the start of a connection */
	bool awaits_retry; /* on its own connection too */
};

struct sample_table {
	struct sample *slots; /* NULL until the first sample */
	size_t count;
	uint32_t second;
	unsigned taken;  /* in that second */
	unsigned budget; /* for each client and topic, in a second */
};

/* How fast one client writes one topic. Empty when zeroed. */
struct sample_rate {
	uint32_t second;
	uint32_t weight, last_weight; /* in that second, and in the one before it */
};

void sample_table_init(struct sample_table *table, size_t size);
void sample_table_free(struct sample_table *table);
/* Adds a write to the rate. Returns N, if one in 2^N of such records may be sampled. */
unsigned sample_table_shift(struct sample_table *table, struct sample_rate *rate, size_t weight,
                            msec now);
/* The hash's sample, which is added if it is new. */
struct sample *sample_table_take(struct sample_table *table, uint64_t hash);

#endif
