/* The main thread: it watches the cluster, accepts connections for the workers, and takes signals.
 */
#include "proxy/server.h"

#include <event2/event.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "config.h"
#include "proxy/auth/keyring.h"
#include "proxy/base/log.h"
#include "proxy/cluster/topology.h"
#include "proxy/ids/archive.h"
#include "proxy/journal/store.h"
#include "proxy/produce/recovery.h"
#include "proxy/session/entrance.h"

#define WATCH_INTERVAL (10 * SECOND)
#define COMPLAINT_INTERVAL (10 * SECOND)

enum server_state {
	SERVER_WAITING, /* for the first answer from the cluster */
	SERVER_SERVING,
	SERVER_DRAINING,
};

/* The main thread's eye on the cluster, as one principal. */
struct lookout {
	struct server *server;
	int index;
	struct upstream upstream;
	struct alarm watch;
	bool reached;
	msec complained_at;
};

struct server {
	struct crew crew;
	struct store store;     /* if the crew has a journal */
	struct archive archive; /* if it has a registry */
	struct loop loop;
	ARRAY_OF(struct lookout) lookouts;
	struct alarm drain_check, report;
	struct event *signals[2];
	enum server_state state;
	bool workers_running;
	atomic_bool failed;
	unsigned next_worker;
	msec drain_deadline;
};

static void on_accepted(void *owner, const struct arrival *arrival)
{
	struct server *server = owner;
	struct crew *crew = &server->crew;

	if (crew->connections >= crew->config->proxy.max_connections) {
		log_warning("refusing a connection from %s: max.connections are open",
		            ip_format(&arrival->peer.ip).text);
		close(arrival->fd);
		return;
	}
	entrance_open(&crew->workers.items[server->next_worker++ % (unsigned)crew->workers.count],
	              arrival);
}

static void on_broker_found(void *owner, int32_t broker, const struct address *address)
{
	const struct lookout *lookout = owner;

	ports_serve(lookout->server->crew.ports, lookout->index, broker, address);
}

static void stop(void *argument)
{
	loop_stop(&((struct server *)argument)->loop);
}

/* Producer IDs mean nothing in another cluster, where they could make a broker drop records. */
static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	struct server *server = ((struct lookout *)owner)->server;

	if (atomic_exchange(&server->failed, true))
		return;
	log_error("stopping: a broker answered for cluster %.*s, and this proxy serves cluster %s",
	          SPAN_ARGS(now), first);
	loop_post(&server->loop, stop, server);
}

/* The workers have not started yet, so this thread may still reach into them. */
static struct client *client_named(void *owner, struct span name)
{
	struct client *client = depot_client(
	    &branch_get(crew_home(owner, name), client_name_principal(name))->depot, name);

	courier_kick(client);
	return client;
}

static bool replay_journal(struct server *server, const char *cluster)
{
	struct store *store = &server->store;
	struct reason why;

	if (!store_bind(store, cluster, &why)) {
		log_error("%s", why.text);
		return false;
	}

	struct recovered found =
	    recover(&store->journal, &store->survey, client_named, &server->crew, clock_now());
	journal_survey_free(&store->survey);
	log_notice("journal %s: %zu batches to resend, %zu unacknowledged and %zu answered records",
	           store->path, found.flights, found.credits, found.answered);
	if (found.malformed > 0)
		log_warning("journal %s: left out %zu malformed entries", store->path,
		            found.malformed);
	return true;
}

/* The first principal that reaches the cluster says which one all of them must reach. */
static bool begin_serving(struct server *server, const char *cluster)
{
	if (server->crew.registry) {
		archive_bind(&server->archive, cluster);
		alarm_kick(&server->report);
	}
	if (server->crew.journal && !replay_journal(server, cluster))
		return false;
	EACH(principal, server->crew.principals) {
		if (!principal->directory.cluster_id)
			principal->directory.cluster_id = xstrdup(cluster);
	}
	EACH(worker, server->crew.workers)
		worker_start(worker);
	server->workers_running = true;
	server->state = SERVER_SERVING;
	return true;
}

static void open_listeners(struct lookout *lookout)
{
	struct server *server = lookout->server;
	const char *cluster = lookout->upstream.principal->directory.cluster_id;
	bool all = true;

	if (server->state == SERVER_WAITING && !begin_serving(server, cluster)) {
		server->failed = true;
		stop(server);
		return;
	}
	lookout->reached = true;
	ports_start(server->crew.ports, lookout->index);
	EACH(other, server->lookouts)
		all &= other->reached;
	if (all)
		log_notice("cluster %s is reached; ready", cluster);
}

static void on_topology_news(void *owner, const char *error)
{
	struct lookout *lookout = owner;
	msec now = clock_now();

	if (error && now - lookout->complained_at >= COMPLAINT_INTERVAL) {
		log_warning("cannot reach Kafka%s%s, and will keep trying: %s",
		            *lookout->upstream.name ? " as " : "", lookout->upstream.name, error);
		lookout->complained_at = now;
	}
	if (error || lookout->server->state == SERVER_DRAINING)
		return;
	if (!lookout->reached)
		open_listeners(lookout);
	else if (lookout->complained_at)
		log_info("Kafka is reached again");
	lookout->complained_at = 0;
	alarm_set(&lookout->watch, now + WATCH_INTERVAL);
}

static void watch(void *argument)
{
	topology_refresh(((struct lookout *)argument)->upstream.topology);
}

