/* Runs a gate's tasks one at a time, and begins and ends its transactions. */
#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/manual.h"
#include "proxy/core/group/seeks.h"

#define TAKE_ID_RETRY SECOND

void gate_produce(struct gate *gate, struct task *task)
{
	task->is_output = true;
	task->is_late |= gate->outputs.caught_up;
	for (struct task *queued = gate->tasks; queued; queued = queued->next)
		queued->overlaps |= queued->awaits_outputs;
	fallback_check_output(gate);
	gate_enqueue(gate, task);
}

static struct task *next_output(const struct gate *gate)
{
	struct task *task = gate->tasks;

	while (task && !task->is_output)
		task = task->next;
	return task;
}

/* A late copy of an output is absorbed before it becomes a task, so it does not count here. */
static bool has_unanswered_outputs(const struct gate *gate)
{
	return next_output(gate) || (gate->current && gate->current->is_output) ||
	       (gate->txn.output_refused && gate->outputs.pending > 0);
}

void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now)
{
	struct member_ref ref = {.member = task->commit->member,
	                         .client_id = client_id,
	                         .generation = task->commit->generation,
	                         .instance = task->commit->instance,
	                         .connection = task->connection};

	/* Any commit shows that the member is alive. Whether it is refused is decided later. */
	if (manual_is_commit(gate, task->commit)) {
		task->member = client_id;
		manual_commits(gate, &ref, task->commit, now);
	} else {
		task->member = ref.member;
		gate_hear(gate, &ref, now);
	}
	seeks_note_commit(gate, task->commit);
	gate_expect_outputs(gate, task->commit, now);
	task->arrived = now;
	task->overlaps = has_unanswered_outputs(gate);
	task->awaits_outputs = gate->outputs.pending > 0;
	gate_enqueue(gate, task);
}

static void begin_transaction(struct gate *gate, msec now)
{
	gate->txn.began_at = now;
	if (!gate->open)
		abort_check_note_offsets(gate);
}

void transaction_operate(struct gate *gate, enum operation operation, struct task *task, msec now)
{
	assert(gate->txn.operation == OPERATION_NONE && !gate->current);
	assert(operation == OPERATION_PRODUCE_PLAINLY || !gate_holds_commits(gate));
	assert(operation != OPERATION_ABORT || gate->txn.in_progress);
	if (task)
		DL_DELETE(gate->tasks, task);
	if (operation == OPERATION_PRODUCE && !gate->txn.in_progress)
		begin_transaction(gate, now);
	if (operation == OPERATION_PRODUCE)
		gate->ratio.outputs += task->records;
	if (operation != OPERATION_PRODUCE_PLAINLY && operation != OPERATION_LIST_OFFSETS)
		gate->txn.in_progress = operation == OPERATION_PRODUCE;
	gate->txn.must_end &= gate->txn.in_progress;
	gate->txn.operation = operation;
	gate->current = task;
	gate->ops->operate(gate->self, operation, task);
}

void transaction_end_reservations(struct gate *gate, bool committed, msec now)
{
	struct reservations *reservations, *next;

	LL_FOREACH_SAFE(gate->txn.reservations, reservations, next)
		reservations_settle(reservations, committed, now);
	gate->txn.reservations = NULL;
}

/* A write that was absorbed whole has reserved nothing, and a plain write is final at once. */
void gate_adopt_reservations(struct gate *gate, struct reservations *reservations, msec now)
{
	bool was_absorbed = reservations->counts.repeats == (uint64_t)reservations->count;

	if (was_absorbed || !gate->txn.in_progress) {
		reservations_settle(reservations, !was_absorbed, now);
		return;
	}
	reservations_produced(reservations);
	LL_PREPEND(gate->txn.reservations, reservations);
}

static bool has_rejoined(const struct gate *gate)
{
	return gate->membership.generation != NO_GENERATION && !gate->txn.has_id &&
	       members_count_in(&gate->members, gate->membership.generation) > 0;
}

static void note_fenced(struct gate *gate, msec now)
{
	gate->ops->report(
	    gate->self, LOG_WARNING, "outputs are written plainly until a member joins here",
	    "another instance has taken the transactional ID; send the app's consumer "
	    "and producer through one instance");
	gate->txn.fenced = true;
	fallback_note_fenced(gate, now);
	/* Their senders decide again, since in a fleet the app may have another home by now. */
	for (struct task *task; (task = next_output(gate));)
		gate_finish(gate, task, ERR_ILLEGAL_GENERATION);
}

void gate_note_replaced(struct gate *gate)
{
	gate->txn.is_replaced = true;
	if (!gate_holds_commits(gate))
		gate_close(gate, "the app has another home now");
}

static void note_failure(struct gate *gate, enum operation operation, enum operated result,
                         msec now)
{
	if (result == OPERATION_REFUSED && !gate->txn.output_refused)
		gate->ops->report(
		    gate->self, LOG_WARNING, "degraded to at-least-once up to the next commit",
		    "a broker refuses an output, which fails every transaction that it is in");
	gate->txn.output_refused |= result == OPERATION_REFUSED;
	if (operation == OPERATION_TAKE_ID)
		gate->txn.take_id_at = now + TAKE_ID_RETRY;
	/* A member that has rejoined here meanwhile is about to take the ID anyway. */
	else if (result == OPERATION_FENCED && !has_rejoined(gate))
		note_fenced(gate, now);
	gate->txn.in_progress = gate->txn.must_end = gate->txn.has_id = false;
	if (operation == OPERATION_PRODUCE || operation == OPERATION_COMMIT || gate->txn.fenced)
		gate_close(gate, "the transaction has failed");
}

