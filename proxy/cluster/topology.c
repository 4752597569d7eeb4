#include "proxy/cluster/topology.h"

#include "protocol/errors.h"
#include "proxy/base/table.h"
#include "proxy/cluster/link.h"

/* The first version with topic IDs, which came with Kafka 2.8. */
#define METADATA_VERSION 10
#define ASK_INTERVAL ((msec)50)
#define ASK_INTERVAL_MAX SECOND
#define DOUBT_LASTS SECOND
#define LINK_IDLE (5 * SECOND)
#define TOPICS_MAX 16384

struct topic {
	char *name;
	struct uuid id;
	int32_t *leaders;
	int32_t partitions;
	int16_t error;
	bool doubted; /* its leaders, so that all its senders wait */
	bool stale;   /* its ID is too old for some sender */
	msec doubted_at, stale_at, answered_at;
	UT_hash_handle hh;
};

struct topology {
	struct upstream *upstream;
	topology_news *news;
	void *owner;
	struct topic *topics;
	struct timer timer;
	struct link *link;
	struct call call;
	bool wanted, asking;
	int failures;
	struct reason failure; /* the last */
	msec asked_at, next_ask;
};

static size_t topic_size(const struct topic *topic)
{
	return sizeof(*topic) + strlen(topic->name) + sizeof(int32_t) * (size_t)topic->partitions;
}

static void topic_free(struct topic *topic)
{
	memory_refund(POOL_TABLES, topic_size(topic));
	free(topic->name);
	free(topic->leaders);
	free(topic);
}

/* It is only a cache, so the simplest way to make room will do. */
static void forget_topics(struct topology *topology)
{
	HASH_DESTROY(topology->topics, topic_free);
}

static struct topic *topic_find(const struct topology *topology, struct span name)
{
	struct topic *topic;

	HASH_FIND(hh, topology->topics, name.data, (unsigned)name.len, topic);
	return topic;
}

static struct topic *topic_get(struct topology *topology, const char *name)
{
	struct topic *topic = topic_find(topology, span_of(name));

	if (topic)
		return topic;
	if (HASH_COUNT(topology->topics) >= TOPICS_MAX)
		forget_topics(topology);
	topic = xcalloc(1, sizeof(*topic));
	topic->name = xstrdup(name);
	memory_charge(POOL_TABLES, topic_size(topic));
	HASH_ADD_KEYPTR(hh, topology->topics, topic->name, (unsigned)strlen(name), topic);
	return topic;
}

void topology_refresh(struct topology *topology)
{
	topology->wanted = true;
	timer_fire_now(&topology->timer);
}

static void doubt(struct topology *topology, struct topic *topic, msec now)
{
	if (topic->doubted)
		return;
	topic->doubted = true;
	topic->doubted_at = now;
	topology_refresh(topology);
}

void topology_doubt(struct topology *topology, const char *topic)
{
	doubt(topology, topic_get(topology, topic), clock_now());
}

int32_t topology_leader(struct topology *topology, const char *topic, int32_t partition,
                        int16_t *error)
{
	struct topic *known = topic_get(topology, topic);
	int32_t leader = partition < known->partitions ? known->leaders[partition] : NO_LEADER;
	msec now = clock_now();
	bool fresh = now - known->answered_at < ASK_INTERVAL * 2;

	*error = (int16_t)(fresh ? known->error : ERR_NONE);
	if (leader < 0 && !fresh)
		doubt(topology, known, now);
	/* An old leader is worth a try if the cluster is slow to say who the new one is. */
	if (leader < 0 || (known->doubted && now - known->doubted_at < DOUBT_LASTS))
		return NO_LEADER;
	return leader;
}

int32_t topology_last_leader(const struct topology *topology, const char *topic, int32_t partition)
{
	const struct topic *known = topic_find(topology, span_of(topic));

	return known && partition < known->partitions ? known->leaders[partition] : NO_LEADER;
}

/* One broker that hangs must not stop the writes to the others. */
static bool is_stalled(const struct topology *topology, msec now)
{
	return topology->asking && now - topology->asked_at >= DOUBT_LASTS;
}

bool topology_topic_id(struct topology *topology, const char *topic,
                       struct topic_freshness freshness, struct uuid *id)
{
	struct topic *known = topic_get(topology, topic);
	bool too_old = known->answered_at < freshness.required;

	*id = known->id;
	if (!too_old && known->answered_at >= freshness.wanted)
		return true;

	msec now = clock_now();
	if (!known->stale) {
		known->stale = true;
		known->stale_at = now;
		/* A write waits for this, and nothing has failed that would be worth a pause. */
		if (known->answered_at && !known->error && topology->failures == 0)
			topology->next_ask = MIN(topology->next_ask, now);
		topology_refresh(topology);
	}
	return too_old ? is_stalled(topology, now) : now - known->stale_at >= DOUBT_LASTS;
}

