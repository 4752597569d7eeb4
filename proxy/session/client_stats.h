/* Records a session's requests in the worker's table of clients, except for internal sessions. */
#ifndef PROXY_SESSION_CLIENT_STATS_H
#define PROXY_SESSION_CLIENT_STATS_H

#include "proxy/stats/clients.h"

struct session;

struct client_stats {
	struct client_info *info; /* a reference into the worker's client table; or NULL */
};

/* The session must be on its home worker. The next two calls add to the same request. */
void client_stats_note_request(struct session *session, const struct request_header *header,
                               msec now);
void client_stats_note_produce(struct session *session, const struct produce_request *request);
void client_stats_note_passing_through(struct session *session);
void client_stats_leave(struct session *session);

#endif
