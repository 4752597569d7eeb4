#include "proxy/session/sasl_server.h"

#include <assert.h>
#include <openssl/crypto.h>

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"
#include "proxy/auth/login_delay.h"
#include "proxy/auth/oauth.h"
#include "proxy/auth/users.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/session/relay.h"
#include "proxy/session/session.h"

#define LOGIN_FRAME_MAX (8 * KIB)
/* A broker takes a token that has just expired, and then names no end for the login. */
#define LIFETIME_MIN SECOND
/* Java stalls if it reads the answer to its SaslHandshake together with an earlier one. */
#define ANSWER_GAP ((msec)50)
/* A consumer that is busy can stop in the middle of a renewal. */
#define RENEWAL_TIMEOUT HOUR
#define WRONG_PASSWORD "the name or password is wrong"
#define WRONG_TOKEN "the token is not valid"
#define MALFORMED "the token is malformed, or asks to act as another user"

enum sasl_step {
	AWAITS_HANDSHAKE,
	AWAITS_FIRST_TOKEN,
	AWAITS_PROOF,
	AWAITS_DELAY, /* the client has said all, and is judged at `judged_at` */
	AWAITS_VERDICT,
};

struct server_mechanism {
	/* Returns true if the client has said all. Otherwise it has answered or refused. */
	bool (*read)(struct request *req, struct span token);
	/* Ends in let_in() or refuse(), at once or later. */
	void (*judge)(struct request *req);
};

struct sasl_server {
	enum sasl_step step;
	enum mechanism mechanism;
	bool bare_tokens;
	char user[USER_NAME_MAX + 1];
	msec deadline, judged_at;
	struct scram scram;
	struct span proof; /* in the request that waits */

	/* While a password or token is tried: against the users file, or on the cluster. */
	struct hashing *hashing;
	struct broker_conn *login_conn;
	struct upstream upstream;
	char *password;
	msec token_expires;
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
	assert(!session->login.sasl);
	session->login.sasl = xcalloc(1, sizeof(*session->login.sasl));
	session->login.sasl->deadline =
	    session->login.user ? clock_now() + RENEWAL_TIMEOUT
	                        : session->opened + session_settings(session)->login_timeout;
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

void sasl_server_end(struct session *session)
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

bool sasl_server_is_pending(const struct session *session)
{
	return session->login.sasl;
}

bool sasl_server_expects_token(const struct session *session)
{
	return session->login.sasl && session->login.sasl->bare_tokens;
}

/* --- Answers --- */

/* A client is told to come back early, so that the proxy's own logins find its next token. */
static void send_token(struct request *req, struct sink *token)
{
	msec expires = req->session->login.sasl->token_expires;
	msec lifetime = expires && expires != NEVER ? MAX((expires - clock_now()) / 4 * 3, 1) : 0;
	struct buffer *frame;

	if (!req->is_token)
		request_answer(req, &(struct sasl_authenticate_response){.token = sink_span(token),
		                                                         .lifetime_ms = lifetime});
	else if ((frame = buffer_adopt(POOL_ANSWERS, token)))
		request_answer_with(req, frame);
	else
		request_fail(req, "out of memory for an answer");
	sink_free(token);
}

static void note_verdict(const struct session *session, bool was_right)
{
	const struct sasl_server *sasl = session->login.sasl;

	if (sasl->step == AWAITS_VERDICT && mechanism_is((int)sasl->mechanism, WITH_PASSWORD))
		login_delays_note(session_proxy(session)->login_delays, &session->peer.ip,
		                  sasl->user, was_right, clock_now());
}

/* After SaslHandshake 0, the close is all that a client can be told. */
static void refuse(struct request *req, const char *why)
{
	struct session *session = req->session;
	const struct sasl_server *sasl = session->login.sasl;
	const char *told = sasl->mechanism == MECHANISM_OAUTHBEARER
	                       ? "Authentication failed: " WRONG_TOKEN
	                       : "Authentication failed: " WRONG_PASSWORD;

	log_warning("closing %s: its %s login as \"%s\" is refused: %s",
	            session_format(session).text, mechanism_names[sasl->mechanism], sasl->user,
	            why);
	note_verdict(session, false);
	session_totals(session)->refused_logins++;
	if (req->is_token)
		req->failed = true;
	else
		request_answer(req, &(struct sasl_authenticate_response){
		                        .error = ERR_SASL_AUTHENTICATION_FAILED,
		                        .error_message = span_of(told)});
	session_close(session);
}

static void keep_credentials(struct session *session)
{
	const struct sasl_server *sasl = session->login.sasl;
	struct login *login = &session->login;

	if (!login->user)
		login->user = xstrdup(sasl->user);
	free_secret(login->password);
	login->password = xstrdup(sasl->password);
	login->accepted_at = clock_now();
	login->token_expires = sasl->token_expires;
	if (session->tenant)
		tenant_unlock(session->tenant, login, login->accepted_at);
}

static void let_in(struct request *req, struct sink *token)
{
	struct session *session = req->session;
	const struct sasl_server *sasl = session->login.sasl;
	struct reason why;

	assert(sasl->step == AWAITS_VERDICT);
	if (session->listener->passthrough)
		keep_credentials(session);
	else
		session->login.name = xstrdup(sasl->user);
	if (session->login.name && !login_accept(session, &why)) {
		refuse(req, why.text);
		sink_free(token);
		return;
	}
	log_debug("%s has logged in as \"%s\"", session_format(session).text, sasl->user);
	note_verdict(session, true);
	session->stream.limits.max_frame = (size_t)session_settings(session)->request_max_bytes;
	send_token(req, token);
	sasl_server_end(session);
}

/* --- Logins that the cluster judges --- */

/*
 * Only now are a token's claims worth reading. A client whose new token names another user is not
 * told so, since it would give up, and its next connection gets in.
 */
static bool name_client(struct request *req, msec login_expires)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	struct span message = span_of(sasl->password);
	msec lifetime = oauth_lifetime(oauth_read_message(message), clock_wall());

