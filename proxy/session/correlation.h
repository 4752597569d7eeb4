/* Learns whether a connection's correlation IDs can tell a new producer from a reconnected one. */
#ifndef PROXY_SESSION_CORRELATION_H
#define PROXY_SESSION_CORRELATION_H

#include "proxy/core/retry/history_conn.h"
#include "proxy/session/request.h"

struct correlation_tracker {
	struct correlation seen; /* its `last` stays 0; the producer tracks that */
	bool has_first;
};

/* Call it for each request, before the request is carried out. */
void correlation_note_request(const struct request *req);

#endif
