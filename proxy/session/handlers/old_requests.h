/* Handlers that raise requests to a version that Kafka 4 takes, and lower the answers again. */
#ifndef PROXY_SESSION_HANDLERS_OLD_REQUESTS_H
#define PROXY_SESSION_HANDLERS_OLD_REQUESTS_H

#include "proxy/session/forward.h"

/* Forwards any request, as it came if its version is modern. `then` may be NULL. */
void old_request_forward_then(struct request *req, forward_then *then);
void old_request_forward(struct request *req);

void old_join_group(struct request *req, forward_then *then);
void old_offset_commit(struct request *req);
void old_offset_fetch(struct request *req);
/* Answers OffsetFetch 0 as ZooKeeper did. */
forward_then old_offsets_answer;

#endif
