#ifndef PROXY_PRODUCE_SHIPMENT_H
#define PROXY_PRODUCE_SHIPMENT_H

#include "proxy/cluster/link.h"
#include "proxy/produce/lane.h"

/* Queues one Produce request with the flights of a list of lanes, without copying large batches. */
void shipment_send(struct link *link, struct call *call, struct span client_id,
                   const struct lane *lanes, msec request_timeout);

#endif
