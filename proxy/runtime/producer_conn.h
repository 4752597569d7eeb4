/*
 * A producer's connection to one broker, for its Produce requests. Producers do not share
 * connections, because a broker throttles a client by muting its connection.
 */
#ifndef PROXY_RUNTIME_PRODUCER_CONN_H
#define PROXY_RUNTIME_PRODUCER_CONN_H

#include "proxy/runtime/producer_io.h"

/* Sends the in-flight batches of `queues`, connecting first if need be. The sender is answered. */
void producer_conn_send(struct producer_io *io, int32_t broker,
                        const struct partition_queue *queues);
/* When the producer's connection to the broker was opened, or the present time if it has none. */
msec producer_conn_opened_at(const struct producer_io *io, int32_t broker);
/* Closes the connection and drops its round, without answering the sender. */
void producer_conn_close(struct producer_io *io, int32_t broker);
void producer_conn_close_all(struct producer_io *io);
/* For a broker that has a round in flight: whether another can be sent behind it at once. */
bool producer_conn_takes_more(const struct producer_io *io, int32_t broker);

#endif
