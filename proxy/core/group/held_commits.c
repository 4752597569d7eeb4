#include "proxy/core/group/held_commits.h"

#include <stdio.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/fetch/record_filter.h"
#include "proxy/core/group/epochs.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_partition.h"
#include "proxy/core/ids/id_extract.h"

#define WRITES_POLL ((msec)50)
/* A trace can advance with every output, so releases are spaced out. */
#define RELEASE_INTERVAL ((msec)200)
#define DEPARTURE_WAIT (10 * SECOND)

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a declared name */
#define EACH_HELD(each, held_commits)                                                              \
	for (struct held_partition *each = (held_commits)->partitions; each; each = each->hh.next)
/* NOLINTEND(bugprone-macro-parentheses) */

struct held_commits {
	struct held_partition *partitions;
	struct trace trace;
	msec released_at;
	msec abandoned_at; /* the last abandoned write that has been acted on */
	msec rewind_after; /* when outputs were last abandoned or aborted; 0 if never */
	size_t without_outputs;
	msec next_report;
};

struct held_commits *held_commits_new(const struct group_config *config)
{
	struct held_commits *held_commits = xcalloc(1, sizeof(*held_commits));

	held_commits->trace =
	    (struct trace){.outputs = config->outputs.count, .work_lasts = config->delay};
	return held_commits;
}

/* Returns whether one of the partition's inputs was not done. */
static bool drop_held(struct held_commits *held_commits, struct held_partition *held, msec now)
{
	bool unfinished = trace_partition_clear(&held_commits->trace, &held->traced, now);

	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(held_commits->partitions, held);
	held_partition_free(held);
	return unfinished;
}

void held_commits_free(struct held_commits *held_commits)
{
	while (held_commits->partitions)
		drop_held(held_commits, held_commits->partitions, 0);
	free(held_commits);
}

msec held_commits_held_since(const struct held_commits *held_commits)
{
	msec since = NEVER;

	EACH_HELD(held, held_commits)
		since = MIN(since, held_partition_held_since(held));
	return since;
}

bool held_commits_are_settled(const struct held_commits *held_commits)
{
	EACH_HELD(held, held_commits) {
		if (held->offsets || held_partition_can_release(held))
			return false;
	}
	return true;
}

void held_commits_set_delay(struct held_commits *held_commits, msec delay)
{
	struct trace *trace = &held_commits->trace;

	if (trace->trusted_from)
		trace->trusted_from += MAX(delay - trace->work_lasts, 0);
	trace->work_lasts = delay;
}

void held_commits_forget(struct gate *gate, const struct member *member, bool lives_on, msec now)
{
	struct held_partition *held, *next;

	HASH_ITER(hh, gate->held_commits->partitions, held, next) {
		if (held->member == member && drop_held(gate->held_commits, held, now) && lives_on)
			trace_distrust(&gate->held_commits->trace, now);
	}
}

void held_commits_distrust_trace(struct held_commits *held_commits, msec now)
{
	trace_distrust(&held_commits->trace, now);
}

static struct held_partition *held_partition_find(const struct held_commits *held_commits,
                                                  struct span topic, int32_t partition)
{
	struct held_partition *held = NULL;
	struct topic_partition tp;

	if (topic_partition_make(&tp, topic, partition))
		HASH_FIND(hh, held_commits->partitions, &tp, topic_partition_size(&tp), held);
	return held;
}

/* NULL if the name is too long, or there are too many. */
static struct held_partition *held_partition_get(struct held_commits *held_commits,
                                                 const struct member *member, struct span topic,
                                                 int32_t partition, msec now)
{
	struct held_partition *held = held_partition_find(held_commits, topic, partition);
	struct topic_partition tp;

	if (held && held->member == member)
		return held;
	if (held)
		drop_held(held_commits, held, now);
	if (HASH_COUNT(held_commits->partitions) >= INPUTS_MAX ||
	    !topic_partition_make(&tp, topic, partition))
		return NULL;
	held = held_partition_new(member, &tp);
	HASH_ADD(hh, held_commits->partitions, tp, topic_partition_size(&tp), held);
	return held;
}

