#include "proxy/core/group/members.h"

#include <stdlib.h>
#include <utlist.h>

struct member *members_find(const struct members *members, struct span id)
{
	struct member *member = members->first;

	while (member && !span_equal(member->id, id))
		member = member->next;
	return member;
}

struct member *members_find_predecessor(const struct members *members, const struct member *of)
{
	struct member *member = of->instance.len > 0 ? members->first : NULL;

	while (member && (member == of || !span_equal(member->instance, of->instance)))
		member = member->next;
	return member;
}

static bool has_had_connection(const struct members *members, int64_t connection)
{
	const struct member *member = members->first;

	while (member && member->connection != connection)
		member = member->next;
	return member || connection == members->removed_connection;
}

static struct span append(uint8_t **to, struct span bytes)
{
	struct span copy = {*to, bytes.len};

	if (bytes.len > 0)
		*to = mempcpy(*to, bytes.data, bytes.len);
	return copy;
}

static struct member *member_new(const struct member_ref *ref)
{
	struct member *member =
	    xcalloc(1, sizeof(*member) + ref->member.len + ref->client_id.len + ref->instance.len);
	uint8_t *bytes = (uint8_t *)(member + 1);

	member->id = append(&bytes, ref->member);
	member->client_id = append(&bytes, ref->client_id);
	member->instance = append(&bytes, ref->instance);
	member->generation = NO_GENERATION;
	return member;
}

struct member *members_hear(struct members *members, const struct member_ref *ref, msec now)
{
	struct member *member = members_find(members, ref->member);

	if (member) {
		DL_DELETE(members->first, member);
	} else {
		member = member_new(ref);
		member->has_past = has_had_connection(members, ref->connection);
		members->count++;
	}
	member->connection = ref->connection;
	member->heard_at = now;
	DL_APPEND(members->first, member);
	return member;
}

void members_remove(struct members *members, struct member *member)
{
	DL_DELETE(members->first, member);
	members->count--;
	members->removed_connection = member->connection;
	free(member);
}

bool members_has_client(const struct members *members, struct span client_id)
{
	const struct member *member = members->first;

	while (member && !span_equal(member->client_id, client_id))
		member = member->next;
	return member;
}

bool members_has_subscriber(const struct members *members, struct span client_id)
{
	const struct member *member = members->first;

	while (member &&
	       (member->kind == MEMBER_MANUAL || !span_equal(member->client_id, client_id)))
		member = member->next;
	return member;
}

int members_count_in(const struct members *members, int32_t generation)
{
	int count = 0;

	for (const struct member *member = members->first; member; member = member->next)
		count += member->generation == generation;
	return count;
}
