#include "proxy/session/listeners.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <unistd.h>
#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/base/table.h"
#include "proxy/cluster/brokers.h"
#include "proxy/net/descriptors.h"

#define ACCEPTS_PER_TURN 64
#define ACCEPT_RETRY ((msec)200)
#define BIND_RETRY (5 * SECOND)

struct port {
	int32_t broker;
	struct listener *listener;
	int number, fd; /* fd is -1 while the port cannot be bound */
	msec next_bind;
	struct event *event;
	UT_hash_handle hh;
};

struct listener {
	struct listeners *listeners;
	const struct listener_config *config;
	struct listener_config current; /* only its ports, which a reload can change */
	struct bind_address bind_address;
	struct port *by_broker;
	bool started;
	bool is_new, is_outgoing; /* from listeners_prepare() until listeners_renew() */
	struct listener *next;
};

struct listeners {
	struct loop *loop;
	struct sockets *sockets;
	listeners_accepted *accepted;
	void *owner;
	struct timer retry;
	pthread_mutex_t lock; /* for `all`, the tables of ports, `sockets` and `stopped` */
	bool stopped;
	int64_t last_id;
	struct listener *all;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a declared name */
#define EACH_LISTENER(each, listeners)                                                             \
	for (struct listener *each = (listeners)->all; each; each = each->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* New connections wait in the kernel meanwhile. */
static void pause_accepting(const struct port *port)
{
	event_del(port->event);
	timer_set(&port->listener->listeners->retry, clock_now() + ACCEPT_RETRY);
}

static void on_acceptable(evutil_socket_t fd, short what, void *argument)
{
	const struct port *port = argument;
	struct listeners *listeners = port->listener->listeners;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		if (!descriptors_has_room(clock_now())) {
			pause_accepting(port);
			return;
		}

		struct sockaddr_in6 peer = {0};
		socklen_t len = sizeof(peer);
		int client =
		    accept4(fd, (struct sockaddr *)&peer, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (client < 0 && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR))
			return;
		if (client < 0) {
			int error = errno;

			log_error("cannot accept on port %d: %s", port->number, strerror(error));
			if (error == EMFILE)
				descriptors_note_shortage(clock_now());
			pause_accepting(port);
			return;
		}
		struct accepted_socket accepted = {
		    .fd = client,
		    .peer = endpoint_of((struct sockaddr *)&peer),
		    .listener = port->listener->config,
		    .broker = port->broker,
		    .id = ++listeners->last_id,
		    .time = clock_now(),
		};
		listeners->accepted(listeners->owner, &accepted);
	}
}

/* Runs on the loop's thread, which alone may touch its events. */
static void watch_all(void *argument)
{
	struct listeners *listeners = argument;

	pthread_mutex_lock(&listeners->lock);
	EACH_LISTENER(listener, listeners) {
		for (struct port *port = listener->by_broker; port; port = port->hh.next) {
			if (!listener->started || port->fd < 0)
				continue;
			if (!port->event)
				port->event =
				    must(event_new(listeners->loop->base, port->fd,
				                   EV_READ | EV_PERSIST, on_acceptable, port));
			event_add(port->event, NULL);
		}
	}
	pthread_mutex_unlock(&listeners->lock);
}

/* A listener's successor shares its sockets, so that no connection is refused in between. */
static int share_outgoing(const struct port *wanted)
{
	EACH_LISTENER(old, wanted->listener->listeners) {
		if (!old->is_outgoing ||
		    strcmp(old->config->listen.host, wanted->listener->config->listen.host) != 0)
			continue;
		for (const struct port *port = old->by_broker; port; port = port->hh.next) {
			if (port->fd >= 0 && port->number == wanted->number)
				return fcntl(port->fd, F_DUPFD_CLOEXEC, 0);
		}
	}
	return -1;
}

static bool bind_port(struct port *port, struct reason *why)
{
	struct listener *listener = port->listener;

	if ((port->fd = share_outgoing(port)) < 0)
		port->fd = sockets_listen(listener->listeners->sockets, &listener->bind_address,
		                          port->number, why);
	if (port->fd >= 0)
		descriptors_set_aside();
	return port->fd >= 0;
}

/* NULL if a reload has removed it. */
static struct listener *listener_find(const struct listeners *listeners,
                                      const struct listener_config *config)
{
	struct listener *listener = listeners->all;

	while (listener && listener->config != config->origin)
		listener = listener->next;
	return listener;
}

static bool is_of(const struct listener *listener, const char *principal)
{
	return !principal || strcmp(listener->config->principal_name, principal) == 0;
}

static struct port *port_find(const struct listener *listener, int32_t broker)
{
	struct port *port;

