/* Says where a request for a partition must go, whether it names the topic or gives its ID. */
#ifndef PROXY_ROUTING_LEADERS_H
#define PROXY_ROUTING_LEADERS_H

#include "protocol/split.h"
#include "proxy/cluster/metadata_cache.h"

/*
 * Returns a broker, LEADER_PENDING or LEADER_OFFLINE. A partition that does not exist gets any
 * broker, which knows the proper error.
 */
int32_t leaders_find(struct upstream *upstream, struct split_key key);
/* Has the leader looked up again. The old one is used meanwhile. */
void leaders_doubt(struct upstream *upstream, struct split_key key);

/* Whether the error only says that another broker has the partition, or will have. */
bool leaders_error_means_moved(int16_t error);
/* Whether the error may come of metadata that is out of date, the proxy's or the client's. */
bool leaders_error_casts_doubt(int16_t error);

#endif
