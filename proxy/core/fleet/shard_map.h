/*
 * Which member is each shard's home. The group's leader makes the map from the members' JoinGroup
 * metadata, and every member gets all of it.
 *
 * No map takes a shard from a member that has it. It only names the next home, and the member
 * joins again without the shard once it has settled its clients.
 */
#ifndef PROXY_CORE_FLEET_SHARD_MAP_H
#define PROXY_CORE_FLEET_SHARD_MAP_H

#include "proxy/base/address.h"
#include "proxy/core/fleet/formats.h"

/* The coordinator stores a map for each member in one record, which has to stay below 1 MB. */
#define FLEET_MEMBERS_MAX 100

typedef ARRAY_OF(struct member_info) member_info_list;

/* It is empty when zeroed. */
struct shard_map {
	member_info_list members; /* without their lists of shards */
	ARRAY_OF(struct shard_place) shards;
	struct arena arena;
};

MUST_CHECK bool member_info_read(struct span bytes, struct arena *arena, struct member_info *info,
                                 struct reason *why);
struct address member_info_address(const struct member_info *info);

/* Gives out the shards evenly, and moves as few as it can. There must be a member. */
void shard_map_write(member_info_list members, struct sink *out);
/* The map has its own copy of the bytes. Free it after a failure too. */
MUST_CHECK bool shard_map_read(struct shard_map *map, struct span bytes, struct reason *why);
void shard_map_free(struct shard_map *map);

/* An index, or NO_MEMBER. */
int shard_map_find(const struct shard_map *map, int64_t instance);
/* The member as it would join now, if it had that generation's map. */
struct member_info shard_map_member(const struct shard_map *map, int index, int32_t generation,
                                    struct arena *arena);

#endif