	HASH_FIND(hh, listener->by_broker, &broker, sizeof(broker), port);
	return port;
}

static struct port *port_add(struct listener *listener, int32_t broker, int number)
{
	struct port *port = xcalloc(1, sizeof(*port));

	*port = (struct port){.broker = broker, .listener = listener, .number = number, .fd = -1};
	HASH_ADD(hh, listener->by_broker, broker, sizeof(port->broker), port);
	return port;
}

static bool open_broker_port(struct listeners *listeners, struct port *port)
{
	struct reason why = {"its port would be above 65535, or belongs to another broker"};
	msec now = clock_now();

	if (port->fd >= 0 || listeners->stopped || now < port->next_bind)
		return port->fd >= 0;
	port->next_bind = now + BIND_RETRY;
	if (port->number > 0 && bind_port(port, &why)) {
		loop_post(listeners->loop, watch_all, listeners);
		return true;
	}
	log_error("broker %d has no port, so consumers cannot reach it: %s; give it one in "
	          "broker.ports, or serve all brokers on one port with --routing single",
	          port->broker, why.text);
	return false;
}

static void serve(struct listener *listener, int32_t broker, const struct address *real)
{
	struct port *port = port_find(listener, broker);

	if (listener->config->routing != ROUTING_PORTS)
		return;
	if (!port)
		port = port_add(listener, broker, listener_broker_port(&listener->current, broker));
	if (open_broker_port(listener->listeners, port))
		log_notice("broker %d (%s) is served on %s", broker,
		           address_format(real->host, real->port).text,
		           address_format(listener->config->listen.host, port->number).text);
}

void listeners_serve(struct listeners *listeners, const char *principal, int32_t broker,
                     const struct address *real)
{
	pthread_mutex_lock(&listeners->lock);
	EACH_LISTENER(listener, listeners) {
		if (is_of(listener, principal))
			serve(listener, broker, real);
	}
	pthread_mutex_unlock(&listeners->lock);
}

void listeners_serve_new(struct listeners *listeners, const char *principal, int32_t broker,
                         const struct address *real)
{
	pthread_mutex_lock(&listeners->lock);
	EACH_LISTENER(listener, listeners) {
		if (is_of(listener, principal) && !port_find(listener, broker))
			serve(listener, broker, real);
	}
	pthread_mutex_unlock(&listeners->lock);
}

int listeners_port_for(struct listeners *listeners, const struct listener_config *listener,
                       int32_t broker)
{
	pthread_mutex_lock(&listeners->lock);
	const struct listener *found = listener_find(listeners, listener);
	struct port *port = found ? port_find(found, broker) : NULL;
	bool served =
	    port && (listeners->stopped ? port->number > 0 : open_broker_port(listeners, port));
	int number = served ? port->number : listener->listen.port;
	pthread_mutex_unlock(&listeners->lock);
	return number;
}

int listeners_bound_port(struct listeners *listeners, const struct listener_config *listener,
                         int32_t broker)
{
	if (listener->routing != ROUTING_PORTS)
		broker = ANY_BROKER;
	pthread_mutex_lock(&listeners->lock);
	const struct listener *found = listener_find(listeners, listener);
	const struct port *port = found ? port_find(found, broker) : NULL;
	int number = port && (port->fd >= 0 || listeners->stopped) ? port->number : -1;
	pthread_mutex_unlock(&listeners->lock);
	return number;
}

/* The broker that the listener would serve on that socket, or ANY_BROKER. */
static int32_t broker_at(const struct listener *listener, const struct inherited_socket *socket)
{
	int32_t broker = socket->at.port - listener->config->listen.port - 1;

	EACH(mapped, listener->config->broker_ports) {
		if (mapped->port == socket->at.port)
			broker = mapped->broker;
	}
	return listener->config->routing == ROUTING_PORTS &&
	               bind_address_has(&listener->bind_address, socket) &&
	               !port_find(listener, broker) &&
	               listener_broker_port(listener->config, broker) == socket->at.port
	           ? broker
	           : ANY_BROKER;
}

/* A guess between two listeners could let a client past the stricter one. */
static void serve_inherited(struct listeners *listeners, const struct inherited_socket *socket)
{
	struct listener *owner = NULL;
	int candidates = 0;

	EACH_LISTENER(listener, listeners) {
		if (broker_at(listener, socket) == ANY_BROKER)
			continue;
		owner = listener;
		candidates++;
	}
	if (candidates == 1)
		open_broker_port(listeners,
		                 port_add(owner, broker_at(owner, socket), socket->at.port));
	else
		log_write(
		    NULL, LOG_WARNING, "the service manager's socket %s is not served: it is %s",
		    address_format(ip_format(&socket->at.ip).text, socket->at.port).text,
		    candidates ? "not clear to which listener it belongs, until its broker is seen"
		               : "no port of any listener");
}

void listeners_serve_inherited(struct listeners *listeners)
{
	pthread_mutex_lock(&listeners->lock);
	EACH(socket, listeners->sockets->inherited) {
		if (socket->fd >= 0)
			serve_inherited(listeners, socket);
	}
	pthread_mutex_unlock(&listeners->lock);
}

static void close_port(struct port *port)
{
	if (port->event)
		event_free(port->event);
	if (port->fd >= 0)
		close(port->fd);
	port->event = NULL;
	port->fd = -1;
}

static void copy_ports(struct listener *listener, const struct listener_config *config)
{
	const port_map *map = &config->broker_ports;
	struct broker_port *copy = xcalloc((size_t)map->count + 1, sizeof(*copy));

	for (int32_t i = 0; i < map->count; i++)
		copy[i] = map->items[i];
	free(listener->current.broker_ports.items);
	listener->current =
	    (struct listener_config){.listen = config->listen, .broker_ports = {copy, map->count}};
}

/* All old ports close first, since two brokers may have changed places. */
static void move_ports(struct listener *listener)
{
	struct port *port;

	for (port = listener->by_broker; port; port = port->hh.next) {
		int number = listener_broker_port(&listener->current, port->broker);

		if (port->broker == ANY_BROKER || port->number == number)
			continue;
		if (port->fd >= 0)
			descriptors_give_back();
		close_port(port);
		port->number = number;
		port->next_bind = 0;
	}
	for (port = listener->by_broker; port; port = port->hh.next) {
		if (port->fd < 0 && open_broker_port(listener->listeners, port))
			log_notice(
			    "broker %d is now served on %s", port->broker,
			    address_format(listener->config->listen.host, port->number).text);
	}
}

static bool add_listener(struct listeners *listeners, const struct listener_config *settings,
                         struct reason *why)
{
	struct listener *listener = xcalloc(1, sizeof(*listener));

