/*
 * Compares a consumer's commits with the writes of one producer at its host. If that is the app's
 * own producer and the app flushes before it commits, no write is open at a commit, the last was
 * answered just before, and each input has had the same whole number of outputs.
 */
#ifndef PROXY_STATS_PAIRING_H
#define PROXY_STATS_PAIRING_H

#include "proxy/stats/activity.h"

/* A commit that follows a flush comes within this time of the last answer. */
#define PROMPT_COMMIT ((msec)50)
#define PROMPT_WINDOW 32

struct pairing {
	uint64_t producer; /* its serial */
	int64_t records;   /* its count at the last commit */
	int64_t seen_at;   /* the number of that commit */
	int64_t per_input; /* as the first commit showed it */
	int64_t inputs, outputs;
	int64_t last_inputs;

	/* These count commits. */
	int64_t commits;
	int64_t exact;       /* with `per_input` outputs for each input */
	int64_t varied;      /* exact, and of another size than the one before */
	int64_t ahead;       /* with fewer outputs, or while a write was open */
	int64_t overlapping; /* of those, the second kind */
	int64_t surplus;     /* with more, as after a restart, or after one that was ahead */
	int64_t after_fetch; /* whose last output was answered after the last Fetch */
	uint32_t prompt;     /* a bit for each of the last PROMPT_WINDOW */
};

struct pairings {
	struct pairing items[PRODUCERS_PER_HOST_MAX];
	int32_t count;
	int64_t commits;
};

/* A commit that has moved an offset. */
struct moving_commit {
	int64_t inputs; /* 0 if it is not known how far */
	msec arrived, fetch_answered_at;
};

void pairings_note_commit(struct pairings *pairings, const struct moving_commit *commit,
                          const struct activity_reading *readings, int count);

#endif
