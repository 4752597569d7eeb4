/* Keeps the client info of a session's client up to date. The proxy's own sessions have none. */
#ifndef PROXY_SESSION_CLIENT_STATS_H
#define PROXY_SESSION_CLIENT_STATS_H

#include "proxy/session/session.h"

/* For a session that is at home. The next two are for the same request. */
void client_stats_note_request(struct session *session, const struct request_header *header,
                               msec now);
void client_stats_note_produce(struct session *session, const struct produce_request *request);
void client_stats_note_passing_through(struct session *session);
void client_stats_leave(struct session *session);

#endif
