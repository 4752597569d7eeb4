/* The main thread: it starts and stops all else, accepts connections, and takes signals. */
#include "proxy/server/server.h"

#include <event2/event.h>
#include <signal.h>
#include <unistd.h>

#include "config.h"
#include "proxy/admin/admin.h"
#include "proxy/auth/config_ref.h"
#include "proxy/auth/login_delay.h"
#include "proxy/base/log.h"
#include "proxy/fleet/fleet.h"
#include "proxy/net/descriptors.h"
#include "proxy/net/sockets.h"
#include "proxy/runtime/follower.h"
#include "proxy/server/cluster_monitor.h"
#include "proxy/server/process.h"
#include "proxy/server/reload.h"
#include "proxy/server/state_dir.h"
#include "proxy/session/accept.h"
#include "proxy/state/clock_file.h"

/* After a reboot, a step of the wall clock that was not saved counts as time that has passed. */
#define CLOCK_SAVE_INTERVAL (10 * SECOND)
#define LEAVE_WAIT SECOND

struct server {
	struct proxy proxy;
	struct state_dir state;
	struct clock_file clock_file;
	struct reloader reloader;
	struct loop loop;
	struct sockets sockets;
	struct cluster_monitor monitor;
	struct health health;
	struct admin *admin; /* may be NULL */
	struct timer drain_check, report, watchdog, clock_save;
	bool serving; /* from the first answer of the cluster on, when the workers start */
	atomic_bool failed;
	unsigned next_worker;
	msec drain_deadline;
	bool workers_drain; /* in a fleet, they begin only once the shards have moved */
	msec leave_deadline;
};

static const struct proxy_config *latest_settings(const struct server *server)
{
	return &config_latest(server->proxy.config)->proxy;
}

static bool takes_another_client(struct server *server, const struct endpoint *peer)
{
	int64_t open = server->proxy.connections;

	if (open >= latest_settings(server)->max_connections) {
		log_warning("refusing a connection from %s: max.connections are open",
		            ip_format(&peer->ip).text);
		return false;
	}
	if (open >= descriptors_for_clients()) {
		log_warning("refusing a connection from %s: the limit of %lld open files is enough "
		            "for only %lld clients and their connections to brokers; raise it",
		            ip_format(&peer->ip).text, (long long)descriptors_open_files(),
		            (long long)descriptors_for_clients());
		server->health.lacked_files_at = clock_now();
		return false;
	}
	return true;
}

static void on_descriptor_shortage(void *owner)
{
	EACH(worker, ((struct server *)owner)->proxy.workers)
		worker_free_descriptors(worker);
}

static void on_accepted(void *owner, const struct accepted_socket *accepted)
{
	struct server *server = owner;
	struct proxy *proxy = &server->proxy;

	if (!takes_another_client(server, &accepted->peer)) {
		server->health.refused++;
		close(accepted->fd);
		return;
	}
	accept_begin(&proxy->workers.items[server->next_worker++ % (unsigned)proxy->workers.count],
	             accepted);
}

/* --- The cluster --- */

static void stop(void *argument)
{
	loop_stop(&((struct server *)argument)->loop);
}

/* Producer IDs mean nothing in another cluster, where they could make a broker drop records. */
static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	struct server *server = owner;

	if (atomic_exchange(&server->failed, true))
		return;
	log_error("stopping: a broker answered for cluster %.*s, and this proxy serves cluster %s",
	          SPAN_ARGS(now), first);
	loop_post(&server->loop, stop, server);
}

static void on_ids_read(void *owner)
{
	EACH(worker, ((struct proxy *)owner)->workers)
		id_waiters_notify(&worker->id_waiters);
}

static bool follow_topics(struct proxy *proxy, struct reason *why)
{
	struct follower_setup setup = {.config = proxy->config,
	                               .principal = proxy->principals,
	                               .hasher = proxy->hasher,
	                               .id_index = proxy->id_index,
	                               .progressed = on_ids_read,
	                               .owner = proxy};

	if (proxy->follower)
		follower_renew(proxy->follower);
	else if (config_latest(proxy->config)->has_cluster_ids)
		return (proxy->follower = follower_start(&setup, why));
	return true;
}

