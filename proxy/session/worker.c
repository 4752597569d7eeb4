#include "proxy/session/worker.h"

#include "proxy/base/log.h"
#include "proxy/cluster/coordinator.h"
#include "proxy/cluster/topology.h"
#include "proxy/session/session.h"

struct worker *crew_home(const struct crew *crew, struct span name)
{
	if (crew->config->has_links)
		name.len -= client_name_id(name).len;
	return &crew->workers.items[XXH3_64bits(name.data, name.len) % (size_t)crew->workers.count];
}

static void on_topology_news(void *owner, const char *error)
{
	struct worker *worker = owner;

	if (error)
		log_warning("cannot ask who leads a partition: %s", error);
	else
		depot_nudge(&worker->depot);
}

/* A session that is moving belongs to no worker, so all wait until the last one has closed. */
static void check_drained(void *argument)
{
	struct worker *worker = argument;

	worker->drained = worker->crew->connections == 0 && !depot_busy(&worker->depot) &&
	                  !gatehouse_busy(&worker->gatehouse);
	if (!worker->drained)
		alarm_set(&worker->drain_check, clock_now() + DRAIN_POLL);
}

static void on_transactor_connected(struct gatehouse *house, int fd, int32_t broker)
{
	session_accept(CONTAINER_OF(house, struct worker, gatehouse),
	               &(struct arrival){fd, .broker = broker});
}

bool worker_init(struct worker *worker, struct crew *crew, struct reason *why)
{
	worker->crew = crew;
	if (!loop_init(&worker->loop, crew->config->proxy.resolv_conf, why))
		return false;
	worker->upstream = (struct upstream){&worker->loop, crew->config, crew->principal};
	worker->upstream.topology = topology_new(&worker->upstream, on_topology_news, worker);
	depot_init(&worker->depot, &worker->upstream, crew->journal);
	worker->gatehouse =
	    (struct gatehouse){&worker->upstream, crew->instance.id, on_transactor_connected};
	alarm_init(&worker->drain_check, &worker->loop, check_drained, worker);
	return true;
}

static void *run(void *argument)
{
	struct worker *worker = argument;

	loop_run(&worker->loop);
	return NULL;
}

void worker_start(struct worker *worker)
{
	must(pthread_create(&worker->thread, NULL, run, worker) == 0 ? worker : NULL);
	pthread_setname_np(worker->thread, "oncegate-worker");
}

static void on_drain(void *argument)
{
	struct worker *worker = argument;
	msec timeout = worker->crew->config->proxy.drain_timeout;

	/* Links give up on their commits early enough to end their transactions. */
	gatehouse_drain(&worker->gatehouse, clock_now() + timeout - MIN(timeout / 4, 5 * SECOND));
	alarm_kick(&worker->drain_check);
	for (struct session *session = worker->sessions; session; session = session->next)
		session_kick(session);
}

void worker_drain(struct worker *worker)
{
	worker->draining = true;
	loop_post(&worker->loop, on_drain, worker);
}

static void on_stop(void *argument)
{
	struct worker *worker = argument;

	worker->stopped = true;
	loop_stop(&worker->loop);
}

void worker_stop(struct worker *worker)
{
	loop_post(&worker->loop, on_stop, worker);
	pthread_join(worker->thread, NULL);
}

void worker_free(struct worker *worker)
{
	worker->stopped = true;
	loop_deliver(&worker->loop);
	while (worker->sessions)
		session_free(worker->sessions);
	depot_free(&worker->depot);
	gatehouse_free(&worker->gatehouse);
	alarm_free(&worker->drain_check);
	coordinators_free(&worker->upstream);
	topology_free(worker->upstream.topology);
	loop_free(&worker->loop);
}
