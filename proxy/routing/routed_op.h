/*
 * Routes every request but Fetch. Its items are sent to their brokers in parts, and an item whose
 * leader or coordinator has moved is sent again. Once that has lasted too long, the client gets
 * Kafka's error for the item, and retries by itself.
 *
 * Two rules keep the client's order. Requests for coordinators go one at a time. Produce requests
 * are sent in order and never twice, since only their producer knows what may be repeated.
 */
#ifndef PROXY_ROUTING_ROUTED_OP_H
#define PROXY_ROUTING_ROUTED_OP_H

#include "proxy/routing/router_internal.h"

/* Takes over the request. */
void routed_op_add(struct router *router, const struct routed_request *request);
void routed_ops_step(struct router *router, msec now);
void routed_ops_pause(struct router *router);
void routed_ops_free(struct router *router);

#endif
