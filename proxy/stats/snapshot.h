/* A copy of one worker's state at one moment, which any thread may read. */
#ifndef PROXY_STATS_SNAPSHOT_H
#define PROXY_STATS_SNAPSHOT_H

#include "proxy/stats/clients.h"

/* A partition whose oldest open write is this old counts as stuck. */
#define STUCK_AFTER (2 * SECOND)
#define STUCK_LISTED_MAX 100

struct stuck_partition {
	struct client_info *client; /* only its name counts */
	struct topic_partition tp;
	msec age;
	int32_t batches;
	struct reason waits_for, last_error;
};

enum gate_state {
	GATE_OPEN,
	GATE_CLOSED,
	GATE_HOLDING,
	GATE_BROKEN,
	GATE_STATES,
};

struct gate_summary {
	char *group;
	int commit;
	struct in6_addr ip;
	char principal[PRINCIPAL_MAX_LEN + 1];
	enum gate_state state;
	int members;
	msec transaction_age, held_age; /* 0 for none */
	struct reason last_event;
};

struct snapshot {
	msec taken_at;
	struct counters counters;
	msec oldest_write_age;
	ARRAY_OF(struct stuck_partition) stuck;
	ARRAY_OF(struct gate_summary) gates;
	ARRAY_OF(struct client_info *) clients; /* only if they were asked for */
	int64_t unlisted_connections;
};

/* Starts with a copy of the counters. */
struct snapshot *snapshot_new(const struct counters *counters, msec now);
/* Accepts NULL. */
void snapshot_free(struct snapshot *snapshot);
void snapshot_count_client_table(struct snapshot *snapshot, const struct client_table *table,
                                 bool list_clients);
/*
 * Sets the reason in this snapshot only, for a lasting condition that each snapshot checks again.
 */
void snapshot_note_degraded(struct snapshot *snapshot, enum degraded_reason degraded, bool applies);

/*
 * These return a zeroed item to fill in. Past STUCK_LISTED_MAX, the first counts and returns NULL.
 */
struct stuck_partition *snapshot_add_stuck(struct snapshot *snapshot, struct span client);
struct gate_summary *snapshot_add_gate(struct snapshot *snapshot);

#endif
