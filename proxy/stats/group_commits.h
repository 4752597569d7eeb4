/*
 * What the proxy has learned about one client's commits to one group: when they come, how far they
 * move, and how long after their records were fetched. It goes by the requests alone.
 */
#ifndef PROXY_STATS_GROUP_COMMITS_H
#define PROXY_STATS_GROUP_COMMITS_H

#include "protocol/messages/offsets.h"
#include "proxy/stats/pairing.h"
#include "proxy/stats/trace_check.h"

#define INPUT_TOPICS_MAX 16
#define POSITIONS_MAX 1024
#define INTERVALS_KEPT 16

enum group_kind {
	GROUP_SUBSCRIBED,
	GROUP_WITH_EPOCHS, /* KIP-848 */
	GROUP_BY_HAND,
	GROUP_OF_STREAMS,
	GROUP_OF_OTHERS, /* not of consumers, such as Kafka Connect's own */
};

struct position_key {
	uint64_t topic; /* see topic_hash() */
	int64_t partition;
};

struct position {
	struct position_key key;
	int64_t committed;
	UT_hash_handle hh;
};

/* One fetched offset whose commit is awaited. */
struct hold_probe {
	struct position_key key;
	int64_t committed, fetched;
	msec began; /* 0 for none */
};

struct group_commits {
	struct span name; /* its bytes follow the struct */
	enum group_kind kind;
	bool commits_in_transactions; /* its own */
	int64_t commits;
	ARRAY_OF(char *) topics;
	bool has_more_topics;
	msec longest_hold; /* from a Fetch to its commit; -1 if it is not known */

	/* Of one member, since several timers would blur each other. */
	uint64_t member;
	msec committed_at, intervals[INTERVALS_KEPT];
	int64_t interval_count;
	uint64_t periodic; /* a bit for each of the last commits, if a period was found then */
	msec period;       /* the last that was */

	struct pairings pairings;
	struct trace_summary trace; /* only in a copy */

	/* A copy has none of these. */
	int32_t generation;
	struct position *positions;
	struct hold_probe probe;
	struct trace_check *trace_check; /* may be NULL */

	struct group_commits *next;
};

struct group_commits *group_commits_new(struct span name);
struct group_commits *group_commits_copy(const struct group_commits *group, msec now);
void group_commits_free(struct group_commits *group);
size_t group_commits_size(const struct group_commits *group);

/* Stands for a topic by its name, or by its ID if the name is null. */
uint64_t topic_hash(struct span name, struct uuid id);

/*
 * Returns whether the commit moves an offset, and then sets `inputs` as for a moving_commit. The
 * group grows by new partitions and topics only with `may_grow`.
 */
bool group_commits_note_commit(struct group_commits *group,
                               const struct offset_commit_request *request, bool may_grow,
                               int64_t *inputs, msec now);
void group_commits_note_fetch(struct group_commits *group, struct position_key key, int64_t offset,
                              msec now);
/* NULL if the client has not committed that partition since its last rebalance. */
const struct position *group_commits_position(const struct group_commits *group,
                                              struct position_key key);

/* The fixed period at which the commits come, or 0. */
msec group_commits_period(const struct group_commits *group);

#endif
