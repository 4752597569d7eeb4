/*
 * A client's SASL login. Until it has succeeded, the session has no branch and so no way to a
 * broker, takes only small frames, and is closed after login.timeout.
 */
#ifndef PROXY_SESSION_ADMISSION_H
#define PROXY_SESSION_ADMISSION_H

#include "proxy/session/session.h"

#define STRANGER_FRAME_MAX (8 * KIB)

void admission_begin(struct session *session);
/* Does nothing if there is none. */
void admission_end(struct session *session);

bool admission_expects_token(const struct session *session);
/* Handles SASL requests on any session, and all but ApiVersions on one that has not logged in. */
void admission_take(struct exchange *exchange);
void admission_watch(struct session *session, msec now);

#endif
