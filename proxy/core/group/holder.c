#include "proxy/core/group/holder.h"

#include <stdio.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/fetch/record_filter.h"
#include "proxy/core/group/berth.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/halves.h"
#include "proxy/core/ids/id_extract.h"

#define WRITES_POLL ((msec)50)
/* A trace can move with every output, and the coordinator need not hear of each. */
#define RELEASE_INTERVAL ((msec)200)
#define DEPARTURE_WAIT (10 * SECOND)

#define EACH_BERTH(each, holder)                                                                   \
	for (struct berth *each = (holder)->berths; each; each = each->hh.next) /* NOLINT */

struct holder {
	struct berth *berths;
	struct trace trace;
	msec released_at;
	msec abandoned_at; /* the last abandoned write that has been acted on */
	msec rewind_after; /* when outputs were last abandoned or aborted; 0 if never */
	size_t without_outputs;
	msec next_report;
};

struct holder *holder_new(const struct group_config *config)
{
	struct holder *holder = xcalloc(1, sizeof(*holder));

	holder->trace = (struct trace){config->outputs.count, config->delay};
	return holder;
}

/* Returns whether an input of it was not done. */
static bool drop_berth(struct holder *holder, struct berth *berth, msec now)
{
	bool unfinished = trail_clear(&holder->trace, &berth->trail, now);

	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(holder->berths, berth);
	berth_free(berth);
	return unfinished;
}

void holder_free(struct holder *holder)
{
	while (holder && holder->berths)
		drop_berth(holder, holder->berths, 0);
	free(holder);
}

msec holder_held_since(const struct holder *holder)
{
	msec since = NEVER;

	EACH_BERTH(berth, holder)
		since = MIN(since, berth_held_since(berth));
	return since;
}

void holder_forget(struct gate *gate, const struct member *member, bool lives_on, msec now)
{
	struct berth *berth, *next;

	HASH_ITER(hh, gate->holder->berths, berth, next) {
		if (berth->member == member && drop_berth(gate->holder, berth, now) && lives_on)
			trace_distrust(&gate->holder->trace, now);
	}
}

void holder_meet_stranger(struct gate *gate, const struct member *member, msec now)
{
	holder_forget(gate, member, true, now);
	trace_distrust(&gate->holder->trace, now);
}

static struct berth *berth_find(const struct holder *holder, struct span topic, int32_t partition)
{
	struct berth *berth = NULL;
	struct topic_partition tp;

	if (topic_partition_make(&tp, topic, partition))
		HASH_FIND(hh, holder->berths, &tp, topic_partition_size(&tp), berth);
	return berth;
}

/* NULL if the name is too long, or there are too many. */
static struct berth *berth_get(struct holder *holder, const struct member *member,
                               struct span topic, int32_t partition, msec now)
{
	struct berth *berth = berth_find(holder, topic, partition);
	struct topic_partition tp;

	if (berth && berth->member == member)
		return berth;
	if (berth)
		drop_berth(holder, berth, now);
	if (HASH_COUNT(holder->berths) >= INPUTS_MAX ||
	    !topic_partition_make(&tp, topic, partition))
		return NULL;
	berth = berth_new(member, &tp);
	HASH_ADD(hh, holder->berths, tp, topic_partition_size(&tp), berth);
	return berth;
}

/* --- Holding --- */

void holder_require_rewind(struct holder *holder, msec now)
{
	holder->rewind_after = now;
}

/* Whether the offset may lie past an input whose output was abandoned or aborted. */
static bool is_suspect(const struct holder *holder, struct input *input)
{
	if (input && input->rewound)
		input->rewound_after = holder->rewind_after;
	return holder->rewind_after > (input ? input->rewound_after : 0);
}

static int16_t hold_offset(struct gate *gate, const struct member *member, struct span topic,
                           const struct commit_partition *partition, msec now)
{
	struct input *input = inputs_find(&gate->inputs, topic, partition->index);

	if (partition->metadata.len > COMMIT_METADATA_MAX)
		return ERR_OFFSET_METADATA_TOO_LARGE;
	/* A member that is on its way out must not displace the one that has taken over. */
	if (partition->offset < 0 || (input && input->owner && input->owner != member))
		return ERR_NONE;
	if (is_suspect(gate->holder, input)) {
		/* An app that commits by hand would not repeat a commit that was dropped. */
		if (gate->fallback && input && input->owner && !input->known) {
			input->wanted = true;
			return ERR_COORDINATOR_LOAD_IN_PROGRESS;
		}
		if (!input || !input->known || partition->offset <= input->committed)
			return ERR_NONE;
		return ERR_ILLEGAL_GENERATION;
	}

	struct berth *berth = berth_get(gate->holder, member, topic, partition->index, now);
	if (!berth)
		return ERR_UNKNOWN_TOPIC_OR_PARTITION;
	berth_hold(berth, partition->offset, partition->metadata, gate->config->delay, now);
	return ERR_NONE;
}