/* NULL unless the input is the same member's, and its committed offset is known. */
static struct input *input_of(const struct gate *gate, const struct held_partition *held)
{
	struct input *input =
	    assignment_find(&gate->assignment, span_of(held->tp.topic), held->tp.partition);

	return input && input->owner == held->member && input->known ? input : NULL;
}

const struct member *held_commits_last(const struct held_commits *held_commits, struct span topic,
                                       struct committed_partition *last)
{
	const struct held_partition *held = held_partition_find(held_commits, topic, last->index);

	if (!held || held->requested == OFFSET_NONE)
		return NULL;
	last->offset = held->requested;
	last->metadata = span_of(held_partition_metadata(held));
	return held->member;
}

void held_commits_forget_input(struct held_commits *held_commits, const struct input *input,
                               msec now)
{
	struct held_partition *held =
	    held_partition_find(held_commits, span_of(input->tp.topic), input->tp.partition);

	if (held && drop_held(held_commits, held, now))
		trace_distrust(&held_commits->trace, now);
}

/* The app has gone back, and will write outputs a second time. */
static void restart_trace_below(struct held_commits *held_commits, struct held_partition *held,
                                int64_t offset, msec now)
{
	if (!held->traced.begun || offset >= held->requested)
		return;
	trace_partition_clear(&held_commits->trace, &held->traced, now);
	trace_distrust(&held_commits->trace, now);
}

/* --- Holding --- */

void held_commits_require_rewind(struct held_commits *held_commits, msec now)
{
	held_commits->rewind_after = now;
}

/* Whether the offset may lie past an input whose output was abandoned or aborted. */
static bool needs_rewind(const struct held_commits *held_commits, struct input *input)
{
	if (input && input->rewound)
		input->rewound_after = held_commits->rewind_after;
	return held_commits->rewind_after > (input ? input->rewound_after : 0);
}

bool held_commits_awaits_rewind(struct gate *gate)
{
	EACH_INPUT(input, &gate->assignment) {
		if (input->owner && needs_rewind(gate->held_commits, input))
			return true;
	}
	return false;
}

static int16_t hold_offset(struct gate *gate, const struct member *member, int32_t generation,
                           struct span topic, const struct commit_partition *partition, msec now)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition->index);

	if (partition->metadata.len > COMMIT_METADATA_MAX)
		return ERR_OFFSET_METADATA_TOO_LARGE;
	/* A member that is on its way out must not displace the one that has taken over. */
	if (partition->offset < 0 || (input && input->owner && input->owner != member) ||
	    epochs_is_stray(member, input, generation))
		return ERR_NONE;
	if (needs_rewind(gate->held_commits, input)) {
		/* An app that commits by hand would not repeat a commit that was dropped. */
		if (gate->fallback.reason && input && input->owner && !input->known) {
			input->wanted = true;
			return ERR_COORDINATOR_LOAD_IN_PROGRESS;
		}
		if (!input || !input->known || partition->offset <= input->committed)
			return ERR_NONE;
		return ERR_ILLEGAL_GENERATION;
	}

	struct held_partition *held =
	    held_partition_get(gate->held_commits, member, topic, partition->index, now);
	if (!held)
		return ERR_UNKNOWN_TOPIC_OR_PARTITION;
	restart_trace_below(gate->held_commits, held, partition->offset, now);
	held_partition_hold(held, partition->offset, partition->metadata, gate->config->delay, now);
	if (member->kind == MEMBER_MANUAL && input)
		held_commits_make_due(gate, input, now);
	return ERR_NONE;
}

static void refuse(struct gate *gate, const struct member *member,
                   const struct offset_commit_request *commit, msec now)
{
	if (member->kind == MEMBER_MANUAL)
		gate->ops->report(
		    gate->self, LOG_WARNING,
		    "its commits are refused until it restarts from its committed offsets",
		    "a write was abandoned, and an app that assigns partitions by hand "
		    "cannot be made to read its input again");
	fallback_note_refusal(gate, commit, now);
	gate_close(gate, "a partition has not been rewound");
}

