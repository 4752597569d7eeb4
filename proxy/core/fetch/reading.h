/*
 * One Fetch that the proxy looks into. It does no I/O:
 *
 *   reading_open --> reading_request --> the broker --> reading_digest --> reading->answer
 *                          ^------ only left-out records came ------+
 *
 * A consumer that is given nothing asks for the same offset again, so the proxy has to step over
 * what it leaves out, and remember that for the connection's next Fetch.
 *
 * The broker is asked without a fetch session. That tells the consumer to do without one too, so
 * every request names all its partitions and offsets.
 */
#ifndef PROXY_CORE_FETCH_READING_H
#define PROXY_CORE_FETCH_READING_H

#include "proxy/base/clock.h"
#include "proxy/core/fetch/finder.h"
#include "proxy/core/fetch/sieve.h"

#define PARTITIONS_PER_FETCH_MAX 65536

/* What one connection remembers between its fetches. Empty when zeroed. */
struct bookmarks {
	struct bookmark *by_partition;
	/* A broker lets only the first partition pass its limit, so one that had to wait goes
	 * first. */
	uint64_t starved;
};

struct reading_setup {
	int16_t version; /* the consumer's */
	bool committed_only;
	size_t answer_limit, inflate_limit;
	struct bookmarks *bookmarks;
	uint64_t dice; /* decides who goes first where the consumer's order means nothing */
};

struct reading {
	struct reading_setup setup;
	const struct fetch_request *asked;
	struct fetch_request request;
	struct fetch_response answer; /* its records lie in the last digest's sink or response */
	msec began;
	ARRAY_OF(struct want) wants;
	struct fetch_partition *partitions; /* of `request` */
	finder by_key;

	/* Records that could not be read, for the log. */
	const char *complaint;
	struct span damaged_topic;
	int32_t damaged_partition;
};

/* Returns a reading that lies in `arena`, or NULL if the request names too many partitions. */
struct reading *reading_open(const struct fetch_request *asked, struct reading_setup setup,
                             struct arena *arena, msec now);
/* The version in which the broker is asked. */
int16_t reading_version(const struct reading *reading);
const struct fetch_request *reading_request(struct reading *reading, msec now);
/* The offset from which the broker was asked, or -1. */
int64_t reading_offset(const struct reading *reading, struct span topic, int32_t partition);
/* Fills in the answer, with its records in `records`. False if the broker should be asked again. */
MUST_CHECK bool reading_digest(struct reading *reading, struct fetch_response *response,
                               struct sink *records, msec now);

void bookmarks_free(struct bookmarks *bookmarks);

#endif
