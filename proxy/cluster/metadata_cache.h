/* One thread's cache of partition leaders and topic IDs, refreshed on demand. */
#ifndef PROXY_CLUSTER_METADATA_CACHE_H
#define PROXY_CLUSTER_METADATA_CACHE_H

#include "proxy/cluster/upstream.h"

#define NO_LEADER (-1)
/* The reasons for that, from metadata_cache_route(). */
#define LEADER_PENDING (-1)
#define LEADER_OFFLINE (-2)
#define LEADER_MISSING (-3)

/* Called after every Metadata request; `error` is NULL if it was answered. */
typedef void metadata_cache_updated(void *owner, const char *error);

struct metadata_cache *metadata_cache_new(struct upstream *upstream,
                                          metadata_cache_updated *updated, void *owner);
void metadata_cache_free(struct metadata_cache *cache);

/*
 * Starts a refresh if needed. NO_LEADER means "try again after the next update", and `*error` is
 * then the topic's error in the last answer.
 */
int32_t metadata_cache_leader(struct metadata_cache *cache, const char *topic, int32_t partition,
                              int16_t *error);

/* The same without a refresh. If there is no leader for a known reason, that goes into `why`. */
int32_t metadata_cache_known_leader(const struct metadata_cache *cache, const char *topic,
                                    int32_t partition, struct reason *why);

/* The leader that the cluster last named, however long ago. */
int32_t metadata_cache_last_leader(const struct metadata_cache *cache, const char *topic,
                                   int32_t partition);

/* The same for a request that cannot wait for a refresh, which this starts if there is no leader.
 */
int32_t metadata_cache_route(struct metadata_cache *cache, const char *topic, int32_t partition);
/* Refreshes a topic. Its leaders are used meanwhile. */
void metadata_cache_want(struct metadata_cache *cache, const char *topic);

struct topic_outline {
	struct uuid id;
	int32_t partitions;
	int16_t error;
};

/* What the last answer said of the topic, however long ago; all zero if there was none. */
struct topic_outline metadata_cache_outline(const struct metadata_cache *cache, const char *topic);

/* How fresh a topic's metadata must be: the earliest acceptable times of its last answer. */
struct topic_freshness {
	msec required;  /* is waited for even while no broker can be reached */
	msec wanted;    /* is waited for briefly */
	bool is_strict; /* `required` goes by the request's time, and holds even if brokers hang */
};

/* Gives the topic's ID, or zero if it has none. False means "try again after the next update". */
MUST_CHECK bool metadata_cache_topic_id(struct metadata_cache *cache, const char *topic,
                                        struct topic_freshness freshness, struct uuid *id);

/*
 * Whether the last answer lacks the topic or the partition. That is `confirmed` if its last known
 * leader, or else a second broker, has lately agreed, and the answer was asked for at `since` or
 * later. If not, a refresh starts.
 */
MUST_CHECK bool metadata_cache_lacks(struct metadata_cache *cache, const char *topic,
                                     int32_t partition, msec since, bool *confirmed);

/*
 * Takes an answer that a client gets, to know which broker to ask if another lacks a partition. A
 * list of all topics should add none.
 */
void metadata_cache_overhear(struct metadata_cache *cache, const struct metadata_response *metadata,
                             bool adds_topics);

/* Notes that a topic's leaders may have changed. */
void metadata_cache_mark_stale(struct metadata_cache *cache, const char *topic);

/* Requests metadata, and retries until a broker answers. */
void metadata_cache_refresh(struct metadata_cache *cache);

#endif