/* The first principal that reaches the cluster says which one all of them must reach. */
static bool begin_serving(struct server *server, const char *cluster, struct reason *why)
{
	if (!state_dir_bind(&server->state, &server->proxy, cluster, why))
		return false;
	if (server->proxy.id_index)
		timer_fire_now(&server->report);
	for (struct principal *principal = server->proxy.principals; principal;
	     principal = principal->next) {
		if (!principal->brokers.cluster_id)
			principal->brokers.cluster_id = xstrdup(cluster);
	}
	EACH(worker, server->proxy.workers) {
		if (!worker_start(worker, why))
			return false;
	}
	if (server->proxy.fleet)
		fleet_start(server->proxy.fleet);
	return server->serving = follow_topics(&server->proxy, why);
}

static void announce_if_ready(void *owner)
{
	struct server *server = owner;
	const char *cluster = server->proxy.principals->brokers.cluster_id;

	for (const struct cluster_health *each = server->health.clusters; each; each = each->next) {
		if (each->is_needed && !each->ever_reached)
			return;
	}
	if (server->health.draining || (server->proxy.fleet && fleet_unready(server->proxy.fleet)))
		return;
	listeners_serve_inherited(server->proxy.listeners);
	EACH(listener, config_latest(server->proxy.config)->listeners)
		log_notice("give the apps bootstrap.servers=%s", listener_bootstrap(listener).text);
	log_notice("cluster %s is reached; ready", cluster);
	process_tell_status("serving cluster %s", cluster);
}

/* A reload can add listeners for a principal whose brokers are known already. */
static void start_listeners(struct server *server, struct principal *principal)
{
	known_broker_list brokers = brokers_list(&principal->brokers);

	EACH(broker, brokers)
		listeners_serve_new(server->proxy.listeners, principal->config->name, broker->id,
		                    &broker->address);
	free(brokers.items);
	listeners_start(server->proxy.listeners, principal->config->name);
}

static void on_reached(void *owner, struct principal *principal, bool is_added)
{
	struct server *server = owner;
	struct reason why;

	if (!server->serving && !begin_serving(server, principal->brokers.cluster_id, &why)) {
		log_error("%s", why.text);
		server->failed = true;
		stop(server);
		return;
	}
	start_listeners(server, principal);
	if (!is_added)
		announce_if_ready(server);
}

static void report(void *argument)
{
	struct server *server = argument;

	id_file_report(&server->state.id_file);
	timer_set(&server->report, clock_now() + MINUTE);
}

/* --- The clock --- */

static bool keeps_times(const struct config *config)
{
	return config->proxy.journal || config->has_ids;
}

static void save_clock(void *argument)
{
	struct server *server = argument;

	clock_file_save(&server->clock_file);
	timer_set(&server->clock_save, clock_now() + CLOCK_SAVE_INTERVAL);
}

/* --- Signals --- */

static void drain_workers(struct server *server)
{
	server->workers_drain = true;
	server->drain_deadline = clock_now() + latest_settings(server)->drain_timeout;
	listeners_stop(server->proxy.listeners);
	EACH(worker, server->proxy.workers) {
		if (worker->started)
			worker_drain(worker);
	}
}

static bool have_drained(const struct server *server, msec now)
{
	bool drained = server->workers_drain;

	EACH(worker, server->proxy.workers)
		drained &= worker->drained || !worker->started;
	if (!drained && now >= server->drain_deadline)
		log_warning("drain.timeout has passed, and some work is still open");
	return drained || now >= server->drain_deadline;
}

/* A member stays in its group to the end, since it needs the map to relay connections. */
static void check_drained(void *argument)
{
	struct server *server = argument;
	struct fleet *fleet = server->proxy.fleet;
	msec now = clock_now();

	if (!server->workers_drain &&
	    (!fleet || !fleet_is_moving_out(fleet, now) || now >= server->drain_deadline))
		drain_workers(server);
	if (!server->leave_deadline && have_drained(server, now))
		server->leave_deadline = now + LEAVE_WAIT;
	if (server->leave_deadline &&
	    (!fleet || fleet_leave(fleet) || now >= server->leave_deadline))
		loop_stop(&server->loop);
	else
		timer_set(&server->drain_check, now + DRAIN_POLL);
}

