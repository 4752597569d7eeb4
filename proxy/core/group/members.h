/* The members of a group that are behind one link. */
#ifndef PROXY_CORE_GROUP_MEMBERS_H
#define PROXY_CORE_GROUP_MEMBERS_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define MEMBERS_MAX 256
#define NO_GENERATION (-1)

enum member_kind {
	MEMBER_CLASSIC,
	MEMBER_EPOCHS, /* it has group.protocol=consumer; see epochs.h */
	MEMBER_MANUAL, /* it assigns its partitions by hand; see manual.h */
};

/* The sender of a group request. */
struct member_ref {
	struct span member, client_id;
	int32_t generation;
	struct span instance; /* a static member's group.instance.id; else empty */
	int64_t connection;   /* the ID of the one that the request came on */
};

struct member {
	enum member_kind kind;
	struct span id, client_id, instance; /* their bytes follow the struct */
	int64_t connection;                  /* on which it was last heard */
	int32_t generation;        /* of its last SyncGroup; none while it has to rejoin */
	int32_t joined_generation; /* for which its SyncGroup is expected, until `joined_until` */
	msec joined_until, heard_at;
	bool awaits_coordinator; /* from its JoinGroup until a SyncGroup succeeds */
	bool has_synced;         /* the gate has seen its assignment */
	bool
	    has_past; /* its process was in an earlier generation, and may hold records from then */
	struct member *prev, *next;
};

/* The member that was heard of longest ago comes first. Empty when zeroed. */
struct members {
	struct member *first;
	int count;
	int64_t removed_connection; /* of the member that was removed last */
};

struct member *members_find(const struct members *members, struct span id);
/* Another member with the same group.instance.id, or NULL. */
struct member *members_find_predecessor(const struct members *members, const struct member *of);
/* Finds or adds the member. A new one has to rejoin. */
struct member *members_hear(struct members *members, const struct member_ref *ref, msec now);
void members_remove(struct members *members, struct member *member);
bool members_has_client(const struct members *members, struct span client_id);
/* The same, for members that the coordinator knows. */
bool members_has_subscriber(const struct members *members, struct span client_id);
int members_count_in(const struct members *members, int32_t generation);

#endif
