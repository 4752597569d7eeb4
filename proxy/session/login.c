#include "proxy/session/login.h"

#include "proxy/auth/users.h"
#include "proxy/net/tls.h"
#include "proxy/session/session.h"

#define CLUSTER_POLL ((msec)20)
#define OVERDUE (2 * SECOND)

static const char *name_of(const struct login *login)
{
	return login->name ? login->name : login->subject ? login->subject : "";
}

static const struct user_config *find_user(const struct session *session)
{
	const struct config *config = config_latest(session_config(session));
	const struct login *login = &session->login;
	const struct user_config *user =
	    login->name ? config_user(config, session->listener, login->name) : NULL;

	return user || !login->subject ? user
	                               : config_user(config, session->listener, login->subject);
}

/* NULL if the client may not come in. */
static struct principal *principal_for(const struct session *session, struct reason *why)
{
	const struct listener_config *listener =
	    listener_current(session_config(session), session->listener);
	const struct user_config *user = find_user(session);
	const char *name = session->login.name;

	if (!listener)
		fail(why, "a reload has removed or changed its listener");
	else if (name && !users_has(listener->users, name))
		fail(why, "sasl.users.file no longer has \"%s\"", name);
	else if (!user && (session->hello.is_awaited || (listener->users && !name)))
		fail(why, "there is no [user %.400s]", name_of(&session->login));
	else if (!user && listener->requires_user)
		fail(why, "there is no [user %.400s], and its listener has user.required",
		     name_of(&session->login));
	else
		return proxy_principal(
		    session_proxy(session),
		    span_of(user ? user->principal_name : listener->principal_name));
	return NULL;
}

bool login_accept(struct session *session, struct reason *why)
{
	struct principal *principal = principal_for(session, why);

	if (!principal)
		return false;
	if (!principal->config->is_for_user && *name_of(&session->login) &&
	    config_latest(session_config(session))->users.count > 0)
		log_info("%s gets its listener's login, since there is no [user %s]",
		         session_format(session).text, name_of(&session->login));
	session->login.is_accepted = true;
	session->principal = principal;
	return true;
}

void login_begin(struct session *session)
{
	const struct listener_config *listener =
	    listener_latest(session_config(session), session->listener);
	struct reason why;

	if ((listener->protocol & USES_TLS) && !listener->passthrough)
		session->login.subject = tls_peer_subject(&session->stream.transport);
	session->login.may_add_sasl = (listener->protocol & USES_SASL) &&
	                              listener->tls.client_auth == CLIENT_AUTH_REQUESTED &&
	                              find_user(session);
	if ((listener->protocol & USES_SASL) && !session->login.may_add_sasl) {
		sasl_server_begin(session);
	} else if ((listener->protocol & USES_TLS) && !login_accept(session, &why)) {
		log_warning("closing %s: %s", session_format(session).text, why.text);
		session_totals(session)->refused_logins++;
		session_close(session);
	}
}

/* A client that only gains a login of its own has lost no right, so its acks=0 writes still count.
 */
void login_review(struct session *session)
{
	struct reason why = {"its [user] is new, or has been changed or removed"};

	if (!session->login.is_accepted || session->state != SESSION_OPEN ||
	    !listener_current(session_config(session), session->listener))
		return;

	const struct principal *principal = principal_for(session, &why);
	if (principal == session->principal)
		return;
	log_info("closing %s of \"%s\" after a reload: %s", session_format(session).text,
	         name_of(&session->login), why.text);
	(principal && !session->principal->config->is_for_user ? session_hang_up
	                                                       : session_close)(session);
}

void login_step(struct session *session, msec now)
{
	msec expires = session->login.token_expires;

	if (!expires || now - expires < OVERDUE || session->state != SESSION_OPEN ||
	    !session->parked || session->parked->header.key != API_SASL_HANDSHAKE ||
	    now - session->stream.last_read < OVERDUE)
		return;
	log_warning("closing %s: its token has expired before it could renew its login",
	            session_format(session).text);
	session_close(session);
	session->close_by = now;
}

void login_end(struct session *session)
{
	free(session->login.name);
	free(session->login.subject);
	free(session->login.user);
	free_secret(session->login.password);
	session->login = (struct login){0};
}

bool login_permits(struct request *req)
{
	struct session *session = req->session;
	int16_t key = req->header.key;

	session->login.may_add_sasl &= key == API_VERSIONS;
	if (listener_latest(session_config(session), session->listener)->denied.has[key])
		request_fail(req, "it sent %s, which is in its listener's deny.apis",
		             api_find(key)->name);
	else if (session->login.token_expires && req->began >= session->login.token_expires)
		request_fail(req, "its token has expired, and it has not logged in again");
	return !req->failed;
}

bool login_awaits_cluster(struct request *req)
{
	struct session *session = req->session;
	const struct principal *principal = session->principal;

	if (!session->login.is_accepted || !principal->config->is_for_user || principal->is_reached)
		return false;
	if (req->began - session->opened < session_settings(session)->login_timeout) {
		session->rests_until = req->began + CLUSTER_POLL;
		return true;
	}
	request_fail(req, "its principal %s has not reached Kafka", principal->config->name);
	return false;
}
