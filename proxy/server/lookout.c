#include "proxy/server/lookout.h"

#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/state/journal_file.h"

#define LOOK_INTERVAL (10 * SECOND)
#define COMPLAINT_INTERVAL (10 * SECOND)

struct lookout {
	struct watch *watch;
	int index;
	struct upstream upstream;
	struct timer timer;
	msec complained_at;
};

static void on_broker_found(void *owner, int32_t broker, const struct address *address)
{
	const struct lookout *lookout = owner;

	ports_serve(lookout->watch->crew->ports, lookout->index, broker, address);
}

static void on_cluster_changed(void *owner, const char *first, struct span now)
{
	const struct lookout_events *events = &((struct lookout *)owner)->watch->events;

	events->cluster_changed(events->owner, first, now);
}

static void on_topic_found(void *owner, const char *topic, struct uuid id)
{
	struct journal *journal = ((struct lookout *)owner)->watch->crew->journal;

	if (journal)
		topic_ids_set(&CONTAINER_OF(journal, struct journal_file, journal)->topic_ids,
		              topic, id, clock_now());
}

static void note_failure(struct lookout *lookout, struct cluster_health *cluster_health,
                         const char *error, msec now)
{
	const char *name = lookout->upstream.name;

	fail(&cluster_health->error, "%s", error);
	cluster_health->failing_since =
	    cluster_health->failing_since ? cluster_health->failing_since : now;
	if (now - lookout->complained_at < COMPLAINT_INTERVAL)
		return;
	log_warning("cannot reach Kafka%s%s, and will keep trying: %s", *name ? " as " : "", name,
	            error);
	lookout->complained_at = now;
}

static void on_metadata_updated(void *owner, const char *error)
{
	struct lookout *lookout = owner;
	const struct watch *watch = lookout->watch;
	struct cluster_health *cluster_health = &watch->health->reaches.items[lookout->index];
	bool is_first = !cluster_health->ever;
	msec now = clock_now();

	if (error)
		note_failure(lookout, cluster_health, error, now);
	if (error || watch->health->draining)
		return;
	*cluster_health = (struct cluster_health){.ever = true};
	if (is_first)
		watch->events.reached(watch->events.owner, lookout->index,
		                      lookout->upstream.principal->brokers.cluster_id);
	else if (lookout->complained_at)
		log_info("Kafka is reached again");
	lookout->complained_at = 0;
	timer_set(&lookout->timer, now + LOOK_INTERVAL);
}

static void look(void *argument)
{
	metadata_cache_refresh(((struct lookout *)argument)->upstream.metadata_cache);
}

static void post(struct watch *watch, struct loop *loop, int index)
{
	struct crew *crew = watch->crew;
	struct principal *principal = &crew->principals.items[index];
	struct lookout *lookout = &watch->lookouts.items[index];

	principal->config = &crew->config->principals.items[index];
	brokers_init(
	    &principal->brokers, &principal->config->access.bootstrap,
	    (struct brokers_events){on_broker_found, on_cluster_changed, lookout, on_topic_found});
	*lookout = (struct lookout){watch, index,
	                            upstream_of(principal, crew->config, loop, crew->hasher)};
	lookout->upstream.metadata_cache =
	    metadata_cache_new(&lookout->upstream, on_metadata_updated, lookout);
	timer_init(&lookout->timer, loop, look, lookout);
	timer_fire_now(&lookout->timer);
}

void watch_begin(struct watch *watch, struct loop *loop)
{
	struct crew *crew = watch->crew;
	int32_t count = crew->config->principals.count;

	watch->lookouts.items = xcalloc((size_t)count, sizeof(struct lookout));
	crew->principals.items = xcalloc((size_t)count, sizeof(struct principal));
	watch->health->reaches.items = xcalloc((size_t)count, sizeof(struct cluster_health));
	watch->lookouts.count = crew->principals.count = watch->health->reaches.count = count;
	for (int index = 0; index < count; index++)
		post(watch, loop, index);
}

void watch_renew(struct watch *watch)
{
	EACH(lookout, watch->lookouts) {
		upstream_renew(&lookout->upstream);
		timer_fire_now(&lookout->timer);
	}
}

void watch_end(struct watch *watch)
{
	EACH(lookout, watch->lookouts) {
		timer_free(&lookout->timer);
		metadata_cache_free(lookout->upstream.metadata_cache);
		brokers_free(&lookout->upstream.principal->brokers);
	}
	free(watch->lookouts.items);
	free(watch->crew->principals.items);
	free(watch->health->reaches.items);
}
