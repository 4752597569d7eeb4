#include "proxy/core/group/fallback.h"

#include "proxy/core/group/held_commits.h"

/* A link that is fenced this often, each time within FENCINGS_APART of the last, has a rival. */
#define FENCINGS_MAX 3
#define FENCINGS_APART (5 * MINUTE)

static const char *const fallback_texts[] = {
    [FALLBACK_TIMER] = "the app commits on a timer, or before its outputs are answered; use "
                       "commit = trace or commit = delay",
    [FALLBACK_CONTESTED] = "another instance keeps taking its transactional ID; send each source "
                           "address to one instance",
    [FALLBACK_SPLIT] = "the member fetches by another route than it commits; send all of the "
                       "app's connections through one instance",
};

static void fall_back(struct gate *gate, enum fallback reason)
{
	if (gate->fallback || gate->held_commits)
		return;
	gate->fallback = reason;
	gate->io->report(gate->self, LOG_WARNING, "degraded to at-least-once, with held commits",
	                 fallback_texts[reason]);
	gate->io->wake(gate->self);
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
	if (gate->caught_up && !gate->wrote_late)
		gate->io->report(
		    gate->self, LOG_WARNING,
		    "outputs come after their inputs are committed, and are written plainly",
		    "send the app's consumer and producer through one instance; if it "
		    "commits on a timer, use commit = trace or delay");
	gate->wrote_late |= gate->caught_up;
	if (gate->operation == OPERATION_COMMIT && gate->current && gate->moving)
		take_sign_of_timer(gate);
}

void fallback_check_member(struct gate *gate)
{
	if (gate->wrote_late)
		take_sign_of_timer(gate);
	gate->wrote_late = false;
}

/* --- Another instance --- */

void fallback_note_fenced(struct gate *gate, msec now)
{
	gate->fencings = now - gate->fenced_at < FENCINGS_APART ? gate->fencings + 1 : 1;
	gate->fenced_at = now;
}

void fallback_check_opening(struct gate *gate, msec now)
{
	if (gate->fencings >= FENCINGS_MAX && now - gate->fenced_at < FENCINGS_APART)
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
	gate->held_commits = held_commits_new(gate->config);
	held_commits_require_rewind(gate->held_commits, now);
	gate->open = gate->has_id = gate->fenced = gate->broken = gate->poisoned =
	    gate->wrote_late = false;
	abort_check_reset(&gate->abort_check);
}

static void end_holding(struct gate *gate)
{
	held_commits_free(gate->held_commits);
	gate->held_commits = NULL;
	gate->fallback = FALLBACK_NONE;
	gate->fencings = 0;
	gate->caught_up = false;
}

/* Routes change when an app starts anew, so that gets another try. A timer stays a timer. */
void fallback_step(struct gate *gate, msec now)
{
	if (!gate->fallback || gate->in_transaction || gate->operation != OPERATION_NONE)
		return;
	if (!gate->held_commits)
		begin_holding(gate, now);
	else if (gate->fallback != FALLBACK_TIMER && gate_is_unused(gate) && !gate->asking)
		end_holding(gate);
}
