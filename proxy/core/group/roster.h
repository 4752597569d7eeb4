/* The members of a group that are behind one link. */
#ifndef PROXY_CORE_GROUP_ROSTER_H
#define PROXY_CORE_GROUP_ROSTER_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define MEMBERS_MAX 256
#define NO_GENERATION (-1)

/* Who a group request is from. */
struct speaker {
	struct span member, client_id;
	int32_t generation;
};

struct member {
	struct span id, client_id; /* their bytes follow the struct */
	int32_t generation;        /* of its last SyncGroup; none while it has to rejoin */
	int32_t joined_generation; /* for which its SyncGroup is expected, until `joined_until` */
	msec joined_until, heard_at;
	struct member *prev, *next;
};

/* The member that was heard of longest ago comes first. Empty when zeroed. */
struct roster {
	struct member *members;
	int count;
};

struct member *roster_find(const struct roster *roster, struct span id);
/* Finds or adds the member. A new one has to rejoin. */
struct member *roster_hear(struct roster *roster, const struct speaker *speaker, msec now);
void roster_remove(struct roster *roster, struct member *member);
bool roster_has_client(const struct roster *roster, struct span client_id);
int roster_count_in(const struct roster *roster, int32_t generation);

#endif