int32_t topology_known_leader(const struct topology *topology, const char *topic, int32_t partition,
                              struct reason *why)
{
	const struct topic *known = topic_find(topology, span_of(topic));

	if (known && partition < known->partitions && known->leaders[partition] >= 0)
		return known->leaders[partition];
	if (topology->upstream->locked_out)
		fail(why, "its user has not logged in since the start");
	else if (topology->failures > 0)
		*why = topology->failure;
	else if (known && known->error)
		fail(why, "error %d (%s)", known->error, error_name(known->error));
	else if (known && known->answered_at)
		fail(why, partition < known->partitions ? "the partition is offline"
		                                        : "the topic has no such partition");
	return NO_LEADER;
}

static void learn_topic(struct topic *topic, const struct metadata_topic *answer, msec now)
{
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
	topic->doubted = topic->stale = false;
}

static void announce_id(const struct topology *topology, const struct topic *topic, struct uuid id)
{
	const struct directory_events *events = &topology->upstream->principal->directory.events;

	if (events->topic_found && !uuid_is_zero(id) && !uuid_equal(id, topic->id))
		events->topic_found(events->owner, topic->name, id);
}

static void learn(struct topology *topology, const struct metadata_response *metadata)
{
	msec now = clock_now();

	EACH(answer, metadata->topics) {
		struct topic *topic = answer->name.data ? topic_find(topology, answer->name) : NULL;

		if (!topic)
			continue;
		announce_id(topology, topic, answer->id);
		learn_topic(topic, answer, now);
	}
	for (const struct topic *topic = topology->topics; topic; topic = topic->hh.next)
		topology->wanted |= topic->doubted || topic->stale;
	topology->asking = false;
	topology->failures = 0;
	timer_fire_now(&topology->timer);
	topology->news(topology->owner, NULL);
}

static void on_metadata(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct topology *topology = CONTAINER_OF(call, struct topology, call);
	struct metadata_response metadata;
	struct arena arena = {0};

	if (!response_read(call->key, call->version, body, &arena, &metadata))
		link_abort(topology->link, "its Metadata answer is malformed");
	else if (metadata.brokers.count == 0 || !metadata.cluster_id.data)
		link_abort(topology->link, "it knows of no cluster yet");
	else if (!directory_learn_cluster(&topology->upstream->principal->directory, &metadata))
		link_abort(topology->link, "it belongs to another cluster");
	else
		learn(topology, &metadata);
	arena_free(&arena);
}

static void on_link_failed(void *self, struct link *link, const char *why)
{
	struct topology *topology = self;

	topology->link = NULL;
	if (!topology->asking)
		return;
	topology->asking = false;
	topology->next_ask = clock_now() + MIN(ASK_INTERVAL * topology->failures, ASK_INTERVAL_MAX);
	topology->failures++;
	fail(&topology->failure, "%s", why);
	topology_refresh(topology);
	topology->news(topology->owner, why);
}

static void ask(struct topology *topology, msec now)
{
	struct metadata_request request = {.allow_auto_create = false};

	request.topics.items = xcalloc(HASH_COUNT(topology->topics), sizeof(*request.topics.items));
	for (const struct topic *topic = topology->topics; topic; topic = topic->hh.next) {
		if (topic->doubted || topic->stale)
			request.topics.items[request.topics.count++].name = span_of(topic->name);
	}
	if (!topology->link)
		topology->link =
		    link_open(topology->upstream, topology->failures ? ANY_ADDRESS : ANY_BROKER,
		              (struct link_owner){on_link_failed, topology});
	link_request(topology->link, &topology->call, span_of(OWN_CLIENT_ID), &request);
	free(request.topics.items);
	topology->wanted = false;
	topology->asking = true;
	topology->asked_at = now;
	topology->next_ask = now + ASK_INTERVAL;
}

static void step(void *argument)
{
	struct topology *topology = argument;
	msec now = clock_now(), due = topology->next_ask + (topology->wanted ? 0 : LINK_IDLE);

	if (topology->asking || topology->upstream->locked_out)
		return;
	if (now < due) {
		timer_set(&topology->timer, due);
	} else if (topology->wanted) {
		ask(topology, now);
	} else {
		link_close(topology->link);
		topology->link = NULL;
	}
}

struct topology *topology_new(struct upstream *upstream, topology_news *news, void *owner)
{
	struct topology *topology = xcalloc(1, sizeof(*topology));

	topology->upstream = upstream;
	topology->news = news;
	topology->owner = owner;
	topology->call = (struct call){.key = API_METADATA,
	                               .version = METADATA_VERSION,
	                               .impatient = true,
	                               .answered = on_metadata};
	timer_init(&topology->timer, upstream->loop, step, topology);
	return topology;
}

void topology_free(struct topology *topology)
{
	forget_topics(topology);
	link_close(topology->link);
	timer_free(&topology->timer);
	free(topology);
}
