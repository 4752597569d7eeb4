/* The half of a gate that runs its tasks and ends its transactions. */
#include <utlist.h>

#include "protocol/api.h"
#include "protocol/errors.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"

#define TAKE_AGAIN SECOND

enum judgement {
	COMMIT_UNCLEAR, /* some committed offset is not known yet */
	COMMIT_STANDS,  /* it moves no offset */
	COMMIT_MOVES,
	COMMIT_SKIPS, /* it may move an offset past inputs whose outputs were aborted */
};

static void enqueue(struct gate *gate, struct task *task)
{
	DL_APPEND(gate->tasks, task);
	gate->io->wake(gate->self);
}

void gate_produce(struct gate *gate, struct task *task)
{
	task->is_output = true;
	task->is_late |= gate->caught_up;
	fallback_check_output(gate);
	enqueue(gate, task);
}

static struct task *next_output(const struct gate *gate)
{
	struct task *task = gate->tasks;

	while (task && !task->is_output)
		task = task->next;
	return task;
}

/* A late copy of an output is absorbed before it becomes a task, and so is no sign of anything. */
static bool has_unanswered_outputs(const struct gate *gate)
{
	return next_output(gate) || (gate->current && gate->current->is_output) ||
	       (gate->poisoned && gate->outputs > 0);
}

void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now)
{
	struct member_ref ref = {task->commit->member, client_id, task->commit->generation};

	/* It counts as a sign of life. Whether it is refused depends on what it would move. */
	gate_hear(gate, &ref, now);
	task->arrived = now;
	task->overlaps = has_unanswered_outputs(gate);
	enqueue(gate, task);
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

static void begin_transaction(struct gate *gate, msec now)
{
	gate->began_at = now;
	if (!gate->open)
		abort_check_note_offsets(gate);
}

static void operate(struct gate *gate, enum operation operation, struct task *task, msec now)
{
	if (task)
		DL_DELETE(gate->tasks, task);
	if (operation == OPERATION_PRODUCE && !gate->in_transaction)
		begin_transaction(gate, now);
	if (operation == OPERATION_PRODUCE)
		gate->ratio.outputs += task->records;
	if (operation != OPERATION_PRODUCE_PLAINLY && operation != OPERATION_LIST_OFFSETS)
		gate->in_transaction = operation == OPERATION_PRODUCE;
	gate->doomed &= gate->in_transaction;
	gate->operation = operation;
	gate->current = task;
	gate->io->operate(gate->self, operation, task);
}

void transaction_end_reservations(struct gate *gate, bool committed, msec now)
{
	struct reservations *reservations, *next;

	LL_FOREACH_SAFE(gate->reservations, reservations, next)
		reservations_settle(reservations, committed, now);
	gate->reservations = NULL;
}

/* A part that was absorbed whole has reserved nothing, and one that was written plainly is final.
 */
void gate_adopt_reservations(struct gate *gate, struct reservations *reservations, msec now)
{
	bool was_absorbed = reservations->counts.repeats == (uint64_t)reservations->count;

	if (was_absorbed || !gate->in_transaction) {
		reservations_settle(reservations, !was_absorbed, now);
		return;
	}
	reservations_produced(reservations);
	LL_PREPEND(gate->reservations, reservations);
}

static bool has_rejoined(const struct gate *gate)
{
	return gate->generation != NO_GENERATION && !gate->has_id &&
	       members_count_in(&gate->members, gate->generation) > 0;
}

static void note_fenced(struct gate *gate, msec now)
{
	gate->io->report(gate->self, LOG_WARNING,
	                 "outputs are written plainly until a member joins here",
	                 "another instance has taken the transactional ID; send the app's consumer "
	                 "and producer through one instance");
	gate->fenced = true;
	fallback_note_fenced(gate, now);
}

static void note_failure(struct gate *gate, enum operation operation, enum operated result,
                         msec now)
{
	if (result == OPERATION_REFUSED && !gate->poisoned)
		gate->io->report(
		    gate->self, LOG_WARNING, "degraded to at-least-once up to the next commit",
		    "a broker refuses an output, which fails every transaction that it is in");
	gate->poisoned |= result == OPERATION_REFUSED;
	if (operation == OPERATION_TAKE_ID)
		gate->next_take = now + TAKE_AGAIN;
	/* A member that has rejoined here meanwhile is about to take the ID anyway. */
	else if (result == OPERATION_FENCED && !has_rejoined(gate))
		note_fenced(gate, now);
	gate->in_transaction = gate->doomed = gate->has_id = false;
	if (operation == OPERATION_PRODUCE || operation == OPERATION_COMMIT || gate->fenced)
		gate_close(gate, "the transaction has failed");
}

static void note_commit(struct gate *gate)
{
	assignment_committed(&gate->assignment);
	gate->poisoned &= !gate->moving;
	if (gate->open && gate->moving)
		gate->caught_up = assignment_all_committed(&gate->assignment);
}

static void note_outcome(struct gate *gate, enum operation operation, enum operated result,
                         msec now)
{
	bool committed = operation == OPERATION_COMMIT && result == OPERATED;

	if (result != OPERATED)
		note_failure(gate, operation, result, now);
	else if (committed)
		note_commit(gate);
	else if (operation == OPERATION_TAKE_ID)
		gate->has_id = true;
	if (gate->in_transaction)
		return;
	transaction_end_reservations(gate, committed, now);
	abort_check_transaction_ended(&gate->abort_check);
	if (!committed)
		gate_change_salt(gate, now);
}

static void mark_unknown(struct offset_commit_request *commit, struct span name, int32_t index)
{
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			if (partition->index == index && span_equal(topic->name, name))
				partition->offset = OFFSET_OF_UNKNOWN_PARTITION;
		}
	}
}

