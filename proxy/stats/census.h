/* One worker's state at one moment. It points to nothing of the worker's, so any thread may read
 * it. */
#ifndef PROXY_STATS_CENSUS_H
#define PROXY_STATS_CENSUS_H

#include "proxy/stats/fleet.h"

/* A partition whose oldest open write is this old counts as stuck. */
#define STUCK_AFTER (2 * SECOND)
#define STUCK_LISTED_MAX 100

struct stuck_partition {
	struct profile *client; /* only its name counts */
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
	const struct group_config *group;
	struct in6_addr ip;
	char principal[PRINCIPAL_MAX_LEN + 1];
	enum gate_state state;
	int members;
	msec transaction_age, held_age; /* 0 for none */
	struct reason last_event;
};

struct census {
	msec taken_at;
	struct tally tally;
	msec oldest_write_age;
	ARRAY_OF(struct stuck_partition) stuck;
	ARRAY_OF(struct gate_summary) gates;
	ARRAY_OF(struct profile *) clients; /* only if they were asked for */
	int64_t unlisted_connections;
};

/* Starts with a copy of the tally. */
struct census *census_new(const struct tally *tally, msec now);
/* Accepts NULL. */
void census_free(struct census *census);
void census_count_fleet(struct census *census, const struct fleet *fleet, bool list_clients);
/* For a lapse that is a state, which the next census will find again or not. */
void census_note_lapse(struct census *census, enum lapse lapse, bool holds);

/* These return a zeroed item to fill in. The first only counts it, and returns NULL, past the cap.
 */
struct stuck_partition *census_add_stuck(struct census *census, struct span client);
struct gate_summary *census_add_gate(struct census *census);

#endif
