#include "proxy/core/fleet/shard_map.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

bool member_info_read(struct span bytes, struct arena *arena, struct member_info *info,
                      struct reason *why)
{
	if (!fleet_message_read(&member_info_schema, bytes, arena, info, why))
		return false;
	if (info->host.len == 0 || info->host.len >= HOST_SIZE || info->port <= 0 ||
	    info->port > UINT16_MAX)
		return fail(why, "it has no address");
	return (info->shard_count > 0 && info->shard_count <= SHARDS_MAX) ||
	       fail(why, "it has %d shards", info->shard_count);
}

struct address member_info_address(const struct member_info *info)
{
	struct address address = {.port = (uint16_t)info->port};

	snprintf(address.host, sizeof(address.host), "%.*s", SPAN_ARGS(info->host));
	return address;
}

/* --- The leader's part --- */

struct assignor {
	member_info_list members;
	const struct member_info *senior;
	struct shard_place shards[SHARDS_MAX];
	int held[FLEET_MEMBERS_MAX], room[FLEET_MEMBERS_MAX];
};

/* The member whose secret and number of shards count: a newcomer must not change either. */
static const struct member_info *find_senior(member_info_list members)
{
	const struct member_info *senior = members.items;

	EACH(member, members) {
		if (member->shards.count > 0 &&
		    (senior->shards.count == 0 || member->generation > senior->generation))
			senior = member;
	}
	return senior;
}

static bool fits(const struct assignor *assignor, int index)
{
	const struct member_info *member = &assignor->members.items[index];

	return member->secret == assignor->senior->secret &&
	       (member->generation == 0 || member->shard_count == assignor->senior->shard_count);
}

static bool takes_shards(const struct assignor *assignor, int index)
{
	return fits(assignor, index) && !assignor->members.items[index].draining;
}

/* A member that was put out of the group comes back with shards that others have had since. */
static void keep_shards(struct assignor *assignor, int index)
{
	const struct member_info *members = assignor->members.items;

	EACH(shard, members[index].shards) {
		if (*shard < 0 || *shard >= assignor->senior->shard_count)
			continue;

		int16_t *home = &assignor->shards[*shard].home;
		if (*home != NO_MEMBER && members[*home].generation >= members[index].generation)
			continue;
		if (*home != NO_MEMBER)
			assignor->held[*home]--;
		*home = (int16_t)index;
		assignor->held[index]++;
	}
}

/* What does not divide evenly goes to those that have the most already. */
static void share_out(struct assignor *assignor)
{
	for (int left = assignor->senior->shard_count; left > 0; left--) {
		const int *room = assignor->room, *held = assignor->held;
		int best = NO_MEMBER;

		for (int i = 0; i < assignor->members.count; i++) {
			if (takes_shards(assignor, i) &&
			    (best == NO_MEMBER || room[i] < room[best] ||
			     (room[i] == room[best] && held[i] > held[best])))
				best = i;
		}
		if (best != NO_MEMBER)
			assignor->room[best]++;
	}
}

static void choose_next_homes(struct assignor *assignor)
{
	struct shard_place *shard, *end = assignor->shards + assignor->senior->shard_count;
	int taker = 0;

	for (shard = assignor->shards; shard < end; shard++) {
		if (shard->home != NO_MEMBER && assignor->room[shard->home] > 0)
			assignor->room[shard->next = shard->home]--;
	}
	for (shard = assignor->shards; shard < end; shard++) {
		while (taker < assignor->members.count && assignor->room[taker] == 0)
			taker++;
		if (shard->next == NO_MEMBER && taker < assignor->members.count)
			assignor->room[shard->next = (int16_t)taker]--;
		if (shard->next == NO_MEMBER)
			shard->next = shard->home;
		if (shard->home == NO_MEMBER)
			shard->home = shard->next;
	}
}

static void encode(struct assignor *assignor, struct sink *out)
{
	struct sink sinks[FLEET_MEMBERS_MAX] = {0};
	struct span spans[FLEET_MEMBERS_MAX];
	struct encoded_map map = {{spans, assignor->members.count},
	                          {assignor->shards, assignor->senior->shard_count}};

	for (int i = 0; i < map.members.count; i++) {
		struct member_info member = assignor->members.items[i];

		member.shards.count = 0;
		fleet_message_write(&member_info_schema, &member, &sinks[i]);
		spans[i] = sink_span(&sinks[i]);
	}
	fleet_message_write(&encoded_map_schema, &map, out);
	for (int i = 0; i < map.members.count; i++)
		sink_free(&sinks[i]);
}

void shard_map_write(member_info_list members, struct sink *out)
{
	assert(members.items && members.count > 0);
	members.count = MIN(members.count, FLEET_MEMBERS_MAX);

	struct assignor assignor = {.members = members, .senior = find_senior(members)};
	for (int shard = 0; shard < assignor.senior->shard_count; shard++)
		assignor.shards[shard] = (struct shard_place){NO_MEMBER, NO_MEMBER};
	for (int i = 0; i < members.count; i++) {
		if (fits(&assignor, i))
			keep_shards(&assignor, i);
	}
	share_out(&assignor);
	choose_next_homes(&assignor);
	encode(&assignor, out);
}

/* --- Every member's part --- */

static bool is_place(const struct shard_map *map, int index)
{
	return index >= NO_MEMBER && index < map->members.count;
}

bool shard_map_read(struct shard_map *map, struct span bytes, struct reason *why)
{
	uint8_t *copy = bytes.len > 0 ? arena_alloc(&map->arena, bytes.len, 1) : NULL;
	struct encoded_map encoded;

	if (!copy)
		return fail(why, "it is empty, or too large");
	bytes.data = memcpy(copy, bytes.data, bytes.len);
	if (!fleet_message_read(&encoded_map_schema, bytes, &map->arena, &encoded, why))
		return false;
	if (encoded.shards.count == 0 || encoded.shards.count > SHARDS_MAX ||
	    encoded.members.count > FLEET_MEMBERS_MAX ||
	    !ARRAY_RESERVE(map->members, encoded.members.count, &map->arena))
		return fail(why, "it has too many shards or members, or none");
	EACH(member, encoded.members) {
		if (!member_info_read(*member, &map->arena,
		                      &map->members.items[map->members.count++], why))
			return false;
	}
	map->shards.items = encoded.shards.items;
	map->shards.count = encoded.shards.count;
	EACH(shard, map->shards) {
		if (!is_place(map, shard->home) || !is_place(map, shard->next))
			return fail(why, "a shard's home is no member");
	}
	return true;
}

void shard_map_free(struct shard_map *map)
{
	arena_free(&map->arena);
	*map = (struct shard_map){0};
}

int shard_map_find(const struct shard_map *map, int64_t instance)
{
	EACH(member, map->members) {
		if (member->instance == instance)
			return (int)(member - map->members.items);
	}
	return NO_MEMBER;
}

struct member_info shard_map_member(const struct shard_map *map, int index, int32_t generation,
                                    struct arena *arena)
{
	struct member_info member = map->members.items[index];

	member.generation = generation;
	member.shard_count = map->shards.count;
	must(ARRAY_RESERVE(member.shards, map->shards.count, arena) ? arena : NULL);
	for (int32_t shard = 0; shard < map->shards.count; shard++) {
		if (map->shards.items[shard].home == index)
			member.shards.items[member.shards.count++] = shard;
	}
	return member;
}
