#ifndef PROXY_SESSION_HANDLERS_FETCH_H
#define PROXY_SESSION_HANDLERS_FETCH_H

#include "proxy/session/session.h"

/* Handles Fetch. Its answer is passed on uncopied, unless the consumer is old or may not see it
 * all. */
void handle_fetch(struct request *req);

#endif
