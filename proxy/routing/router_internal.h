/* What the files of routing/ share. */
#ifndef PROXY_ROUTING_ROUTER_INTERNAL_H
#define PROXY_ROUTING_ROUTER_INTERNAL_H

#include "protocol/split.h"
#include "proxy/routing/router.h"

/* After a broker has failed or has sent a request elsewhere. */
#define ROUTE_BACKOFF ((msec)100)

/* A client's request, decoded. */
struct routed_request {
	struct broker_request *origin;
	struct buffer *frame;
	struct request_header header;
	struct split_form request_form, response_form;
	void *body;
	split_items items; /* empty if it goes whole */
	msec began;
	struct arena arena;
	size_t arena_charged;
};

struct router {
	struct upstream *upstream;
	struct router_owner owner;
	struct timer timer;
	bool paused;
	struct fetcher *fetcher;
	struct routed_op *ops; /* all but Fetch, oldest first */
	struct op_conn *conns; /* for those */
};

/* Charges the arena's growth to memory.limit. */
void routed_request_charge(struct routed_request *request);
/* These three end a request. `frame` is NULL if the answer has been spliced. */
void routed_request_answer(struct router *router, struct routed_request *request,
                           const void *response);
void routed_request_answer_with(struct routed_request *request, struct buffer *frame);
void routed_request_fail(struct router *router, struct routed_request *request, const char *why);
void routed_request_free(struct routed_request *request);

/* When to look again for what a request has waited for since then. */
static inline msec next_poll(msec since, msec now)
{
	return now + MIN(1 + (now - since) / 4, ROUTE_BACKOFF);
}

#endif
