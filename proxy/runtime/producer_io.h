/*
 * The I/O side of one producer: it steps the sender on the event loop, and answers the sender's
 * calls with metadata, broker connections (producer_conn.h) and producer IDs
 * (producer_id_request.h).
 */
#ifndef PROXY_RUNTIME_PRODUCER_IO_H
#define PROXY_RUNTIME_PRODUCER_IO_H

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/produce/producer.h"
#include "proxy/core/record/client_key.h"
#include "proxy/runtime/producer_stats.h"

/* The memory of the hash tables and events that a producer has besides its own struct. */
#define PRODUCER_OVERHEAD (2 * KIB)

struct producer_table;

struct producer_io {
	struct producer producer;
	struct producer_table *table;
	struct span key; /* the client key, whose bytes follow the struct */
	struct producer_stats stats;
	struct timer timer; /* steps the sender */

	struct producer_conn *conns;
	struct broker_conn *id_conn; /* open while a producer ID is being requested */
	struct broker_request id_request;

	msec used_at;
	msec topic_ids_stale_at; /* topic IDs that were fetched before this are fetched again */
	msec abandoned_at;       /* when a write was last abandoned */
	msec next_id_warning;    /* limits the warnings about message IDs */
	UT_hash_handle hh;
};

struct producer_io *producer_io_new(struct producer_table *table, struct span key);
void producer_io_free(struct producer_io *io);

/* Call this for each new connection of the client. */
void producer_io_client_connected(struct producer_io *io);
/* Closes all connections to brokers. The sender must be idle, or about to be freed. */
void producer_io_disconnect(struct producer_io *io);
/* Steps the sender after the loop's pending events, so that their record sets can be merged. */
void producer_io_wake(struct producer *producer);

/* Names the client in a log line. */
struct client_text producer_io_format(const struct producer_io *io);

#endif
