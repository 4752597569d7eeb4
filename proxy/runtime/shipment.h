#ifndef PROXY_RUNTIME_SHIPMENT_H
#define PROXY_RUNTIME_SHIPMENT_H

#include "proxy/cluster/link.h"
#include "proxy/core/produce/sender.h"

/* Queues one Produce request with the in-flight batches of a list of partition queues, without
 * copying large batches. */
void shipment_send(struct link *link, struct call *call, struct span client_id,
                   const struct partition_queue *queues, msec request_timeout);

/* Queues a ListOffsets request for those of the partition queues that need their log's end, if any
 * do. */
void shipment_ask_log_ends(struct link *link, struct call *call, struct span client_id,
                           const struct partition_queue *queues);
/* Hands the answer to the sender. False if it is malformed. */
MUST_CHECK bool shipment_read_log_ends(const struct call *call, struct cursor *body,
                                       struct sender *sender, msec now);

#endif
