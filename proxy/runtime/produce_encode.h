/* Encodes the requests that a producer sends to a partition leader. */
#ifndef PROXY_RUNTIME_PRODUCE_ENCODE_H
#define PROXY_RUNTIME_PRODUCE_ENCODE_H

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/produce/sender.h"

/* Queues one Produce request with the queues' in-flight batches. Large ones are not copied. */
void produce_encode_send(struct broker_conn *broker_conn, struct broker_request *broker_request,
                         struct span client_id, const struct partition_queue *queues,
                         msec request_timeout);

/* Queues a ListOffsets request if any of the queues needs its log end offset. */
void produce_encode_request_log_ends(struct broker_conn *broker_conn,
                                     struct broker_request *broker_request, struct span client_id,
                                     const struct partition_queue *queues);
/* Hands the answer to the sender. False if it is malformed. */
MUST_CHECK bool produce_encode_read_log_ends(const struct broker_request *broker_request,
                                             struct cursor *body, struct sender *sender, msec now);

#endif