	oauth_name_client(message, session->listener->subject_claim, sasl->user);
	sasl->token_expires = login_expires;
	if (lifetime != NEVER && (lifetime > 0 || login_expires == NEVER))
		sasl->token_expires = MIN(login_expires, clock_now() + MAX(lifetime, LIFETIME_MIN));
	if (session->login.user && strcmp(session->login.user, sasl->user) != 0)
		request_fail(req, "its new token is for \"%s\", and it has logged in as \"%s\"",
		             sasl->user, session->login.user);
	return !req->failed;
}

static void on_cluster_accepted(void *self)
{
	struct request *req = self;
	const struct sasl_server *sasl = req->session->login.sasl;
	msec expires = broker_conn_login_expires(sasl->login_conn);

	stop_trying(req, 0);
	if (sasl->mechanism != MECHANISM_OAUTHBEARER || name_client(req, expires))
		let_in(req, &(struct sink){0});
}

/*
 * A broker that cannot be reached must not look like a wrong password, which clients do not retry.
 */
static void on_cluster_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct request *req = self;
	struct sasl_server *sasl = req->session->login.sasl;

	sasl->login_conn = NULL;
	if (!broker_conn_was_refused(broker_conn))
		request_fail(req, "its login cannot be tried: %s", why);
	else if (sasl->mechanism == MECHANISM_OAUTHBEARER)
		refuse(req, why);
	else
		refuse(req, "the cluster says that " WRONG_PASSWORD);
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
	};
	upstream_pass(&sasl->upstream, sasl->password,
	              sasl->mechanism == MECHANISM_OAUTHBEARER ? NEVER : 0);

	struct broker_conn_owner owner = {
	    .failed = on_cluster_failed, .self = req, .ready = on_cluster_accepted};
	sasl->login_conn = broker_conn_open(&sasl->upstream, ANY_BROKER, owner);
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

static bool read_password(struct request *req, struct span token)
{
	struct sasl_server *sasl = req->session->login.sasl;
	struct cursor in = cursor_over(token);
	struct span acting = cursor_until(&in, '\0'), user = cursor_until(&in, '\0'),
	            password = cursor_until(&in, '\0');

	if (user.len == 0 || user.len > USER_NAME_MAX || password.len == 0 ||
	    cursor_left(&in) > 0 || (acting.len > 0 && !span_equal(acting, user))) {
		refuse(req, MALFORMED);
		return false;
	}
	memcpy(sasl->user, user.data, user.len);
	sasl->password = xspandup(password);
	explicit_bzero((void *)password.data, password.len);
	return true;
}

static void judge_password(struct request *req)
{
	(req->session->listener->passthrough ? try_on_cluster : try_on_file)(req);
}

/* --- SCRAM --- */

static bool read_scram(struct request *req, struct span token)
{
	struct sasl_server *sasl = req->session->login.sasl;
	struct sink challenge = {0};

	if (sasl->step == AWAITS_PROOF) {
		sasl->proof = token;
		return true;
	}
	if (!scram_server_first(&sasl->scram, token, sasl->user)) {
		sasl->user[0] = '\0';
		refuse(req, MALFORMED);
	} else if (find_secret(req, sasl->mechanism)) {
		sasl->step = AWAITS_PROOF;
		scram_server_challenge(&sasl->scram, &challenge);
		send_token(req, &challenge);
	}
	return false;
}

static void judge_proof(struct request *req)
{
	struct sasl_server *sasl = req->session->login.sasl;
	struct sink verifier = {0};

	req->cancel = NULL;
	if (scram_server_final(&sasl->scram, sasl->proof, &verifier))
		let_in(req, &verifier);
	else
		refuse(req, WRONG_PASSWORD "; see sasl.users.file");
}

/* --- OAUTHBEARER --- */

static bool read_bearer(struct request *req, struct span message)
{
	if (oauth_read_message(message).len == 0) {
		refuse(req, "the message holds no bearer token, or is malformed");
		return false;
	}
	req->session->login.sasl->password = xspandup(message);
	explicit_bzero((void *)message.data, message.len);
	return true;
}

/* --- Requests --- */

