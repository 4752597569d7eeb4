/* Decides whether an app's commit ends the transaction, moves nothing, waits, or is refused. */
#include "protocol/api.h"
#include "protocol/errors.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/seeks.h"

/* A commit's effect is the last of these that any of its partitions has. */
enum commit_effect {
	COMMIT_STANDS, /* it moves no offset */
	COMMIT_MOVES,
	COMMIT_UNCLEAR, /* some committed offset is not settled yet */
	COMMIT_SKIPS,   /* it may move an offset past inputs whose outputs were aborted */
};

static const enum commit_effect seek_effects[] = {
    [SEEK_MAY_SKIP] = COMMIT_SKIPS,
    [SEEK_AWAITS_FETCH] = COMMIT_STANDS,
    [SEEK_IS_COMMITTED] = COMMIT_UNCLEAR,
};

/*
 * The member that sent the commit, if the gate is open and its generation is right. Otherwise NULL.
 */
static const struct member *committer(const struct gate *gate,
                                      const struct offset_commit_request *commit)
{
	const struct member *member = members_find(&gate->members, commit->member);

	return gate->open && member && member->generation == commit->generation ? member : NULL;
}

static bool may_move(const struct input *input, const struct member *member)
{
	return input && member && input->owner == member && input->rewound;
}

static enum commit_effect classify_offset(struct gate *gate,
                                          const struct offset_commit_request *commit,
                                          struct input *input, int64_t offset)
{
	if (offset < 0 || (input && input->known && input->committed == offset))
		return COMMIT_STANDS;
	if (!input)
		return COMMIT_SKIPS;
	if (!input->known) {
		input->wanted = true;
		return COMMIT_UNCLEAR;
	}
	if (may_move(input, committer(gate, commit)))
		return COMMIT_MOVES;
	return seek_effects[seeks_judge_commit(gate, commit, input, offset)];
}

static enum commit_effect classify_commit(struct gate *gate,
                                          const struct offset_commit_request *commit)
{
	enum commit_effect effect = COMMIT_STANDS;

	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    assignment_get(&gate->assignment, topic->name, partition->index);
			enum commit_effect own =
			    classify_offset(gate, commit, input, partition->offset);

			effect = MAX(effect, own);
		}
	}
	return effect;
}

/*
 * Leaves out what is not the member's to commit. Returns whether any of the rest has metadata, and
 * adds the records that it moves past to `inputs`.
 */
static bool propose(struct gate *gate, struct offset_commit_request *commit, int64_t *inputs)
{
	const struct member *member = committer(gate, commit);
	bool has_metadata = false;

	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    assignment_find(&gate->assignment, topic->name, partition->index);

			if (partition->offset < 0 || !may_move(input, member)) {
				partition->offset = OFFSET_NONE;
				continue;
			}
			*inputs += input_propose(input, partition->offset);
			has_metadata |= partition->metadata.len > 0;
		}
	}
	return has_metadata;
}

static void refuse(struct gate *gate, struct task *task, msec now)
{
	gate->ops->report(gate->self, LOG_INFO, "a commit is refused",
	                  gate->open ? "a partition was not read from its committed offset"
	                             : "the gate is closed, so the app has to rewind");
	gate->active_at = now;
	gate->abort_check.draining = false;
	fallback_note_refusal(gate, task->commit, now);
	gate_close(gate, "a commit was refused");
	gate_finish(gate, task, ERR_ILLEGAL_GENERATION);
}

/*
 * During a rebalance the gate or the coordinator may refuse the commit. That would abort outputs
 * which an earlier commit may already cover.
 */
static bool may_fail_for_rebalance(const struct gate *gate,
                                   const struct offset_commit_request *commit)
{
	const struct member *member = members_find(&gate->members, commit->member);

	return gate->open && gate_may_commit_ahead(gate) &&
	       (gate->membership.joining > 0 || (member && member->joined_until));
}

/* The timers of several members add up to no fixed period. */
static void note_cadence(struct gate *gate, const struct task *commit)
{
	if (gate_is_shared(gate))
		gate->cadence = (struct cadence){0};
	cadence_note_commit(&gate->cadence, commit->arrived, gate->outputs.produced_at);
}

static void note_ratio(struct gate *gate, int64_t inputs)
{
	bool was_broken = gate->ratio.broken;

	output_ratio_note_commit(&gate->ratio, inputs);
	if (gate->ratio.broken && !was_broken)
		gate->ops->report(gate->self, LOG_INFO, "from now on only a crash aborts outputs",
		                  "a commit does not match the number of outputs before it, so the "
		                  "app may commit ahead of them");
}

/*
 * An output can wait for metadata before it becomes a task. Only then is it known to be no late
 * copy, and so to overlap the commit.
 */
static bool may_have_overtaken(const struct gate *gate, const struct task *task)
{
	return task->awaits_outputs && !task->overlaps && gate->outputs.pending > 0;
}

bool txn_commit_start(struct gate *gate, struct task *task, msec now)
{
	enum commit_effect effect = gate->coordinator.key == API_OFFSET_COMMIT
	                                ? COMMIT_UNCLEAR
	                                : classify_commit(gate, task->commit);
	int64_t inputs = 0;

	gate->txn.moves_offsets = effect == COMMIT_MOVES;
	if (gate->txn.moves_offsets && may_have_overtaken(gate, task) &&
	    now < task->arrived + gate->answer_timeout)
		return false;
	if (effect == COMMIT_UNCLEAR && now < task->arrived + gate->answer_timeout)
		return false;
	if (gate->txn.moves_offsets)
		fallback_check_commit(gate, task);
	if (gate->fallback.reason)
		return true;
	/* The app was blocked in this commit, so the wait must not count towards rewind.quiet. */
	gate->active_at += MIN(now - task->arrived, now - gate->active_at);
	if (effect == COMMIT_UNCLEAR) {
		gate_finish(gate, task, ERR_COORDINATOR_LOAD_IN_PROGRESS);
	} else if (effect != COMMIT_STANDS && may_fail_for_rebalance(gate, task->commit)) {
		gate_finish(gate, task, ERR_REBALANCE_IN_PROGRESS);
	} else if (effect == COMMIT_SKIPS) {
		refuse(gate, task, now);
	} else if (propose(gate, task->commit, &inputs) || gate->txn.moves_offsets) {
		if (gate->txn.moves_offsets) {
			note_cadence(gate, task);
			note_ratio(gate, inputs);
		}
		transaction_operate(gate, OPERATION_COMMIT, task, now);
	} else {
		assignment_committed(&gate->assignment);
		gate_finish(gate, task, ERR_NONE);
	}
	return true;
}