static int16_t hold(struct gate *gate, const struct task *task, msec now)
{
	const struct offset_commit_request *commit = task->commit;
	const struct member *member = members_find(&gate->members, task->member);

	if (!member || member->generation == NO_GENERATION)
		return ERR_ILLEGAL_GENERATION;
	if (gate->fallback.reason && fallback_shows_rewind(gate, commit, now))
		gate->held_commits->rewind_after = 0;
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			int16_t error = hold_offset(gate, member, commit->generation, topic->name,
			                            partition, now);

			if (error == ERR_ILLEGAL_GENERATION)
				refuse(gate, member, commit, now);
			if (error)
				return error;
		}
	}
	return ERR_NONE;
}

static void make_due(const struct gate *gate, struct held_partition *held, msec now)
{
	held_partition_make_due(held, now - gate->config->delay, now);
}

void held_commits_heartbeat(struct gate *gate, const struct member *member, msec now)
{
	EACH_HELD(held, gate->held_commits) {
		if (held->member == member)
			make_due(gate, held, now);
	}
}

void held_commits_make_due(struct gate *gate, const struct input *input, msec now)
{
	struct held_partition *held =
	    held_partition_find(gate->held_commits, span_of(input->tp.topic), input->tp.partition);

	if (held && held->member == input->owner)
		make_due(gate, held, now);
}

/* --- The trace --- */

struct tracing {
	struct gate *gate;
	struct held_partition *held;
	msec now;
};

static void trace_record(void *visitor, const struct record *record)
{
	const struct tracing *tracing = visitor;
	XXH128_hash_t id;
	bool has_id = id_extract(&tracing->gate->config->trace_id, record, 0, &id) == ID_FOUND;

	trace_partition_add(&tracing->gate->held_commits->trace, &tracing->held->traced,
	                    record->offset, has_id ? &id.low64 : NULL, tracing->now);
}

/* The record filter reorders the aborted transactions, and clients rely on the broker's order. */
static int64_t trace_records(struct tracing *tracing, struct fetched_partition fetched,
                             int64_t offset, size_t inflate_limit)
{
	struct record_filter filter = {.inflate_limit = inflate_limit,
	                               .visit = trace_record,
	                               .visitor = tracing,
	                               .offset = offset};
	size_t size = (size_t)MAX(fetched.aborted.count, 0) * sizeof(*fetched.aborted.items);

	fetched.aborted.items = size ? memcpy(xcalloc(1, size), fetched.aborted.items, size) : NULL;
	record_filter_run(&filter, &fetched, NULL);
	free(fetched.aborted.items);
	return filter.offset;
}

void held_commits_delivered(struct gate *gate, struct span topic,
                            const struct fetched_partition *fetched, int64_t offset,
                            size_t inflate_limit, msec now)
{
	struct held_commits *held_commits = gate->held_commits;
	const struct input *input = assignment_find(&gate->assignment, topic, fetched->index);
	bool is_owned = input && input->owner;
	struct held_partition *held =
	    is_owned ? held_partition_get(held_commits, input->owner, topic, fetched->index, now)
	             : held_partition_find(held_commits, topic, fetched->index);

	if (!held || offset < 0 || (is_owned && !input_has_rewind_offset(input)))
		return;
	restart_trace_below(held_commits, held, offset, now);
	/* Records that come again get second outputs, which would count for others of their IDs. */
	if (held->traced.begun && offset < held->traced.next)
		trace_distrust(&held_commits->trace, now);
	trace_partition_resume(&held_commits->trace, &held->traced, offset,
	                       is_owned ? input->committed : OFFSET_NONE);

	int64_t end = trace_records(&(struct tracing){.gate = gate, .held = held, .now = now},
	                            *fetched, offset, inflate_limit);
	held->traced.next = MAX(held->traced.next, end);
	gate->ops->wake(gate->self);
}

void held_commits_outputs_arrived(struct gate *gate, int64_t connection, msec now)
{
	trace_note_connection(&gate->held_commits->trace, connection, now);
}

