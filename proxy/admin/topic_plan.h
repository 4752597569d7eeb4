/*
 * Chooses a topic's section from the evidence of all its writers. What can drop records takes two
 * steps: it is suggested with dedup = observe, and without that only after a clean trial.
 */
#ifndef PROXY_ADMIN_TOPIC_PLAN_H
#define PROXY_ADMIN_TOPIC_PLAN_H

#include "proxy/admin/advice.h"

/* Each of the two steps needs this many records. */
#define SUGGESTION_RECORDS_MIN 1000

struct topic_plan {
	const char *topic;
	/* These add up the writers that have no producer ID of their own. */
	int64_t compared, repeats, replays;
	bool has_repeats, has_frequent_repeat, has_twins;
	bool needs_more; /* the timestamp rule cannot help some writer */
	bool has_content, has_ids, has_trial, has_rule_in_force;
	bool has_doubtful_copies; /* among those with a known message ID */
	int64_t trial_records, trial_drops, observed, differing_ids, missing_ids;
	const struct topic_writes *busiest;
	bool lacks_header; /* some writer lacks the one that `busiest` has, or has not shown it */

	struct suggestion suggestion;
	UT_hash_handle hh;
};

void topic_plans_make(struct advice *advice);
/* For a topic that some row of the inventory has. */
const struct topic_plan *topic_plan_find(const struct advice *advice, struct span topic);
void topic_plan_free(struct topic_plan *plan);

/* Whether other processes of the client write records that are equal down to their timestamps. */
bool topic_writes_have_twins(const struct topic_writes *writes);

#endif
