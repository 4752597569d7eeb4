/* The I/O side of one worker's clients: their table, their broker connections to brokers, and their
 * log lines.
 */
#ifndef PROXY_RUNTIME_COURIER_H
#define PROXY_RUNTIME_COURIER_H

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/producer.h"
#include "proxy/core/record/client_key.h"
#include "proxy/stats/snapshot.h"

/* The couriers of one principal on one worker. */
struct depot {
	/* The owner sets these. The journal and the ID index may be NULL. */
	struct upstream *upstream;
	struct history_table *histories; /* the worker's */
	struct journal *journal;
	struct id_index *id_index;
	struct counters *counters; /* the worker's, as is the client table */
	struct client_table *client_table;

	struct courier *couriers;
	struct timer sweep;
	uint64_t evicted_answered, evicted_unacked; /* since the last report */
	msec next_report;
};

void depot_init(struct depot *depot);
/* All sources must be closed. */
void depot_free(struct depot *depot);

/* Whether the client is known or there is room for it, for which an idle one may have to go. */
MUST_CHECK bool depot_admits(struct depot *depot, struct span name);
/* Finds or makes the client. It lasts while it has a source. */
struct producer *depot_client(struct depot *depot, struct span name);
/* Tells the senders that the leaders have changed. */
void depot_nudge(struct depot *depot);
bool depot_busy(const struct depot *depot);
void depot_survey(const struct depot *depot, struct snapshot *snapshot);
/* Of the clients at that address, as far as they may be the group's. */
struct open_writes depot_open_writes(const struct depot *depot, const struct group_config *group,
                                     const struct in6_addr *ip);

/* Has the client's sender stepped once the events at hand are through, so that record sets can
 * merge. */
void courier_wake(struct producer *producer);

#endif
