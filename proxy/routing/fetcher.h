/*
 * Routes a connection's Fetch requests. A Fetch goes to all its leaders at once, and is answered as
 * soon as one of them has records. The others stay open, and serve the client's next Fetch at the
 * same offsets. If the answer waited for all, one idle broker would add max.wait to every poll.
 *
 * A large answer waits in its broker's socket until the client asks for it. It is then spliced,
 * behind a new head that has the other leaders' partitions. Whatever has waited longest goes first.
 */
#ifndef PROXY_ROUTING_FETCHER_H
#define PROXY_ROUTING_FETCHER_H

#include "proxy/routing/router_internal.h"

struct fetcher *fetcher_new(struct router *router);
void fetcher_free(struct fetcher *fetcher);

/* Takes over the request, which must be no part of a fetch session. */
void fetcher_add(struct fetcher *fetcher, const struct routed_request *request);
void fetcher_step(struct fetcher *fetcher, msec now);
/* Stops or resumes reading from the leaders, as the router and its open Fetch allow. */
void fetcher_pace(struct fetcher *fetcher);

#endif
