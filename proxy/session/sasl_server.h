/*
 * A client's SASL login. Until it has succeeded, the session has no tenant and so no way to a
 * broker, takes only small frames, and is closed after login.timeout.
 */
#ifndef PROXY_SESSION_SASL_SERVER_H
#define PROXY_SESSION_SASL_SERVER_H

#include "proxy/session/session.h"

#define STRANGER_FRAME_MAX (8 * KIB)

void sasl_server_begin(struct session *session);
/* Does nothing if there is none. */
void sasl_server_end(struct session *session);

bool sasl_server_expects_token(const struct session *session);
/* Handles SASL requests on any session, and all but ApiVersions on one that has not logged in. */
void sasl_server_take(struct request *req);
void sasl_server_watch(struct session *session, msec now);

#endif
