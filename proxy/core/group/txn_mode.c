/* The mode for commit = transaction: when its gate opens and closes, and how a drain ends it. */
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/seeks.h"

/* A partition that a quiet app has not fetched in this time is paused, or has no leader. */
#define FIRST_FETCH_WAIT (3 * SECOND)

enum withheld {
	WITHHELD_NONE,
	WITHHELD_REJOIN,
	WITHHELD_QUIET,
	WITHHELD_FETCH,
	WITHHELD_ABORT,
	WITHHELD_ID,
	WITHHELD_OFFSET,
	WITHHELD_POSITION,
	WITHHELD_DRAIN,
};

static const char *const withheld_texts[] = {
    [WITHHELD_REJOIN] = "no member has rejoined yet",
    [WITHHELD_QUIET] = "the app may still hold earlier records; waiting for rewind.quiet",
    [WITHHELD_FETCH] = "the app has not asked for all its partitions yet",
    [WITHHELD_ABORT] = "outputs from before the rewind are being aborted",
    [WITHHELD_ID] = "the link has not got its transactional ID yet",
    [WITHHELD_OFFSET] = "the group's committed offset is not settled yet",
    [WITHHELD_POSITION] = "the app fetches from beyond its committed offset",
    [WITHHELD_DRAIN] = "the proxy is stopping, or the app's home is changing",
};

/* --- Members --- */

static void member_synced(struct gate *gate, struct member *member, msec now)
{
	if (gate->membership.reported_shared ||
	    members_count_in(&gate->members, gate->membership.generation) < 2)
		return;
	gate->membership.reported_shared = true;
	gate->ops->report(
	    gate->self, LOG_WARNING, "degraded to at-least-once",
	    "several members share this source address, and so one transaction; give each its own");
}

static void member_heard(struct gate *gate, struct member *member, int32_t generation,
                         bool missed_sync, msec now)
{
	abort_check_note_generation(gate, generation);
	if (missed_sync)
		gate_close(gate, MISSED_SYNC);
}

static void heartbeat(struct gate *gate, const struct member *member, msec now)
{
	gate->abort_check.draining &= member != NULL;
}

static void member_gone(struct gate *gate, struct member *member, const char *why, msec now)
{
	if (gate_member_is_active(gate, member))
		gate_close_for_all(gate, why);
}

/* --- Fetch --- */

static void fetching(struct gate *gate, struct input *input, msec now)
{
	if (!input->rewound && input->owner->generation != NO_GENERATION)
		seeks_note_fetch_ahead(gate, input, now);
}

static enum withheld reason_to_stay_closed(struct gate *gate, msec now)
{
	if (gate->outputs.came_while_closed && gate->config->rewind_quiet == 0)
		gate_close(gate, "the app holds records from before it rejoined");
	if (gate->membership.generation == NO_GENERATION ||
	    members_count_in(&gate->members, gate->membership.generation) == 0)
		return WITHHELD_REJOIN;
	if (gate->outputs.pending > 0 || gate->tasks ||
	    now - gate->active_at < gate->config->rewind_quiet)
		return WITHHELD_QUIET;
	/*
	 * Java 0.10 keeps what it has prefetched. If it got new records before it had fetched every
	 * partition, it would have more stale ones after the next rewind.
	 */
	if (!assignment_all_fetched(&gate->assignment, gate->membership.generation) &&
	    now - gate->active_at < FIRST_FETCH_WAIT)
		return WITHHELD_FETCH;
	gate->txn.must_end = gate->txn.in_progress;
	gate->ops->wake(gate->self);
	if (gate_is_busy(gate))
		return WITHHELD_ABORT;
	return gate->txn.has_id ? WITHHELD_NONE : WITHHELD_ID;
}

static enum withheld reason_to_withhold(struct gate *gate, const struct input *input, msec now)
{
	if (gate->drain_deadline != NEVER)
		return WITHHELD_DRAIN;
	if (!input_has_rewind_offset(input))
		return WITHHELD_OFFSET;
	if (!input->rewound)
		return WITHHELD_POSITION;
	return gate->open ? WITHHELD_NONE : reason_to_stay_closed(gate, now);
}

/* The app holds no records now. If its ratio was broken, its commits are judged afresh. */
static void restart_ratio(struct gate *gate)
{
	if (gate->ratio.broken) {
		gate->ratio = (struct output_ratio){0};
		gate->cadence.flush_commits = 0;
	}
	gate->ratio.outputs = 0;
}

