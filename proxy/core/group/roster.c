#include "proxy/core/group/roster.h"

#include <stdlib.h>
#include <utlist.h>

struct member *roster_find(const struct roster *roster, struct span id)
{
	struct member *member = roster->members;

	while (member && !span_equal(member->id, id))
		member = member->next;
	return member;
}

static struct span copy_to(uint8_t *to, struct span bytes)
{
	return (struct span){bytes.len ? memcpy(to, bytes.data, bytes.len) : to, bytes.len};
}

struct member *roster_hear(struct roster *roster, const struct speaker *speaker, msec now)
{
	struct member *member = roster_find(roster, speaker->member);

	if (member) {
		DL_DELETE(roster->members, member);
	} else {
		member = xcalloc(1, sizeof(*member) + speaker->member.len + speaker->client_id.len);
		member->id = copy_to((uint8_t *)(member + 1), speaker->member);
		member->client_id =
		    copy_to((uint8_t *)(member + 1) + member->id.len, speaker->client_id);
		member->generation = NO_GENERATION;
		roster->count++;
	}
	member->heard_at = now;
	DL_APPEND(roster->members, member);
	return member;
}

void roster_remove(struct roster *roster, struct member *member)
{
	DL_DELETE(roster->members, member);
	roster->count--;
	free(member);
}

bool roster_has_client(const struct roster *roster, struct span client_id)
{
	const struct member *member = roster->members;

	while (member && !span_equal(member->client_id, client_id))
		member = member->next;
	return member;
}

int roster_count_in(const struct roster *roster, int32_t generation)
{
	int count = 0;

	for (const struct member *member = roster->members; member; member = member->next)
		count += member->generation == generation;
	return count;
}
