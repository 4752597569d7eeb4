/* Handlers that take brokers' real addresses out of answers. */
#ifndef PROXY_SESSION_HANDLERS_ADDRESSES_H
#define PROXY_SESSION_HANDLERS_ADDRESSES_H

#include "proxy/session/session.h"

void addresses_metadata(struct exchange *exchange);
void addresses_find_coordinator(struct exchange *exchange);
void addresses_describe_cluster(struct exchange *exchange);
void addresses_describe_configs(struct exchange *exchange);

#endif
