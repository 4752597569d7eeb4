/*
 * Handles Fetch. The broker's answer is passed on uncopied, unless the consumer needs an old
 * format, reads only committed records, belongs to a link, or has a topic with message.id.filter.
 */
#ifndef PROXY_SESSION_HANDLERS_FETCH_H
#define PROXY_SESSION_HANDLERS_FETCH_H

#include "proxy/core/fetch/fetch_op.h"
#include "proxy/session/request.h"

struct fetch_state {
	struct skip_offsets skip_offsets;
};

void handle_fetch(struct request *req);
/* Frees the session's fetch state. */
void fetch_end(struct session *session);

#endif
