#include "proxy/session/worker.h"

#include "proxy/auth/config_ref.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/session/accept.h"
#include "proxy/session/relay.h"
#include "proxy/session/session.h"

/* A session that is moving belongs to no worker, so all wait until the last one has closed. */
static void check_drained(void *argument)
{
	struct worker *worker = argument;
	bool drained = worker->proxy->connections == 0 && !worker->closing_relays;

	for (const struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next)
		drained = drained && !tenant_busy(tenant);
	worker->drained = drained;
	if (!drained)
		timer_set(&worker->drain_check, clock_now() + DRAIN_POLL);
}

/* All workers use one seed, since a key check compares hashes from different workers. */
static uint64_t fingerprint_seed(const struct worker *worker)
{
	const struct proxy *proxy = worker->proxy;

	if (worker != proxy->workers.items)
		return proxy->workers.items->histories.seed;
	return proxy->journal ? proxy->journal->identity.seed : random_seed();
}

bool worker_init(struct worker *worker, struct proxy *proxy, struct reason *why)
{
	worker->proxy = proxy;
	if (!loop_init(&worker->loop, worker_settings(worker)->resolv_conf, why))
		return false;
	history_table_init(&worker->histories, worker_settings(worker), fingerprint_seed(worker));
	worker->histories.check_keys = key_reader_begin;
	worker->id_waiters.loop = &worker->loop;
	client_table_init(&worker->client_table, worker_settings(worker), &proxy->activity);
	config_ref(proxy->config);
	timer_init(&worker->drain_check, &worker->loop, check_drained, worker);
	if (proxy->fleet)
		handover_init(worker);
	return true;
}

static void *run(void *argument)
{
	struct worker *worker = argument;

	loop_run(&worker->loop);
	return NULL;
}

bool worker_start(struct worker *worker, struct reason *why)
{
	int error = pthread_create(&worker->thread, NULL, run, worker);

	if (error)
		return fail(why,
		            "cannot start a worker thread: %s; lower \"threads\", or raise the "
		            "limit on tasks",
		            strerror(error));
	pthread_setname_np(worker->thread, "oncegate-worker");
	worker->started = true;
	return true;
}

static void count_ids(struct counters *counters, struct id_index *id_index, msec now)
{
	struct id_counts counts = id_index_counts(id_index);

	if (counts.evicted > counters->ids.evicted)
		counters_degraded(counters, DEGRADED_IDS_EVICTED, now + DEGRADED_LASTS);
	counters->ids = counts;
}

/* A locked-out user's journal entries may wait for ever, so they do not count against readiness. */
struct snapshot *worker_snapshot(struct worker *worker, bool list_clients)
{
	msec now = clock_now();

	if (worker->proxy->id_index)
		count_ids(&worker->counters, worker->proxy->id_index, now);
	client_table_tidy(&worker->client_table, now);

	struct snapshot *snapshot = snapshot_new(&worker->counters, now);
	snapshot_count_client_table(snapshot, &worker->client_table, list_clients);
	for (const struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next) {
		int64_t inherited = snapshot->counters.totals.inherited;

		producer_table_snapshot(&tenant->producers, snapshot);
		gate_table_snapshot(&tenant->gates, snapshot);
		if (tenant->upstream.locked_out)
			snapshot->counters.totals.inherited = inherited;
	}
	return snapshot;
}

static void on_descriptor_shortage(void *argument)
{
	struct worker *worker = argument;

	for (struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next)
		broker_conns_close_idle(&tenant->upstream);
}

void worker_free_descriptors(struct worker *worker)
{
	loop_post(&worker->loop, on_descriptor_shortage, worker);
}

struct reload {
	struct worker *worker;
	const struct config *old;
};

static void on_reload(void *argument)
{
	struct reload *reload = argument;
	struct worker *worker = reload->worker;

	for (struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next)
		tenant_renew(tenant);
	for (struct session *session = worker->sessions; session; session = session->next) {
		if (!listener_current(worker->proxy->config, session->listener))
			session_wake(session);
		login_review(session);
	}
	client_table_outdate(&worker->client_table);
	config_unref(reload->old);
	free(reload);
}

void worker_renew(struct worker *worker, const struct config *old)
{
	struct reload *reload = xcalloc(1, sizeof(*reload));

	*reload = (struct reload){worker, old};
	loop_post(&worker->loop, on_reload, reload);
}

/* Links give up on their commits early enough to end their transactions. */
msec worker_links_deadline(const struct worker *worker)
{
	msec timeout = config_latest(worker->proxy->config)->proxy.drain_timeout;

	return clock_now() + timeout - MIN(timeout / 4, 5 * SECOND);
}

static void on_drain(void *argument)
{
	struct worker *worker = argument;

	worker->links_deadline = worker_links_deadline(worker);
	worker->terms.is_draining = true;
	for (struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next)
		gate_table_drain(&tenant->gates, worker->links_deadline);
	accept_cancel_all(worker);
	timer_fire_now(&worker->drain_check);
	for (struct session *session = worker->sessions; session; session = session->next)
		session_wake(session);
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

bool worker_stop_links(struct worker *worker)
{
	struct tenant *tenant = worker->tenants;

	while (tenant && gate_table_stop(&tenant->gates))
		tenant = tenant->hh.next;
	return !tenant;
}

void worker_free(struct worker *worker)
{
	worker->stopped = true;
	loop_deliver(&worker->loop);
	accept_cancel_all(worker);
	while (worker->sessions)
		session_free(worker->sessions);
	relay_free_all_closing(worker);
	HASH_DESTROY(worker->tenants, tenant_free);
	handover_free(worker);
	timer_free(&worker->drain_check);
	client_table_free(&worker->client_table);
	counters_free(&worker->counters);
	config_unref(config_latest(worker->proxy->config));
}
