#include "proxy/core/group/seeks.h"

#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

/* A Fetch from before the rejoin can still arrive, so a position counts once it has lasted. */
#define AHEAD_FETCHES 3
#define AHEAD_TIME SECOND
#define SEEKS_MAX 2

static struct input *owned_input(struct gate *gate, struct span topic, int32_t partition)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	return input && input->owner && input->owner->generation != NO_GENERATION ? input : NULL;
}

static bool is_from_owner(const struct offset_commit_request *commit, const struct input *input)
{
	return input->owner && input->owner->generation == commit->generation &&
	       span_equal(input->owner->id, commit->member);
}

/* --- Reading a commit back --- */

/*
 * After a restart of the proxy, a link that holds commits takes a member without knowing its
 * partitions. A Fetch shows that the member is not in the middle of a rewind.
 */
static bool reads_unknown_partitions(const struct gate *gate, const struct member *member)
{
	return member && member->generation != NO_GENERATION && !member->has_synced &&
	       gate->membership.has_fetched;
}

static void claim(struct gate *gate, const struct member *member, struct span topic,
                  int32_t partition)
{
	struct input *input = assignment_get(&gate->assignment, topic, partition);

	if (input && !input->owner) {
		input_hand_over(input, member);
		input->requests.knows_committed = true;
	}
}

/*
 * A negative offset asks for a reset. The coordinator never gets it: if the app then crashed, it
 * could start again at the log's end, past records that it had not finished.
 */
static void note_offset(struct gate *gate, const struct offset_commit_request *commit,
                        struct span topic, const struct commit_partition *partition)
{
	const struct member *member = members_find(&gate->members, commit->member);

	if (partition->offset < 0 && reads_unknown_partitions(gate, member))
		claim(gate, member, topic, partition->index);

	struct input *input = owned_input(gate, topic, partition->index);
	if (input && is_from_owner(commit, input)) {
		input->requests.has_seek = partition->offset < 0;
		input->requests.seek = partition->offset;
	}
}

void seeks_note_commit(struct gate *gate, const struct offset_commit_request *commit)
{
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions)
			note_offset(gate, commit, topic->name, partition);
	}
}

/* Fills in the last commit that the coordinator may lack. Returns who made it, or NULL. */
static const struct member *last_commit(const struct gate *gate, const struct input *input,
                                        struct span topic, struct committed_partition *last)
{
	const struct member *owner = input ? input->owner : NULL;

	if (owner && input->requests.has_seek) {
		last->offset = input->requests.seek;
		return owner;
	}

	const struct member *member =
	    gate_holds_commits(gate) ? held_commits_last(gate->held_commits, topic, last) : NULL;
	return !owner || owner == member ? member : NULL;
}

/* Only the member's own connection shows that the process which made a commit is still alive. */
static bool is_on(const struct member *member, int64_t connection)
{
	return member && member->generation != NO_GENERATION && member->connection == connection;
}

/*
 * After a rebalance, the first OffsetFetch is the one by which the app rewinds. A commit before it
 * may be a late one, for records that the app has since dropped.
 */
static bool may_skip_records(const struct gate *gate, const struct member *member,
                             const struct input *input)
{
	if (!input || !input->owner)
		return reads_unknown_partitions(gate, member);
	return input->requests.knows_committed || !member->has_past;
}

void gate_offset_fetched(struct gate *gate, int64_t connection, struct span topic,
                         struct committed_partition *committed)
{
	struct input *input = assignment_find(&gate->assignment, topic, committed->index);
	struct committed_partition last = {committed->index, OFFSET_NONE, -1, span_of("")};
	const struct member *member = last_commit(gate, input, topic, &last);
	bool goes_back = last.offset >= 0 && last.offset < committed->offset;

	if (is_on(member, connection) && (goes_back || may_skip_records(gate, member, input)))
		*committed = last;
	if (input && is_on(input->owner, connection))
		input->requests.knows_committed = true;
}

/* --- Resets --- */

void gate_offset_listed(struct gate *gate, struct span topic, int32_t partition, int64_t offset)
{
	struct input *input = owned_input(gate, topic, partition);

	if (!input || !input->requests.knows_committed || offset == input->requests.listed[0])
		return;
	input->requests.listed[1] = input->requests.listed[0];
	input->requests.listed[0] = offset;
}

static bool was_listed(const struct input *input, int64_t offset)
{
	return offset == input->requests.listed[0] || offset == input->requests.listed[1];
}

/*
 * Past the log's start, a position may be one that the app has kept, with records before it still
 * to be read again. It is a reset only if the app has looked it up, and holds none of those.
 */
static bool has_reset(const struct input *input, const struct fetched_partition *fetched)
{
	int64_t start = fetched->log_start_offset;

	if (input->position < input->committed)
		return input->requests.has_seek || input->committed > fetched->high_watermark;
	return input->committed < start && input->delivered <= start &&
	       (input->position == start || was_listed(input, input->position));
}

/*
 * The position may lie past records that the app has yet to finish. And while outputs of vanished
 * inputs may be open, the abort check must see the old offset.
 */