void held_commits_outputs_stored(struct gate *gate, struct span topic, const uint64_t *ids,
                                 int32_t count, msec arrived)
{
	const name_list *outputs = &gate->config->outputs;

	for (int index = 0; index < outputs->count; index++) {
		for (int32_t i = 0; i < count && span_equal(topic, span_of(outputs->items[index]));
		     i++)
			trace_output(&gate->held_commits->trace, ids[i], index, arrived);
	}
}

/* --- Releasing --- */

static bool awaits_writes(const struct held_commits *held_commits)
{
	EACH_HELD(held, held_commits) {
		if (held->due)
			return true;
	}
	return false;
}

/*
 * The app was told to retry the write, and may have given up. Only a rewind brings its input back.
 */
static void demand_rewind(struct gate *gate, msec now)
{
	gate->ops->report(gate->self, LOG_WARNING,
	                  "held commits are dropped, and the app has to rewind",
	                  "a write was abandoned");
	for (const struct member *member = gate->members.first; member; member = member->next)
		held_commits_forget(gate, member, true, now);
	held_commits_require_rewind(gate->held_commits, now);
	gate_close(gate, "a write was abandoned");
}

static void note_abandoned(struct gate *gate, msec abandoned_at, msec now)
{
	if (abandoned_at > gate->held_commits->abandoned_at)
		demand_rewind(gate, now);
	gate->held_commits->abandoned_at = MAX(gate->held_commits->abandoned_at, abandoned_at);
}

bool held_commits_check_abandoned(struct gate *gate, msec now)
{
	note_abandoned(gate, gate->ops->open_writes(gate->self).abandoned_at, now);
	return gate->held_commits->rewind_after;
}

static void check_writes(struct gate *gate, msec now)
{
	struct held_commits *held_commits = gate->held_commits;
	struct open_writes writes = gate->ops->open_writes(gate->self);

	note_abandoned(gate, writes.abandoned_at, now);
	EACH_HELD(held, held_commits) {
		if (held->due && held->writes_until < writes.oldest)
			held_commits->without_outputs += trace_partition_cover(
			    &held_commits->trace, &held->traced, held_partition_free_due(held));
	}
}

static void report_filtered(struct gate *gate, msec now)
{
	struct held_commits *held_commits = gate->held_commits;
	char what[96];

	if (held_commits->without_outputs == 0 || now < held_commits->next_report)
		return;
	snprintf(what, sizeof(what), "%zu inputs without outputs are committed",
	         held_commits->without_outputs);
	gate->ops->report(gate->self, LOG_INFO, what,
	                  "commit.delay has passed, so they count as filtered");
	held_commits->without_outputs = 0;
	held_commits->next_report = now + MINUTE;
}

bool held_commits_release(struct gate *gate, struct offset_commit_request *request,
                          struct arena *arena)
{
	const struct member *member = NULL;

	EACH_HELD(held, gate->held_commits) {
		if (!held_partition_can_release(held) || (member && held->member != member))
			continue;
		member = held->member;
		held->sent = held->ready;
		commit_add(request, member, &held->tp, held->ready,
		           span_of(held->ready_metadata ? held->ready_metadata : ""),
		           HASH_COUNT(gate->held_commits->partitions), arena);
	}
	return member;
}

static bool is_transient(int16_t error)
{
	return error == ERR_REBALANCE_IN_PROGRESS || error == ERR_REQUEST_TIMED_OUT ||
	       error == ERR_COORDINATOR_NOT_AVAILABLE || error == ERR_STALE_MEMBER_EPOCH;
}

static void note_committed(struct gate *gate, const struct held_partition *held)
{
	struct input *input = input_of(gate, held);

	if (!input)
		return;
	input->committed = held->sent;
	input->is_initial = false;
}

/* A commit that the coordinator refuses for good is not retried. The next release replaces it. */
int16_t held_commits_released(struct gate *gate, const struct offset_commit_response *response,
                              msec now)
{
	int16_t error = commit_error(response);

	gate->held_commits->released_at = now;
	EACH_HELD(held, gate->held_commits) {
		if (held->sent >= 0 && !is_transient(error))
			held->released = held->sent;
		if (held->sent >= 0 && !error)
			note_committed(gate, held);
		held->sent = OFFSET_NONE;
	}
	return error;
}

