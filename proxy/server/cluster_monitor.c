#include "proxy/server/cluster_monitor.h"

#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/state/journal_file.h"

#define LOOK_INTERVAL (10 * SECOND)
#define COMPLAINT_INTERVAL (10 * SECOND)

struct cluster_monitor {
	struct cluster_watch *watch;
	int index;
	struct upstream upstream;
	struct timer timer;
	msec complained_at;
};

static void on_broker_found(void *owner, int32_t broker, const struct address *address)
{
	const struct cluster_monitor *monitor = owner;

	listeners_serve(monitor->watch->proxy->ports, monitor->index, broker, address);
}

static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	const struct cluster_monitor_events *events =
	    &((struct cluster_monitor *)owner)->watch->events;

	events->cluster_changed(events->owner, first, now);
}

static void on_topic_found(void *owner, const char *topic, struct uuid id)
{
	struct journal *journal = ((struct cluster_monitor *)owner)->watch->proxy->journal;

	if (journal)
		topic_ids_set(&CONTAINER_OF(journal, struct journal_file, journal)->topic_ids,
		              topic, id, clock_now());
}

static void note_failure(struct cluster_monitor *monitor, struct cluster_health *cluster_health,
                         const char *error, msec now)
{
	const char *name = monitor->upstream.name;

	fail(&cluster_health->error, "%s", error);
	cluster_health->failing_since =
	    cluster_health->failing_since ? cluster_health->failing_since : now;
	if (now - monitor->complained_at < COMPLAINT_INTERVAL)
		return;
	log_warning("cannot reach Kafka%s%s, and will keep trying: %s", *name ? " as " : "", name,
	            error);
	monitor->complained_at = now;
}

static void on_metadata_updated(void *owner, const char *error)
{
	struct cluster_monitor *monitor = owner;
	const struct cluster_watch *watch = monitor->watch;
	struct cluster_health *cluster_health = &watch->health->reaches.items[monitor->index];
	bool is_first = !cluster_health->ever;
	msec now = clock_now();

	if (error)
		note_failure(monitor, cluster_health, error, now);
	if (error || watch->health->draining)
		return;
	*cluster_health = (struct cluster_health){.ever = true};
	if (is_first)
		watch->events.reached(watch->events.owner, monitor->index,
		                      monitor->upstream.principal->brokers.cluster_id);
	else if (monitor->complained_at)
		log_info("Kafka is reached again");
	monitor->complained_at = 0;
	timer_set(&monitor->timer, now + LOOK_INTERVAL);
}

static void look(void *argument)
{
	metadata_cache_refresh(((struct cluster_monitor *)argument)->upstream.metadata_cache);
}

static void post(struct cluster_watch *watch, struct loop *loop, int index)
{
	struct proxy *proxy = watch->proxy;
	struct principal *principal = &proxy->principals.items[index];
	struct cluster_monitor *monitor = &watch->lookouts.items[index];

	principal->config = &proxy->config->principals.items[index];
	brokers_init(
	    &principal->brokers, &principal->config->access.bootstrap,
	    (struct brokers_events){on_broker_found, on_cluster_changed, monitor, on_topic_found});
	*monitor = (struct cluster_monitor){
	    watch, index, upstream_of(principal, proxy->config, loop, proxy->hasher)};
	monitor->upstream.metadata_cache =
	    metadata_cache_new(&monitor->upstream, on_metadata_updated, monitor);
	timer_init(&monitor->timer, loop, look, monitor);
	timer_fire_now(&monitor->timer);
}

void watch_begin(struct cluster_watch *watch, struct loop *loop)
{
	struct proxy *proxy = watch->proxy;
	int32_t count = proxy->config->principals.count;

	watch->lookouts.items = xcalloc((size_t)count, sizeof(struct cluster_monitor));
	proxy->principals.items = xcalloc((size_t)count, sizeof(struct principal));
	watch->health->reaches.items = xcalloc((size_t)count, sizeof(struct cluster_health));
	watch->lookouts.count = proxy->principals.count = watch->health->reaches.count = count;
	for (int index = 0; index < count; index++)
		post(watch, loop, index);
}

void watch_renew(struct cluster_watch *watch)
{
	EACH(monitor, watch->lookouts) {
		upstream_renew(&monitor->upstream);
		timer_fire_now(&monitor->timer);
	}
}

void watch_end(struct cluster_watch *watch)
{
	EACH(monitor, watch->lookouts) {
		timer_free(&monitor->timer);
		metadata_cache_free(monitor->upstream.metadata_cache);
		brokers_free(&monitor->upstream.principal->brokers);
	}
	free(watch->lookouts.items);
	free(watch->proxy->principals.items);
	free(watch->health->reaches.items);
}
