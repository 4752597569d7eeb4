/*
 * Finds out which of a topic's key and headers could be its message ID. A candidate must be in
 * every record, so only those of the first are followed. Only hashes of their values are kept.
 */
#ifndef PROXY_STATS_ID_CANDIDATES_H
#define PROXY_STATS_ID_CANDIDATES_H

#include "protocol/batch.h"
#include "proxy/stats/samples.h"

#define ID_CANDIDATES_MAX 5
/* No ID counts as unique before this many have been different. */
#define DISTINCT_IDS_MIN 1000

struct id_candidate {
	char source[48]; /* as message.id spells it */
	int64_t distinct;
};

/* Empty when zeroed. A candidate is dropped once it is missing, or is on two different records. */
struct id_candidates {
	bool has_begun;
	int32_t count;
	uint32_t skipped; /* batches since the last that was read */
	struct id_candidate items[ID_CANDIDATES_MAX];
};

/* Whether the next batch should be read, given the sample_table_shift() of its topic. */
bool id_candidates_want_batch(struct id_candidates *candidates, unsigned shift);
/* `stamp` is the header that the proxy has added itself, or NULL. */
void id_candidates_read(struct id_candidates *candidates, const struct batch *batch,
                        const char *stamp, struct sample_table *samples, uint64_t seed);

static inline bool id_candidate_is_unique(const struct id_candidate *candidate)
{
	return candidate->distinct >= DISTINCT_IDS_MIN;
}

#endif