/* --- Departures and steps --- */

void held_commits_depart(struct gate *gate, struct task *task, struct span member,
                         enum departure departure, msec now)
{
	const struct member *departing = members_find(&gate->members, member);

	task->member = member;
	task->departure = departure;
	task->arrived = now;
	gate_enqueue(gate, task);
	EACH_HELD(held, gate->held_commits) {
		if (held->member == departing && departure == DEPARTURE_LEAVE &&
		    gate->config->on_leave)
			held_partition_make_all_due(held, now);
	}
}

void held_commits_warn_of_standstill(struct gate *gate, const struct member *member)
{
	bool drops = false, released = false;

	EACH_HELD(held, gate->held_commits) {
		drops |= held->member == member && held->offsets;
		released |= held->member == member && held->released >= 0;
	}
	if (drops && !released && member->kind == MEMBER_MANUAL)
		gate->ops->report(
		    gate->self, LOG_WARNING, "its offsets stand still",
		    "a client that assigns partitions by hand stopped before commit.delay "
		    "had released any of its commits; reset offsets on the brokers directly");
	else if (drops && !released)
		gate->ops->report(gate->self, LOG_WARNING, "its offsets stand still",
		                  gate->config->commit == COMMIT_TRACE
		                      ? "a member left before any of its inputs had all their "
		                        "outputs; check trace.id"
		                      : "a member left before commit.delay had released any of its "
		                        "commits; for a "
		                        "short job, use commit = trace or commit.on.leave = true");
}

static bool is_given_up(const struct gate *gate, const struct task *task,
                        const struct held_partition *held)
{
	const struct input *input =
	    assignment_find(&gate->assignment, span_of(held->tp.topic), held->tp.partition);

	return task->departure != DEPARTURE_REVOKE || (input && input->is_revoked);
}

static bool may_depart(struct gate *gate, const struct task *task, msec now)
{
	const struct member *member = members_find(&gate->members, task->member);
	bool leaving = task->departure == DEPARTURE_LEAVE;

	EACH_HELD(held, gate->held_commits) {
		if (held->member == member && is_given_up(gate, task, held) &&
		    (held_partition_can_release(held) || (held->due && leaving)) &&
		    now < task->arrived + DEPARTURE_WAIT)
			return false;
	}
	if (leaving)
		held_commits_warn_of_standstill(gate, member);
	if (task->departure == DEPARTURE_REVOKE)
		epochs_end_revocation(gate, member, now);
	else
		held_commits_forget(gate, member, !leaving, now);
	return true;
}

static void follow_traces(struct held_commits *held_commits)
{
	EACH_HELD(held, held_commits)
		held_partition_advance(
		    held, trace_partition_frontier(&held_commits->trace, &held->traced));
}

/* Held back, a seek to an earlier offset would be undone by a crash, and its records skipped. */
static void free_seeks_back(struct gate *gate)
{
	EACH_HELD(held, gate->held_commits) {
		const struct input *input = held->ready < 0 ? input_of(gate, held) : NULL;

		if (input)
			held_partition_go_back(held, input->committed);
	}
}

msec held_commits_step(struct gate *gate, msec now)
{
	struct held_commits *held_commits = gate->held_commits;
	struct task *task, *next;
	bool can_release = false;

	DL_FOREACH_SAFE(gate->tasks, task, next) {
		if (task->commit)
			gate_finish(gate, task, hold(gate, task, now));
	}
	if (awaits_writes(held_commits))
		check_writes(gate, now);
	free_seeks_back(gate);
	follow_traces(held_commits);
	report_filtered(gate, now);
	DL_FOREACH_SAFE(gate->tasks, task, next) {
		if (!task->is_output && may_depart(gate, task, now))
			gate_finish(gate, task, ERR_NONE);
	}
	EACH_HELD(held, held_commits)
		can_release |= held_partition_can_release(held);

	msec due = gate_send_request(
	    gate, gate->tasks || now >= held_commits->released_at + RELEASE_INTERVAL, now);
	return gate->tasks || can_release || awaits_writes(held_commits) ? now + WRITES_POLL : due;
}
