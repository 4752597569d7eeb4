/*
 * Runs of copies that wait for their verdict. The second heartbeat in a log looks just like a
 * retry of the first, and only those that follow show what it is.
 */
#ifndef PROXY_CORE_AUDIT_RUNS_H
#define PROXY_CORE_AUDIT_RUNS_H

#include "proxy/core/audit/findings.h"
#include "proxy/core/audit/sightings.h"

/* Copies in a row within one batch, which all come from one producer. */
struct run {
	struct copies copies;
	enum copy_kind kind; /* as far as was known when they were read */
	int64_t position;    /* how many records had been read by then */
	/* The first and last content that were distinct then. One that stays so vouches for all. */
	uint64_t witnesses[2];
	bool has_witness;
	bool has_same_timestamps, has_fine_timestamp, has_producer_id;
};

struct runs {
	const struct sightings *contents;
	struct findings *findings;
	struct run *queue;
	size_t capacity, first, count;
};

void runs_init(struct runs *runs, size_t memory, const struct sightings *contents,
               struct findings *findings);
void runs_free(struct runs *runs);

/* Whether a content with that history can vouch for a run of that kind. */
bool runs_accept_witness(enum copy_kind kind, const struct sighting *content);

void runs_add(struct runs *runs, const struct run *run);
/* Counts those that were read before that position in the findings. */
void runs_settle(struct runs *runs, int64_t before);

#endif