/* A retry could land on a new topic of that name, and an abort would lose the outputs for good. */
bool gate_partition_unknown(struct gate *gate, struct span topic, int32_t partition)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	if (gate->operation != OPERATION_COMMIT)
		return false;
	if (input)
		input->proposed = OFFSET_NONE;
	if (gate->current)
		mark_unknown(gate->current->commit, topic, partition);
	return true;
}

void gate_operated(struct gate *gate, enum operated result, msec now)
{
	enum operation operation = gate->operation;

	gate->operation = OPERATION_NONE;
	if (operation == OPERATION_LIST_OFFSETS)
		abort_check_take_log_starts(gate, result == OPERATED);
	else if (operation != OPERATION_PRODUCE_PLAINLY)
		note_outcome(gate, operation, result, now);
	if (gate->current && gate->current->is_output)
		gate->produced_at = now;
	else if (gate->current)
		gate->stirred_at = now;
	if (gate->current)
		gate_finish(gate, gate->current,
		            result == OPERATED ? ERR_NONE : ERR_ILLEGAL_GENERATION);
	gate->io->wake(gate->self);
}

/* --- Commits --- */

/* The gate's own member, or else NULL. */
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

static enum judgement judge(struct gate *gate, const struct offset_commit_request *commit)
{
	const struct member *member = committer(gate, commit);
	bool unclear = false, moves = false;

	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    assignment_get(&gate->assignment, topic->name, partition->index);

			if (partition->offset < 0 ||
			    (input && input->known && input->committed == partition->offset))
				continue;
			if (input && !input->known)
				unclear = input->wanted = true;
			else if (may_move(input, member))
				moves = true;
			else
				return COMMIT_SKIPS;
		}
	}
	return unclear ? COMMIT_UNCLEAR : moves ? COMMIT_MOVES : COMMIT_STANDS;
}

/* Leaves out what is not the member's to commit. Returns whether any of the rest has metadata, and
 * adds the records that it moves past to `inputs`. */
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
	gate->io->report(gate->self, LOG_INFO, "a commit is refused",
	                 gate->open ? "a partition was not read from its committed offset"
	                            : "the gate is closed, so the app has to rewind");
	gate->stirred_at = now;
	gate->abort_check.draining = false;
	fallback_note_refusal(gate, task->commit, now);
	gate_close(gate, "a commit was refused");
	gate_finish(gate, task, ERR_ILLEGAL_GENERATION);
}

/* A refusal, here or by the coordinator, would abort outputs that a timer's last commit covers. */
static bool may_fail_for_rebalance(const struct gate *gate,
                                   const struct offset_commit_request *commit)
{
	const struct member *member = members_find(&gate->members, commit->member);

	return gate->open && gate_may_commit_ahead(gate) &&
	       (gate->joining > 0 || (member && member->joined_until));
}

/* The timers of several members add up to no fixed period. */
static void note_cadence(struct gate *gate, const struct task *commit)
{
	if (gate_is_shared(gate))
		gate->cadence = (struct cadence){0};
	cadence_note_commit(&gate->cadence, commit->arrived, gate->produced_at);
}

static void note_ratio(struct gate *gate, int64_t inputs)
{
	bool was_broken = gate->ratio.broken;

	output_ratio_note_commit(&gate->ratio, inputs);
	if (gate->ratio.broken && !was_broken)
		gate->io->report(gate->self, LOG_INFO, "from now on only a crash aborts outputs",
		                 "a commit does not match the number of outputs before it, so the "
		                 "app may commit ahead of them");
}

