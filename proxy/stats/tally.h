/*
 * What one worker has counted since the start. Only its own thread touches it, so counting takes
 * no lock; others get a copy in a census.
 */
#ifndef PROXY_STATS_TALLY_H
#define PROXY_STATS_TALLY_H

#include "proxy/base/table.h"
#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/core/record/record_set.h"

#define TOPIC_LABELS_MAX 500
/* No topic can have this name. */
#define OTHER_TOPICS "(other)"
/* Higher error codes count as UNKNOWN_SERVER_ERROR. */
#define ERROR_CODES 256

/* What can absorb a record: the levels of retry.match, and this. */
#define RULE_MESSAGE_ID MATCH_LEVELS
#define RULE_COUNT (RULE_MESSAGE_ID + 1)

/* Why a guarantee is not in force. overview.c has the words. */
enum lapse {
	LAPSE_OBSERVE,
	LAPSE_JOURNAL_OFF,
	LAPSE_JOURNAL_LOST,
	LAPSE_BATCH_TOO_LARGE,
	LAPSE_TOPIC_FORMAT,
	LAPSE_WRITE_ABANDONED,
	LAPSE_UNACKED_EVICTED,
	LAPSE_ANSWERED_EVICTED,
	LAPSE_IDS_EVICTED,
	LAPSE_ID_MISSING,
	LAPSE_LINK_BROKEN,
	LAPSE_LINK_SHARED,
	LAPSE_LINK_BYPASSED,
	LAPSE_TOO_MANY_LINKS,
	LAPSE_OUTPUT_REFUSED,
	LAPSE_COMMIT_MISSING,
	LAPSE_COMMIT_TIMER,
	LAPSE_ABORT_UNSAFE,
	LAPSE_LINK_FENCED,
	LAPSE_LINK_CONTESTED,
	LAPSE_LINK_SPLIT,
	LAPSE_FORMER_ID,
	LAPSE_COUNT,
};

/* One that is an event, and no state, shows for this long. */
#define LAPSE_LASTS (5 * MINUTE)

enum ending {
	ENDING_COMMITTED,
	ENDING_COMMITTED_ALONE,
	ENDING_ABORTED,
	ENDING_FAILED,
	ENDING_COUNT,
};

#define HISTOGRAM_BOUNDS 14
extern const msec histogram_bounds[HISTOGRAM_BOUNDS];

/* This and the next two have nothing but int64_t in them, so that ADD_UP() can sum them. */
struct histogram {
	int64_t buckets[HISTOGRAM_BOUNDS + 1];
	msec sum;
};

struct figures {
	int64_t refused_openings, refused_logins;
	int64_t passed_through;
	int64_t failures[2];          /* refused, and abandoned */
	int64_t retries[ERROR_CODES]; /* see ERROR_CODES for index 0 */
	int64_t evicted[2];           /* answered records, and credits */
	struct histogram write_time, round_trip, commit_time;

	/* Only a census has these. */
	int64_t stuck, inherited, journal_blocks;
	int64_t clients[2]; /* that Kafka 4 would take, and that it would not */
};

struct topic_figures {
	int64_t records, bytes;
	int64_t duplicates[2][RULE_COUNT]; /* absorbed, and observed */
};

#define ADD_UP(total, more) add_up((int64_t *)(total), (const int64_t *)(more), sizeof(*(total)))
void add_up(int64_t *total, const int64_t *more, size_t size);

struct topic_tally {
	struct topic_figures figures;
	UT_hash_handle hh;
	char name[TOPIC_MAX_LEN + 1];
};

struct group_tally {
	int64_t endings[ENDING_COUNT];
};

struct tally {
	struct figures figures;
	msec lapsed_until[LAPSE_COUNT];
	struct id_counts ids; /* of all workers, at the last census */
	struct topic_tally *topics;
	ARRAY_OF(struct group_tally) groups; /* as in the config */
};

void tally_init(struct tally *tally, int32_t groups);
void tally_free(struct tally *tally);
/* Adds `more` to `total`, which has as many groups. */
void tally_add(struct tally *total, const struct tally *more);
/* Zeroes the figures and keeps the topics, so that the same ones go on having labels. */
void tally_reset(struct tally *tally);

/* Once TOPIC_LABELS_MAX are there, new ones share OTHER_TOPICS. */
struct topic_figures *tally_topic(struct tally *tally, struct span topic);
void tally_lapse(struct tally *tally, enum lapse lapse, msec until);
void histogram_add(struct histogram *histogram, msec duration);

#endif
