/* Who leads each partition that this thread writes to, asked of the cluster when it is needed. */
#ifndef PROXY_CLUSTER_TOPOLOGY_H
#define PROXY_CLUSTER_TOPOLOGY_H

#include "proxy/cluster/upstream.h"

#define NO_LEADER (-1)

/* Called after every attempt to ask the cluster; `error` is NULL if it answered. */
typedef void topology_news(void *owner, const char *error);

struct topology *topology_new(struct upstream *upstream, topology_news *news, void *owner);
void topology_free(struct topology *topology);

/*
 * NO_LEADER means "ask again after the next news", and then `*error` is what the cluster last said
 * of the topic.
 */
int32_t topology_leader(struct topology *topology, const char *topic, int32_t partition,
                        int16_t *error);

/* The same without asking the cluster. If something stands in the way, that goes into `why`. */
int32_t topology_known_leader(const struct topology *topology, const char *topic, int32_t partition,
                              struct reason *why);

/* The leader that the cluster last named, however long ago. */
int32_t topology_last_leader(const struct topology *topology, const char *topic, int32_t partition);

/* The earliest moments at which the cluster may have last spoken of a topic. */
struct topic_freshness {
	msec required; /* is waited for even while no broker can be reached */
	msec wanted;   /* is waited for briefly */
};

/* Gives the topic's ID, or zero if it has none. False means "ask again after the next news". */
MUST_CHECK bool topology_topic_id(struct topology *topology, const char *topic,
                                  struct topic_freshness freshness, struct uuid *id);

/* Notes that a topic's leaders may have changed. */
void topology_doubt(struct topology *topology, const char *topic);

/* Asks for the list of brokers, and keeps asking until one answers. */
void topology_refresh(struct topology *topology);

#endif
