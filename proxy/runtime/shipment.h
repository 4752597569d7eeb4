#ifndef PROXY_RUNTIME_SHIPMENT_H
#define PROXY_RUNTIME_SHIPMENT_H

#include "proxy/cluster/link.h"
#include "proxy/core/produce/writer.h"

/* Queues one Produce request with the flights of a list of lanes, without copying large batches. */
void shipment_send(struct link *link, struct call *call, struct span client_id,
                   const struct lane *lanes, msec request_timeout);

/* Queues a ListOffsets request for those of the lanes that need their log's end, if any do. */
void shipment_ask_log_ends(struct link *link, struct call *call, struct span client_id,
                           const struct lane *lanes);
/* Hands the answer to the writer. False if it is malformed. */
MUST_CHECK bool shipment_read_log_ends(const struct call *call, struct cursor *body,
                                       struct writer *writer, msec now);

#endif
