/* Divides a sender's round into requests to a partition leader, and encodes them. */
#ifndef PROXY_RUNTIME_PRODUCE_ENCODE_H
#define PROXY_RUNTIME_PRODUCE_ENCODE_H

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/produce/sender.h"

typedef ARRAY_OF(const struct partition_queue *) queue_list;

/* The version of Produce to send to a broker, or -1 if it offers none that will do. */
int16_t produce_encode_version(const struct versions *offered);

/* Puts a round's queues in the order in which they are sent. The caller frees the items. */
queue_list produce_encode_sort(const struct partition_queue *round);
/* Takes the queues of one request off the front of `rest`. */
queue_list produce_encode_next_request(queue_list *rest, struct span client_id);

/*
 * Queues one Produce request, of the version in `broker_request`, with the queues' outgoing
 * batches. Large ones are not copied.
 */
void produce_encode_send(struct broker_conn *broker_conn, struct broker_request *broker_request,
                         struct span client_id, queue_list queues, msec request_timeout);

/* Queues a ListOffsets request if any of the queues needs its log end offset. */
void produce_encode_request_log_ends(struct broker_conn *broker_conn,
                                     struct broker_request *broker_request, struct span client_id,
                                     queue_list queues, msec request_timeout);
/* Hands the answer to the sender. False if it is malformed. */
MUST_CHECK bool produce_encode_read_log_ends(const struct broker_request *broker_request,
                                             struct cursor *body, struct sender *sender, msec now);

#endif
