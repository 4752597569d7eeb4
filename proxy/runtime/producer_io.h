/* The I/O side of one worker's clients: their table, their broker connections to brokers, and their
 * log lines.
 */
#ifndef PROXY_RUNTIME_PRODUCER_IO_H
#define PROXY_RUNTIME_PRODUCER_IO_H

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/producer.h"
#include "proxy/core/record/client_key.h"
#include "proxy/stats/snapshot.h"

/* The producers of one principal on one worker. */
struct producer_table {
	/* The owner sets these. The journal and the ID index may be NULL. */
	struct upstream *upstream;
	struct history_table *histories; /* the worker's */
	struct journal *journal;
	struct id_index *id_index;
	struct counters *counters; /* the worker's, as is the client table */
	struct client_table *client_table;

	struct producer_io *producer_ios;
	struct timer sweep;
	uint64_t evicted_answered, evicted_unacked; /* since the last report */
	msec next_report;
};

void producer_table_init(struct producer_table *producers);
/* All sources must be closed. */
void producer_table_free(struct producer_table *producers);

/* Whether the client is known or there is room for it, for which an idle one may have to go. */
MUST_CHECK bool producer_table_has_room(struct producer_table *producers, struct span name);
/* Finds or makes the client. It lasts while it has a source. */
struct producer *producer_table_get(struct producer_table *producers, struct span name);
/* Tells the senders that the leaders have changed. */
void producer_table_nudge(struct producer_table *producers);
bool producer_table_busy(const struct producer_table *producers);
void producer_table_snapshot(const struct producer_table *producers, struct snapshot *snapshot);
/* Of the clients at that address, as far as they may be the group's. */
struct open_writes producer_table_open_writes(const struct producer_table *producers,
                                              const struct group_config *group,
                                              const struct in6_addr *ip);

/* Has the client's sender stepped once the events at hand are through, so that record sets can
 * merge. */
void producer_io_wake(struct producer *producer);

#endif
