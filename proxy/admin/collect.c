#include "proxy/admin/collect.h"

#define SNAPSHOT_TIMEOUT SECOND

static void conclude(void *argument)
{
	struct collection *collection = argument;

	counters_reset(&collection->total);
	collection->busy = collection->awaited = 0;
	EACH(report, collection->reports) {
		if (report->snapshot)
			counters_add(&collection->total, &report->snapshot->counters);
		collection->busy += report->requested;
		report->awaited = false;
	}
	collection->done(collection->owner);
}

static void on_snapshot(void *argument)
{
	struct worker_report *report = argument;
	struct collection *collection = report->collection;

	snapshot_free(report->snapshot);
	report->snapshot = report->fresh;
	if (report->awaited && --collection->awaited == 0)
		timer_fire_now(&collection->deadline);
	report->requested = report->awaited = false;
}

/* On the worker's thread. */
static void take_snapshot(void *argument)
{
	struct worker_report *report = argument;

	report->fresh = worker_snapshot(report->worker, report->list_clients);
	loop_post(report->collection->loop, on_snapshot, report);
}

/* A worker that still owes an earlier snapshot gets no new request, and is not waited for. */
void collect_begin(struct collection *collection, bool list_clients)
{
	EACH(report, collection->reports) {
		if (report->requested || !report->worker->started)
			continue;
		report->requested = report->awaited = true;
		report->list_clients = list_clients;
		collection->awaited++;
		loop_post(&report->worker->loop, take_snapshot, report);
	}
	timer_set(&collection->deadline,
	          clock_now() + (collection->awaited > 0 ? SNAPSHOT_TIMEOUT : 0));
}

void collect_init(struct collection *collection, struct proxy *proxy, struct loop *loop,
                  void (*done)(void *owner), void *owner)
{
	*collection = (struct collection){.loop = loop, .done = done, .owner = owner};
	collection->reports.items =
	    xcalloc((size_t)proxy->workers.count, sizeof(struct worker_report));
	EACH(worker, proxy->workers)
		collection->reports.items[collection->reports.count++] =
		    (struct worker_report){.collection = collection, .worker = worker};
	timer_init(&collection->deadline, loop, conclude, collection);
}

void collect_free(struct collection *collection)
{
	EACH(report, collection->reports)
		snapshot_free(report->snapshot);
	free(collection->reports.items);
	timer_free(&collection->deadline);
	counters_free(&collection->total);
}