static void on_stop_signal(evutil_socket_t number, short what, void *argument)
{
	struct server *server = argument;

	if (server->health.draining) {
		log_notice("stopping at once on a second signal");
		loop_stop(&server->loop);
		return;
	}
	log_notice("draining on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
	process_tell_stopping();
	server->health.draining = true;
	server->drain_deadline = clock_now() + latest_settings(server)->drain_timeout;
	if (server->proxy.fleet)
		fleet_drain(server->proxy.fleet);
	check_drained(server);
}

static void renew_listeners(struct server *server, const struct config *fresh)
{
	for (const struct cluster_health *each = server->health.clusters; each; each = each->next) {
		if (each->ever_reached)
			start_listeners(server,
			                proxy_principal(&server->proxy, span_of(each->principal)));
	}
	listeners_renew(server->proxy.listeners, fresh);
}

/* Whatever can fail comes first, and all that a worker may look up comes before the config. */
static bool reload(struct server *server, struct reason *why)
{
	struct proxy *proxy = &server->proxy;
	const struct config *old = config_latest(proxy->config);
	struct config *fresh = reloader_load(&server->reloader, why);

	if (!fresh)
		return false;
	if (!listeners_prepare(proxy->listeners, fresh, why)) {
		reloader_discard(fresh);
		return false;
	}
	cluster_monitor_add(&server->monitor, fresh,
	                    server->serving ? proxy->principals->brokers.cluster_id : NULL);
	proxy->has_links = proxy->has_links || fresh->has_links;
	reloader_publish(&server->reloader, fresh, proxy->workers.count);
	cluster_monitor_renew(&server->monitor, old);
	EACH(worker, proxy->workers)
		worker_renew(worker, old);
	if (server->serving && !follow_topics(proxy, why))
		log_error("%s", why->text);
	if (proxy->fleet)
		fleet_renew(proxy->fleet);
	renew_listeners(server, fresh);
	process_set_log(config_latest(server->proxy.config));
	config_unref(old);
	return true;
}

static void on_reload_signal(evutil_socket_t number, short what, void *argument)
{
	struct server *server = argument;
	struct reason why;

	if (server->health.draining) {
		log_notice("not reloading in a drain");
		return;
	}
	process_tell_reloading();

	bool ok = reload(server, &why);
	server->health.reloads[!ok]++;
	server->health.reload_error = ok ? (struct reason){""} : why;
	if (ok)
		log_notice("the settings are reloaded");
	else
		log_write(NULL, LOG_ERROR, "the reload is refused, and nothing has changed: %s",
		          why.text);
	process_tell_ready();
}

static void mask_reload_signal(int how)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	pthread_sigmask(how, &signals, NULL);
}

/* --- Start and end --- */

static void serve(struct server *server)
{
	struct event_base *base = server->loop.base;
	struct event *signals[] = {must(evsignal_new(base, SIGTERM, on_stop_signal, server)),
	                           must(evsignal_new(base, SIGINT, on_stop_signal, server)),
	                           must(evsignal_new(base, SIGHUP, on_reload_signal, server))};

	for (size_t i = 0; i < COUNT_OF(signals); i++)
		evsignal_add(signals[i], NULL);
	mask_reload_signal(SIG_UNBLOCK);
	timer_init(&server->report, &server->loop, report, server);
	timer_init(&server->drain_check, &server->loop, check_drained, server);
	timer_init(&server->clock_save, &server->loop, save_clock, server);
	timer_set(&server->clock_save, clock_now() + CLOCK_SAVE_INTERVAL);
	process_feed_watchdog(&server->watchdog, &server->loop);
	process_tell_status("waiting for Kafka");
	process_tell_ready();

	loop_run(&server->loop);

	clock_file_save(&server->clock_file);
	timer_free(&server->clock_save);
	timer_free(&server->watchdog);
	timer_free(&server->report);
	timer_free(&server->drain_check);
	for (size_t i = 0; i < COUNT_OF(signals); i++)
		event_free(signals[i]);
	signal(SIGHUP, SIG_IGN);
}

static bool init_workers(struct proxy *proxy, struct reason *why)
{
	proxy->workers.items = xcalloc((size_t)proxy->config->proxy.threads, sizeof(struct worker));
	for (; proxy->workers.count < proxy->config->proxy.threads; proxy->workers.count++) {
		if (!worker_init(&proxy->workers.items[proxy->workers.count], proxy, why))
			return false;
	}
	return true;
}