static bool awaits_commit(const struct gate *gate, const struct input *input)
{
	return input->proposed >= 0 || input->is_replayed ||
	       (gate->open && input->delivered > input->committed);
}

static void take_reset(struct gate *gate, struct input *input, msec now)
{
	if (gate_holds_commits(gate))
		held_commits_forget_input(gate->held_commits, input, now);
	abort_check_note_reset(gate, input);
	input->committed = input->delivered = input->began = OFFSET_NONE;
	input->requests.has_seek = false;
	input->requests.listed[0] = input->requests.listed[1] = OFFSET_NONE;
	offset_gaps_clear(&input->gaps);
	gate->ops->report(gate->self, LOG_INFO, "a new position is committed",
	                  "the app has reset its offset");
	gate->ops->wake(gate->self);
}

static bool holds_commit_beyond(const struct gate *gate, const struct input *input, int64_t end)
{
	struct committed_partition last = {.index = input->tp.partition};

	return gate_holds_commits(gate) && input->position <= end &&
	       held_commits_last(gate->held_commits, span_of(input->tp.topic), &last) &&
	       last.offset > end;
}

/* The log has been cut back or made again. In the second case its committed offset is gone too. */
static void forget_old_log(struct gate *gate, struct input *input, msec now)
{
	held_commits_forget_input(gate->held_commits, input, now);
	input->known = false;
	input->wanted = true;
	gate->ops->wake(gate->self);
}

void gate_note_log(struct gate *gate, struct span topic, const struct fetched_partition *fetched,
                   msec now)
{
	struct input *input = owned_input(gate, topic, fetched->index);

	if (input && input->began == BEGAN_UNSEEN && !fetched->error) {
		input->began = fetched->log_start_offset;
		gate->ops->wake(gate->self);
	}
	if (!input || input->position < 0 || !input_has_rewind_offset(input) ||
	    fetched->high_watermark < 0)
		return;
	if (gate->open && input->delivered > MAX(input->committed, fetched->high_watermark))
		abort_check_note_truncation(gate);
	if (has_reset(input, fetched) && !awaits_commit(gate, input))
		take_reset(gate, input, now);
	else if (holds_commit_beyond(gate, input, fetched->high_watermark))
		forget_old_log(gate, input, now);
}

/* --- Seeks under transactions --- */

/*
 * Without a committed offset, a commit can skip only records that came by another route. It does
 * not if the app has neither written nor asked where to resume, or if it has just looked the offset
 * up, as Java does for a partition that it has paused.
 */
static bool is_first_position(const struct gate *gate, const struct input *input, int64_t offset)
{
	bool has_not_begun = !gate->outputs.have_come && !input->requests.knows_committed;

	return input->committed == OFFSET_NONE && input->position < 0 &&
	       (has_not_begun || was_listed(input, offset));
}

/* A lower commit after a rebalance may be a late one, which would repeat another member's work. */
enum seek_verdict seeks_judge_commit(struct gate *gate, const struct offset_commit_request *commit,
                                     struct input *input, int64_t offset)
{
	bool goes_back = offset < input->committed;

	if (!is_from_owner(commit, input) || !(goes_back || is_first_position(gate, input, offset)))
		return SEEK_MAY_SKIP;
	if (goes_back && input->owner->has_past) {
		input->requests.has_seek = true;
		return SEEK_AWAITS_FETCH;
	}
	input->sought = offset;
	return SEEK_IS_COMMITTED;
}

/* After an abort the app would resume at its committed offset, and not redo these records. */
void seeks_note_delivery(struct gate *gate, struct input *input)
{
	if (!gate->open || !input->known || input->position < 0 ||
	    input->position >= input->committed)
		return;
	if (!gate->outputs.are_replays)
		gate->ops->report(gate->self, LOG_WARNING,
		                  "degraded to at-least-once up to the next commit",
		                  "the app reads records from before its committed offset");
	gate->outputs.are_replays = input->is_replayed = true;
}

/*
 * The app was given no records since the gate last closed on it, so a kept position is the same as
 * then. Only ruby-kafka keeps it under a new member ID, and only if it has missed no generation.
 */
static bool has_sought(const struct input *input)
{
	const struct input_ahead *ahead = &input->ahead;

	return ahead->generation > 0 && ahead->has_new_owner &&
	       (input->position != ahead->position ||
	        input->owner->generation - 1 > ahead->generation);
}

/* A cooperative member keeps its position, and without records it makes no commit to refuse. */
void seeks_note_fetch_ahead(struct gate *gate, struct input *input, msec now)
{
	if (gate->fallback.reason || ++input->ahead.fetches < AHEAD_FETCHES ||
	    now - gate->membership.synced_at < AHEAD_TIME)
		return;
	input->ahead = (struct input_ahead){.position = input->position,
	                                    .generation = input->owner->generation,
	                                    .seeks = input->ahead.seeks + has_sought(input)};
	if (input->ahead.seeks >= SEEKS_MAX)
		fallback_note_seeks(gate);
	else
		gate_close(gate, "a partition is not read from its committed offset");
}
