#include "proxy/cluster/directory.h"

#include <stdio.h>

#include "proxy/base/log.h"
#include "proxy/base/table.h"

struct broker {
	int32_t id;
	struct address address;
	bool live, listed;
	bool has_versions;
	struct versions versions;
	UT_hash_handle hh;
};

void directory_init(struct directory *directory, const address_list *bootstrap,
                    struct directory_events events)
{
	*directory = (struct directory){.bootstrap = bootstrap, .events = events};
	pthread_mutex_init(&directory->lock, NULL);
}

void directory_free(struct directory *directory)
{
	HASH_DESTROY(directory->brokers, free);
	free(directory->cluster_id);
	sink_free(&directory->features);
	pthread_mutex_destroy(&directory->lock);
}

static struct broker *find(const struct directory *directory, int32_t id)
{
	struct broker *broker;

	HASH_FIND(hh, directory->brokers, &id, sizeof(id), broker);
	return broker;
}

static struct broker *learn(struct directory *directory, const struct node *node)
{
	struct broker *broker = find(directory, node->id);

	if (node->id < 0 || node->host.len == 0 || node->host.len >= HOST_SIZE)
		return NULL;
	if (broker && broker->address.port == node->port &&
	    span_equal(span_of(broker->address.host), node->host))
		return broker;
	if (!broker && HASH_COUNT(directory->brokers) >= BROKERS_MAX) {
		log_error("broker %d is ignored: more than %d have been seen", node->id,
		          BROKERS_MAX);
		return NULL;
	}
	if (!broker) {
		broker = xcalloc(1, sizeof(*broker));
		broker->id = node->id;
		broker->live = true;
		HASH_ADD(hh, directory->brokers, id, sizeof(broker->id), broker);
	}
	snprintf(broker->address.host, HOST_SIZE, "%.*s", SPAN_ARGS(node->host));
	broker->address.port = (uint16_t)node->port;
	directory->events.broker_found(directory->events.owner, broker->id, &broker->address);
	return broker;
}

void directory_learn_node(struct directory *directory, const struct node *node)
{
	pthread_mutex_lock(&directory->lock);
	learn(directory, node);
	pthread_mutex_unlock(&directory->lock);
}

static void learn_live_brokers(struct directory *directory,
                               const struct metadata_response *metadata)
{
	EACH(entry, metadata->brokers) {
		struct broker *broker = learn(directory, &entry->node);

		if (broker)
			broker->listed = true;
	}
	for (struct broker *broker = directory->brokers; broker; broker = broker->hh.next) {
		if (broker->live != broker->listed)
			log_info("broker %d %s the cluster", broker->id,
			         broker->listed ? "is back in" : "has left");
		broker->live = broker->listed;
		broker->listed = false;
	}
}

bool directory_learn_cluster(struct directory *directory, const struct metadata_response *metadata)
{
	struct span id = metadata->cluster_id;

	pthread_mutex_lock(&directory->lock);
	if (!directory->cluster_id && id.data)
		directory->cluster_id = xspandup(id);
	bool same = !id.data || span_equal(id, span_of(directory->cluster_id));
	if (!same)
		directory->events.cluster_changed(directory->events.owner, directory->cluster_id,
		                                  id);
	else if (metadata->brokers.count > 0)
		learn_live_brokers(directory, metadata);
	pthread_mutex_unlock(&directory->lock);
	return same;
}

void directory_learn_versions(struct directory *directory, int32_t broker,
                              const struct versions *versions, struct span features)
{
	pthread_mutex_lock(&directory->lock);
	struct broker *known = find(directory, broker);
	if (known) {
		known->versions = *versions;
		known->has_versions = true;
	}
	directory->versions = *versions;
	directory->features.len = 0;
	sink_put(&directory->features, features.data, features.len);
	pthread_mutex_unlock(&directory->lock);
}

/* Bootstrap addresses may be long dead, so they are tried only while the brokers fail us. */
static const struct address *next_in_turn(struct directory *directory, bool desperate)
{
	const address_list *bootstrap = directory->bootstrap;
	unsigned live = 0, turn = directory->turn++;
	const struct broker *broker;

	for (broker = directory->brokers; broker; broker = broker->hh.next)
		live += broker->live;
	turn %= live + (desperate || live == 0 ? (unsigned)bootstrap->count : 0);
	for (broker = directory->brokers; broker; broker = broker->hh.next) {
		if (broker->live && turn-- == 0)
			return &broker->address;
	}
	return &bootstrap->items[turn];
}

bool directory_address(struct directory *directory, int32_t broker, struct address *address)
{
	pthread_mutex_lock(&directory->lock);
	const struct broker *known = find(directory, broker);
	if (known)
		*address = known->address;
	else if (broker < 0)
		*address = *next_in_turn(directory, broker == ANY_ADDRESS);
	pthread_mutex_unlock(&directory->lock);
	return known || broker < 0;
}

static int by_id(const void *a, const void *b)
{
	return ((const struct known_broker *)a)->id - ((const struct known_broker *)b)->id;
}

known_broker_list directory_list(struct directory *directory)
{
	pthread_mutex_lock(&directory->lock);
	known_broker_list list = {xcalloc(HASH_COUNT(directory->brokers), sizeof(*list.items))};
	for (const struct broker *broker = directory->brokers; broker; broker = broker->hh.next)
		list.items[list.count++] =
		    (struct known_broker){broker->id, broker->address, broker->live};
	pthread_mutex_unlock(&directory->lock);
	qsort(list.items, (size_t)list.count, sizeof(*list.items), by_id);
	return list;
}

bool directory_is_live(struct directory *directory, int32_t broker)
{
	pthread_mutex_lock(&directory->lock);
	const struct broker *known = find(directory, broker);
	bool live = known && known->live;
	pthread_mutex_unlock(&directory->lock);
	return live;
}

void directory_versions(struct directory *directory, int32_t broker, struct versions *versions,
                        struct sink *features)
{
	pthread_mutex_lock(&directory->lock);
	const struct broker *known = find(directory, broker);
	*versions = known && known->has_versions ? known->versions : directory->versions;
	sink_put(features, directory->features.data, directory->features.len);
	pthread_mutex_unlock(&directory->lock);
}
