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
/*
 * For a request whose first field is a group ID. Returns that group's [group] section, if it has
 * one. The request has then been decoded, or has failed.
 */
const struct group_config *request_group(struct request *req);
/* The gate of the session's address. NULL if there are too many, which fails the request. */
struct gate *request_gate(struct request *req, const struct group_config *group);
struct member_ref request_sender(const struct request *req, struct span member,
                                 struct span instance, int32_t generation);
/*
 * Calls `then` once the commits that may still be released for the member have reached the
 * coordinator. Like a handler, that must answer, fail or forward the request.
 */
void request_after_departure(struct request *req, struct gate *gate, struct span member,
                             enum departure departure,
                             void (*then)(struct request *req, struct gate *gate));
/* Takes the member out of its group. `then` must answer it with expelled_member_error(). */
void request_expel_member(struct request *req, struct span group, struct leaving_member member,
                          forward_then *then);
int16_t expelled_member_error(const struct leave_group_response *response);

/*
 * For Fetch and ListOffsets, which name no group. Returns the group's gate if one of its members
 * has the request's address and client.id.
 */
struct gate *consumer_gate(const struct request *req, const struct group_config *group);
/* Whether that holds for any group. */
bool consumer_is_linked(const struct request *req);

#endif
