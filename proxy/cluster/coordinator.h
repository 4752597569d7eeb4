/*
 * Takes requests to a group's coordinator, wherever that is, and tries again when it moves. One
 * group's requests go one at a time and in order, so that a retry cannot undo a later commit.
 */
#ifndef PROXY_CLUSTER_COORDINATOR_H
#define PROXY_CLUSTER_COORDINATOR_H

#include "proxy/cluster/broker_conn.h"

/* `response` is NULL, and `why` set, if no coordinator has answered within answer.timeout. */
typedef void coordinator_request_done(void *owner, void *response, const char *why);

/* `done` is never called from inside this. The request is gone once it has been. */
struct coordinator_request *coordinator_request_start(struct upstream *upstream, struct span group,
                                                      const struct request_header *header,
                                                      const void *body,
                                                      coordinator_request_done *done, void *owner);
/* The request may be carried out all the same. Accepts NULL. */
void coordinator_request_cancel(struct coordinator_request *request);

/* All requests must be done or cancelled. */
void coordinators_free(struct upstream *upstream);

#endif
