#include "proxy/cluster/metadata_cache.h"

#include <assert.h>

#include "protocol/errors.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/core/record/heap_size.h"
#include "proxy/core/record/record_set.h"

/* The first version with topic IDs, which came with Kafka 2.8. */
#define METADATA_VERSION 10
#define REQUEST_INTERVAL ((msec)50)
#define REQUEST_INTERVAL_MIN ((msec)5)
#define REQUEST_INTERVAL_MAX SECOND
#define REFRESH_WAIT_MAX SECOND
/* How many brokers in a row may be given up for the next, each after twice the wait. */
#define STALLS_MAX 3
#define CONN_IDLE (5 * SECOND)
#define TOPICS_MAX 16384
/* For this long after two brokers have lacked a partition, the word of one is enough. */
#define CONFIRMATION_LASTS (5 * SECOND)

struct topic {
	char *name;
	struct uuid id;
	int32_t *leaders;
	int32_t partitions;
	int16_t error;
	int32_t
	    last_leader; /* of some partition, when the topic was last seen whole; or NO_LEADER */
	bool doubted;    /* its leaders may have changed, so all its senders wait */
	bool stale;      /* its ID is too old for some sender */
	bool wanted;     /* some sender waits for a partition that it lacks, or for a leader */
	bool disputed;   /* it lacks a partition, and another broker is to be asked */
	msec doubted_at, stale_at;
	msec asked_at, answered_at; /* of the last answer */
	msec confirmed_at;          /* when another broker last settled a dispute */
	UT_hash_handle hh;
};

struct metadata_cache {
	struct upstream *upstream;
	metadata_cache_updated *updated;
	void *owner;
	struct topic *topics;
	struct timer timer;
	struct broker_conn *broker_conn;
	int32_t broker; /* of `broker_conn`, unless any would do */
	struct broker_request broker_request;
	bool wanted, in_flight;
	bool has_changed_broker; /* for the request in flight */
	uint64_t turn;           /* among the brokers */
	int failures, stalls;
	msec round_trip;       /* of the last answer, with the connection's set-up */
	struct reason failure; /* of the last request that failed */
	msec sent_at, next_request;
};

static size_t topic_size(const struct topic *topic)
{
	return heap_size(sizeof(*topic)) + heap_size(strlen(topic->name) + 1) +
	       heap_size(sizeof(int32_t) * (size_t)topic->partitions);
}

static void topic_free(struct topic *topic)
{
	memory_refund(POOL_TABLES, topic_size(topic));
	free(topic->name);
	free(topic->leaders);
	free(topic);
}

/* It is only a cache, so the simplest way to make room will do. */
static void forget_topics(struct metadata_cache *cache)
{
	HASH_DESTROY(cache->topics, topic_free);
}

static struct topic *topic_find(const struct metadata_cache *cache, struct span name)
{
	struct topic *topic;

	HASH_FIND(hh, cache->topics, name.data, (unsigned)name.len, topic);
	return topic;
}

static struct topic *topic_get(struct metadata_cache *cache, const char *name)
{
	struct topic *topic = topic_find(cache, span_of(name));

	if (topic)
		return topic;
	if (HASH_COUNT(cache->topics) >= TOPICS_MAX)
		forget_topics(cache);
	topic = xcalloc(1, sizeof(*topic));
	topic->name = xstrdup(name);
	topic->last_leader = NO_LEADER;
	memory_charge(POOL_TABLES, topic_size(topic));
	HASH_ADD_KEYPTR(hh, cache->topics, topic->name, (unsigned)strlen(name), topic);
	return topic;
}

void metadata_cache_refresh(struct metadata_cache *cache)
{
	cache->wanted = true;
	timer_fire_now(&cache->timer);
}

static bool is_to_be_asked_for(const struct topic *topic)
{
	return topic->doubted || topic->stale || topic->wanted;
}

/* Unlike a doubt, this holds up none of the topic's other partitions. */
static void want(struct metadata_cache *cache, struct topic *topic)
{
	if (topic->wanted)
		return;
	topic->wanted = true;
	metadata_cache_refresh(cache);
}

static void doubt(struct metadata_cache *cache, struct topic *topic, msec now)
{
	if (topic->doubted)
		return;
	topic->doubted = true;
	topic->doubted_at = now;
	metadata_cache_refresh(cache);
}

void metadata_cache_mark_stale(struct metadata_cache *cache, const char *topic)
{
	doubt(cache, topic_get(cache, topic), clock_now());
}

static bool is_fresh(const struct topic *topic, msec now)
{
	return now - topic->answered_at < REQUEST_INTERVAL * 2;
}

