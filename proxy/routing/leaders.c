#include "proxy/routing/leaders.h"

#include "protocol/errors.h"
#include "proxy/cluster/topic_names.h"

static enum name_lookup find_topic(struct upstream *upstream, struct split_key key,
                                   struct topic_partition *tp)
{
	enum name_lookup lookup =
	    key.name.data ? NAME_KNOWN : topic_names_find(upstream, key.topic_id, &key.name);

	if (lookup == NAME_KNOWN &&
	    (key.partition < 0 || !topic_partition_make(tp, key.name, key.partition)))
		return NAME_UNKNOWN;
	return lookup;
}

int32_t leaders_find(struct upstream *upstream, struct split_key key)
{
	struct topic_partition tp;
	enum name_lookup lookup = find_topic(upstream, key, &tp);
	int32_t leader = lookup == NAME_PENDING ? LEADER_PENDING : LEADER_MISSING;

	if (lookup == NAME_KNOWN)
		leader = metadata_cache_route(upstream->metadata_cache, tp.topic, tp.partition);
	return leader == LEADER_MISSING ? brokers_pick(upstream_brokers(upstream)) : leader;
}

void leaders_doubt(struct upstream *upstream, struct split_key key)
{
	struct topic_partition tp;

	if (find_topic(upstream, key, &tp) == NAME_KNOWN)
		metadata_cache_want(upstream->metadata_cache, tp.topic);
}

bool leaders_error_means_moved(int16_t error)
{
	return error == ERR_NOT_LEADER_OR_FOLLOWER || error == ERR_LEADER_NOT_AVAILABLE ||
	       error == ERR_KAFKA_STORAGE_ERROR || error == ERR_UNKNOWN_LEADER_EPOCH;
}

bool leaders_error_casts_doubt(int16_t error)
{
	return leaders_error_means_moved(error) || error == ERR_FENCED_LEADER_EPOCH ||
	       error == ERR_UNKNOWN_TOPIC_OR_PARTITION || error == ERR_UNKNOWN_TOPIC_ID;
}
