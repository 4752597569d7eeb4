#include "proxy/server/cluster_monitor.h"

#include <stdlib.h>

#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/state/journal_file.h"

#define POLL_INTERVAL (10 * SECOND)
#define WARNING_INTERVAL (10 * SECOND)

struct metadata_poller {
	struct cluster_monitor *monitor;
	int index;
	struct upstream upstream;
	struct timer timer;
	msec warned_at;
};

static void on_broker_found(void *owner, int32_t broker, const struct address *address)
{
	const struct metadata_poller *poller = owner;

	listeners_serve(poller->monitor->proxy->listeners, poller->index, broker, address);
}

static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	const struct cluster_monitor_events *events =
	    &((struct metadata_poller *)owner)->monitor->events;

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
	struct cluster_health *cluster_health = &monitor->health->clusters.items[poller->index];
	bool is_first = !cluster_health->ever_reached;
	msec now = clock_now();

	if (error)
		note_failure(poller, cluster_health, error, now);
	if (error || monitor->health->draining)
		return;
	*cluster_health = (struct cluster_health){.ever_reached = true};
	if (is_first)
		monitor->events.reached(monitor->events.owner, poller->index,
		                        poller->upstream.principal->brokers.cluster_id);
	else if (poller->warned_at)
		log_info("Kafka is reached again");
	poller->warned_at = 0;
	timer_set(&poller->timer, now + POLL_INTERVAL);
}

static void poll_metadata(void *argument)
{
	metadata_cache_refresh(((struct metadata_poller *)argument)->upstream.metadata_cache);
}

static void start_poller(struct cluster_monitor *monitor, struct loop *loop, int index)
{
	struct proxy *proxy = monitor->proxy;
	struct principal *principal = &proxy->principals.items[index];
	struct metadata_poller *poller = &monitor->pollers.items[index];
	struct brokers_events events = {
	    .broker_found = on_broker_found,
	    .cluster_changed = on_cluster_changed,
	    .owner = poller,
	    .topic_found = on_topic_found,
	};

	principal->config = &proxy->config->principals.items[index];
	brokers_init(&principal->brokers, &principal->config->access.bootstrap, events);
	*poller = (struct metadata_poller){
	    .monitor = monitor,
	    .index = index,
	    .upstream = upstream_of(principal, proxy->config, loop, proxy->hasher),
	};
	poller->upstream.metadata_cache =
	    metadata_cache_new(&poller->upstream, on_metadata_updated, poller);
	timer_init(&poller->timer, loop, poll_metadata, poller);
	timer_fire_now(&poller->timer);
}

void cluster_monitor_start(struct cluster_monitor *monitor, struct loop *loop)
{
	struct proxy *proxy = monitor->proxy;
	int32_t count = proxy->config->principals.count;

	monitor->pollers.items = xcalloc((size_t)count, sizeof(struct metadata_poller));
	proxy->principals.items = xcalloc((size_t)count, sizeof(struct principal));
	monitor->health->clusters.items = xcalloc((size_t)count, sizeof(struct cluster_health));
	monitor->pollers.count = proxy->principals.count = monitor->health->clusters.count = count;
	for (int index = 0; index < count; index++)
		start_poller(monitor, loop, index);
}

void cluster_monitor_renew(struct cluster_monitor *monitor)
{
	EACH(poller, monitor->pollers) {
		upstream_renew(&poller->upstream);
		timer_fire_now(&poller->timer);
	}
}

void cluster_monitor_stop(struct cluster_monitor *monitor)
{
	EACH(poller, monitor->pollers) {
		timer_free(&poller->timer);
		metadata_cache_free(poller->upstream.metadata_cache);
		brokers_free(&poller->upstream.principal->brokers);
	}
	free(monitor->pollers.items);
	free(monitor->proxy->principals.items);
	free(monitor->health->clusters.items);
}