int32_t metadata_cache_leader(struct metadata_cache *cache, const char *topic, int32_t partition,
                              int16_t *error)
{
	struct topic *known = topic_get(cache, topic);
	int32_t leader = partition < known->partitions ? known->leaders[partition] : NO_LEADER;
	msec now = clock_now();
	bool fresh = is_fresh(known, now);

	*error = (int16_t)(fresh ? known->error : ERR_NONE);
	if (leader < 0 && fresh && partition < known->partitions)
		*error = ERR_LEADER_NOT_AVAILABLE;
	if (leader < 0 && !fresh)
		want(cache, known);
	/* An old leader is worth a try if the cluster is slow to say who the new one is. */
	if (leader < 0 || (known->doubted && now - known->doubted_at < REFRESH_WAIT_MAX))
		return NO_LEADER;
	return leader;
}

int32_t metadata_cache_last_leader(const struct metadata_cache *cache, const char *topic,
                                   int32_t partition)
{
	const struct topic *known = topic_find(cache, span_of(topic));

	return known && partition < known->partitions ? known->leaders[partition] : NO_LEADER;
}

struct topic_outline metadata_cache_outline(const struct metadata_cache *cache, const char *topic)
{
	const struct topic *known = topic_find(cache, span_of(topic));

	return known ? (struct topic_outline){known->id, known->partitions, known->error}
	             : (struct topic_outline){0};
}

void metadata_cache_want(struct metadata_cache *cache, const char *topic)
{
	want(cache, topic_get(cache, topic));
}

int32_t metadata_cache_route(struct metadata_cache *cache, const char *topic, int32_t partition)
{
	struct topic *known = topic_get(cache, topic);
	msec now = clock_now();

	if (partition < known->partitions && known->leaders[partition] >= 0)
		return known->leaders[partition];
	if (!is_fresh(known, now))
		want(cache, known);
	if (now - known->answered_at >= REFRESH_WAIT_MAX)
		return LEADER_PENDING;
	return partition < known->partitions ? LEADER_OFFLINE : LEADER_MISSING;
}

static bool lacks(const struct topic *topic, int32_t partition)
{
	return topic->answered_at && partition >= topic->partitions &&
	       (!topic->error || topic->error == ERR_UNKNOWN_TOPIC_OR_PARTITION);
}

/* A broker that has just started, or is cut off from the controller, can lack a new partition. */
bool metadata_cache_lacks(struct metadata_cache *cache, const char *topic, int32_t partition,
                          msec since, bool *confirmed)
{
	struct topic *known = topic_find(cache, span_of(topic));

	if (!known || !lacks(known, partition))
		return false;

	msec now = clock_now();
	known->disputed = known->asked_at - known->confirmed_at >= CONFIRMATION_LASTS;
	*confirmed = !known->disputed && known->asked_at >= since;

	bool is_urgent = !*confirmed && !known->disputed && since <= now;
	if (is_urgent && cache->failures == 0)
		cache->next_request =
		    MIN(cache->next_request, cache->sent_at + REQUEST_INTERVAL_MIN);
	if (is_urgent)
		metadata_cache_refresh(cache);
	if (is_urgent || known->disputed || (!*confirmed && !is_fresh(known, now)))
		want(cache, known);
	return true;
}

/* Brokers that hang must not stop the writes to one that does not. */
static bool is_stalled(const struct metadata_cache *cache)
{
	return cache->stalls == STALLS_MAX;
}

bool metadata_cache_topic_id(struct metadata_cache *cache, const char *topic,
                             struct topic_freshness freshness, struct uuid *id)
{
	struct topic *known = topic_get(cache, topic);
	bool too_old =
	    (freshness.is_strict ? known->asked_at : known->answered_at) < freshness.required;

	*id = known->id;
	if (!too_old && known->answered_at >= freshness.wanted)
		return true;

	msec now = clock_now();
	if (!known->stale) {
		known->stale = true;
		known->stale_at = now;
		/* A write waits for this, and nothing has failed that would be worth a pause. */
		if (known->answered_at && !known->error && cache->failures == 0)
			cache->next_request = MIN(cache->next_request, now);
		metadata_cache_refresh(cache);
	}
	if (too_old)
		return !freshness.is_strict && is_stalled(cache);
	return now - known->stale_at >= REFRESH_WAIT_MAX;
}

int32_t metadata_cache_known_leader(const struct metadata_cache *cache, const char *topic,
                                    int32_t partition, struct reason *why)
{
	const struct topic *known = topic_find(cache, span_of(topic));

	if (known && partition < known->partitions && known->leaders[partition] >= 0)
		return known->leaders[partition];
	if (cache->upstream->locked_out)
		fail(why, "its user has not logged in since the start");
	else if (cache->failures > 0)
		*why = cache->failure;
	else if (known && known->error)
		fail(why, "error %d (%s)", known->error, error_name(known->error));
	else if (known && known->answered_at)
		fail(why, partition < known->partitions ? "the partition is offline"
		                                        : "the topic has no such partition");
	return NO_LEADER;
}

