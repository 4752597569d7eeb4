/* Requests that a listener cannot serve. Each gets Kafka's error, and a log line with the cure. */
#ifndef PROXY_SESSION_HANDLERS_REFUSALS_H
#define PROXY_SESSION_HANDLERS_REFUSALS_H

#include "protocol/messages/admin.h"
#include "proxy/session/request.h"

/* These two return true if they have refused the request. */
bool refusals_of_route(struct request *req);
bool refusals_of_share_group(struct request *req);
/* Replaces what the response says of a broker that the client knows only by a made-up ID. */
void refusals_of_broker_configs(const struct request *req,
                                struct describe_configs_response *response);

void handle_alter_configs(struct request *req);
void handle_share_heartbeat(struct request *req);

#endif
