/*
 * The server side of a client's SASL login. Until the login succeeds, the session has no tenant
 * and so no way to a broker, takes only small frames, and is closed after login.timeout.
 */
#ifndef PROXY_SESSION_SASL_SERVER_H
#define PROXY_SESSION_SASL_SERVER_H

#include "proxy/session/request.h"

struct login {
	struct sasl_server *sasl; /* NULL unless the client has yet to log in */

	/* Only with sasl.passthrough: the credentials that the cluster accepted, and when. */
	char *user, *password;
	msec accepted_at;
};

void sasl_server_begin(struct session *session);
/* Frees all of session->login, and wipes the passwords. */
void sasl_server_end(struct session *session);

bool sasl_server_is_pending(const struct session *session);
/* Whether the next frame is a bare token, without a request header. */
bool sasl_server_expects_token(const struct session *session);
/* Handles SASL requests on any session, and all but ApiVersions while the login is pending. */
void sasl_server_take(struct request *req);
/* Closes the session if its pending login has timed out, or the client has left. */
void sasl_server_step(struct session *session, msec now);

#endif
