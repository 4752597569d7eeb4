#include "proxy/core/group/fallback.h"

#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

/*
 * A link that is fenced this often, each time within FENCINGS_APART of the last, is competing with
 * another instance.
 */
#define FENCINGS_MAX 3
#define FENCINGS_APART (5 * MINUTE)

static const char *const fallback_texts[] = {
    [FALLBACK_TIMER] = "the app commits on a timer, or before its outputs are answered; use "
                       "commit = trace or commit = delay",
    [FALLBACK_CONTESTED] = "another instance keeps taking its transactional ID; send each source "
                           "address to one instance, or join the instances with [fleet]",
    [FALLBACK_SPLIT] = "the member fetches by another route than it commits; send all of the "
                       "app's connections through one instance",
    [FALLBACK_SEEK] = "the app seeks past its committed offsets whenever it joins, and so cannot "
                      "rewind; use commit = trace or commit = delay",
};

static void fall_back(struct gate *gate, enum fallback reason)
{
	if (gate->fallback.reason || gate_holds_commits(gate))
		return;
	gate->fallback.reason = reason;
	gate->ops->report(gate->self, LOG_WARNING, "degraded to at-least-once, with held commits",
	                  fallback_texts[reason]);
	gate->ops->wake(gate->self);
}

/* --- A timer --- */

/* Where members share a link, one's outputs rightly overlap another's commits. */
static void take_sign_of_timer(struct gate *gate)
{
	if (gate->open && !gate_is_shared(gate))
		fall_back(gate, FALLBACK_TIMER);
}

void fallback_check_commit(struct gate *gate, const struct task *task)
{
	if (task->overlaps)
		take_sign_of_timer(gate);
}

/* An output without an uncommitted input comes from a timer's app, or from a consumer elsewhere. */
void fallback_check_output(struct gate *gate)
{
	if (gate->outputs.caught_up && !gate->outputs.came_late)
		gate->ops->report(
		    gate->self, LOG_WARNING,
		    "outputs come after their inputs are committed, and are written plainly",
		    "send the app's consumer and producer through one instance; if it "
		    "commits on a timer, use commit = trace or delay");
	gate->outputs.came_late |= gate->outputs.caught_up;
	if (gate->txn.operation == OPERATION_COMMIT && gate->current && gate->txn.moves_offsets)
		take_sign_of_timer(gate);
}

void fallback_check_member(struct gate *gate)
{
	if (gate->outputs.came_late)
		take_sign_of_timer(gate);
	gate->outputs.came_late = false;
}

/* --- Seeks --- */

void fallback_note_seeks(struct gate *gate)
{
	fall_back(gate, FALLBACK_SEEK);
}

/* --- Another instance --- */

void fallback_note_fenced(struct gate *gate, msec now)
{
	gate->fallback.fencings =
	    now - gate->fallback.fenced_at < FENCINGS_APART ? gate->fallback.fencings + 1 : 1;
	gate->fallback.fenced_at = now;
}

void fallback_check_opening(struct gate *gate, msec now)
{
	if (gate->fallback.fencings >= FENCINGS_MAX &&
	    now - gate->fallback.fenced_at < FENCINGS_APART)
		fall_back(gate, FALLBACK_CONTESTED);
}

bool fallback_shows_rewind(const struct gate *gate, const struct offset_commit_request *commit,
                           msec now)
{
	const struct member *member = members_find(&gate->members, commit->member);

	if (!member || member->joined_generation != commit->generation)
		return false;
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			const struct input *input =
			    assignment_find(&gate->assignment, topic->name, partition->index);

			if (input && input->owner == member &&
			    input_is_read_elsewhere(input, partition->offset, commit->generation,
			                            now))
				return true;
		}
	}
	return false;
}

void fallback_note_refusal(struct gate *gate, const struct offset_commit_request *commit, msec now)
{
	if (fallback_shows_rewind(gate, commit, now))
		fall_back(gate, FALLBACK_SPLIT);
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    assignment_find(&gate->assignment, topic->name, partition->index);

			if (input)
				input_refused(input, partition->offset, commit->generation, now);
		}
	}
}

/* --- The change --- */

static void begin_holding(struct gate *gate, msec now)
{
	held_mode_begin(gate);
	if (gate->fallback.reason != FALLBACK_SEEK)
		held_commits_require_rewind(gate->held_commits, now);
	gate->open = gate->txn.has_id = gate->txn.fenced = gate->membership.consumer_missing =
	    gate->txn.output_refused = gate->outputs.came_late = false;
	abort_check_reset(&gate->abort_check);
}

static void end_holding(struct gate *gate)
{
	held_mode_end(gate);
	gate->fallback.reason = FALLBACK_NONE;
	gate->fallback.fencings = 0;
	gate->outputs.caught_up = false;
}

static bool depends_on_routes(enum fallback reason)
{
	return reason == FALLBACK_CONTESTED || reason == FALLBACK_SPLIT;
}

/* A restarted app may take other routes, so an unused link tries transactions again. */
void fallback_step(struct gate *gate, msec now)
{
	if (!gate->fallback.reason || gate->txn.in_progress ||
	    gate->txn.operation != OPERATION_NONE)
		return;
	if (!gate_holds_commits(gate))
		begin_holding(gate, now);
	else if (depends_on_routes(gate->fallback.reason) && gate_is_unused(gate) &&
	         !gate->coordinator.key)
		end_holding(gate);
}