/* The last partitions are the newest, and so the likeliest to be unknown to other brokers. */
static void note_last_leader(struct topic *topic, const struct metadata_topic *answer)
{
	int32_t highest = -1;

	EACH(partition, answer->partitions) {
		if (partition->index > highest && partition->leader >= 0) {
			highest = partition->index;
			topic->last_leader = partition->leader;
		}
	}
}

void metadata_cache_overhear(struct metadata_cache *cache, const struct metadata_response *metadata,
                             bool adds_topics)
{
	struct topic_partition tp;

	EACH(answer, metadata->topics) {
		if (answer->partitions.count == 0 || !topic_partition_make(&tp, answer->name, 0))
			continue;

		struct topic *topic =
		    adds_topics ? topic_get(cache, tp.topic) : topic_find(cache, answer->name);
		if (topic && answer->partitions.count > topic->partitions) {
			note_last_leader(topic, answer);
			topic->confirmed_at = 0;
		}
	}
}

static void learn_topic(struct topic *topic, const struct metadata_topic *answer, msec now)
{
	if (answer->partitions.count > topic->partitions &&
	    (topic->answered_at || topic->last_leader < 0))
		note_last_leader(topic, answer);
	memory_refund(POOL_TABLES, topic_size(topic));
	free(topic->leaders);
	topic->partitions = answer->partitions.count;
	topic->leaders = xcalloc((size_t)topic->partitions, sizeof(*topic->leaders));
	memory_charge(POOL_TABLES, topic_size(topic));

	for (int32_t i = 0; i < topic->partitions; i++)
		topic->leaders[i] = NO_LEADER;
	EACH(partition, answer->partitions) {
		if (partition->index >= 0 && partition->index < topic->partitions)
			topic->leaders[partition->index] = partition->leader;
	}
	topic->id = answer->id;
	topic->error = answer->error;
	topic->answered_at = now;
	topic->doubted = topic->stale = topic->wanted = topic->disputed = false;
}

static void compare_with_last(const struct metadata_cache *cache, struct topic *topic,
                              const struct metadata_topic *answer)
{
	bool is_for_leader = topic->last_leader != cache->broker &&
	                     cache->failures + cache->stalls == 0 &&
	                     brokers_is_live(upstream_brokers(cache->upstream), topic->last_leader);

	if (answer->partitions.count < topic->partitions)
		topic->confirmed_at = 0;
	else if (topic->disputed && cache->has_changed_broker && !is_for_leader)
		topic->confirmed_at = cache->sent_at;
	topic->asked_at = cache->sent_at;
}

static void announce_id(const struct metadata_cache *cache, const struct topic *topic,
                        struct uuid id)
{
	const struct brokers_events *events = &upstream_brokers(cache->upstream)->events;

	if (events->topic_found && !uuid_is_zero(id) && !uuid_equal(id, topic->id))
		events->topic_found(events->owner, topic->name, id);
}

static void learn(struct metadata_cache *cache, const struct metadata_response *metadata)
{
	msec now = clock_now();

	EACH(answer, metadata->topics) {
		struct topic *topic = answer->name.data ? topic_find(cache, answer->name) : NULL;

		if (!topic)
			continue;
		announce_id(cache, topic, answer->id);
		compare_with_last(cache, topic, answer);
		learn_topic(topic, answer, now);
	}
	for (const struct topic *topic = cache->topics; topic; topic = topic->hh.next)
		cache->wanted |= is_to_be_asked_for(topic);
	cache->in_flight = false;
	cache->failures = cache->stalls = 0;
	cache->round_trip = now - cache->sent_at;
	timer_fire_now(&cache->timer);
	cache->updated(cache->owner, NULL);
}

static void on_metadata(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct metadata_cache *cache =
	    CONTAINER_OF(broker_request, struct metadata_cache, broker_request);
	struct metadata_response metadata;
	struct arena arena = {0};

	assert(cache->in_flight);
	if (!response_read(broker_request->key, broker_request->version, body, &arena, &metadata))
		broker_conn_abort(cache->broker_conn, "its Metadata answer is malformed");
	else if (metadata.brokers.count == 0 || !metadata.cluster_id.data)
		broker_conn_abort(cache->broker_conn, "it knows of no cluster yet");
	else if (!brokers_learn_cluster(upstream_brokers(cache->upstream), &metadata))
		broker_conn_abort(cache->broker_conn, "it belongs to another cluster");
	else
		learn(cache, &metadata);
	arena_free(&arena);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct metadata_cache *cache = self;

	cache->broker_conn = NULL;
	if (!cache->in_flight)
		return;
	cache->in_flight = false;
	cache->next_request =
	    clock_now() + MIN(REQUEST_INTERVAL * cache->failures, REQUEST_INTERVAL_MAX);
	cache->failures++;
	cache->stalls = 0;
	fail(&cache->failure, "%s", why);
	metadata_cache_refresh(cache);
	cache->updated(cache->owner, why);
}