static int16_t hold(struct gate *gate, const struct offset_commit_request *commit, msec now)
{
	const struct member *member = roster_find(&gate->roster, commit->member);

	if (!member || member->generation == NO_GENERATION)
		return ERR_ILLEGAL_GENERATION;
	if (gate->fallback && fallback_shows_rewind(gate, commit, now))
		gate->holder->rewind_after = 0;
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			int16_t error = hold_offset(gate, member, topic->name, partition, now);

			if (error == ERR_ILLEGAL_GENERATION) {
				fallback_note_refusal(gate, commit, now);
				gate_close(gate, "a partition has not been rewound");
			}
			if (error)
				return error;
		}
	}
	return ERR_NONE;
}

void holder_heartbeat(struct gate *gate, const struct member *member, msec now)
{
	EACH_BERTH(berth, gate->holder) {
		if (berth->member == member)
			berth_ripen(berth, now - gate->config->delay, now);
	}
}

/* --- The trace --- */

struct tracing {
	struct gate *gate;
	struct berth *berth;
	msec now;
};

static void trace_input(void *visitor, const struct record *record)
{
	const struct tracing *tracing = visitor;
	XXH128_hash_t id;
	bool has_id = id_extract(&tracing->gate->config->trace_id, record, 0, &id) == ID_FOUND;

	trail_add(&tracing->gate->holder->trace, &tracing->berth->trail, record->offset,
	          has_id ? &id.low64 : NULL, tracing->now);
}

/* The record filter reorders the aborted transactions, and clients rely on the broker's order. */
static int64_t trace_records(struct tracing *tracing, struct fetched_partition fetched,
                             int64_t offset, size_t inflate_limit)
{
	struct record_filter filter = {.inflate_limit = inflate_limit,
	                               .visit = trace_input,
	                               .visitor = tracing,
	                               .offset = offset};
	size_t size = (size_t)MAX(fetched.aborted.count, 0) * sizeof(*fetched.aborted.items);

	fetched.aborted.items = size ? memcpy(xcalloc(1, size), fetched.aborted.items, size) : NULL;
	record_filter_run(&filter, &fetched, NULL);
	free(fetched.aborted.items);
	return filter.offset;
}

void holder_delivered(struct gate *gate, struct span topic, const struct fetched_partition *fetched,
                      int64_t offset, size_t inflate_limit, msec now)
{
	struct holder *holder = gate->holder;
	const struct input *input = inputs_find(&gate->inputs, topic, fetched->index);
	bool is_owned = input && input->owner;
	struct berth *berth = is_owned ? berth_get(holder, input->owner, topic, fetched->index, now)
	                               : berth_find(holder, topic, fetched->index);

	if (!berth || offset < 0 || (is_owned && !input_is_anchored(input)))
		return;
	/* The app has gone back, and will write outputs a second time. */
	if (berth->trail.begun && offset < berth->asked) {
		trail_clear(&holder->trace, &berth->trail, now);
		trace_distrust(&holder->trace, now);
	}
	trail_resume(&holder->trace, &berth->trail, offset,
	             is_owned ? input->committed : OFFSET_NONE);

	int64_t end =
	    trace_records(&(struct tracing){gate, berth, now}, *fetched, offset, inflate_limit);
	berth->trail.next = MAX(berth->trail.next, end);
	gate->io->wake(gate->self);
}

void holder_outputs_stored(struct gate *gate, struct span topic, const uint64_t *ids, int32_t count,
                           msec arrived)
{
	const name_list *outputs = &gate->config->outputs;

	for (int index = 0; index < outputs->count; index++) {
		for (int32_t i = 0; i < count && span_equal(topic, span_of(outputs->items[index]));
		     i++)
			trace_output(&gate->holder->trace, ids[i], index, arrived);
	}
}

/* --- Releasing --- */

static bool awaits_writes(const struct holder *holder)
{
	EACH_BERTH(berth, holder) {
		if (berth->due)
			return true;
	}
	return false;
}

/* The app has been told to retry, and may have given up. Only a rewind brings its input back. */
static void demand_rewind(struct gate *gate, msec now)
{
	gate->io->report(gate->self, LOG_WARNING,
	                 "held commits are dropped, and the app has to rewind",
	                 "a write was abandoned");
	for (const struct member *member = gate->roster.members; member; member = member->next)
		holder_forget(gate, member, true, now);
	holder_require_rewind(gate->holder, now);
	gate_close(gate, "a write was abandoned");
}

