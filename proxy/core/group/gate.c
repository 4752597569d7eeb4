/* What both modes share: a gate's life, its closing, its tasks and its steps. */
#include "proxy/core/group/gate.h"

#include <assert.h>
#include <utlist.h>

#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/core/group/seeks.h"

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_ops *ops, void *self)
{
	*gate = (struct gate){
	    .config = config,
	    .answer_timeout = answer_timeout,
	    .ops = ops,
	    .self = self,
	    .mode = &txn_mode,
	    .drain_deadline = NEVER,
	    .membership = {.generation = NO_GENERATION, .session_timeout = USUAL_SESSION_TIMEOUT},
	};
	if (config->commit == COMMIT_DELAY || config->commit == COMMIT_TRACE)
		held_mode_begin(gate);
}

void gate_free(struct gate *gate)
{
	if (gate_holds_commits(gate))
		held_mode_end(gate);
	transaction_end_reservations(gate, false, 0);
	abort_check_reset(&gate->abort_check);
	assignment_free(&gate->assignment);
	while (gate->members.first)
		members_remove(&gate->members, gate->members.first);
}

bool gate_holds_commits(const struct gate *gate)
{
	return gate->mode == &held_mode;
}

/* --- Closing --- */

void gate_close_keeping_members(struct gate *gate, const char *why)
{
	if (gate->open)
		gate->ops->report(gate->self, LOG_INFO, "the gate closes", why);
	abort_check_closing(gate);
	gate->open = gate->outputs.came_late = false;
	gate->closings++;
	gate->txn.must_end = gate->txn.in_progress;
	gate->withheld_reported = 0;
	assignment_reset(&gate->assignment);
	gate->ops->wake(gate->self);
}

void gate_close_for_all(struct gate *gate, const char *why)
{
	gate_close_keeping_members(gate, why);
	for (struct member *member = gate->members.first; member; member = member->next)
		member->generation = NO_GENERATION;
}

void gate_close(struct gate *gate, const char *why)
{
	abort_check_forced_rewind(gate);
	gate_close_for_all(gate, why);
}

bool gate_may_commit_ahead(const struct gate *gate)
{
	return cadence_may_be_timer(&gate->cadence) || gate->ratio.broken;
}

/* --- Tasks --- */

void gate_enqueue(struct gate *gate, struct task *task)
{
	DL_APPEND(gate->tasks, task);
	gate->ops->wake(gate->self);
}

void gate_cancel(struct gate *gate, struct task *task)
{
	if (task == gate->current)
		gate->current = NULL;
	else
		DL_DELETE(gate->tasks, task);
}

void gate_finish(struct gate *gate, struct task *task, int16_t error)
{
	gate_cancel(gate, task);
	task->done(task, error);
}

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	gate->membership.has_fetched = true;
	if (!input || !input->owner)
		return;
	input_fetched(input, offset);
	if (input_has_rewind_offset(input))
		gate->mode->fetching(gate, input, now);
	else
		gate->ops->wake(gate->self);
}

bool gate_delivers(struct gate *gate, struct span topic, int32_t partition, uint64_t closings,
                   msec now)
{
	if (closings != gate->closings)
		return false;
	return gate->mode->delivers(gate, assignment_find(&gate->assignment, topic, partition),
	                            now);
}

void gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	gate->outputs.caught_up = false;
	if (!input)
		return;
	input->delivered = end;
	seeks_note_delivery(gate, input);
}

void gate_note_gaps(struct gate *gate, struct span topic, const struct fetched_partition *fetched)
{
	struct input *input = assignment_find(&gate->assignment, topic, fetched->index);

	if (input && input->owner && gate->open)
		offset_gaps_scan(&input->gaps, fetched, input->position);
}

/* --- Draining and stepping --- */

void gate_drain(struct gate *gate, msec deadline)
{
	gate->drain_deadline = deadline;
	gate->ops->wake(gate->self);
}

bool gate_is_busy(const struct gate *gate)
{
	return gate->txn.in_progress || gate->outputs.pending > 0 ||
	       (gate->txn.operation != OPERATION_NONE && gate->txn.operation != OPERATION_TAKE_ID);
}

bool gate_is_unused(const struct gate *gate)
{
	return !gate_is_busy(gate) && gate->txn.operation == OPERATION_NONE && !gate->tasks &&
	       !gate->members.first && gate->membership.joining == 0;
}

static bool has_rewound(const struct gate *gate)
{
	EACH_INPUT(input, &gate->assignment) {
		if (input->owner && !input->rewound)
			return false;
	}
	return gate->open || !gate->members.first;
}

/* A classic member that was not heard of in the last rebalance is out of the group. */
static bool awaits_rejoin(const struct gate *gate)
{
	for (const struct member *member = gate->members.first; member; member = member->next) {
		if (member->generation == NO_GENERATION &&
		    (member->kind != MEMBER_CLASSIC || member->joined_until ||
		     member->heard_at >= gate->membership.synced_at))
			return true;
	}
	return false;
}

bool gate_may_be_dropped(struct gate *gate)
{
	if (gate->tasks || gate->membership.joining > 0 || gate->txn.operation != OPERATION_NONE ||
	    gate->coordinator.key || gate->drain_deadline != NEVER || awaits_rejoin(gate))
		return false;
	if (gate_holds_commits(gate))
		return !held_commits_awaits_rewind(gate);
	return !gate_is_busy(gate) && has_rewound(gate);
}

static void check_invariants(const struct gate *gate)
{
	assert(gate_holds_commits(gate) == (gate->held_commits != NULL));
	assert(!gate_holds_commits(gate) || (!gate->open && !gate->txn.in_progress));
	assert(!gate->txn.must_end || gate->txn.in_progress);
	assert(!gate->current || gate->txn.operation != OPERATION_NONE);
	assert(gate->coordinator.key ||
	       !(gate->coordinator.releasing || gate->coordinator.checking));
}

msec gate_step(struct gate *gate, msec now)
{
	msec members_due = gate_expire_members(gate, now);

	fallback_step(gate, now);

	msec mode_due = gate->mode->step(gate, now);
	check_invariants(gate);
	return MIN(members_due, mode_due);
}
