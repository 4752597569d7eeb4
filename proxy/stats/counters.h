/*
 * What one worker has counted since the start. Only its own thread touches it, so counting takes
 * no lock; others get a copy in a snapshot.
 */
#ifndef PROXY_STATS_COUNTERS_H
#define PROXY_STATS_COUNTERS_H

#include "proxy/base/table.h"
#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/core/record/record_set.h"

#define TOPIC_LABELS_MAX 500
/* Groups that have a section of their own get a label beyond this. */
#define GROUP_LABELS_MAX 500
#define OTHER_GROUPS "(other)"
/* No topic can have this name. */
#define OTHER_TOPICS "(other)"
/* Higher error codes count as UNKNOWN_SERVER_ERROR. */
#define ERROR_CODES 256

/* What can absorb a record: the levels of retry.match, and these. */
#define RULE_MESSAGE_ID MATCH_LEVELS
#define RULE_SEQUENCE (RULE_MESSAGE_ID + 1)
#define RULE_COUNT (RULE_SEQUENCE + 1)

/* Why a guarantee is not in force. admin/degraded.c has the names and explanations. */
enum degraded_reason {
	DEGRADED_OBSERVE,
	DEGRADED_JOURNAL_OFF,
	DEGRADED_JOURNAL_LOST,
	DEGRADED_BATCH_TOO_LARGE,
	DEGRADED_TOPIC_FORMAT,
	DEGRADED_PRODUCER_ID_MISSING,
	DEGRADED_WRITE_ABANDONED,
	DEGRADED_UNACKED_EVICTED,
	DEGRADED_ANSWERED_EVICTED,
	DEGRADED_IDS_EVICTED,
	DEGRADED_ID_MISSING,
	DEGRADED_IDS_UNREAD,
	DEGRADED_FILTER_OFF,
	DEGRADED_IDS_BYPASSED,
	DEGRADED_LINK_BROKEN,
	DEGRADED_LINK_SHARED,
	DEGRADED_LINK_BYPASSED,
	DEGRADED_TOO_MANY_LINKS,
	DEGRADED_OUTPUT_REFUSED,
	DEGRADED_COMMIT_MISSING,
	DEGRADED_COMMIT_TIMER,
	DEGRADED_ABORT_UNSAFE,
	DEGRADED_LINK_FENCED,
	DEGRADED_LINK_CONTESTED,
	DEGRADED_LINK_SPLIT,
	DEGRADED_FORMER_ID,
	DEGRADED_FLEET_UNREACHABLE,
	DEGRADED_PEER_UNREACHABLE,
	DEGRADED_TAKEOVER_INCOMPLETE,
	DEGRADED_TAKEOVER_LATE,
	DEGRADED_FLEET_SETTINGS,
	DEGRADED_ISSUER_FAILING,
	DEGRADED_USER_UNSERVED,
	DEGRADED_COUNT,
};

/* How long a one-off event keeps its degraded reason set. */
#define DEGRADED_LASTS (5 * MINUTE)

/* How a transaction ended. */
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

struct totals {
	int64_t refused_handshakes, refused_logins;
	int64_t passed_through;
	int64_t failures[2];          /* refused, and abandoned */
	int64_t retries[ERROR_CODES]; /* see ERROR_CODES for index 0 */
	int64_t evicted[2];           /* answered records, and unacknowledged ones */
	int64_t relayed_connections, refused_peers, recovered_records, late_batches;
	struct histogram write_time, round_trip, commit_time;

	/* Only a snapshot has these. */
	int64_t stuck, inherited, journal_blocks;
	int64_t clients[2]; /* that Kafka 4 would take, and that it would not */
};

struct topic_totals {
	int64_t records, bytes;
	int64_t duplicates[2][RULE_COUNT]; /* absorbed, and observed */
};

#define ADD_UP(total, more) add_up((int64_t *)(total), (const int64_t *)(more), sizeof(*(total)))
void add_up(int64_t *total, const int64_t *more, size_t size);

struct topic_counters {
	struct topic_totals totals;
	UT_hash_handle hh;
	char name[TOPIC_MAX_LEN + 1];
};

struct group_totals {
	int64_t endings[ENDING_COUNT];
};

struct group_counters {
	struct group_totals totals;
	bool has_section; /* with its exact name */
	UT_hash_handle hh;
	char name[];
};

#define MINUTES_KEPT 60

struct minute_count {
	int64_t minute; /* of clock_now() */
	int64_t count;
};

/* Empty when zeroed. */
struct counters {
	struct totals totals;
	msec degraded_until[DEGRADED_COUNT];
	struct minute_count absorbed[MINUTES_KEPT];
	struct id_counts ids; /* of all workers, at the last snapshot */
	struct topic_counters *topics;
	struct group_counters *groups; /* that have had a link */
};

void counters_free(struct counters *counters);
void counters_add(struct counters *total, const struct counters *more);
/* Zeroes the counts and keeps the names, so that the same ones go on having labels. */
void counters_reset(struct counters *counters);

/* Once TOPIC_LABELS_MAX are there, new ones share OTHER_TOPICS. */
struct topic_totals *counters_topic(struct counters *counters, struct span topic);
/* NULL if the topic has no label. */
struct topic_counters *counters_find_topic(const struct counters *counters, struct span topic);
/* As counters_topic(). The result lasts as long as the counters. */
struct group_totals *counters_group(struct counters *counters, struct span group, bool has_section);
/* NULL if the group has no label. */
struct group_counters *counters_find_group(const struct counters *counters, struct span group);
void counters_degraded(struct counters *counters, enum degraded_reason degraded, msec until);
void counters_absorbed(struct counters *counters, int64_t minute, int64_t count);
/* 0 for a minute that is not among the last MINUTES_KEPT. */
int64_t counters_absorbed_in(const struct counters *counters, int64_t minute);
void histogram_add(struct histogram *histogram, msec duration);

#endif