	*listener = (struct listener){.listeners = listeners, .config = settings, .is_new = true};
	copy_ports(listener, settings);

	bool ok = bind_address_resolve(&listener->bind_address, settings->listen.host, why);
	pthread_mutex_lock(&listeners->lock);
	LL_APPEND(listeners->all, listener);
	ok = ok && bind_port(port_add(listener, ANY_BROKER, settings->listen.port), why);
	pthread_mutex_unlock(&listeners->lock);
	return ok;
}

static void remove_listener(struct listeners *listeners, struct listener *listener)
{
	for (struct port *port = listener->by_broker; port; port = port->hh.next) {
		if (port->fd >= 0)
			descriptors_give_back();
		close_port(port);
	}
	LL_DELETE(listeners->all, listener);
	HASH_DESTROY(listener->by_broker, free);
	free(listener->current.broker_ports.items);
	free(listener);
}

static void mark_outgoing(struct listeners *listeners, const struct config *fresh)
{
	pthread_mutex_lock(&listeners->lock);
	EACH_LISTENER(listener, listeners)
		listener->is_outgoing = !listener_is_for_fleet(listener->config);
	EACH(settings, fresh->listeners) {
		struct listener *listener = listener_find(listeners, settings);

		if (listener)
			listener->is_outgoing = false;
	}
	pthread_mutex_unlock(&listeners->lock);
}

static void undo_prepare(struct listeners *listeners)
{
	struct listener *listener, *next;

	pthread_mutex_lock(&listeners->lock);
	LL_FOREACH_SAFE(listeners->all, listener, next) {
		listener->is_outgoing = false;
		if (listener->is_new)
			remove_listener(listeners, listener);
	}
	pthread_mutex_unlock(&listeners->lock);
}

bool listeners_prepare(struct listeners *listeners, const struct config *fresh, struct reason *why)
{
	mark_outgoing(listeners, fresh);
	EACH(settings, fresh->listeners) {
		if (settings->origin == settings && !add_listener(listeners, settings, why)) {
			undo_prepare(listeners);
			return false;
		}
	}
	return true;
}

static void announce(const struct listener *listener, const char *what)
{
	const struct listener_config *config = listener->config;

	log_notice("%s %son %s", what, listener_is_for_fleet(config) ? "for the fleet " : "",
	           address_format(config->listen.host, config->listen.port).text);
}

void listeners_renew(struct listeners *listeners, const struct config *fresh)
{
	struct listener *listener, *next;

	pthread_mutex_lock(&listeners->lock);
	LL_FOREACH_SAFE(listeners->all, listener, next) {
		if (listener->is_new || listener->is_outgoing)
			announce(listener, listener->is_new ? "listening" : "no longer listening");
		listener->is_new = false;
		if (listener->is_outgoing)
			remove_listener(listeners, listener);
	}
	EACH(settings, fresh->listeners) {
		listener = listener_find(listeners, settings);
		copy_ports(listener, settings);
		move_ports(listener);
	}
	pthread_mutex_unlock(&listeners->lock);
}

struct listeners *listeners_new(struct loop *loop, const struct config *config,
                                struct sockets *sockets, listeners_accepted *accepted, void *owner,
                                struct reason *why)
{
	struct listeners *listeners = xcalloc(1, sizeof(*listeners));

