/*
 * Handlers of the classic group protocol, which tell a link's gate about its members. Requests of
 * other groups pass through.
 */
#ifndef PROXY_SESSION_HANDLERS_GROUP_H
#define PROXY_SESSION_HANDLERS_GROUP_H

#include "protocol/messages/membership.h"
#include "proxy/session/session.h"

void handle_join_group(struct request *req);
void handle_sync_group(struct request *req);
void handle_heartbeat(struct request *req);
void handle_leave_group(struct request *req);
/* These three are for a request whose first field is a group ID. */
struct span request_group_name(const struct request *req);
/* As group_for(). If there is one, the request has been decoded, or has failed. */
const struct group_config *request_group(struct request *req);
/* The gate of the session's address. NULL if none can be made, which fails the request. */
struct gate *request_gate(struct request *req, const struct group_config *group);
/* The settings of the session's link to that group, or else the group's section; or NULL. */
const struct group_config *group_for(const struct session *session, struct span name);

struct member_ref request_sender(const struct request *req, struct span member,
                                 struct span instance, int32_t generation);
/*
 * Calls `then` once the commits that may still be released for the member have reached the
 * coordinator. Like a handler, that must answer, fail or forward the request. Its gate is NULL if
 * a reload has ended the link meanwhile.
 */
void request_after_departure(struct request *req, struct gate *gate, struct span member,
                             enum departure departure,
                             void (*then)(struct request *req, struct gate *gate));
/*
 * For a request whose client has gone. A coordinator may never answer a JoinGroup or SyncGroup that
 * the member has given up, and the gate must not take it for a rebalance that goes on.
 */
void request_abandon_join(struct request *req, msec now);
/*
 * Takes the member out of its group, unless it is rejoining, in which case `then` gets NULL. `then`
 * must unblock the request, and answer it with expelled_member_error().
 */
void request_expel_member(struct request *req, struct span group, struct leaving_member member,
                          forward_then *then);
int16_t expelled_member_error(const struct leave_group_response *response);

/*
 * Fetch and ListOffsets name no group. They belong to each gate that has a member with their
 * address and client.id. This returns the next after `gate`, or the first after NULL.
 */
struct gate *consumer_next_gate(const struct request *req, const struct gate *gate);
/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a declared name */
#define EACH_CONSUMER_GATE(each, req)                                                              \
	for (struct gate *each = NULL; (each = consumer_next_gate(req, each));)
/* NOLINTEND(bugprone-macro-parentheses) */
/* The one of those whose `config` is `group`, which is only compared; or NULL. */
struct gate *consumer_gate(const struct request *req, const struct group_config *group);
int consumer_count_gates(const struct request *req);
bool consumer_is_linked(const struct request *req);

#endif
