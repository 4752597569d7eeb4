#include "proxy/core/audit/runs.h"

#include <stdlib.h>

void runs_init(struct runs *runs, size_t memory, const struct sightings *contents,
               struct findings *findings)
{
	size_t capacity = MAX(memory / sizeof(*runs->queue), 1);

	*runs = (struct runs){.contents = contents,
	                      .findings = findings,
	                      .queue = xcalloc(capacity, sizeof(*runs->queue)),
	                      .capacity = capacity};
}

void runs_free(struct runs *runs)
{
	free(runs->queue);
}

bool runs_accept_witness(enum copy_kind kind, const struct sighting *content)
{
	return !content->is_recurring && !(kind == COPY_RETRY && content->is_varied);
}

/*
 * A client that keeps getting error 20 can store a batch hundreds of times. Heartbeats whose app
 * sets one fixed timestamp look alike, but come alone or in a topic whose time stands still.
 */
static bool may_repeat_often(const struct runs *runs, const struct run *run)
{
	const struct timeline *timeline = &runs->findings->timeline;

	return run->copies.count > 1 && timeline->first < timeline->last;
}

static bool vouches(const struct runs *runs, const struct run *run, uint64_t witness)
{
	const struct sighting *content = sightings_find(runs->contents, witness);

	return !content || (runs_accept_witness(run->kind, content) &&
	                    (content->copies <= COPIES_MAX || may_repeat_often(runs, run)));
}

static enum copy_kind verdict_on(const struct runs *runs, const struct run *run)
{
	if (!run->has_witness ||
	    !(vouches(runs, run, run->witnesses[0]) || vouches(runs, run, run->witnesses[1])))
		return COPY_RECURRING;
	if (run->kind == COPY_RETRY && !run->has_fine_timestamp &&
	    findings_have_coarse_clock(runs->findings))
		return COPY_SAME_SECOND;
	return run->kind;
}

static void settle(struct runs *runs, const struct run *run)
{
	enum copy_kind kind = verdict_on(runs, run);

	findings_add(runs->findings, kind, &run->copies);
	if (kind != COPY_RETRY && run->has_same_timestamps)
		runs->findings->lookalikes += run->copies.count;
	if (kind < COPY_REPLAYED && run->has_producer_id)
		runs->findings->copies_with_id += run->copies.count;
}

static void settle_oldest(struct runs *runs)
{
	settle(runs, &runs->queue[runs->first]);
	runs->first = (runs->first + 1) % runs->capacity;
	runs->count--;
}

void runs_add(struct runs *runs, const struct run *run)
{
	if (!run->has_witness) {
		settle(runs, run);
		return;
	}
	if (runs->count == runs->capacity)
		settle_oldest(runs);
	runs->queue[(runs->first + runs->count++) % runs->capacity] = *run;
}

void runs_settle(struct runs *runs, int64_t before)
{
	while (runs->count > 0 && runs->queue[runs->first].position < before)
		settle_oldest(runs);
}
