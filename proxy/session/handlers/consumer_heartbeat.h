/* Handles the one request of group.protocol=consumer, and tells a link's gate what it shows. */
#ifndef PROXY_SESSION_HANDLERS_CONSUMER_HEARTBEAT_H
#define PROXY_SESSION_HANDLERS_CONSUMER_HEARTBEAT_H

#include "proxy/session/request.h"

void handle_consumer_heartbeat(struct request *req);

#endif