static void open_gate(struct gate *gate, msec now)
{
	restart_ratio(gate);
	gate->open = true;
	gate->outputs.came_late = gate->outputs.are_replays = false;
	gate_change_salt(gate, now);
	abort_check_reset(&gate->abort_check);
	gate->ops->report(gate->self, LOG_INFO, "the gate opens", "the app has rejoined");
	fallback_check_opening(gate, now);
}

static bool delivers(struct gate *gate, const struct input *input, msec now)
{
	if (gate->fallback.reason && gate->drain_deadline != NEVER)
		return false;
	/* A fenced link aborts nothing. The instance that has the member decides on its commits. */
	if (gate->txn.fenced && gate->membership.heard_at <= gate->fallback.fenced_at)
		return true;
	/* The partition may be that of a member whose assignment is unknown until it rejoins. */
	if (!input || !input->owner)
		return gate->open || members_count_in(&gate->members, NO_GENERATION) == 0;

	enum withheld withheld = reason_to_withhold(gate, input, now);
	if (withheld && !(gate->withheld_reported & 1U << withheld))
		gate->ops->report(gate->self, LOG_INFO, "records are held",
		                  withheld_texts[withheld]);
	gate->withheld_reported |= 1U << withheld;
	if (!withheld && !gate->open)
		open_gate(gate, now);
	return !withheld;
}

/* --- Drains --- */

/*
 * Until when a drain waits for outputs that a commit may already cover. The proxy's next process
 * would abort them.
 */
static msec outputs_end_at(const struct gate *gate)
{
	msec quiet_at = gate->active_at + gate->config->rewind_quiet;

	if (gate->fallback.reason != FALLBACK_TIMER && !gate_may_commit_ahead(gate))
		return 0;
	/* After a fallback, the work behind the last real commit may take commit.delay. */
	if (gate->fallback.reason && gate->cadence.committed_at)
		quiet_at = MAX(quiet_at, gate->cadence.committed_at + gate->config->delay);
	return MIN(quiet_at, gate->drain_deadline);
}

/*
 * Under a backlog, an app that commits ahead always holds committed inputs, and is never quiet. So
 * a drain makes it rewind, and waits as long as the gate would before it opened again.
 */
static bool awaits_rewind(const struct gate *gate, msec now)
{
	bool has_rejoined = members_count_in(&gate->members, gate->membership.generation) > 0;

	if (!gate->ratio.broken || gate->fallback.reason || now >= gate->drain_deadline)
		return false;
	return (!has_rejoined && !gate->membership.all_left) || gate->membership.joining > 0 ||
	       gate->outputs.pending > 0 || now < outputs_end_at(gate);
}

/*
 * Java sends no heartbeats from when it is told to rejoin until it next polls. The next gate would
 * get the outputs of the records in its hands, hear of no consumer, and write them plainly.
 */
static bool awaits_join(const struct gate *gate, msec now)
{
	return gate->membership.told_to_rejoin && gate->members.first &&
	       !gate_holds_commits(gate) && now < gate->drain_deadline;
}

bool gate_awaits_app(const struct gate *gate, msec now)
{
	return gate->open || gate->txn.in_progress || now < outputs_end_at(gate) ||
	       awaits_rewind(gate, now) || awaits_join(gate, now);
}

static msec close_for_drain(struct gate *gate, msec now)
{
	if (gate->drain_deadline == NEVER || !gate->open || gate_is_busy(gate) || gate->tasks)
		return NEVER;
	if (!gate->ratio.broken && now < outputs_end_at(gate))
		return outputs_end_at(gate);
	gate_close(gate, "the proxy is stopping, or the app's home is changing");
	gate->abort_check.draining = true;
	return NEVER;
}

static msec step(struct gate *gate, msec now)
{
	msec tasks_due = transaction_step(gate, now);
	msec drain_due = close_for_drain(gate, now);

	return MIN(tasks_due, drain_due);
}

const struct gate_mode txn_mode = {
    .member_synced = member_synced,
    .member_heard = member_heard,
    .heartbeat = heartbeat,
    .member_silent = abort_check_silence,
    .member_gone = member_gone,
    .fetching = fetching,
    .delivers = delivers,
    .route_output = txn_route_output,
    .step = step,
};