static const struct server_mechanism mechanisms[MECHANISM_COUNT] = {
    [MECHANISM_PLAIN] = {read_password, judge_password},
    [MECHANISM_SCRAM_256] = {read_scram, judge_proof},
    [MECHANISM_SCRAM_512] = {read_scram, judge_proof},
    [MECHANISM_OAUTHBEARER] = {read_bearer, try_on_cluster},
};

static void judge(struct request *req)
{
	struct sasl_server *sasl = req->session->login.sasl;

	sasl->step = AWAITS_VERDICT;
	req->cancel = stop_trying;
	mechanisms[sasl->mechanism].judge(req);
}

void sasl_server_step(struct session *session, msec now)
{
	const struct sasl_server *sasl = session->login.sasl;
	msec deadline = sasl->deadline;

	/* Nothing is read during a password check, so look for a close to save the hashing. */
	if (now < deadline &&
	    !(session->blocking && transport_peer_closed(&session->stream.transport))) {
		bool is_delayed = sasl->step == AWAITS_DELAY && session->blocking;

		if (is_delayed && now >= sasl->judged_at)
			judge(session->blocking);
		else
			timer_set(&session->timer, is_delayed ? sasl->judged_at : deadline);
		return;
	}
	if (now >= deadline && session->state == SESSION_OPEN)
		log_warning("closing %s: it has not logged in within login.timeout",
		            session_format(session).text);
	session_close(session);
	session->close_by = now;
}

static void take_handshake(struct request *req, const struct sasl_handshake_request *request)
{
	struct session *session = req->session;
	struct sasl_server *sasl = session->login.sasl;
	int offered =
	    latest_listener(session)->mechanisms & (session->login.user ? WITH_TOKEN : ~0);
	struct span names[MECHANISM_COUNT];
	struct sasl_handshake_response response = {.error = ERR_NONE, .mechanisms = {names, 0}};

	for (int i = 0; i < MECHANISM_COUNT; i++) {
		if (mechanism_is(i, offered))
			names[response.mechanisms.count++] = span_of(mechanism_names[i]);
	}
	sasl->mechanism = mechanism_named(request->mechanism);
	sasl->bare_tokens = req->header.version == 0;
	sasl->step = AWAITS_FIRST_TOKEN;
	if (!mechanism_is((int)sasl->mechanism, offered)) {
		log_warning("closing %s: it asks for the SASL mechanism %.*s, which %s",
		            session_format(session).text, SPAN_ARGS(request->mechanism),
		            sasl->mechanism >= MECHANISM_GSSAPI
		                ? "is not supported; use PLAIN or SCRAM"
		                : "this listener does not take; see sasl.enabled.mechanisms and "
		                  "sasl.passthrough");
		response.error = ERR_UNSUPPORTED_SASL_MECHANISM;
		session_close(session);
	} else if (sasl->mechanism == MECHANISM_OAUTHBEARER) {
		session->stream.limits.max_frame = OAUTH_MESSAGE_MAX;
	}
	request_answer(req, &response);
}

static msec delay_of(const struct session *session, msec now)
{
	const struct sasl_server *sasl = session->login.sasl;

	if (!mechanism_is((int)sasl->mechanism, WITH_PASSWORD))
		return 0;

	msec delay =
	    login_delay(session_proxy(session)->login_delays, &session->peer.ip, sasl->user, now);
	return MIN(delay, session_settings(session)->login_timeout / 4);
}

static void take_token(struct request *req)
{
	struct sasl_server *sasl = req->session->login.sasl;
	const struct sasl_authenticate_request *request =
	    req->is_token ? NULL : request_decode(req);
	struct span token = request ? request->token : buffer_span(req->frame);

	if (req->failed || !mechanisms[sasl->mechanism].read(req, token))
		return;

	msec delay = delay_of(req->session, req->began);
	sasl->step = AWAITS_DELAY;
	sasl->judged_at = req->began + delay;
	if (delay == 0)
		judge(req);
	else
		log_info("%s waits %lld ms, since its address has sent wrong passwords",
		         session_format(req->session).text, (long long)delay);
}

/*
 * The earlier requests are answered first, since the client cannot go on before that. A relay is
 * left, so that the next one takes the new token to the home.
 */
static bool begin_again(struct request *req)
{
	struct session *session = req->session;

	if (session->relay)
		relay_leave(session->relay);
	if (session->relay || session->requests ||
	    (session->login.user && req->began - session->stream.last_write < ANSWER_GAP)) {
		session->rests_until = req->began + ANSWER_GAP / 5;
		return false;
	}
	session->login.may_add_sasl = false;
	sasl_server_begin(session);
	return true;
}

bool sasl_server_take(struct request *req)
{
	struct session *session = req->session;
	int16_t key = req->header.key;

	if (!session->login.sasl && (session->login.token_expires || session->login.may_add_sasl) &&
	    key == API_SASL_HANDSHAKE && session->state == SESSION_OPEN && !begin_again(req))
		return false;

	const struct sasl_server *sasl = session->login.sasl;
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
	return true;
}
