#include "proxy/admin/collect.h"

#define PATIENCE SECOND

static void conclude(void *argument)
{
	struct collection *collection = argument;

	counters_reset(&collection->total);
	collection->busy = collection->awaited = 0;
	EACH(worker_report, collection->worker_reports) {
		if (worker_report->snapshot)
			counters_add(&collection->total, &worker_report->snapshot->counters);
		collection->busy += worker_report->asked;
		worker_report->awaited = false;
	}
	collection->done(collection->owner);
}

static void on_answered(void *argument)
{
	struct worker_report *worker_report = argument;
	struct collection *collection = worker_report->collection;

	snapshot_free(worker_report->snapshot);
	worker_report->snapshot = worker_report->answer;
	if (worker_report->awaited && --collection->awaited == 0)
		timer_fire_now(&collection->deadline);
	worker_report->asked = worker_report->awaited = false;
}

/* On the worker's thread. */
static void answer(void *argument)
{
	struct worker_report *worker_report = argument;

	worker_report->answer = worker_snapshot(worker_report->worker, worker_report->list_clients);
	loop_post(worker_report->collection->loop, on_answered, worker_report);
}

/* One that is still asked from an earlier call is neither asked again nor waited for. */
void collect_begin(struct collection *collection, bool list_clients)
{
	EACH(worker_report, collection->worker_reports) {
		if (worker_report->asked || !worker_report->worker->started)
			continue;
		worker_report->asked = worker_report->awaited = true;
		worker_report->list_clients = list_clients;
		collection->awaited++;
		loop_post(&worker_report->worker->loop, answer, worker_report);
	}
	timer_set(&collection->deadline, clock_now() + (collection->awaited > 0 ? PATIENCE : 0));
}

void collect_init(struct collection *collection, struct proxy *proxy, struct loop *loop,
                  void (*done)(void *owner), void *owner)
{
	*collection = (struct collection){.loop = loop, .done = done, .owner = owner};
	collection->worker_reports.items =
	    xcalloc((size_t)proxy->workers.count, sizeof(struct worker_report));
	EACH(worker, proxy->workers)
		collection->worker_reports.items[collection->worker_reports.count++] =
		    (struct worker_report){collection, worker};
	timer_init(&collection->deadline, loop, conclude, collection);
	counters_init(&collection->total, proxy->config->groups.count);
}

void collect_free(struct collection *collection)
{
	EACH(worker_report, collection->worker_reports)
		snapshot_free(worker_report->snapshot);
	free(collection->worker_reports.items);
	timer_free(&collection->deadline);
	counters_free(&collection->total);
}
