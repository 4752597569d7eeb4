/*
 * The proxy's own requests about one partition, which go to its leader. Each is tried once. Equal
 * requests that wait for the same broker share one answer, since all clients of a lost instance ask
 * about the same partitions at the same time.
 */
#ifndef PROXY_CLUSTER_PARTITION_REQUEST_H
#define PROXY_CLUSTER_PARTITION_REQUEST_H

#include "protocol/messages/fetch.h"
#include "protocol/messages/routed.h"
#include "proxy/cluster/upstream.h"
#include "proxy/core/record/record_set.h"

struct partition_query {
	int16_t key;      /* Produce, Fetch, ListOffsets or DescribeProducers */
	int64_t argument; /* the offset for a Fetch, and the timestamp for ListOffsets */
	struct topic_partition tp;
};

/* It lasts until the callback returns. */
struct partition_response {
	int16_t error; /* ERR_NETWORK_EXCEPTION if none came */
	int64_t offset;
	struct fetched_partition fetched;
	struct active_producers producers;
};

typedef void partition_request_done(void *owner, const struct partition_response *response);

/*
 * `done` is never called from inside this, and the request is gone once it has been. `batch` is
 * only for Produce, and is copied.
 */
struct partition_request *partition_request_start(struct upstream *upstream,
                                                  const struct partition_query *query,
                                                  struct span batch, partition_request_done *done,
                                                  void *owner);
/* For all of the upstream's fetches, which are otherwise small and read uncommitted records. */
void partition_requests_set_fetch(struct upstream *upstream, int8_t isolation, int32_t max_bytes);
/* It may be carried out all the same. Accepts NULL. */
void partition_request_cancel(struct partition_request *request);
/* All requests must be done or cancelled. */
void partition_requests_free(struct upstream *upstream);

#endif
