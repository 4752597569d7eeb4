/* Handlers that replace or hide the brokers' real addresses in answers. */
#ifndef PROXY_SESSION_HANDLERS_METADATA_H
#define PROXY_SESSION_HANDLERS_METADATA_H

#include "proxy/session/request.h"

void handle_metadata(struct request *req);
void handle_find_coordinator(struct request *req);
void handle_describe_cluster(struct request *req);
/* ShareFetch and ShareAcknowledge. */
void handle_share_records(struct request *req);
void handle_describe_configs(struct request *req);

#endif
