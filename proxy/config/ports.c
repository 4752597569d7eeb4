#include "proxy/config/ports.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

/* The brokers are not known yet. A cluster is taken to have IDs below this, unless others show. */
#define USUAL_BROKER_IDS 10
#define NO_BROKER (-1)

/* A port that a listener or the admin routes would bind. */
struct port_use {
	const struct section *section;
	const char *host;
	int port;
	int32_t broker;
	bool is_mapped; /* by broker.ports */
};

typedef ARRAY_OF(struct port_use) port_uses;

/* --- Hosts --- */

static bool is_ipv6(const char *host)
{
	return strchr(host, ':');
}

static bool is_numeric(const char *host)
{
	struct in6_addr ip;

	return inet_pton(is_ipv6(host) ? AF_INET6 : AF_INET, host, &ip) == 1;
}

/* The IPv6 wildcard takes IPv4 too, and a name is bound to its IPv4 address if it has one. */
static bool host_covers(const char *host, const char *other)
{
	return strcasecmp(host, other) == 0 ||
	       (host_is_wildcard(host) && (is_ipv6(host) || !is_ipv6(other))) ||
	       (strcasecmp(host, "localhost") == 0 && strcmp(other, "127.0.0.1") == 0);
}

static bool hosts_overlap(const char *a, const char *b)
{
	return host_covers(a, b) || host_covers(b, a);
}

bool ports_surely_collide(const struct address *a, const struct address *b)
{
	return a->port == b->port &&
	       (strcmp(a->host, b->host) == 0 ||
	        (is_numeric(a->host) && is_numeric(b->host) && hosts_overlap(a->host, b->host)));
}

bool ports_check(const struct config *config, const struct listener_config *listener,
                 struct reason *why)
{
	if (listener->broker_ports.count > 0 && listener->routing != ROUTING_PORTS)
		return fail(why, "broker.ports is only for routing = ports");
	EACH(mapped, listener->broker_ports) {
		if (mapped->port == listener->listen.port)
			return fail(why, "broker.ports gives broker %d the port of \"listen\"",
			            mapped->broker);
	}
	for (const struct listener_config *other = config->listeners.items; other < listener;
	     other++) {
		if (ports_surely_collide(&other->listen, &listener->listen))
			return fail(why,
			            "listeners \"%s\" and \"%s\" have the same \"listen\" address",
			            other->section.name, listener->section.name);
	}
	return !ports_surely_collide(&config->proxy.admin, &listener->listen) ||
	       fail(why, "listener \"%s\" and admin.listen have the same address",
	            listener->section.name);
}

/* --- The brokers that may exist --- */

static bool maps(const struct listener_config *listener, int32_t broker)
{
	EACH(mapped, listener->broker_ports) {
		if (mapped->broker == broker)
			return true;
	}
	return false;
}

/* The first listener whose broker.ports names the broker, or NULL. */
static const struct listener_config *first_to_map(const struct config *config, int32_t broker)
{
	EACH(listener, config->listeners) {
		if (maps(listener, broker))
			return listener;
	}
	return NULL;
}

/* A map of large IDs rules out the small ones, and a map from 1 on rules out 0. */
static bool is_usual(const struct config *config, int32_t broker)
{
	int32_t lowest = NO_BROKER;

	EACH(listener, config->listeners) {
		EACH(mapped, listener->broker_ports)
			lowest = lowest == NO_BROKER ? mapped->broker : MIN(lowest, mapped->broker);
	}
	return lowest < USUAL_BROKER_IDS && !(broker == 0 && lowest == 1);
}

static void add_use(port_uses *uses, struct port_use use)
{
	uses->items = must(reallocarray(uses->items, (size_t)uses->count + 1, sizeof(use)));
	uses->items[uses->count++] = use;
}

static void add_unmapped(port_uses *uses, const struct listener_config *listener, int32_t broker)
{
	int64_t port = (int64_t)listener->listen.port + 1 + broker;

	if (port <= UINT16_MAX && !maps(listener, broker))
		add_use(uses, (struct port_use){&listener->section, listener->listen.host,
		                                (int)port, broker});
}

static void add_listener(port_uses *uses, const struct config *config,
                         const struct listener_config *listener)
{
	const char *host = listener->listen.host;

	add_use(uses,
	        (struct port_use){&listener->section, host, listener->listen.port, NO_BROKER});
	if (listener->routing != ROUTING_PORTS)
		return;
	EACH(mapped, listener->broker_ports)
		add_use(uses, (struct port_use){&listener->section, host, mapped->port,
		                                mapped->broker, true});
	for (int32_t broker = 0; broker < USUAL_BROKER_IDS; broker++) {
		if (is_usual(config, broker) && !first_to_map(config, broker))
			add_unmapped(uses, listener, broker);
	}
	EACH(other, config->listeners) {
		EACH(mapped, other->broker_ports) {
			if (first_to_map(config, mapped->broker) == other)
				add_unmapped(uses, listener, mapped->broker);
		}
	}
}

/* --- Warnings --- */

static struct reason describe(const struct port_use *use)
{
	struct reason text = {"admin.listen"};

	if (use->broker != NO_BROKER)
		fail(&text, "broker %d of [listener %s] (%s)", use->broker, use->section->name,
		     use->is_mapped ? "by broker.ports" : "at its port + 1 + N");
	else if (use->section->name)
		fail(&text, "\"listen\" of [listener %s]", use->section->name);
	return text;
}

/* The first earlier use of the same port, or NULL. */
static const struct port_use *rival_of(const port_uses *uses, const struct port_use *use)
{
	for (const struct port_use *other = uses->items; other < use; other++) {
		if (other->port == use->port && hosts_overlap(other->host, use->host))
			return other;
	}
	return NULL;
}

static bool is_guess(const struct port_use *use)
{
	return use->broker != NO_BROKER && !use->is_mapped;
}

static void warn(const struct config *config, const struct port_use *use,
                 const struct port_use *rival)
{
	struct reason why;

	fail(&why, "port %d is needed twice: for %s, and for %s; move one of them%s", use->port,
	     describe(use).text, describe(rival).text,
	     is_guess(use) || is_guess(rival) ? ", unless there is no such broker" : "");
	config_warn_at(config, use->section, &why);
}

void ports_warn(const struct config *config)
{
	const struct proxy_config *proxy = &config->proxy;
	const struct port_use *warned = NULL, *warned_of = NULL;
	port_uses uses = {0};

	if (proxy->admin.port)
		add_use(&uses, (struct port_use){&proxy->section, proxy->admin.host,
		                                 proxy->admin.port, NO_BROKER});
	EACH(listener, config->listeners)
		add_listener(&uses, config, listener);
	EACH(use, uses) {
		const struct port_use *rival = rival_of(&uses, use);

		/* Close listeners collide in a run of ports, of which the first will do. */
		if (!rival ||
		    (warned && use->broker != NO_BROKER && use->section == warned->section &&
		     rival->section == warned_of->section))
			continue;
		warn(config, use, rival);
		warned = use;
		warned_of = rival;
	}
	free(uses.items);
}
