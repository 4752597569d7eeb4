#include "proxy/core/group/cadence.h"

#include "proxy/base/util.h"

/* A commit that follows a flush comes within this time of the last Produce response. */
#define FLUSH_TO_COMMIT ((msec)100)
#define FLUSH_COMMITS_NEEDED 3
/* A timer strays from its period by less than the period divided by this. */
#define JITTER_DIVISOR 10

/* A timer with nothing to commit skips its turn, so one interval may be a multiple of the other. */
static bool fit_one_period(msec a, msec b)
{
	msec period = MAX(MIN(a, b), 1), excess = MAX(a, b) % period;

	return MIN(excess, period - excess) <= period / JITTER_DIVISOR;
}

void cadence_note_commit(struct cadence *cadence, msec arrived, msec answered_at)
{
	msec interval = cadence->committed_at ? arrived - cadence->committed_at : 0;
	bool follows_flush = arrived - answered_at <= MIN(FLUSH_TO_COMMIT, interval);
	bool is_periodic = fit_one_period(interval, cadence->interval);

	if (follows_flush && !is_periodic && cadence->flush_commits < FLUSH_COMMITS_NEEDED)
		cadence->flush_commits++;
	else if (!follows_flush && is_periodic)
		cadence->flush_commits = 0;
	cadence->committed_at = arrived;
	cadence->interval = interval;
}

bool cadence_may_be_timer(const struct cadence *cadence)
{
	return cadence->committed_at && cadence->flush_commits < FLUSH_COMMITS_NEEDED;
}
