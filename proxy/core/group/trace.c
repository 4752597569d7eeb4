#include "proxy/core/group/trace.h"

#include <utlist.h>

#include "proxy/base/memory.h"
#include "proxy/base/table.h"

/* The inputs that share an ID. The group leaves the table once all their outputs have come. */
struct trace_id_group {
	uint64_t id;
	int32_t inputs;
	bool complete;
	msec since;
	UT_hash_handle hh;
	int32_t outputs[]; /* by topic */
};

struct trace_input {
	int64_t offset;
	struct trace_id_group *id_group; /* NULL if it has no ID */
	bool is_gap;                     /* it stands for any number of records, up to `offset` */

	struct trace_input *prev, *next;
};

/* Each input is charged for an ID group of its own, whether it gets one or not. */
static size_t input_size(const struct trace *trace)
{
	return sizeof(struct trace_input) + sizeof(struct trace_id_group) +
	       (size_t)trace->outputs * sizeof(int32_t);
}

static struct trace_id_group *id_group_find(const struct trace *trace, uint64_t id)
{
	struct trace_id_group *id_group;

	HASH_FIND(hh, trace->id_groups, &id, sizeof(id), id_group);
	return id_group;
}

static struct trace_id_group *id_group_join(struct trace *trace, uint64_t id, msec now)
{
	struct trace_id_group *id_group = id_group_find(trace, id);

	if (!id_group) {
		id_group = xcalloc(1, sizeof(*id_group) + (size_t)trace->outputs * sizeof(int32_t));
		id_group->id = id;
		id_group->since = now;
		HASH_ADD(hh, trace->id_groups, id, sizeof(id_group->id), id_group);
	}
	trace->has_shared_ids |= ++id_group->inputs > 1;
	return id_group;
}

static void complete_if_whole(struct trace *trace, struct trace_id_group *id_group)
{
	for (int topic = 0; topic < trace->outputs; topic++) {
		if (id_group->outputs[topic] < id_group->inputs)
			return;
	}
	id_group->complete = true;
	HASH_DEL(trace->id_groups, id_group);
}

/* Any of the outputs may have been this input's, so one is taken off each topic's count. */
static void id_group_leave(struct trace *trace, struct trace_id_group *id_group)
{
	id_group->inputs--;
	for (int topic = 0; topic < trace->outputs; topic++)
		id_group->outputs[topic] = MAX(id_group->outputs[topic] - 1, 0);
	if (!id_group->complete)
		complete_if_whole(trace, id_group);
	if (id_group->inputs == 0)
		free(id_group);
}

/* While the trace has a gap, no output counts: it may belong to a record in the gap. */
void trace_output(struct trace *trace, uint64_t id, int topic, msec arrived)
{
	struct trace_id_group *id_group = id_group_find(trace, id);

	if (!id_group || trace->gaps > 0 || arrived < MAX(id_group->since, trace->trusted_from) ||
	    id_group->outputs[topic] == id_group->inputs)
		return;
	id_group->outputs[topic]++;
	complete_if_whole(trace, id_group);
}

static struct trace_input *add_input(struct trace *trace, struct trace_partition *traced,
                                     int64_t offset)
{
	struct trace_input *input = xcalloc(1, sizeof(*input));

	input->offset = offset;
	DL_APPEND(traced->inputs, input);
	trace->count++;
	memory_charge(POOL_TABLES, input_size(trace));
	return input;
}

static void add_gap(struct trace *trace, struct trace_partition *traced, int64_t last_offset)
{
	bool ends_in_gap = traced->inputs && traced->inputs->prev->is_gap;
	struct trace_input *last =
	    ends_in_gap ? traced->inputs->prev : add_input(trace, traced, last_offset);

	trace->gaps += !last->is_gap;
	last->is_gap = true;
	last->offset = last_offset;
}

void trace_distrust(struct trace *trace, msec now)
{
	trace->trusted_from = now + trace->work_lasts;
}

/* A retry after a lost answer may be written again, and would count for another input of its ID. */
void trace_note_connection(struct trace *trace, int64_t connection, msec now)
{
	if (trace->has_shared_ids && trace->newest_connection &&
	    connection > trace->newest_connection)
		trace_distrust(trace, now);
	trace->newest_connection = MAX(trace->newest_connection, connection);
}

void trace_partition_resume(struct trace *trace, struct trace_partition *traced, int64_t offset,
                            int64_t committed)
{
	if (!traced->begun)
		*traced = (struct trace_partition){
		    .begun = true, .done_to = -1, .next = MIN(committed, offset)};
	if (offset > traced->next)
		add_gap(trace, traced, offset - 1);
	traced->next = MAX(traced->next, offset);
}

void trace_partition_add(struct trace *trace, struct trace_partition *traced, int64_t offset,
                         const uint64_t *id, msec now)
{
	if (offset < traced->next || offset == INT64_MAX)
		return;
	traced->next = offset + 1;
	if (trace->count >= TRACED_INPUTS_MAX || !memory_has_room(POOL_TABLES, input_size(trace))) {
		add_gap(trace, traced, offset);
		trace_distrust(trace, now);
		return;
	}

	add_input(trace, traced, offset)->id_group = id ? id_group_join(trace, *id, now) : NULL;
}

static bool is_complete(const struct trace_input *input)
{
	return input->id_group && input->id_group->complete;
}

static void drop_first(struct trace *trace, struct trace_partition *traced)
{
	struct trace_input *input = traced->inputs;

	DL_DELETE(traced->inputs, input);
	if (input->id_group)
		id_group_leave(trace, input->id_group);
	traced->done_to = input->offset + 1;
	trace->count--;
	trace->gaps -= input->is_gap;
	memory_refund(POOL_TABLES, input_size(trace));
	free(input);
}

int64_t trace_partition_frontier(struct trace *trace, struct trace_partition *traced)
{
	if (!traced->begun)
		return -1;
	while (traced->inputs && is_complete(traced->inputs))
		drop_first(trace, traced);
	if (!traced->inputs)
		return traced->next;
	return traced->inputs->is_gap ? traced->done_to : traced->inputs->offset;
}

size_t trace_partition_cover(struct trace *trace, struct trace_partition *traced, int64_t offset)
{
	size_t without_outputs = 0;

	while (traced->inputs && traced->inputs->offset < offset) {
		without_outputs += !traced->inputs->is_gap && !is_complete(traced->inputs);
		drop_first(trace, traced);
	}
	return without_outputs;
}

bool trace_partition_clear(struct trace *trace, struct trace_partition *traced, msec now)
{
	bool unfinished = false;

	while (traced->inputs) {
		unfinished |= !is_complete(traced->inputs);
		drop_first(trace, traced);
	}
	if (unfinished)
		trace->trusted_from = MAX(trace->trusted_from, now + 1);
	traced->begun = false;
	return unfinished;
}
