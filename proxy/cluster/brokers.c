#include "proxy/cluster/brokers.h"

#include <stdio.h>

#include "proxy/base/log.h"
#include "proxy/base/table.h"

#define SILENCE_LASTS (30 * SECOND)

struct broker {
	int32_t id;
	struct address address;
	bool live, listed;
	msec silent_until; /* it is passed over until then, while others are not */
	bool has_versions;
	struct versions versions;
	UT_hash_handle hh;
};

void brokers_init(struct brokers *brokers, const address_list *bootstrap,
                  struct brokers_events events)
{
	*brokers = (struct brokers){.bootstrap = bootstrap, .events = events};
	pthread_mutex_init(&brokers->lock, NULL);
}

void brokers_free(struct brokers *brokers)
{
	HASH_DESTROY(brokers->table, free);
	free(brokers->cluster_id);
	sink_free(&brokers->features);
	pthread_mutex_destroy(&brokers->lock);
}

static struct broker *find(const struct brokers *brokers, int32_t id)
{
	struct broker *broker;

	HASH_FIND(hh, brokers->table, &id, sizeof(id), broker);
	return broker;
}

static struct broker *learn(struct brokers *brokers, const struct node *node)
{
	struct broker *broker = find(brokers, node->id);

	if (node->id < 0 || node->host.len == 0 || node->host.len >= HOST_SIZE)
		return NULL;
	if (broker && broker->address.port == node->port &&
	    span_equal(span_of(broker->address.host), node->host))
		return broker;
	if (!broker && HASH_COUNT(brokers->table) >= BROKERS_MAX) {
		log_error("broker %d is ignored: more than %d have been seen", node->id,
		          BROKERS_MAX);
		return NULL;
	}
	if (!broker) {
		broker = xcalloc(1, sizeof(*broker));
		broker->id = node->id;
		broker->live = true;
		HASH_ADD(hh, brokers->table, id, sizeof(broker->id), broker);
	}
	snprintf(broker->address.host, HOST_SIZE, "%.*s", SPAN_ARGS(node->host));
	broker->address.port = (uint16_t)node->port;
	brokers->events.broker_found(brokers->events.owner, broker->id, &broker->address);
	return broker;
}

void brokers_learn_node(struct brokers *brokers, const struct node *node)
{
	pthread_mutex_lock(&brokers->lock);
	learn(brokers, node);
	pthread_mutex_unlock(&brokers->lock);
}

static void learn_live_brokers(struct brokers *brokers, const struct metadata_response *metadata)
{
	EACH(entry, metadata->brokers) {
		struct broker *broker = learn(brokers, &entry->node);

		if (broker)
			broker->listed = true;
	}
	for (struct broker *broker = brokers->table; broker; broker = broker->hh.next) {
		if (broker->live != broker->listed)
			log_info("broker %d %s the cluster", broker->id,
			         broker->listed ? "is back in" : "has left");
		broker->live = broker->listed;
		broker->listed = false;
	}
}

bool brokers_learn_cluster(struct brokers *brokers, const struct metadata_response *metadata)
{
	struct span id = metadata->cluster_id;

	pthread_mutex_lock(&brokers->lock);
	if (!brokers->cluster_id && id.data)
		brokers->cluster_id = xspandup(id);
	bool same = !id.data || span_equal(id, span_of(brokers->cluster_id));
	if (!same)
		brokers->events.cluster_changed(brokers->events.owner, brokers->cluster_id, id);
	else if (metadata->brokers.count > 0)
		learn_live_brokers(brokers, metadata);
	pthread_mutex_unlock(&brokers->lock);
	return same;
}

void brokers_learn_versions(struct brokers *brokers, int32_t broker,
                            const struct versions *versions, struct span features)
{
	pthread_mutex_lock(&brokers->lock);
	struct broker *known = find(brokers, broker);
	if (known) {
		known->versions = *versions;
		known->has_versions = true;
		known->silent_until = 0;
	}
	brokers->versions = *versions;
	brokers->features.len = 0;
	sink_put(&brokers->features, features.data, features.len);
	pthread_mutex_unlock(&brokers->lock);
}

static bool is_candidate(const struct broker *broker, msec now)
{
	return broker->live && broker->silent_until <= now;
}

static unsigned count_candidates(const struct brokers *brokers, msec now)
{
	unsigned count = 0;

	for (const struct broker *broker = brokers->table; broker; broker = broker->hh.next)
		count += is_candidate(broker, now);
	return count;
}

