#include "proxy/runtime/follower.h"

#include "proxy/auth/config_ref.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/runtime/follower_internal.h"

/* Readiness does not wait longer for the list of topics. */
#define LISTING_WAIT (10 * SECOND)
/* Every topic is looked at several times within this. */
#define SIGN_LASTS (2 * SECOND)

static void take_demand(void *argument, const char *name, struct topic_demand demand)
{
	struct follower *follower = argument;
	msec now = clock_now();
	struct followed_topic *topic = followed_topic_get(follower, name, now);

	if (!topic)
		return;
	topic->ticket = demand.ticket;
	topic->demanded_at = now;
	topic->due = 0;
	if (demand.doubts_seed)
		metadata_cache_want(follower->upstream.metadata_cache, name);
}

static void drop_topic(struct follower *follower, struct followed_topic *topic)
{
	log_progress_forget(&follower->setup.id_index->progress, topic->name);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(follower->topics, topic);
	followed_topic_free(topic);
}

static void step(void *argument)
{
	struct follower *follower = argument;
	struct followed_topic *topic, *next;
	bool has_news = false, is_building = false;
	msec now = clock_now();

	log_progress_take_demands(&follower->setup.id_index->progress, take_demand);
	HASH_ITER(hh, follower->topics, topic, next) {
		if (now >= topic->due && !followed_topic_step(topic, now)) {
			drop_topic(follower, topic);
			continue;
		}
		has_news |= topic->has_news;
		is_building |= topic->published.is_building;
		topic->has_news = false;
		timer_set(&follower->timer, topic->due > now ? topic->due : now + SECOND / 10);
	}
	follower_conns_send(follower);
	follower_admin_step(follower, now);
	if (has_news)
		follower->setup.progressed(follower->setup.owner);
	if (!is_building &&
	    (!follower->admin.wants_topics || now - follower->started_at >= LISTING_WAIT))
		follower->is_ready = true;
}

static void on_metadata_updated(void *owner, const char *error)
{
	const struct follower *follower = owner;

	for (struct followed_topic *topic = follower->topics; topic; topic = topic->hh.next)
		followed_topic_wake(topic);
}

static void on_demand(void *argument)
{
	struct follower *follower = argument;

	if (follower->config)
		timer_fire_now(&follower->timer);
}

static void wake(void *argument)
{
	struct follower *follower = argument;

	loop_post(&follower->loop, on_demand, follower);
}

/* --- For the main thread --- */

static void *run(void *argument)
{
	loop_run(&((struct follower *)argument)->loop);
	return NULL;
}

static void follower_free(struct follower *follower)
{
	log_progress_attach(&follower->setup.id_index->progress, NULL, NULL);
	loop_deliver(&follower->loop);
	HASH_DESTROY(follower->topics, followed_topic_free);
	follower_conns_close(follower);
	broker_conn_close(follower->admin.conn);
	metadata_cache_free(follower->upstream.metadata_cache);
	timer_free(&follower->timer);
	config_unref(follower->config);
	follower->config = NULL;
	loop_free(&follower->loop);
	free(follower);
}

struct follower *follower_start(const struct follower_setup *setup, struct reason *why)
{
	struct follower *follower = xcalloc(1, sizeof(*follower));

	if (!loop_init(&follower->loop, setup->config->proxy.resolv_conf, why)) {
		free(follower);
		return NULL;
	}
	follower->setup = *setup;
	follower->config = config_ref(config_latest(setup->config));
	follower->started_at = clock_now();
	follower->admin.wants_topics = true;
	follower->upstream =
	    upstream_of(setup->principal, setup->config, &follower->loop, setup->hasher);
	follower->upstream.metadata_cache =
	    metadata_cache_new(&follower->upstream, on_metadata_updated, follower);
	timer_init(&follower->timer, &follower->loop, step, follower);
	timer_fire_now(&follower->timer);
	log_progress_attach(&setup->id_index->progress, wake, follower);

	int error = pthread_create(&follower->thread, NULL, run, follower);
	if (error) {
		fail(why, "cannot start the thread that reads message IDs: %s", strerror(error));
		follower_free(follower);
		return NULL;
	}
	pthread_setname_np(follower->thread, "oncegate-ids");
	return follower;
}

struct renewal {
	struct follower *follower;
	const struct config *config;
};

static void on_reload(void *argument)
{
	struct renewal *renewal = argument;
	struct follower *follower = renewal->follower;

	upstream_renew(&follower->upstream);
	config_unref(follower->config);
	follower->config = renewal->config;
	follower->admin.wants_topics = true;
	on_metadata_updated(follower, NULL);
	timer_fire_now(&follower->timer);
	free(renewal);
}

void follower_renew(struct follower *follower)
{
	struct renewal *renewal = xcalloc(1, sizeof(*renewal));

	*renewal = (struct renewal){follower, config_ref(config_latest(follower->setup.config))};
	loop_post(&follower->loop, on_reload, renewal);
}

static void on_stop(void *argument)
{
	loop_stop(&((struct follower *)argument)->loop);
}

void follower_stop(struct follower *follower)
{
	if (!follower)
		return;
	loop_post(&follower->loop, on_stop, follower);
	pthread_join(follower->thread, NULL);
	follower_free(follower);
}

bool follower_is_ready(const struct follower *follower)
{
	return follower->is_ready;
}

bool follower_is_behind(const struct follower *follower, msec now)
{
	return now - follower->behind_at < SIGN_LASTS;
}

bool follower_lacks_filter(const struct follower *follower, msec now)
{
	return now - follower->unfiltered_at < SIGN_LASTS;
}
