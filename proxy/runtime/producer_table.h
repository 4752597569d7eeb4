/*
 * The producers of one principal on one worker. The table creates a producer for each client, frees
 * those that have been idle for long, and evicts idle ones when memory is short.
 */
#ifndef PROXY_RUNTIME_PRODUCER_TABLE_H
#define PROXY_RUNTIME_PRODUCER_TABLE_H

#include "proxy/core/group/gate.h"
#include "proxy/core/produce/shedder.h"
#include "proxy/runtime/producer_io.h"

struct producer_table {
	/* The owner sets these. The journal, the ID index and the terms may be NULL. */
	struct upstream *upstream;
	struct history_table *histories; /* the worker's */
	struct journal *journal;
	struct id_index *id_index;
	struct id_waiters *id_waiters;
	struct counters *counters; /* the worker's, as is the client table */
	struct client_table *client_table;
	struct term_table *terms; /* the worker's too */

	struct producer_io *producer_ios;
	struct sender_table senders;
	struct shedder shedder;
	struct timer sweep, shed;
	uint64_t evicted_answered, evicted_unacked; /* since the last report */
	msec next_report;
};

void producer_table_init(struct producer_table *table);
/* All sources must be closed. */
void producer_table_free(struct producer_table *table);

/* Whether the producer exists or there is room for it. This may evict an idle one. */
MUST_CHECK bool producer_table_has_room(struct producer_table *table, struct span key);
/* NULL if there is none. */
struct producer *producer_table_find(const struct producer_table *table, struct span key);
/* Finds or creates the producer. It lasts at least as long as it has a source. */
struct producer *producer_table_get(struct producer_table *table, struct span key);
/* The client's next write gets a new producer. This one lasts until it has no work. */
void producer_table_set_aside(struct producer_io *io);
/* Tells the senders that the leaders have changed. */
void producer_table_leaders_changed(struct producer_table *table);
bool producer_table_busy(const struct producer_table *table);
void producer_table_snapshot(const struct producer_table *table, struct snapshot *snapshot);
/* A write has failed with an error that clients retry. */
void producer_table_note_refusal(struct producer_io *io, struct span topic, msec now);
/* The unsettled writes of the clients at that address that may be the group's outputs. */
struct open_writes producer_table_open_writes(const struct producer_table *table,
                                              const struct group_config *group,
                                              const struct in6_addr *ip);

#endif
