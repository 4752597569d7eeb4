/* The half of a gate that runs its tasks and ends its transactions. */
#include <utlist.h>

#include "protocol/api.h"
#include "protocol/errors.h"
#include "proxy/group/halves.h"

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
	enqueue(gate, task);
}

void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now)
{
	struct speaker speaker = {task->commit->member, client_id, task->commit->generation};

	/* It counts as a sign of life. Whether it is refused depends on what it would move. */
	gate_hear(gate, &speaker, now);
	task->arrived = now;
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

static void operate(struct gate *gate, enum operation operation, struct task *task, msec now)
{
	if (task)
		DL_DELETE(gate->tasks, task);
	if (operation == OPERATION_PRODUCE && !gate->in_transaction)
		gate->began_at = now;
	gate->in_transaction = operation == OPERATION_PRODUCE;
	gate->doomed = false;
	gate->operation = operation;
	gate->current = task;
	gate->io->operate(gate->self, operation, task);
}

void transaction_end_claims(struct gate *gate, bool committed, msec now)
{
	struct claims *claims, *next;

	LL_FOREACH_SAFE(gate->claims, claims, next)
		claims_settle(claims, committed, now);
	gate->claims = NULL;
}

/* A part that was absorbed whole has joined no transaction, and has claimed nothing. */
void gate_adopt_claims(struct gate *gate, struct claims *claims, msec now)
{
	if (claims->counts.repeats == (uint64_t)claims->count) {
		claims_settle(claims, false, now);
		return;
	}
	claims_produced(claims);
	LL_PREPEND(gate->claims, claims);
}

void gate_operated(struct gate *gate, enum operated result, msec now)
{
	enum operation operation = gate->operation;
	bool is_commit = operation == OPERATION_COMMIT;

	gate->operation = OPERATION_NONE;
	if (result == OPERATION_REFUSED && !gate->poisoned)
		gate->io->report(
		    gate->self, LOG_WARNING, "degraded to at-least-once up to the next commit",
		    "a broker refuses an output, which fails every transaction that it is in");
	gate->poisoned |= result == OPERATION_REFUSED;
	if (operation != OPERATION_PRODUCE || result != OPERATED)
		transaction_end_claims(gate, is_commit && result == OPERATED, now);
	if (result != OPERATED) {
		gate->in_transaction = gate->doomed = false;
		if (operation != OPERATION_ABORT)
			gate_close(gate, "the transaction has failed");
	} else if (is_commit) {
		inputs_committed(&gate->inputs);
		gate->poisoned &= !gate->moving;
		if (gate->drain_deadline != NEVER)
			gate_close(gate, "the proxy is stopping");
	}
	if (gate->current && is_commit)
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
	const struct member *member = roster_find(&gate->roster, commit->member);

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
			    inputs_get(&gate->inputs, topic->name, partition->index);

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

/* Leaves out what is not the member's to commit. Returns whether any of the rest has metadata. */
static bool propose(struct gate *gate, struct offset_commit_request *commit)
{
	const struct member *member = committer(gate, commit);
	bool has_metadata = false;

	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    inputs_find(&gate->inputs, topic->name, partition->index);

			if (partition->offset < 0 || !may_move(input, member)) {
				partition->offset = OFFSET_NONE;
				continue;
			}
			input->proposed = partition->offset;
			input->seeded = false;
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
	gate_close(gate, "a commit was refused");
	gate_finish(gate, task, ERR_ILLEGAL_GENERATION);
}

/* False if it has to wait. */
static bool start_commit(struct gate *gate, struct task *task, msec now)
{
	enum judgement judgement =
	    gate->asking == API_OFFSET_COMMIT ? COMMIT_UNCLEAR : judge(gate, task->commit);

	gate->moving = judgement == COMMIT_MOVES;
	if (judgement == COMMIT_UNCLEAR && now < task->arrived + gate->answer_timeout)
		return false;
	/* An app that had to wait for this has not had the time to show what else it holds. */
	gate->stirred_at += MIN(now - task->arrived, now - gate->stirred_at);
	if (judgement == COMMIT_UNCLEAR) {
		gate_finish(gate, task, ERR_COORDINATOR_LOAD_IN_PROGRESS);
	} else if (judgement == COMMIT_SKIPS) {
		refuse(gate, task, now);
	} else if (propose(gate, task->commit) || gate->moving) {
		operate(gate, OPERATION_COMMIT, task, now);
	} else {
		inputs_committed(&gate->inputs);
		gate_finish(gate, task, ERR_NONE);
	}
	return true;
}

/* --- Steps --- */

static msec transaction_ends(const struct gate *gate)
{
	if (!gate->in_transaction)
		return NEVER;
	if (gate->doomed || (!gate->open && gate->drain_deadline != NEVER))
		return 0;
	return MIN(gate->began_at + gate->config->transaction_timeout, gate->drain_deadline);
}

static void end_transaction(struct gate *gate, msec now)
{
	gate->moving = false;
	if (gate->open)
		gate->io->report(
		    gate->self, LOG_WARNING,
		    "outputs are committed without their offsets, so a crash can repeat them",
		    now >= gate->drain_deadline ? "no commit came within drain.timeout"
		                                : "no commit came within transaction.timeout");
	else
		gate->io->report(gate->self, LOG_INFO, "outputs are aborted",
		                 "the app will read their inputs again");
	operate(gate, gate->open ? OPERATION_COMMIT : OPERATION_ABORT, NULL, now);
}

/* False if nothing can be started. */
static bool start_next(struct gate *gate, msec now)
{
	struct task *task = gate->tasks;

	if (now >= transaction_ends(gate))
		end_transaction(gate, now);
	else if (task && !task->commit)
		operate(gate, OPERATION_PRODUCE, task, now);
	else
		return task && start_commit(gate, task, now);
	return true;
}

msec transaction_step(struct gate *gate, msec now)
{
	while (gate->operation == OPERATION_NONE && start_next(gate, now))
		continue;
	/* A commit that is under way would make an answer stale before it came. */
	msec due = gate->operation == OPERATION_COMMIT ? NEVER : gate_ask(gate, false, now);
	if (gate->operation != OPERATION_NONE)
		return due;
	due = MIN(due, transaction_ends(gate));
	return gate->tasks ? MIN(due, gate->tasks->arrived + gate->answer_timeout) : due;
}