static void post_lookouts(struct server *server)
{
	struct crew *crew = &server->crew;
	size_t count = (size_t)crew->config->principals.count;

	server->lookouts.items = xcalloc(count, sizeof(*server->lookouts.items));
	crew->principals.items = xcalloc(count, sizeof(*crew->principals.items));
	EACH(config, crew->config->principals) {
		struct principal *principal = &crew->principals.items[crew->principals.count];
		struct lookout *lookout = &server->lookouts.items[server->lookouts.count++];

		principal->config = config;
		directory_init(
		    &principal->directory, &config->access.bootstrap,
		    (struct directory_events){on_broker_found, on_cluster_changed, lookout});
		*lookout = (struct lookout){
		    server, crew->principals.count++,
		    upstream_of(principal, crew->config, &server->loop, crew->hasher)};
		lookout->upstream.topology =
		    topology_new(&lookout->upstream, on_topology_news, lookout);
		alarm_init(&lookout->watch, &server->loop, watch, lookout);
		alarm_kick(&lookout->watch);
	}
}

static void recall_lookouts(struct server *server)
{
	EACH(lookout, server->lookouts) {
		alarm_free(&lookout->watch);
		topology_free(lookout->upstream.topology);
		directory_free(&lookout->upstream.principal->directory);
	}
	free(server->lookouts.items);
	free(server->crew.principals.items);
}

static void report(void *argument)
{
	struct server *server = argument;

	archive_report(&server->archive);
	alarm_set(&server->report, clock_now() + MINUTE);
}

static void check_drained(void *argument)
{
	struct server *server = argument;
	bool drained = true;

	EACH(worker, server->crew.workers)
		drained &= worker->drained || !server->workers_running;
	if (!drained && clock_now() < server->drain_deadline) {
		alarm_set(&server->drain_check, clock_now() + DRAIN_POLL);
		return;
	}
	if (!drained)
		log_warning("drain.timeout has passed, and some work is still open");
	loop_stop(&server->loop);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
	struct server *server = argument;

	if (server->state == SERVER_DRAINING) {
		log_notice("stopping at once on a second signal");
		loop_stop(&server->loop);
		return;
	}
	log_notice("draining on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
	server->state = SERVER_DRAINING;
	server->drain_deadline = clock_now() + server->crew.config->proxy.drain_timeout;
	ports_stop(server->crew.ports);
	EACH(worker, server->crew.workers) {
		if (server->workers_running)
			worker_drain(worker);
	}
	alarm_kick(&server->drain_check);
}

static void prepare_process(const struct config *config)
{
	struct rlimit files;

	if (keyring_has_secrets(config))
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	log_set_level((enum log_level)config->proxy.log_level);
	memory_set_limit((size_t)config->proxy.memory_limit);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static bool hire_workers(struct crew *crew, struct reason *why)
{
	crew->workers.items = xcalloc((size_t)crew->config->proxy.threads, sizeof(struct worker));
	for (; crew->workers.count < crew->config->proxy.threads; crew->workers.count++) {
		if (!worker_init(&crew->workers.items[crew->workers.count], crew, why))
			return false;
	}
	return true;
}

static void dismiss_workers(struct server *server)
{
	EACH(worker, server->crew.workers) {
		if (server->workers_running)
			worker_stop(worker);
	}
	EACH(worker, server->crew.workers) {
		if (worker_stop_links(worker))
			continue;
		/* Nothing can be freed under that thread, and the journal needs no closing. */
		log_notice("stopped, with a transaction's call still open");
		_exit(server->failed ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	EACH(worker, server->crew.workers)
		worker_free(worker);
}

static void serve(struct server *server)
{
	static const int stop_signals[COUNT_OF(server->signals)] = {SIGTERM, SIGINT};

	for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
		server->signals[i] =
		    must(evsignal_new(server->loop.base, stop_signals[i], on_signal, server));
		evsignal_add(server->signals[i], NULL);
	}
	alarm_init(&server->report, &server->loop, report, server);
	alarm_init(&server->drain_check, &server->loop, check_drained, server);

	loop_run(&server->loop);

	alarm_free(&server->report);
	alarm_free(&server->drain_check);
	for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
		event_free(server->signals[i]);
}

static bool run_on_loop(struct server *server, struct reason *why)
{
	struct crew *crew = &server->crew;

	crew->ports = ports_new(&server->loop, crew->config, on_accepted, server, why);
	if (!crew->ports)
		return false;
	crew->hasher = hasher_new();
	post_lookouts(server);

	bool hired = hire_workers(crew, why);
	if (hired)
		serve(server);
	ports_stop(crew->ports);
	dismiss_workers(server);
	recall_lookouts(server);
	hasher_free(crew->hasher);
	EACH(worker, crew->workers)
		loop_free(&worker->loop);
	free(crew->workers.items);
	return hired;
}

static bool open_state(struct server *server, struct reason *why)
{
	struct crew *crew = &server->crew;
	const struct proxy_config *settings = &crew->config->proxy;

	if (settings->journal && !store_open(&server->store, settings, why))
		return false;
	crew->journal = settings->journal ? &server->store.journal : NULL;
	if (crew->config->has_ids && !archive_open(&server->archive, settings, why))
		return false;
	crew->registry = crew->config->has_ids ? &server->archive.registry : NULL;
	return !crew->config->has_links ||
	       state_instance(settings->state_dir, &crew->instance, why);
}

bool server_run(const struct config *config)
{
	struct server server = {.crew.config = config};
	struct reason why;

	prepare_process(config);
	log_notice("%s is starting", PACKAGE_STRING);

	bool ok =
	    open_state(&server, &why) && loop_init(&server.loop, config->proxy.resolv_conf, &why);
	if (ok) {
		ok = run_on_loop(&server, &why);
		loop_free(&server.loop);
	}
	if (server.crew.ports)
		ports_free(server.crew.ports);
	if (server.crew.registry)
		archive_close(&server.archive);
	if (server.crew.journal)
		store_close(&server.store);
	if (ok)
		log_notice("stopped");
	else
		log_error("%s", why.text);
	return ok && !server.failed;
}