	*listeners = (struct listeners){
	    .loop = loop, .sockets = sockets, .accepted = accepted, .owner = owner};
	pthread_mutex_init(&listeners->lock, NULL);
	timer_init(&listeners->retry, loop, watch_all, listeners);
	if (listeners_prepare(listeners, config, why) &&
	    (!config_has_fleet(config) || add_listener(listeners, &config->fleet.listener, why))) {
		listeners_renew(listeners, config);
		return listeners;
	}
	listeners_stop(listeners);
	listeners_free(listeners);
	return NULL;
}

void listeners_start(struct listeners *listeners, const char *principal)
{
	EACH_LISTENER(listener, listeners)
		listener->started |= is_of(listener, principal);
	watch_all(listeners);
}

void listeners_stop(struct listeners *listeners)
{
	pthread_mutex_lock(&listeners->lock);
	listeners->stopped = true;
	timer_free(&listeners->retry);
	EACH_LISTENER(listener, listeners) {
		for (struct port *port = listener->by_broker; port; port = port->hh.next)
			close_port(port);
	}
	pthread_mutex_unlock(&listeners->lock);
}

void listeners_free(struct listeners *listeners)
{
	while (listeners->all)
		remove_listener(listeners, listeners->all);
	pthread_mutex_destroy(&listeners->lock);
	free(listeners);
}
