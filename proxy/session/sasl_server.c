#include "proxy/session/sasl_server.h"

#include <assert.h>
#include <openssl/crypto.h>

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"
#include "proxy/auth/users.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/session/session.h"

#define LOGIN_FRAME_MAX (8 * KIB)
#define WRONG_PASSWORD "the name or password is wrong"

enum sasl_step {
	AWAITS_HANDSHAKE,
	AWAITS_FIRST_TOKEN,
	AWAITS_PROOF,
};

struct sasl_server {
	enum sasl_step step;
	enum mechanism mechanism;
	bool bare_tokens;
	char user[USER_NAME_MAX + 1];
	struct scram scram;

	/* While a PLAIN password is tried: against the users file, or on the cluster. */
	struct hashing *hashing;
	struct broker_conn *login_conn;
	struct upstream upstream;
	char *password;
};

static const struct listener_config *latest_listener(const struct session *session)
{
	return listener_latest(session_config(session), session->listener);
}

static bool find_secret(struct request *req, enum mechanism mechanism)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	const struct listener_config *listener =
	    listener_current(session_config(session), session->listener);

	if (listener)
		sasl->scram.secret = users_secret(listener->users, sasl->user, mechanism);
	else
		request_fail(req, "a reload has removed or changed its listener");
	return listener;
}

void sasl_server_begin(struct session *session)
{
	assert(!session->login.sasl && !session->tenant);
	session->login.sasl = xcalloc(1, sizeof(*session->login.sasl));
	session->stream.limits.max_frame = LOGIN_FRAME_MAX;
}

static void stop_trying(struct request *req, msec now)
{
	struct sasl_server *sasl = req->session->login.sasl;

	req->cancel = NULL;
	hashing_cancel(sasl->hashing);
	broker_conn_close(sasl->login_conn);
	sasl->hashing = NULL;
	sasl->login_conn = NULL;
}

static void free_exchange(struct session *session)
{
	struct sasl_server *sasl = session->login.sasl;

	if (!sasl)
		return;
	scram_free(&sasl->scram);
	free_secret(sasl->password);
	explicit_bzero(sasl, sizeof(*sasl));
	free(sasl);
	session->login.sasl = NULL;
}

void sasl_server_end(struct session *session)
{
	free_exchange(session);
	free(session->login.user);
	free_secret(session->login.password);
	session->login = (struct login){0};
}

bool sasl_server_is_pending(const struct session *session)
{
	return session->login.sasl;
}

bool sasl_server_expects_token(const struct session *session)
{
	return session->login.sasl && session->login.sasl->bare_tokens;
}

void sasl_server_step(struct session *session, msec now)
{
	msec deadline = session->opened + session_settings(session)->login_timeout;

	/* Nothing is read during a password check, so look for a close to save the hashing. */
	if (now < deadline &&
	    !(session->blocking && transport_peer_closed(&session->stream.transport))) {
		timer_set(&session->timer, deadline);
		return;
	}
	if (now >= deadline && session->state == SESSION_OPEN)
		log_warning("closing %s: it has not logged in within login.timeout",
		            session_format(session).text);
	session_close(session);
	session->close_by = now;
}

/* --- Answers --- */

static void send_token(struct request *req, struct sink *token)
{
	struct buffer *frame;

	if (!req->is_token)
		request_answer(req,
		               &(struct sasl_authenticate_response){.token = sink_span(token)});
	else if ((frame = buffer_adopt(POOL_ANSWERS, token)))
		request_answer_with(req, frame);
	else
		request_fail(req, "out of memory for an answer");
	sink_free(token);
}

static void let_in(struct request *req, struct sink *token)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;

	assert(sasl->step != AWAITS_HANDSHAKE);
	log_debug("%s has logged in as \"%s\"", session_format(session).text, sasl->user);
	if (session->listener->passthrough) {
		session->login.user = xstrdup(sasl->user);
		session->login.password = xstrdup(sasl->password);
		session->login.accepted_at = clock_now();
	}
	session->stream.limits.max_frame = (size_t)session_settings(session)->request_max_bytes;
	send_token(req, token);
	free_exchange(session);
}

/* After SaslHandshake 0, the close is all that a client can be told. */
static void refuse(struct request *req, const char *why)
{
	struct session *session = req->session;
	const struct sasl_server *sasl = session->login.sasl;

	log_warning("closing %s: its %s login as \"%s\" is refused: %s",
	            session_format(session).text, mechanism_names[sasl->mechanism], sasl->user,
	            why);
	session_totals(session)->refused_logins++;
	if (req->is_token)
		req->failed = true;
	else
		request_answer(
		    req, &(struct sasl_authenticate_response){
		             .error = ERR_SASL_AUTHENTICATION_FAILED,
		             .error_message = span_of("Authentication failed: " WRONG_PASSWORD)});
	session_close(session);
}

/* --- PLAIN --- */

static void on_hashed(void *owner, const struct scram_keys *keys)
{
	struct request *req = owner;
	struct sasl_server *sasl = req->session->login.sasl;

	sasl->hashing = NULL;
	req->cancel = NULL;
	if (CRYPTO_memcmp(keys->stored, sasl->scram.secret.keys.stored, sizeof(keys->stored)) == 0)
		let_in(req, &(struct sink){0});
	else
		refuse(req, WRONG_PASSWORD "; see sasl.users.file");
}

static void try_on_file(struct request *req)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	struct scram_secret *secret = &sasl->scram.secret;

	if (!find_secret(req, MECHANISM_PLAIN))
		return;

	struct hashing_request request = {
	    .loop = &session->worker->loop,
	    .salt = &secret->salt,
	    .password = span_of(sasl->password),
	    .urgent = false,
	    .done = on_hashed,
	    .owner = req,
	};
	sasl->hashing = hashing_start(session_proxy(session)->hasher, request);
	if (!sasl->hashing)
		request_fail(req, "more than %d logins are waiting", HASHINGS_MAX);
}