static void note_commit(struct gate *gate)
{
	assignment_committed(&gate->assignment);
	gate->txn.output_refused &= !gate->txn.moves_offsets;
	if (gate->open && gate->outputs.are_replays)
		gate->outputs.are_replays = assignment_is_replayed(&gate->assignment);
	if (gate->open && gate->txn.moves_offsets)
		gate->outputs.caught_up = assignment_all_committed(&gate->assignment);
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
		gate->txn.has_id = true;
	if (gate->txn.in_progress)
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

	if (gate->txn.operation != OPERATION_COMMIT)
		return false;
	if (input)
		input->proposed = OFFSET_NONE;
	if (gate->current)
		mark_unknown(gate->current->commit, topic, partition);
	return true;
}

void gate_operated(struct gate *gate, enum operated result, msec now)
{
	enum operation operation = gate->txn.operation;

	assert(operation != OPERATION_NONE);
	gate->txn.operation = OPERATION_NONE;
	if (operation == OPERATION_LIST_OFFSETS)
		abort_check_take_log_starts(gate, result == OPERATED);
	else if (operation != OPERATION_PRODUCE_PLAINLY)
		note_outcome(gate, operation, result, now);
	if (gate->current && gate->current->is_output)
		gate->outputs.produced_at = now;
	else if (gate->current)
		gate->active_at = now;
	if (gate->current)
		gate_finish(gate, gate->current,
		            result == OPERATED ? ERR_NONE : ERR_ILLEGAL_GENERATION);
	gate->ops->wake(gate->self);
}

/* --- Steps --- */

bool gate_wants_abort(const struct gate *gate)
{
	return gate->txn.in_progress && !gate->open &&
	       (gate->txn.must_end || gate->drain_deadline != NEVER);
}

static msec transaction_ends(const struct gate *gate)
{
	if (!gate->txn.in_progress)
		return NEVER;
	if (gate->fallback.reason ||
	    (gate_wants_abort(gate) && !abort_check_is_pending(gate) && !gate->txn.lacks_lease))
		return 0;
	return MIN(gate->txn.began_at + gate->config->transaction_timeout, gate->drain_deadline);
}

static msec check_due(const struct gate *gate)
{
	return gate->txn.in_progress && !gate->open && !gate->txn.must_end
	           ? gate->txn.began_at + gate->config->transaction_timeout / 2
	           : NEVER;
}

/* NULL if the outputs are to be aborted. */
static const char *reason_to_commit(const struct gate *gate, msec now)
{
	if (gate->fallback.reason)
		return "the link gives up transactions";
	if (!gate->open)
		return abort_check_doubt(gate);
	return now >= gate->drain_deadline ? "no commit came within drain.timeout"
	                                   : "no commit came within transaction.timeout";
}

static void end_transaction(struct gate *gate, msec now)
{
	const char *why = reason_to_commit(gate, now);

	gate->txn.moves_offsets = false;
	if (!why)
		gate->ops->report(gate->self, LOG_INFO, "outputs are aborted",
		                  "the app will read their inputs again");
	else if (!gate->fallback.reason)
		gate->ops->report(
		    gate->self, LOG_WARNING,
		    gate->open
		        ? "outputs are committed without their offsets, so a crash can repeat them"
		        : "outputs are committed in place of an abort, and may be repeated",
		    why);
	transaction_operate(gate, why ? OPERATION_COMMIT : OPERATION_ABORT, NULL, now);
}

/*
 * Taking the ID also ends a transaction that an earlier process has left open, and that
 * read_committed consumers are waiting for.
 */
static msec take_due(const struct gate *gate)
{
	bool is_needed =
	    !gate->txn.has_id && !gate->txn.fenced && !gate->fallback.reason && gate->members.first;

	return is_needed && !gate->txn.in_progress && gate->drain_deadline == NEVER
	           ? gate->txn.take_id_at
	           : NEVER;
}

/* No replay would restore an output that has no uncommitted input, so it must not be aborted. */
static enum operation produce_operation(const struct gate *gate, const struct task *task)
{
	bool is_plain = gate->txn.fenced || task->is_late || gate->outputs.are_replays;

	return is_plain ? OPERATION_PRODUCE_PLAINLY : OPERATION_PRODUCE;
}

/* False if nothing can be started. */
static bool start_next(struct gate *gate, msec now)
{
	struct task *task = gate->tasks;

	if (now >= transaction_ends(gate))
		end_transaction(gate, now);
	else if (gate->fallback.reason)
		return false;
	else if (abort_check_list_log_starts(gate))
		transaction_operate(gate, OPERATION_LIST_OFFSETS, NULL, now);
	else if (now >= take_due(gate))
		transaction_operate(gate, OPERATION_TAKE_ID, NULL, now);
	else if (task && task->is_output)
		transaction_operate(gate, produce_operation(gate, task), task, now);
	else
		return task && txn_commit_start(gate, task, now);
	return true;
}

msec transaction_step(struct gate *gate, msec now)
{
	/* The abort check takes time, so a closed gate begins it well before the timeout. */
	if (now >= check_due(gate))
		gate->txn.must_end = true;
	while (gate->txn.operation == OPERATION_NONE && start_next(gate, now))
		continue;
	/* While a commit is under way, offsets from the coordinator would be stale on arrival. */
	msec due =
	    gate->txn.operation == OPERATION_COMMIT ? NEVER : gate_send_request(gate, false, now);
	if (gate->txn.operation != OPERATION_NONE)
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

	if (task && gate->txn.operation == OPERATION_NONE)
		transaction_operate(gate, OPERATION_PRODUCE_PLAINLY, task, now);
}
