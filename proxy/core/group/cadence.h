/*
 * Tells an app that commits after each flush from one that commits on a timer. A timer's commits
 * come at a fixed period, whatever the outputs do. The other kind follow the last output's answer.
 */
#ifndef PROXY_CORE_GROUP_CADENCE_H
#define PROXY_CORE_GROUP_CADENCE_H

#include <stdbool.h>

#include "proxy/base/clock.h"

/* Empty when zeroed. */
struct cadence {
	msec committed_at, interval; /* of the last commit, and from the one before it */
	int flush_commits;           /* that followed a flush, and that no fixed period explains */
};

/* For a commit that moves an offset. `answered_at` is when the app's last output was answered. */
void cadence_note_commit(struct cadence *cadence, msec arrived, msec answered_at);
/* Whether the app has committed, and the timing of its commits has not ruled a timer out. */
bool cadence_may_be_timer(const struct cadence *cadence);

#endif
