/*
 * Editors that take brokers' real addresses out of answers. They return false for an answer
 * from another cluster.
 */
#ifndef PROXY_SESSION_ADDRESSES_H
#define PROXY_SESSION_ADDRESSES_H

#include "proxy/session/session.h"

bool addresses_in_metadata(struct session *session, void *response);
bool addresses_in_coordinators(struct session *session, void *response);
bool addresses_in_cluster(struct session *session, void *response);
bool addresses_in_configs(struct session *session, void *response);

#endif
