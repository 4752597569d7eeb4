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

static struct span copy_to(uint8_t *to, struct span bytes)
{
	return (struct span){bytes.len ? memcpy(to, bytes.data, bytes.len) : to, bytes.len};
}

struct member *members_hear(struct members *members, const struct member_ref *ref, msec now)
{
	struct member *member = members_find(members, ref->member);

	if (member) {
		DL_DELETE(members->first, member);
	} else {
		member = xcalloc(1, sizeof(*member) + ref->member.len + ref->client_id.len);
		member->id = copy_to((uint8_t *)(member + 1), ref->member);
		member->client_id =
		    copy_to((uint8_t *)(member + 1) + member->id.len, ref->client_id);
		member->generation = NO_GENERATION;
		members->count++;
	}
	member->heard_at = now;
	DL_APPEND(members->first, member);
	return member;
}

void members_remove(struct members *members, struct member *member)
{
	DL_DELETE(members->first, member);
	members->count--;
	free(member);
}

bool members_has_client(const struct members *members, struct span client_id)
{
	const struct member *member = members->first;

	while (member && !span_equal(member->client_id, client_id))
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