static void check_writes(struct gate *gate, msec now)
{
	struct holder *holder = gate->holder;
	struct open_writes writes = gate->io->open_writes(gate->self);

	if (writes.abandoned_at > holder->abandoned_at)
		demand_rewind(gate, now);
	holder->abandoned_at = MAX(holder->abandoned_at, writes.abandoned_at);
	EACH_BERTH(berth, holder) {
		if (berth->due && berth->writes_until < writes.oldest)
			holder->without_outputs +=
			    trail_cover(&holder->trace, &berth->trail, berth_free_due(berth));
	}
}

static void report_filtered(struct gate *gate, msec now)
{
	struct holder *holder = gate->holder;
	char what[96];

	if (holder->without_outputs == 0 || now < holder->next_report)
		return;
	snprintf(what, sizeof(what), "%zu inputs without outputs are committed",
	         holder->without_outputs);
	gate->io->report(gate->self, LOG_INFO, what,
	                 "commit.delay has passed, so they count as filtered");
	holder->without_outputs = 0;
	holder->next_report = now + MINUTE;
}

bool holder_release(struct gate *gate, struct offset_commit_request *request, struct arena *arena)
{
	const struct member *member = NULL;

	EACH_BERTH(berth, gate->holder) {
		if (!berth_has_news(berth) || (member && berth->member != member))
			continue;
		member = berth->member;
		berth->sent = berth->ready;
		commit_add(request, member, &berth->tp, berth->ready,
		           span_of(berth->ready_metadata ? berth->ready_metadata : ""),
		           HASH_COUNT(gate->holder->berths), arena);
	}
	return member;
}

static bool may_pass(int16_t error)
{
	return error == ERR_REBALANCE_IN_PROGRESS || error == ERR_REQUEST_TIMED_OUT ||
	       error == ERR_COORDINATOR_NOT_AVAILABLE;
}

/* What the coordinator refuses for good is not tried again; the next release stands in for it. */
int16_t holder_released(struct gate *gate, const struct offset_commit_response *response, msec now)
{
	int16_t error = commit_error(response);

	gate->holder->released_at = now;
	EACH_BERTH(berth, gate->holder) {
		if (berth->sent >= 0 && !may_pass(error))
			berth->released = berth->sent;
		berth->sent = OFFSET_NONE;
	}
	return error;
}

/* --- Departures and steps --- */

void holder_depart(struct gate *gate, struct task *task, struct span member, bool leaving, msec now)
{
	const struct member *departing = roster_find(&gate->roster, member);

	task->member = member;
	task->leaving = leaving;
	task->arrived = now;
	DL_APPEND(gate->tasks, task);
	gate->io->wake(gate->self);
	EACH_BERTH(berth, gate->holder) {
		if (berth->member == departing && leaving && gate->config->on_leave)
			berth_ripen_all(berth, now);
	}
}

static void warn_if_stuck(struct gate *gate, const struct member *member)
{
	bool drops = false, released = false;

	EACH_BERTH(berth, gate->holder) {
		drops |= berth->member == member && berth->marks;
		released |= berth->member == member && berth->released >= 0;
	}
	if (drops && !released)
		gate->io->report(
		    gate->self, LOG_WARNING, "its offsets stand still",
		    "a member left before commit.delay had released any of its commits; for a "
		    "short job, use commit = trace or commit.on.leave = true");
}

static bool may_depart(struct gate *gate, const struct task *task, msec now)
{
	const struct member *member = roster_find(&gate->roster, task->member);

	EACH_BERTH(berth, gate->holder) {
		if (berth->member == member &&
		    (berth_has_news(berth) || (berth->due && task->leaving)) &&
		    now < task->arrived + DEPARTURE_WAIT)
			return false;
	}
	if (task->leaving)
		warn_if_stuck(gate, member);
	holder_forget(gate, member, !task->leaving, now);
	return true;
}

static void follow_trails(struct holder *holder)
{
	EACH_BERTH(berth, holder)
		berth_advance(berth, trail_frontier(&holder->trace, &berth->trail));
}

msec holder_step(struct gate *gate, msec now)
{
	struct holder *holder = gate->holder;
	struct task *task, *next;
	bool has_news = false;

	DL_FOREACH_SAFE(gate->tasks, task, next) {
		if (task->commit)
			gate_finish(gate, task, hold(gate, task->commit, now));
	}
	if (awaits_writes(holder))
		check_writes(gate, now);
	follow_trails(holder);
	report_filtered(gate, now);
	DL_FOREACH_SAFE(gate->tasks, task, next) {
		if (!task->is_output && may_depart(gate, task, now))
			gate_finish(gate, task, ERR_NONE);
	}
	EACH_BERTH(berth, holder)
		has_news |= berth_has_news(berth);

	msec due =
	    gate_ask(gate, gate->tasks || now >= holder->released_at + RELEASE_INTERVAL, now);
	return gate->tasks || has_news || awaits_writes(holder) ? now + WRITES_POLL : due;
}