static void stop_workers(struct server *server)
{
	EACH(worker, server->proxy.workers) {
		if (worker->started)
			worker_stop(worker);
	}
	follower_stop(server->proxy.follower);
	server->proxy.follower = NULL;
	EACH(worker, server->proxy.workers) {
		if (worker_stop_links(worker))
			continue;
		/* Nothing can be freed under that thread, and the journal needs no closing. */
		log_notice("stopped, with a transaction's call still open");
		_exit(server->failed ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	EACH(worker, server->proxy.workers)
		worker_free(worker);
}

static bool open_admin(struct server *server, struct reason *why)
{
	const struct address *address = &server->proxy.config->proxy.admin;
	struct bind_address bind_address;

	if (address->port == 0)
		return true;

	int fd = bind_address_resolve(&bind_address, address->host, why)
	             ? sockets_listen(&server->sockets, &bind_address, address->port, why)
	             : -1;
	if (fd < 0)
		return fail(why, "admin.listen: %s", why->text);
	server->admin = admin_new(fd, &server->loop, &server->proxy, &server->health);
	log_notice("the admin routes are on %s", address_format(address->host, address->port).text);
	return true;
}

static bool open_fleet(struct server *server, struct reason *why)
{
	struct proxy *proxy = &server->proxy;
	struct fleet_setup setup = {
	    .config = proxy->config,
	    .upstream = upstream_of(proxy->principals, proxy->config, &server->loop, proxy->hasher),
	    .joined = announce_if_ready,
	    .owner = server};

	return !config_has_fleet(proxy->config) || (proxy->fleet = fleet_new(&setup, why));
}

static bool run_on_loop(struct server *server, struct reason *why)
{
	struct proxy *proxy = &server->proxy;

	proxy->listeners =
	    listeners_new(&server->loop, proxy->config, &server->sockets, on_accepted, server, why);
	if (!proxy->listeners)
		return false;
	proxy->hasher = hasher_new(why);
	if (!proxy->hasher) {
		listeners_stop(proxy->listeners);
		return false;
	}
	server->monitor = (struct cluster_monitor){
	    .proxy = proxy,
	    .health = &server->health,
	    .loop = &server->loop,
	    .events = {.reached = on_reached,
	               .cluster_changed = on_cluster_changed,
	               .owner = server},
	};
	cluster_monitor_add(&server->monitor, proxy->config, NULL);

	bool ok = open_fleet(server, why) && init_workers(proxy, why) && open_admin(server, why);
	if (ok)
		serve(server);
	listeners_stop(proxy->listeners);
	stop_workers(server);
	admin_free(server->admin);
	fleet_free(proxy->fleet);
	cluster_monitor_stop(&server->monitor);
	hasher_free(proxy->hasher);
	EACH(worker, proxy->workers)
		loop_free(&worker->loop);
	free(proxy->workers.items);
	return ok;
}

bool server_run(struct config *config, int argc, char **argv)
{
	struct server server = {.proxy = {.config = config,
	                                  .login_delays = login_delays_new(random_seed()),
	                                  .has_links = config->has_links,
	                                  .late_links.lock = PTHREAD_MUTEX_INITIALIZER,
	                                  .activity.lock = PTHREAD_MUTEX_INITIALIZER},
	                        .clock_file.fd = -1,
	                        .reloader = {.first = config, .argc = argc, .argv = argv}};
	const char *folder = config->proxy.state_dir;
	struct reason why;

	if (keeps_times(config))
		clock_file_load(&server.clock_file, folder);
	server.health.started_at = clock_now();

	/* Opening a large journal takes a while, and a SIGHUP then must not end the process. */
	mask_reload_signal(SIG_BLOCK);
	process_prepare(config);
	descriptors_set_limit((struct descriptors_setup){.open_files = process_raise_open_files(),
	                                                 .threads = (int)config->proxy.threads,
	                                                 .on_shortage = on_descriptor_shortage,
	                                                 .owner = &server});
	log_notice("%s is starting", PACKAGE_STRING);

	bool ok = sockets_inherit(&server.sockets, &why) &&
	          state_dir_open(&server.state, &server.proxy, &why) &&
	          (!keeps_times(config) || clock_file_open(&server.clock_file, folder, &why)) &&
	          loop_init(&server.loop, config->proxy.resolv_conf, &why);
	if (ok) {
		server.health.journal_lost =
		    server.state.journal_file.contents.condition != JOURNAL_SOUND;
		ok = run_on_loop(&server, &why);
		loop_free(&server.loop);
	}
	if (server.proxy.listeners)
		listeners_free(server.proxy.listeners);
	sockets_free(&server.sockets);
	login_delays_free(server.proxy.login_delays);
	late_links_free(&server.proxy.late_links);
	clock_file_close(&server.clock_file);
	state_dir_close(&server.state, &server.proxy);
	reloader_free(&server.reloader);
	if (ok)
		log_notice("stopped");
	else
		log_error("%s", why.text);
	return ok && !server.failed;
}
