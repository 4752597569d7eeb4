/* The brokers that one principal has heard of. All threads share it; every call takes its lock. */
#ifndef PROXY_CLUSTER_BROKERS_H
#define PROXY_CLUSTER_BROKERS_H

#include <pthread.h>
#include <stdatomic.h>

#include "proxy/cluster/versions.h"
#include "proxy/config/config.h"

/* In place of a broker ID: the live brokers in turn; or those and the bootstrap addresses. */
#define ANY_BROKER (-1)
#define ANY_ADDRESS (-2)

#define BROKERS_MAX 4096

struct brokers_events {
	/* A broker is new or has moved. Called on any thread, before a client can hear of it. */
	void (*broker_found)(void *owner, int32_t broker, const struct address *address);
	/* The answer came from another cluster than the first one did. Called on any thread. */
	void (*cluster_changed)(void *owner, const char *first, struct span now);
	void *owner;
	/* Reports a topic's ID, which may be known already. Called on any thread; may be NULL. */
	void (*topic_found)(void *owner, const char *topic, struct uuid id);
};

struct known_broker {
	int32_t id;
	struct address address;
	bool live;
};

typedef ARRAY_OF(struct known_broker) known_broker_list;

struct brokers {
	pthread_mutex_t lock;
	const address_list *bootstrap;
	struct brokers_events events;
	struct broker *table;
	char *cluster_id; /* set by the first answer, and constant from then on */
	unsigned turn;
	struct versions versions; /* of whichever broker answered last */
	struct sink features;
	atomic_bool have_served; /* one has answered a request after ApiVersions and any login */
};

void brokers_init(struct brokers *brokers, const address_list *bootstrap,
                  struct brokers_events events);
void brokers_free(struct brokers *brokers);

/* Metadata lists all live brokers. False, with nothing learnt, if it is another cluster's. */
MUST_CHECK bool brokers_learn_cluster(struct brokers *brokers,
                                      const struct metadata_response *metadata);
void brokers_learn_node(struct brokers *brokers, const struct node *node);
void brokers_learn_versions(struct brokers *brokers, int32_t broker,
                            const struct versions *versions, struct span features);

/* Makes ANY_BROKER pass that broker over for a while. Returns whether there is another. */
bool brokers_note_silence(struct brokers *brokers, const struct address *address);

/* Does the same if a connection to that broker has failed before its greeting. */
void brokers_note_failure(struct brokers *brokers, int32_t broker, bool has_greeted);
/* A live broker, and the same one for as long as it answers. Negative if there is none. */
int32_t brokers_pick(struct brokers *brokers);

/* False if the broker is unknown. */
MUST_CHECK bool brokers_address(struct brokers *brokers, int32_t broker, struct address *address);
/* Every broker that has been seen, sorted by ID. The caller frees the items. */
known_broker_list brokers_list(struct brokers *brokers);
bool brokers_is_live(struct brokers *brokers, int32_t broker);

/* Appends the cluster's feature flags, as tagged fields, to `features` unless that is NULL. */
void brokers_versions(struct brokers *brokers, int32_t broker, struct versions *versions,
                      struct sink *features);
/* Narrows `versions` to what every live broker is known to speak. */
void brokers_common_versions(struct brokers *brokers, struct versions *versions);

#endif
