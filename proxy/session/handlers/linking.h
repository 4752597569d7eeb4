/* Handlers of the group protocol, which tell a link's gate of its members. Other groups pass. */
#ifndef PROXY_SESSION_HANDLERS_LINKING_H
#define PROXY_SESSION_HANDLERS_LINKING_H

#include "proxy/session/session.h"

void linking_join(struct exchange *exchange);
void linking_sync(struct exchange *exchange);
void linking_heartbeat(struct exchange *exchange);
void linking_leave(struct exchange *exchange);
void linking_consumer_heartbeat(struct exchange *exchange);

/* For a request that begins with a group. If that has links, the request is decoded or has failed.
 */
const struct group_config *linking_group(struct exchange *exchange);
/* The gate of the session's address. NULL if there are too many, which fails the exchange. */
struct gate *linking_gate(struct exchange *exchange, const struct group_config *group);
/* Takes the member out of its group, and then answers with `response`, which must last until then.
 */
void linking_expel(struct exchange *exchange, struct span group, struct span member,
                   void *response);

#endif
