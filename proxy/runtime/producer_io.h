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
#include "proxy/runtime/id_waiters.h"
#include "proxy/runtime/producer_stats.h"

struct producer_table;

struct producer_io {
	struct producer producer;
	struct producer_table *table;
	struct span key; /* the client key, whose bytes follow the struct */
	struct producer_stats stats;
	struct timer timer; /* steps the sender */
	struct id_waiter id_waiter;

	struct term *term; /* NULL without a fleet */
	bool is_former;    /* its term is over, and the table no longer finds it by its key */

	struct producer_conn *conns;
	struct broker_conn *id_conn; /* open while a producer ID is being requested */
	struct broker_request id_request;
	msec next_id_request;

	msec used_at;
	msec topic_ids_stale_at; /* topic IDs that were fetched before this are fetched again */
	msec abandoned_at;       /* when a write was last abandoned */
	msec refused_at; /* when a write that may be a link's output last had an error to retry */
	msec failure_logged_at; /* spares the log a line for each partition of a request */
	int16_t logged_error;
	msec next_id_warning; /* limits the warnings about message IDs */
	UT_hash_handle hh;
};

struct producer_io *producer_io_new(struct producer_table *table, struct span key);
void producer_io_free(struct producer_io *io);
/* The memory of all threads' producers, without their queues and histories. */
size_t producer_io_total_size(void);

/* Call this for each new connection of the client. */
void producer_io_client_connected(struct producer_io *io);
/* Closes all connections to brokers. The sender must be idle, or about to be freed. */
void producer_io_disconnect(struct producer_io *io);
/* Steps the sender after the loop's pending events, so that their record sets can be merged. */
void producer_io_wake(struct producer *producer);

/* Names the client in a log line. */
struct client_text producer_io_format(const struct producer_io *io);

#endif
