/*
 * Follows members with group.protocol=consumer (KIP-848), for a gate that holds commits. Such a
 * member has an epoch of its own in place of the group's generation, and gains and loses partitions
 * one by one. So its held commits outlive an epoch, and are released under whichever is current.
 * They end with the partition:
 *
 *   owned --a response leaves it out--> revoked --the member's next list of what it owns--> gone
 *
 * The coordinator gives the partition to another member only after that list, so the request that
 * has it waits in held_commits_depart().
 */
#ifndef PROXY_CORE_GROUP_EPOCHS_H
#define PROXY_CORE_GROUP_EPOCHS_H

#include "proxy/core/group/gate.h"

struct assigned_topic {
	struct span name;
	const int32_t *partitions;
	int32_t count;
};

/* A heartbeat's response without an error. */
struct epoch_response {
	bool has_joined;
	msec interval;
	ARRAY_OF(struct assigned_topic) assignment; /* null if it has not changed */
};

/* For a heartbeat that neither joins nor leaves. False if the member has to rejoin. */
MUST_CHECK bool epochs_heartbeat(struct gate *gate, const struct member_ref *ref, msec now);
/* `ref` has the epoch of the response. */
void epochs_take_response(struct gate *gate, const struct member_ref *ref,
                          const struct epoch_response *response, msec now);
bool epochs_has_revoked(const struct gate *gate, struct span member);

/* The rest is for the gate, and accepts any kind of member. */
void epochs_end_revocation(struct gate *gate, const struct member *member, msec now);
/* For a member that has had epochs which the gate did not see. */
void epochs_forget_assignment(struct gate *gate, struct member *member);
/*
 * Whether a commit in that epoch is for a partition that the member has given up since, or never
 * had. Released under a later epoch, it could overwrite the next owner's. `input` may be NULL.
 */
bool epochs_is_stray(const struct member *member, const struct input *input, int32_t epoch);

#endif
