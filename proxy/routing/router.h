/*
 * With routing = single, a client takes the proxy for the only broker. Its session's router takes
 * each request to the brokers that its API's route names, and makes one answer of theirs.
 *
 * To the session, a router is much like a connection to a broker that has everything.
 */
#ifndef PROXY_ROUTING_ROUTER_H
#define PROXY_ROUTING_ROUTER_H

#include "proxy/cluster/broker_conn.h"

/* The ID that clients are told. */
#define SINGLE_BROKER 0

struct router_owner {
	/* The request gets no answer. */
	void (*failed)(void *self, struct broker_request *request, const char *why);
	/* Whether an answer without records may repeat its partition's last high watermark. */
	bool (*takes_old_watermarks)(struct broker_request *request);
	/* Whether the client has sent a later request, whose answer must wait for this one's. */
	bool (*is_followed)(struct broker_request *request);
	void *self;
};

struct router *router_new(struct upstream *upstream, struct router_owner owner);
/* Open requests are never answered. Accepts NULL. */
void router_free(struct router *router);

/* Takes a reference to the frame. Callbacks come only from the event loop. */
void router_enqueue(struct router *router, struct broker_request *origin, struct buffer *frame);
/* As broker_conn_pause(). Accepts NULL. */
void router_pause(struct router *router, bool paused);

#endif
