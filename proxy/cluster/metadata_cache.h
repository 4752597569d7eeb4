/* Who leads each partition that this thread writes to, asked of the cluster when it is needed. */
#ifndef PROXY_CLUSTER_METADATA_CACHE_H
#define PROXY_CLUSTER_METADATA_CACHE_H

#include "proxy/cluster/upstream.h"

#define NO_LEADER (-1)

/* Called after every attempt to ask the cluster; `error` is NULL if it answered. */
typedef void metadata_cache_updated(void *owner, const char *error);

struct metadata_cache *metadata_cache_new(struct upstream *upstream,
                                          metadata_cache_updated *updated, void *owner);
void metadata_cache_free(struct metadata_cache *cache);

/*
 * NO_LEADER means "ask again after the next news", and then `*error` is what the cluster last said
 * of the topic.
 */
int32_t metadata_cache_leader(struct metadata_cache *cache, const char *topic, int32_t partition,
                              int16_t *error);

/* The same without asking the cluster. If something stands in the way, that goes into `why`. */
int32_t metadata_cache_known_leader(const struct metadata_cache *cache, const char *topic,
                                    int32_t partition, struct reason *why);

/* The leader that the cluster last named, however long ago. */
int32_t metadata_cache_last_leader(const struct metadata_cache *cache, const char *topic,
                                   int32_t partition);

/* The earliest moments at which the cluster may have last spoken of a topic. */
struct topic_freshness {
	msec required; /* is waited for even while no broker can be reached */
	msec wanted;   /* is waited for briefly */
};

/* Gives the topic's ID, or zero if it has none. False means "ask again after the next news". */
MUST_CHECK bool metadata_cache_topic_id(struct metadata_cache *cache, const char *topic,
                                        struct topic_freshness freshness, struct uuid *id);

/* Notes that a topic's leaders may have changed. */
void metadata_cache_doubt(struct metadata_cache *cache, const char *topic);

/* Asks for the list of brokers, and keeps asking until one answers. */
void metadata_cache_refresh(struct metadata_cache *cache);

#endif
