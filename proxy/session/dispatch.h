/* Chooses the handler for each request. */
#ifndef PROXY_SESSION_DISPATCH_H
#define PROXY_SESSION_DISPATCH_H

#include "proxy/session/request.h"

/*
 * Starts to carry out the request. Returns false if it must be parked: the session then finishes
 * its other requests, moves to session->destination if that is set, and calls this again.
 */
MUST_CHECK bool dispatch_request(struct request *req, msec now);

#endif
