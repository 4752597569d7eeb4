/* The mode for commit = delay and commit = trace, and for a link that has given up transactions. */
#include <assert.h>

#include "proxy/core/group/epochs.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

void held_mode_begin(struct gate *gate)
{
	assert(!gate->held_commits);
	gate->held_commits = held_commits_new(gate->config);
	gate->mode = &held_mode;
}

void held_mode_end(struct gate *gate)
{
	held_commits_free(gate->held_commits);
	gate->held_commits = NULL;
	gate->mode = &txn_mode;
}

static void member_synced(struct gate *gate, struct member *member, msec now)
{
	held_commits_forget(gate, member, true, now);
}

/* A link that has never aborted anything can take a member in whatever generation it has. */
static void member_heard(struct gate *gate, struct member *member, int32_t generation,
                         bool missed_sync, msec now)
{
	if (missed_sync && gate->config->commit == COMMIT_TRANSACTION) {
		gate_close(gate, MISSED_SYNC);
	} else if (missed_sync) {
		member->generation = generation;
		epochs_forget_assignment(gate, member);
		held_commits_forget(gate, member, true, now);
		held_commits_distrust_trace(gate->held_commits, now);
	}
}

static void heartbeat(struct gate *gate, const struct member *member, msec now)
{
	if (member)
		held_commits_heartbeat(gate, member, now);
}

/* Silence decides nothing here: the member's held commits are dropped, whatever became of it. */
static void member_silent(struct gate *gate, const struct member *member, msec now)
{
}

static void member_gone(struct gate *gate, struct member *member, const char *why, msec now)
{
	if (member->kind == MEMBER_MANUAL)
		held_commits_warn_of_standstill(gate, member);
	held_commits_forget(gate, member, false, now);
}

/* A member may read from wherever it likes. Only its commits are checked. */
static void fetching(struct gate *gate, struct input *input, msec now)
{
}

static bool delivers(struct gate *gate, const struct input *input, msec now)
{
	if (gate->fallback.reason && gate->drain_deadline != NEVER)
		return false;
	return !input || !input->owner || input_has_rewind_offset(input);
}

static enum output_route route_output(struct gate *gate, msec arrived, msec now)
{
	return ROUTE_PLAINLY;
}

static msec step(struct gate *gate, msec now)
{
	transaction_write_leftovers(gate, now);
	return held_commits_step(gate, now);
}

const struct gate_mode held_mode = {
    .member_synced = member_synced,
    .member_heard = member_heard,
    .heartbeat = heartbeat,
    .member_silent = member_silent,
    .member_gone = member_gone,
    .fetching = fetching,
    .delivers = delivers,
    .route_output = route_output,
    .step = step,
};
