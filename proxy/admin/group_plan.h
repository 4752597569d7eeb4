/*
 * Chooses a group's section from the evidence of all its members. `transaction` can lose the
 * outputs of an app that it does not suit, so it needs every member's evidence, and any doubt gives
 * `delay`.
 */
#ifndef PROXY_ADMIN_GROUP_PLAN_H
#define PROXY_ADMIN_GROUP_PLAN_H

#include "proxy/admin/advice.h"

struct group_plan {
	struct span name;
	int members;              /* that have committed often enough to be judged */
	int flushing, risking;    /* after a flush; on a timer or ahead */
	int tracing;              /* that keep the contract of `trace` */
	const struct app *sample; /* one that flushes */
	const char *obstacle;     /* to `transaction`; may be NULL */
	bool is_left_alone;       /* it has a way of its own */
	msec longest_hold;
	msec oldest_input; /* the age of one that still has no output */
	struct suggestion suggestion;
	UT_hash_handle hh;
};

void group_plans_make(struct advice *advice);
/* For a group that some app has. */
const struct group_plan *group_plan_find(const struct advice *advice, struct span group);
void group_plan_free(struct group_plan *plan);

/* Whether the section of another group names the app's producer. */
bool group_shares_producer(const struct advice *advice, const struct app *app);
/* The longest that the app is known to have held a record; or -1. */
msec group_hold(const struct group_commits *group);

#endif
