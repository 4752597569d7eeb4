/* Keeps the client info of a session's client up to date. The proxy's own sessions have none. */
#ifndef PROXY_SESSION_CLIENT_STATS_H
#define PROXY_SESSION_CLIENT_STATS_H

#include "proxy/stats/clients.h"

struct session;

struct client_stats {
	struct client_info *info; /* a reference into the worker's client table; or NULL */
};

/* For a session that is at home. The next two are for the same request. */
void client_stats_note_request(struct session *session, const struct request_header *header,
                               msec now);
void client_stats_note_produce(struct session *session, const struct produce_request *request);
void client_stats_note_passing_through(struct session *session);
void client_stats_leave(struct session *session);

#endif
