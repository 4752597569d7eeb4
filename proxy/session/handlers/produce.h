/* Hands a connection's Produce requests to its client, or passes them through. */
#ifndef PROXY_SESSION_HANDLERS_PRODUCE_H
#define PROXY_SESSION_HANDLERS_PRODUCE_H

#include "proxy/session/session.h"

/* As request_begin(). */
MUST_CHECK bool handle_produce(struct request *req, msec now);
/* Parts the session from its client. It must have no produce ops left. */
void produce_end(struct session *session, msec now);

/* When the oldest open write with a producer ID of its own came from that address; or NEVER. */
msec produce_oldest_passing(const struct worker *worker, const struct in6_addr *ip);

#endif
