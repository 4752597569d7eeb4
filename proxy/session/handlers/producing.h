/* Hands a connection's Produce requests to its client, or passes them through. */
#ifndef PROXY_SESSION_HANDLERS_PRODUCING_H
#define PROXY_SESSION_HANDLERS_PRODUCING_H

#include "proxy/session/session.h"

/* As exchange_begin(). */
MUST_CHECK bool producing_begin(struct exchange *exchange, msec now);
/* Parts the session from its client. It must have no produce ops left. */
void producing_end(struct session *session, msec now);

/* When the oldest open write with a producer ID of its own came from that address; or NEVER. */
msec producing_oldest_passing(const struct worker *worker, const struct in6_addr *ip);

#endif