bool brokers_note_silence(struct brokers *brokers, const struct address *address)
{
	msec now = clock_now();
	bool is_known = false;

	pthread_mutex_lock(&brokers->lock);
	for (struct broker *broker = brokers->table; broker; broker = broker->hh.next) {
		if (broker->address.port != address->port ||
		    strcmp(broker->address.host, address->host) != 0)
			continue;
		broker->silent_until = now + SILENCE_LASTS;
		is_known = true;
	}
	bool has_other = is_known && count_candidates(brokers, now) > 0;
	pthread_mutex_unlock(&brokers->lock);
	return has_other;
}

void brokers_note_failure(struct brokers *brokers, int32_t broker, bool has_greeted)
{
	pthread_mutex_lock(&brokers->lock);
	struct broker *known = find(brokers, broker);
	if (known && !has_greeted)
		known->silent_until = clock_now() + SILENCE_LASTS;
	pthread_mutex_unlock(&brokers->lock);
}

int32_t brokers_pick(struct brokers *brokers)
{
	pthread_mutex_lock(&brokers->lock);
	msec now = count_candidates(brokers, clock_now()) > 0 ? clock_now() : NEVER;
	const struct broker *broker = brokers->table;
	while (broker && !is_candidate(broker, now))
		broker = broker->hh.next;
	int32_t id = broker ? broker->id : ANY_BROKER;
	pthread_mutex_unlock(&brokers->lock);
	return id;
}

/* Bootstrap addresses may be long dead, so they are tried only while the brokers fail us. */
static const struct address *next_in_turn(struct brokers *brokers, bool with_bootstrap)
{
	const address_list *bootstrap = brokers->bootstrap;
	msec now = count_candidates(brokers, clock_now()) > 0 ? clock_now() : NEVER;
	unsigned live = count_candidates(brokers, now), turn = brokers->turn++;

	turn %= live + (with_bootstrap || live == 0 ? (unsigned)bootstrap->count : 0);
	for (const struct broker *broker = brokers->table; broker; broker = broker->hh.next) {
		if (is_candidate(broker, now) && turn-- == 0)
			return &broker->address;
	}
	return &bootstrap->items[turn];
}

bool brokers_address(struct brokers *brokers, int32_t broker, struct address *address)
{
	pthread_mutex_lock(&brokers->lock);
	const struct broker *known = find(brokers, broker);
	if (known)
		*address = known->address;
	else if (broker < 0)
		*address = *next_in_turn(brokers, broker == ANY_ADDRESS);
	pthread_mutex_unlock(&brokers->lock);
	return known || broker < 0;
}

static int by_id(const void *a, const void *b)
{
	return ((const struct known_broker *)a)->id - ((const struct known_broker *)b)->id;
}

known_broker_list brokers_list(struct brokers *brokers)
{
	pthread_mutex_lock(&brokers->lock);
	known_broker_list list = {xcalloc(HASH_COUNT(brokers->table), sizeof(*list.items))};
	for (const struct broker *broker = brokers->table; broker; broker = broker->hh.next)
		list.items[list.count++] =
		    (struct known_broker){broker->id, broker->address, broker->live};
	pthread_mutex_unlock(&brokers->lock);
	qsort(list.items, (size_t)list.count, sizeof(*list.items), by_id);
	return list;
}

bool brokers_is_live(struct brokers *brokers, int32_t broker)
{
	pthread_mutex_lock(&brokers->lock);
	const struct broker *known = find(brokers, broker);
	bool live = known && known->live;
	pthread_mutex_unlock(&brokers->lock);
	return live;
}

void brokers_versions(struct brokers *brokers, int32_t broker, struct versions *versions,
                      struct sink *features)
{
	pthread_mutex_lock(&brokers->lock);
	const struct broker *known = find(brokers, broker);
	*versions = known && known->has_versions ? known->versions : brokers->versions;
	if (features)
		sink_put(features, brokers->features.data, brokers->features.len);
	pthread_mutex_unlock(&brokers->lock);
}

void brokers_common_versions(struct brokers *brokers, struct versions *versions)
{
	pthread_mutex_lock(&brokers->lock);
	for (const struct broker *broker = brokers->table; broker; broker = broker->hh.next) {
		if (broker->live && broker->has_versions)
			versions_intersect(versions, &broker->versions);
	}
	pthread_mutex_unlock(&brokers->lock);
}
