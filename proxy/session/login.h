/* Who a client has shown to be, which principal that gives it, and for how long. */
#ifndef PROXY_SESSION_LOGIN_H
#define PROXY_SESSION_LOGIN_H

#include "proxy/session/request.h"

struct login {
	struct sasl_server
	    *sasl; /* NULL unless the client has yet to log in, or is doing so again */
	/* What a [user] can match. Either may be NULL. */
	char *name;        /* in the users file */
	char *subject;     /* of its certificate, or the user that another instance has found */
	bool may_add_sasl; /* its certificate has let it in, and it has sent only ApiVersions */
	bool is_accepted;  /* by login_accept() */

	/* Only with sasl.passthrough: the credentials that the cluster accepted, and when. */
	char *user, *password;
	msec accepted_at;
	msec token_expires; /* not 0 if `password` is an OAUTHBEARER message */
};

/* For a new session: accepts its certificate, or begins the wait for its SASL login. */
void login_begin(struct session *session);
/* Gives the session the principal for its name or subject. False if it may not come in. */
MUST_CHECK bool login_accept(struct session *session, struct reason *why);
/* Closes the session if a reload has removed its user, or given that another principal. */
void login_review(struct session *session);
/*
 * Closes a session whose token has expired while its renewal waits for earlier answers, since those
 * may wait for the new token.
 */
void login_step(struct session *session, msec now);
/* Frees all but `sasl`, and wipes the password. */
void login_end(struct session *session);

/* Fails a request that deny.apis forbids, or that comes after the client's token has expired. */
MUST_CHECK bool login_permits(struct request *req);
/* Whether the request has to be parked, since its user's principal has not found the brokers yet.
 */
MUST_CHECK bool login_awaits_cluster(struct request *req);

#endif