/* False if it has to wait. */
static bool start_commit(struct gate *gate, struct task *task, msec now)
{
	enum judgement judgement =
	    gate->asking == API_OFFSET_COMMIT ? COMMIT_UNCLEAR : judge(gate, task->commit);
	int64_t inputs = 0;

	gate->moving = judgement == COMMIT_MOVES;
	if (judgement == COMMIT_UNCLEAR && now < task->arrived + gate->answer_timeout)
		return false;
	if (gate->moving)
		fallback_check_commit(gate, task);
	if (gate->fallback)
		return true;
	/* An app that had to wait for this has not had the time to show what else it holds. */
	gate->stirred_at += MIN(now - task->arrived, now - gate->stirred_at);
	if (judgement == COMMIT_UNCLEAR) {
		gate_finish(gate, task, ERR_COORDINATOR_LOAD_IN_PROGRESS);
	} else if (judgement != COMMIT_STANDS && may_fail_for_rebalance(gate, task->commit)) {
		gate_finish(gate, task, ERR_REBALANCE_IN_PROGRESS);
	} else if (judgement == COMMIT_SKIPS) {
		refuse(gate, task, now);
	} else if (propose(gate, task->commit, &inputs) || gate->moving) {
		if (gate->moving) {
			note_cadence(gate, task);
			note_ratio(gate, inputs);
		}
		operate(gate, OPERATION_COMMIT, task, now);
	} else {
		assignment_committed(&gate->assignment);
		gate_finish(gate, task, ERR_NONE);
	}
	return true;
}

/* --- Steps --- */

bool gate_wants_abort(const struct gate *gate)
{
	return gate->in_transaction && !gate->open &&
	       (gate->doomed || gate->drain_deadline != NEVER);
}

static msec transaction_ends(const struct gate *gate)
{
	if (!gate->in_transaction)
		return NEVER;
	if (gate->fallback || (gate_wants_abort(gate) && !abort_check_is_pending(gate)))
		return 0;
	return MIN(gate->began_at + gate->config->transaction_timeout, gate->drain_deadline);
}

static msec check_due(const struct gate *gate)
{
	return gate->in_transaction && !gate->open && !gate->doomed
	           ? gate->began_at + gate->config->transaction_timeout / 2
	           : NEVER;
}

/* NULL if the outputs are to be aborted. */
static const char *reason_to_commit(const struct gate *gate, msec now)
{
	if (gate->fallback)
		return "the link gives up transactions";
	if (!gate->open)
		return abort_check_doubt(gate);
	return now >= gate->drain_deadline ? "no commit came within drain.timeout"
	                                   : "no commit came within transaction.timeout";
}

static void end_transaction(struct gate *gate, msec now)
{
	const char *why = reason_to_commit(gate, now);

	gate->moving = false;
	if (!why)
		gate->io->report(gate->self, LOG_INFO, "outputs are aborted",
		                 "the app will read their inputs again");
	else if (!gate->fallback)
		gate->io->report(
		    gate->self, LOG_WARNING,
		    gate->open
		        ? "outputs are committed without their offsets, so a crash can repeat them"
		        : "outputs are committed in place of an abort, and may be repeated",
		    why);
	operate(gate, why ? OPERATION_COMMIT : OPERATION_ABORT, NULL, now);
}

/* Taking the ID also ends what an earlier process has left open, which readers are waiting for. */
static msec take_due(const struct gate *gate)
{
	bool is_needed = !gate->has_id && !gate->fenced && !gate->fallback && gate->members.first;

	return is_needed && !gate->in_transaction && gate->drain_deadline == NEVER ? gate->next_take
	                                                                           : NEVER;
}

/* No replay would restore an output that has no uncommitted input, so it must not be aborted. */
static enum operation way_to_produce(const struct gate *gate, const struct task *task)
{
	return gate->fenced || task->is_late ? OPERATION_PRODUCE_PLAINLY : OPERATION_PRODUCE;
}

/* False if nothing can be started. */
static bool start_next(struct gate *gate, msec now)
{
	struct task *task = gate->tasks;

	if (now >= transaction_ends(gate))
		end_transaction(gate, now);
	else if (gate->fallback)
		return false;
	else if (abort_check_wants_log_starts(gate))
		operate(gate, OPERATION_LIST_OFFSETS, NULL, now);
	else if (now >= take_due(gate))
		operate(gate, OPERATION_TAKE_ID, NULL, now);
	else if (task && task->is_output)
		operate(gate, way_to_produce(gate, task), task, now);
	else
		return task && start_commit(gate, task, now);
	return true;
}

msec transaction_step(struct gate *gate, msec now)
{
	/* The abort check needs time, so a closed gate does not wait for the timeout to begin it.
	 */
	if (now >= check_due(gate))
		gate->doomed = true;
	while (gate->operation == OPERATION_NONE && start_next(gate, now))
		continue;
	/* A commit that is under way would make an answer stale before it came. */
	msec due =
	    gate->operation == OPERATION_COMMIT ? NEVER : gate_send_request(gate, false, now);
	if (gate->operation != OPERATION_NONE)
		return due;
	due = MIN(due, MIN(transaction_ends(gate), take_due(gate)));
	due = MIN(due, check_due(gate));
	return gate->tasks && gate->tasks->commit
	           ? MIN(due, gate->tasks->arrived + gate->answer_timeout)
	           : due;
}

void transaction_write_leftovers(struct gate *gate, msec now)
{
	struct task *task = next_output(gate);

	if (task && gate->operation == OPERATION_NONE)
		operate(gate, OPERATION_PRODUCE_PLAINLY, task, now);
}
