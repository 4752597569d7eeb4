#include "proxy/core/group/trace.h"

#include <utlist.h>

#include "proxy/base/memory.h"
#include "proxy/base/table.h"

/* The inputs that share an ID. It leaves the table once it is complete. */
struct bundle {
	uint64_t id;
	int32_t inputs;
	bool complete;
	msec since;
	UT_hash_handle hh;
	int32_t outputs[]; /* by topic */
};

struct footstep {
	int64_t offset;
	struct bundle *bundle; /* NULL if it has no ID */
	bool is_gap;           /* it stands for any number of records, up to `offset` */

	struct footstep *prev, *next;
};

/* An input pays for a bundle of its own, whether it gets one or not. */
static size_t step_size(const struct trace *trace)
{
	return sizeof(struct footstep) + sizeof(struct bundle) +
	       (size_t)trace->outputs * sizeof(int32_t);
}

static struct bundle *bundle_find(const struct trace *trace, uint64_t id)
{
	struct bundle *bundle;

	HASH_FIND(hh, trace->bundles, &id, sizeof(id), bundle);
	return bundle;
}

static struct bundle *bundle_join(struct trace *trace, uint64_t id, msec now)
{
	struct bundle *bundle = bundle_find(trace, id);

	if (!bundle) {
		bundle = xcalloc(1, sizeof(*bundle) + (size_t)trace->outputs * sizeof(int32_t));
		bundle->id = id;
		bundle->since = now;
		HASH_ADD(hh, trace->bundles, id, sizeof(bundle->id), bundle);
	}
	bundle->inputs++;
	return bundle;
}

static void complete_if_whole(struct trace *trace, struct bundle *bundle)
{
	for (int topic = 0; topic < trace->outputs; topic++) {
		if (bundle->outputs[topic] < bundle->inputs)
			return;
	}
	bundle->complete = true;
	HASH_DEL(trace->bundles, bundle);
}

/* Any of the outputs may have been this input's, so it takes one with it. */
static void bundle_leave(struct trace *trace, struct bundle *bundle)
{
	bundle->inputs--;
	for (int topic = 0; topic < trace->outputs; topic++)
		bundle->outputs[topic] = MAX(bundle->outputs[topic] - 1, 0);
	if (!bundle->complete)
		complete_if_whole(trace, bundle);
	if (bundle->inputs == 0)
		free(bundle);
}

/* While there is a gap, any output may be that of a record in it, however long it was prefetched.
 */
void trace_output(struct trace *trace, uint64_t id, int topic, msec arrived)
{
	struct bundle *bundle = bundle_find(trace, id);

	if (!bundle || trace->gaps > 0 || arrived < MAX(bundle->since, trace->trusted_from) ||
	    bundle->outputs[topic] == bundle->inputs)
		return;
	bundle->outputs[topic]++;
	complete_if_whole(trace, bundle);
}

static struct footstep *add_step(struct trace *trace, struct trail *trail, int64_t offset)
{
	struct footstep *step = xcalloc(1, sizeof(*step));

	step->offset = offset;
	DL_APPEND(trail->steps, step);
	trace->count++;
	memory_charge(POOL_TABLES, step_size(trace));
	return step;
}

static void add_gap(struct trace *trace, struct trail *trail, int64_t last_offset)
{
	bool ends_in_gap = trail->steps && trail->steps->prev->is_gap;
	struct footstep *last =
	    ends_in_gap ? trail->steps->prev : add_step(trace, trail, last_offset);

	trace->gaps += !last->is_gap;
	last->is_gap = true;
	last->offset = last_offset;
}

void trace_distrust(struct trace *trace, msec now)
{
	trace->trusted_from = now + trace->work_lasts;
}

void trail_resume(struct trace *trace, struct trail *trail, int64_t offset, int64_t committed)
{
	if (!trail->begun)
		*trail =
		    (struct trail){.begun = true, .done_to = -1, .next = MIN(committed, offset)};
	if (offset > trail->next)
		add_gap(trace, trail, offset - 1);
	trail->next = MAX(trail->next, offset);
}

void trail_add(struct trace *trace, struct trail *trail, int64_t offset, const uint64_t *id,
               msec now)
{
	if (offset < trail->next || offset == INT64_MAX)
		return;
	trail->next = offset + 1;
	if (trace->count >= TRACED_INPUTS_MAX || !memory_has_room(POOL_TABLES, step_size(trace))) {
		add_gap(trace, trail, offset);
		trace_distrust(trace, now);
		return;
	}

	add_step(trace, trail, offset)->bundle = id ? bundle_join(trace, *id, now) : NULL;
}

static bool is_complete(const struct footstep *step)
{
	return step->bundle && step->bundle->complete;
}

static void drop_first(struct trace *trace, struct trail *trail)
{
	struct footstep *step = trail->steps;

	DL_DELETE(trail->steps, step);
	if (step->bundle)
		bundle_leave(trace, step->bundle);
	trail->done_to = step->offset + 1;
	trace->count--;
	trace->gaps -= step->is_gap;
	memory_refund(POOL_TABLES, step_size(trace));
	free(step);
}

int64_t trail_frontier(struct trace *trace, struct trail *trail)
{
	if (!trail->begun)
		return -1;
	while (trail->steps && is_complete(trail->steps))
		drop_first(trace, trail);
	if (!trail->steps)
		return trail->next;
	return trail->steps->is_gap ? trail->done_to : trail->steps->offset;
}

size_t trail_cover(struct trace *trace, struct trail *trail, int64_t offset)
{
	size_t without_outputs = 0;

	while (trail->steps && trail->steps->offset < offset) {
		without_outputs += !trail->steps->is_gap && !is_complete(trail->steps);
		drop_first(trace, trail);
	}
	return without_outputs;
}

bool trail_clear(struct trace *trace, struct trail *trail, msec now)
{
	bool unfinished = false;

	while (trail->steps) {
		unfinished |= !is_complete(trail->steps);
		drop_first(trace, trail);
	}
	if (unfinished)
		trace->trusted_from = MAX(trace->trusted_from, now + 1);
	trail->begun = false;
	return unfinished;
}
