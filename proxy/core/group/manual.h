/*
 * Follows apps that assign their partitions by hand, under commit = delay. The coordinator does not
 * know them, and they send no heartbeats. The gate takes each client.id for a member, which owns
 * the partitions that it commits.
 *
 * A release needs a sign that the process which made the commit is still alive. That is a further
 * commit of the partition, or a Fetch from the last commit's offset or beyond. A new process has
 * the same address and client.id, but begins with a Fetch from before the held commits, which drops
 * them.
 */
#ifndef PROXY_CORE_GROUP_MANUAL_H
#define PROXY_CORE_GROUP_MANUAL_H

#include "protocol/messages/fetch.h"
#include "proxy/core/group/gate.h"

/* A member is forgotten this long after commit.delay. One that works on a batch sends nothing. */
#define MANUAL_SILENCE (10 * MINUTE)

/*
 * For an OffsetFetch from a client that is not known to subscribe. It takes the coordinator's
 * result, before gate_offset_fetched().
 */
void manual_offset_fetched(struct gate *gate, const struct member_ref *ref, struct span topic,
                           const struct committed_partition *committed, msec now);
/* For any Fetch, before gate_fetching(). */
void manual_fetching(struct gate *gate, struct span client_id, struct span topic,
                     const struct fetch_partition *partition, msec now);
/* Fetches then no longer count, since they may be from another reader with that client.id. */
void manual_connection_closed(struct gate *gate, int64_t connection);

/* The rest is for the gate. */
struct member *manual_find(const struct gate *gate, struct span client_id);
bool manual_is_commit(const struct gate *gate, const struct offset_commit_request *commit);
void manual_commits(struct gate *gate, const struct member_ref *ref,
                    const struct offset_commit_request *commit, msec now);

#endif
