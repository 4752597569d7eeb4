/* The I/O side of one worker's clients: their table, their links to brokers, and their log lines.
 */
#ifndef PROXY_PRODUCE_COURIER_H
#define PROXY_PRODUCE_COURIER_H

#include "proxy/cluster/link.h"
#include "proxy/group/gate.h"
#include "proxy/produce/client.h"
#include "proxy/produce/name.h"

/* The couriers of one principal on one worker. */
struct depot {
	struct upstream *upstream;
	struct courier *couriers;
	struct shelf *shelf; /* the worker's */
	struct journal *journal;
	struct registry *registry;
	struct alarm sweep;
	msec next_report;
};

/* The last two may be NULL. */
void depot_init(struct depot *depot, struct upstream *upstream, struct shelf *shelf,
                struct journal *journal, struct registry *registry);
/* All origins must be closed. */
void depot_free(struct depot *depot);

/* Whether the client is known or there is room for it, for which an idle one may have to go. */
MUST_CHECK bool depot_admits(struct depot *depot, struct span name);
/* Finds or makes the client. It lasts while it has an origin. */
struct client *depot_client(struct depot *depot, struct span name);
/* Tells the writers that the leaders have changed. */
void depot_nudge(struct depot *depot);
bool depot_busy(const struct depot *depot);
/* Of the clients at that address, as far as they may be the group's. */
struct open_writes depot_open_writes(const struct depot *depot, const struct group_config *group,
                                     const struct in6_addr *ip);

/* Has the client's writer stepped once the events at hand are through, so that parts can merge. */
void courier_kick(struct client *client);

#endif