static void on_cluster_accepted(void *self)
{
	stop_trying(self, 0);
	let_in(self, &(struct sink){0});
}

/*
 * A broker that cannot be reached must not look like a wrong password, which clients do not retry.
 */
static void on_cluster_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct request *req = self;

	req->session->login.sasl->login_conn = NULL;
	if (broker_conn_was_refused(broker_conn))
		refuse(req, "the cluster says that " WRONG_PASSWORD);
	else
		request_fail(req, "its login cannot be tried: %s", why);
}

/* Every connection is tried anew, so that none gets in on the strength of another's login. */
static void try_on_cluster(struct request *req)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	struct worker *worker = session->worker;

	sasl->upstream = (struct upstream){
	    .loop = &worker->loop,
	    .config = session_config(session),
	    .principal = session->principal,
	    .hasher = worker->proxy->hasher,
	    .name = NULL,
	    .username = sasl->user,
	    .password = sasl->password,
	};
	struct broker_conn_owner owner = {
	    .failed = on_cluster_failed, .self = req, .ready = on_cluster_accepted};
	sasl->login_conn = broker_conn_open(&sasl->upstream, ANY_BROKER, owner);
}

static void take_password(struct request *req, struct span token)
{
	struct sasl_server *sasl = req->session->login.sasl;
	struct cursor in = cursor_over(token);
	struct span acting = cursor_until(&in, '\0'), user = cursor_until(&in, '\0'),
	            password = cursor_until(&in, '\0');

	if (user.len == 0 || user.len > USER_NAME_MAX || password.len == 0 ||
	    cursor_left(&in) > 0 || (acting.len > 0 && !span_equal(acting, user))) {
		refuse(req, "the token is malformed, or asks to act as another user");
		return;
	}
	memcpy(sasl->user, user.data, user.len);
	sasl->password = xspandup(password);
	explicit_bzero((void *)password.data, password.len);

	req->cancel = stop_trying;
	(req->session->listener->passthrough ? try_on_cluster : try_on_file)(req);
}

/* --- SCRAM --- */

static void take_client_first(struct request *req, struct span token)
{
	struct sasl_server *sasl = req->session->login.sasl;
	struct sink challenge = {0};

	if (!scram_server_first(&sasl->scram, token, sasl->user)) {
		sasl->user[0] = '\0';
		refuse(req, "the token is malformed, or asks to act as another user");
		return;
	}
	if (!find_secret(req, sasl->mechanism))
		return;
	sasl->step = AWAITS_PROOF;
	scram_server_challenge(&sasl->scram, &challenge);
	send_token(req, &challenge);
}

static void take_client_final(struct request *req, struct span token)
{
	struct sink verifier = {0};

	if (scram_server_final(&req->session->login.sasl->scram, token, &verifier))
		let_in(req, &verifier);
	else
		refuse(req, WRONG_PASSWORD "; see sasl.users.file");
}

/* --- Requests --- */

static void take_handshake(struct request *req, const struct sasl_handshake_request *request)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	struct span names[MECHANISM_COUNT];
	struct sasl_handshake_response response = {.error = ERR_NONE, .mechanisms = {names, 0}};

	for (int i = 0; i < MECHANISM_COUNT; i++) {
		if (latest_listener(session)->mechanisms & 1 << i)
			names[response.mechanisms.count++] = span_of(mechanism_names[i]);
	}
	sasl->mechanism = mechanism_named(request->mechanism);
	sasl->bare_tokens = req->header.version == 0;
	sasl->step = AWAITS_FIRST_TOKEN;
	if (!(latest_listener(session)->mechanisms & 1 << sasl->mechanism)) {
		log_warning("closing %s: it asks for the SASL mechanism %.*s, which %s",
		            session_format(session).text, SPAN_ARGS(request->mechanism),
		            sasl->mechanism == MECHANISM_COUNT
		                ? "is not supported; use PLAIN or SCRAM"
		                : "this listener does not take; see sasl.enabled.mechanisms and "
		                  "sasl.passthrough");
		response.error = ERR_UNSUPPORTED_SASL_MECHANISM;
		session_close(session);
	}
	request_answer(req, &response);
}

static void take_token(struct request *req)
{
	const struct sasl_server *sasl = req->session->login.sasl;
	const struct sasl_authenticate_request *request =
	    req->is_token ? NULL : request_decode(req);
	struct span token = request ? request->token : buffer_span(req->frame);

	if (req->failed)
		return;
	if (sasl->mechanism == MECHANISM_PLAIN)
		take_password(req, token);
	else
		(sasl->step == AWAITS_FIRST_TOKEN ? take_client_first : take_client_final)(req,
		                                                                           token);
}

void sasl_server_take(struct request *req)
{
	struct session *session = req->session;
	const struct sasl_server *sasl = session->login.sasl;
	int16_t key = req->header.key;

	session->blocking = req;
	if (!(session->listener->protocol & USES_SASL))
		request_fail(req, "the client asks for SASL, and this listener has none");
	else if (!sasl)
		request_fail(req, "it has logged in already");
	else if (key !=
	         (sasl->step == AWAITS_HANDSHAKE ? API_SASL_HANDSHAKE : API_SASL_AUTHENTICATE))
		request_fail(req, "it sent %s before it had logged in; this listener needs SASL",
		             api_find(key)->name);
	else if (key == API_SASL_AUTHENTICATE)
		take_token(req);
	else if (request_decode(req))
		take_handshake(req, req->decoded);
}
