#include "proxy/server/cluster_monitor.h"

#include <stdlib.h>
#include <utlist.h>

#include "proxy/auth/config_ref.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/state/journal_file.h"

#define POLL_INTERVAL (10 * SECOND)
#define WARNING_INTERVAL (10 * SECOND)

struct metadata_poller {
	struct cluster_monitor *monitor;
	struct principal principal;
	struct cluster_health health;
	atomic_bool is_on_trial; /* a reload has added it, and it has not reached the cluster yet */
	struct upstream upstream; /* without a metadata cache while the principal is removed */
	struct timer timer;
	msec warned_at;
	struct metadata_poller *next;
};

static void on_broker_found(void *owner, int32_t broker, const struct address *address)
{
	const struct metadata_poller *poller = owner;
	struct listeners *listeners = poller->monitor->proxy->listeners;

	if (!poller->principal.config->is_for_user)
		listeners_serve(listeners, poller->upstream.name, broker, address);
	else if (poller->principal.is_reached)
		listeners_serve_new(listeners, NULL, broker, address);
}

/* A mistake in a new listener must not stop the others. Its polls fail, and say why. */
static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	const struct metadata_poller *poller = owner;
	const struct cluster_monitor_events *events = &poller->monitor->events;

	if (!poller->is_on_trial)
		events->cluster_changed(events->owner, first, now);
}

static void on_topic_found(void *owner, const char *topic, struct uuid id)
{
	struct journal *journal = ((struct metadata_poller *)owner)->monitor->proxy->journal;

	if (journal)
		topic_ids_set(&CONTAINER_OF(journal, struct journal_file, journal)->topic_ids,
		              topic, id, clock_now());
}

static void note_failure(struct metadata_poller *poller, struct cluster_health *cluster_health,
                         const char *error, msec now)
{
	const char *name = poller->upstream.name;

	fail(&cluster_health->error, "%s", error);
	cluster_health->failing_since =
	    cluster_health->failing_since ? cluster_health->failing_since : now;
	if (now - poller->warned_at < WARNING_INTERVAL)
		return;
	log_warning("cannot reach Kafka%s%s, and will keep trying: %s", *name ? " as " : "", name,
	            error);
	poller->warned_at = now;
}

static void on_metadata_updated(void *owner, const char *error)
{
	struct metadata_poller *poller = owner;
	const struct cluster_monitor *monitor = poller->monitor;
	struct cluster_health *cluster_health = &poller->health;
	bool is_first = !cluster_health->ever_reached;
	msec now = clock_now();

	if (error)
		note_failure(poller, cluster_health, error, now);
	if (error || monitor->health->draining)
		return;
	cluster_health->ever_reached = true;
	poller->principal.is_reached = true;
	cluster_health->is_needed = !cluster_health->is_for_user;
	cluster_health->failing_since = 0;
	cluster_health->error = (struct reason){""};

	bool is_added = atomic_exchange(&poller->is_on_trial, false) || cluster_health->is_for_user;
	if (is_first)
		monitor->events.reached(monitor->events.owner, &poller->principal, is_added);
	else if (poller->warned_at)
		log_info("Kafka is reached again");
	poller->warned_at = 0;
	timer_set(&poller->timer, now + POLL_INTERVAL);
}

static void poll_metadata(void *argument)
{
	const struct metadata_poller *poller = argument;

	if (poller->upstream.metadata_cache)
		metadata_cache_refresh(poller->upstream.metadata_cache);
}

static struct metadata_poller *poller_new(struct cluster_monitor *monitor,
                                          const struct principal_config *config,
                                          const char *cluster)
{
	struct proxy *proxy = monitor->proxy;
	struct metadata_poller *poller = xcalloc(1, sizeof(*poller));
	struct principal *principal = &poller->principal, *last = proxy->principals;
	struct brokers_events events = {
	    .broker_found = on_broker_found,
	    .cluster_changed = on_cluster_changed,
	    .owner = poller,
	    .topic_found = on_topic_found,
	};

	principal->config = config;
	principal->issuer = issuer_new(config, proxy->config->proxy.request_timeout);
	brokers_init(&principal->brokers, &config->access.bootstrap, events);
	principal->brokers.cluster_id = cluster ? xstrdup(cluster) : NULL;
	poller->monitor = monitor;
	poller->health.principal = config->name;
	poller->upstream = upstream_of(principal, proxy->config, monitor->loop, proxy->hasher);
	timer_init(&poller->timer, monitor->loop, poll_metadata, poller);
	LL_APPEND(monitor->pollers, poller);
	LL_APPEND(monitor->health->clusters, &poller->health);
	while (last && last->next)
		last = last->next;
	if (last)
		last->next = principal;
	else
		proxy->principals = principal;
	return poller;
}

void cluster_monitor_add(struct cluster_monitor *monitor, const struct config *config,
                         const char *cluster)
{
	EACH(wanted, config->principals) {
		struct principal *known = proxy_principal(monitor->proxy, span_of(wanted->name));
		struct metadata_poller *poller =
		    known ? CONTAINER_OF(known, struct metadata_poller, principal)
		          : poller_new(monitor, wanted, cluster);

		if (poller->upstream.metadata_cache)
			continue;
		poller->is_on_trial = cluster != NULL;
		poller->health.is_for_user = wanted->is_for_user;
		poller->health.is_needed = !cluster && !wanted->is_for_user;
		poller->upstream.metadata_cache =
		    metadata_cache_new(&poller->upstream, on_metadata_updated, poller);
		timer_fire_now(&poller->timer);
	}
}

/* Its last keys stay, for the writes and transactions that are still open. */
static void remove_poller(struct metadata_poller *poller, const struct config *last)
{
	struct cluster_monitor *monitor = poller->monitor;

	monitor->retired.items =
	    must(reallocarray(monitor->retired.items, (size_t)monitor->retired.count + 1,
	                      sizeof(*monitor->retired.items)));
	monitor->retired.items[monitor->retired.count++] = config_ref(last);
	metadata_cache_free(poller->upstream.metadata_cache);
	poller->upstream.metadata_cache = NULL;
	poller->health = (struct cluster_health){.principal = poller->health.principal,
	                                         .next = poller->health.next};
}

void cluster_monitor_renew(struct cluster_monitor *monitor, const struct config *old)
{
	const struct config *latest = config_latest(monitor->proxy->config);

	for (struct metadata_poller *poller = monitor->pollers; poller; poller = poller->next) {
		const struct principal_config *keys =
		    config_principal(latest, poller->upstream.name);

		issuer_renew(poller->principal.issuer, keys);
		if (keys) {
			poller->principal.keys = keys;
			upstream_renew(&poller->upstream);
			timer_fire_now(&poller->timer);
		} else if (poller->upstream.metadata_cache) {
			remove_poller(poller, old);
		}
	}
}

void cluster_monitor_stop(struct cluster_monitor *monitor)
{
	struct metadata_poller *poller, *next;

	LL_FOREACH(monitor->pollers, poller)
		issuer_stop(poller->principal.issuer);
	LL_FOREACH_SAFE(monitor->pollers, poller, next) {
		timer_free(&poller->timer);
		if (poller->upstream.metadata_cache)
			metadata_cache_free(poller->upstream.metadata_cache);
		issuer_free(poller->principal.issuer);
		brokers_free(&poller->principal.brokers);
		free(poller);
	}
	EACH(config, monitor->retired)
		config_unref(*config);
	free(monitor->retired.items);
}