/* The turn is the cache's own, so that the next broker is sure to be another. */
static int32_t next_broker(struct metadata_cache *cache)
{
	int32_t chosen = ANY_BROKER;

	if (cache->failures || !cache->topics)
		return cache->failures ? ANY_ADDRESS : ANY_BROKER;

	known_broker_list brokers = brokers_list(upstream_brokers(cache->upstream));
	for (int32_t i = 0; i < brokers.count && chosen == ANY_BROKER; i++) {
		const struct known_broker *broker =
		    &brokers.items[++cache->turn % (uint64_t)brokers.count];

		if (broker->live)
			chosen = broker->id;
	}
	free(brokers.items);
	return chosen;
}

/* Whether a partition exists is for its leader to say, since a direct write would go there. */
static int32_t broker_for_dispute(struct metadata_cache *cache)
{
	for (const struct topic *topic = cache->topics; topic; topic = topic->hh.next) {
		if (topic->disputed && cache->failures + cache->stalls == 0 &&
		    brokers_is_live(upstream_brokers(cache->upstream), topic->last_leader))
			return topic->last_leader;
	}
	return next_broker(cache);
}

static void open_conn(struct metadata_cache *cache)
{
	broker_conn_close(cache->broker_conn);
	cache->broker = broker_for_dispute(cache);
	cache->broker_conn =
	    broker_conn_open(cache->upstream, cache->broker,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = cache});
}

static void send_request(struct metadata_cache *cache, msec now)
{
	struct metadata_request request = {.allow_auto_create = false};

	cache->has_changed_broker = !cache->broker_conn;
	request.topics.items = xcalloc(HASH_COUNT(cache->topics), sizeof(*request.topics.items));
	for (const struct topic *topic = cache->topics; topic; topic = topic->hh.next) {
		if (is_to_be_asked_for(topic))
			request.topics.items[request.topics.count++].name = span_of(topic->name);
		cache->has_changed_broker |= topic->disputed;
	}
	if (cache->has_changed_broker)
		open_conn(cache);
	cache->broker_request = (struct broker_request){.key = API_METADATA,
	                                                .version = METADATA_VERSION,
	                                                .has_timeout = true,
	                                                .answered = on_metadata};
	broker_conn_send(cache->broker_conn, &cache->broker_request, span_of(OWN_CLIENT_ID),
	                 &request);
	free(request.topics.items);
	cache->wanted = false;
	cache->in_flight = true;
	cache->sent_at = now;
	cache->next_request = now + REQUEST_INTERVAL;
	timer_fire_now(&cache->timer);
}

/* Writes wait for the answer, so another broker is asked long before request.timeout. */
static void watch_for_stall(struct metadata_cache *cache, msec now)
{
	msec patience = MIN(MAX(REFRESH_WAIT_MAX, 2 * cache->round_trip), 4 * REFRESH_WAIT_MAX);
	msec due = cache->sent_at + (patience << cache->stalls);

	if (!cache->topics || is_stalled(cache))
		return;
	if (now < due) {
		timer_set(&cache->timer, due);
		return;
	}
	cache->stalls++;
	broker_conn_close(cache->broker_conn);
	cache->broker_conn = NULL;
	send_request(cache, now);
}

static void step(void *argument)
{
	struct metadata_cache *cache = argument;
	msec now = clock_now(), due = cache->next_request + (cache->wanted ? 0 : CONN_IDLE);

	if (cache->upstream->locked_out)
		return;
	if (cache->in_flight) {
		watch_for_stall(cache, now);
	} else if (now < due) {
		timer_set(&cache->timer, due);
	} else if (cache->wanted) {
		send_request(cache, now);
	} else {
		broker_conn_close(cache->broker_conn);
		cache->broker_conn = NULL;
	}
}

struct metadata_cache *metadata_cache_new(struct upstream *upstream,
                                          metadata_cache_updated *updated, void *owner)
{
	struct metadata_cache *cache = xcalloc(1, sizeof(*cache));

	cache->upstream = upstream;
	cache->updated = updated;
	cache->owner = owner;
	cache->turn = random_seed();
	timer_init(&cache->timer, upstream->loop, step, cache);
	return cache;
}

void metadata_cache_free(struct metadata_cache *cache)
{
	forget_topics(cache);
	broker_conn_close(cache->broker_conn);
	timer_free(&cache->timer);
	free(cache);
}
