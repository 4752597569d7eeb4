/* Records a session's requests in the worker's table of clients, except for internal sessions. */
#ifndef PROXY_SESSION_CLIENT_STATS_H
#define PROXY_SESSION_CLIENT_STATS_H

#include "proxy/session/request.h"
#include "proxy/stats/clients.h"

struct client_stats {
	struct client_info *info; /* a reference into the worker's client table; or NULL */
	struct library library;
	bool has_guessed;
	int16_t api_versions; /* the version of its last such request, plus one */
	msec next_fetch_read; /* for consumer_stats.c */
};

/* This one is for any worker, and for any request. */
void client_stats_note_library(const struct request *req);
/* The session must be on its home worker. The next three calls add to the same request. */
void client_stats_note_request(const struct request *req, msec now);
void client_stats_note_produce(struct session *session, const struct produce_request *request);
/* These two are for a write that has begun, and so stays on this worker. */
void client_stats_note_write(struct request *req);
void client_stats_note_passing_through(struct request *req, const struct produce_request *request);
/* For any request that is freed. */
void client_stats_note_end(struct request *req, msec now);
void client_stats_leave(struct session *session);

#endif
