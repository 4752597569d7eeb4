/*
 * Records how a session's client consumes, in its row of the inventory. It only reads: a request
 * that it cannot decode is left to its handler.
 */
#ifndef PROXY_SESSION_CONSUMER_STATS_H
#define PROXY_SESSION_CONSUMER_STATS_H

#include "protocol/messages/fetch.h"
#include "proxy/session/request.h"

/* After client_stats_note_request(). */
void consumer_stats_note_request(const struct request *req, msec now);
/* Whether one of the client's groups has commit = observe and a trace.id. */
bool consumer_stats_wants_records(const struct session *session);
void consumer_stats_note_records(struct session *session, const struct fetch_response *response);

#endif
