/*
 * The server side of a client's SASL login. Until the login succeeds, the session has no tenant
 * and so no way to a broker, takes only small frames, and is closed after login.timeout. A
 * client with a token logs in again on the same connection.
 */
#ifndef PROXY_SESSION_SASL_SERVER_H
#define PROXY_SESSION_SASL_SERVER_H

#include "proxy/session/request.h"

void sasl_server_begin(struct session *session);
/* Drops a login that is pending. */
void sasl_server_end(struct session *session);

bool sasl_server_is_pending(const struct session *session);
/* Whether the next frame is a bare token, without a request header. */
bool sasl_server_expects_token(const struct session *session);
/*
 * Handles SASL requests on any session, and all but ApiVersions while the login is pending. False
 * if the request has to be parked.
 */
bool sasl_server_take(struct request *req);
/* Closes the session if its pending login has timed out, or the client has left. */
void sasl_server_step(struct session *session, msec now);

#endif
