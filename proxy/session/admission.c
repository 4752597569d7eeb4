#include "proxy/session/admission.h"

#include <openssl/crypto.h>

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"
#include "proxy/auth/users.h"
#include "proxy/cluster/broker_conn.h"

#define WRONG_PASSWORD "the name or password is wrong"

enum admission_step {
	AWAITS_HANDSHAKE,
	AWAITS_FIRST_TOKEN,
	AWAITS_PROOF,
};

struct applicant {
	enum admission_step step;
	enum mechanism mechanism;
	bool bare_tokens;
	char user[USER_NAME_MAX + 1];
	struct scram scram;

	/* While a PLAIN password is tried: against the users file, or on the cluster. */
	struct hashing *hashing;
	struct broker_conn *trial;
	struct upstream upstream;
	char *password;
};

static const struct listener_config *rules_of(const struct session *session)
{
	return listener_latest(session_config(session), session->listener);
}

void admission_begin(struct session *session)
{
	session->admission = xcalloc(1, sizeof(*session->admission));
	session->stream.limits.max_frame = STRANGER_FRAME_MAX;
}

static void stop_trying(struct exchange *exchange, msec now)
{
	struct applicant *admission = exchange->session->admission;

	exchange->cancel = NULL;
	hashing_cancel(admission->hashing);
	broker_conn_close(admission->trial);
	admission->hashing = NULL;
	admission->trial = NULL;
}

void admission_end(struct session *session)
{
	struct applicant *admission = session->admission;

	if (!admission)
		return;
	scram_free(&admission->scram);
	free_secret(admission->password);
	explicit_bzero(admission, sizeof(*admission));
	free(admission);
	session->admission = NULL;
}

bool admission_expects_token(const struct session *session)
{
	return session->admission && session->admission->bare_tokens;
}

void admission_watch(struct session *session, msec now)
{
	msec deadline = session->opened + session_config(session)->proxy.login_timeout;

	/* Nothing is read while a password is tried, and nobody should hash for one who has left.
	 */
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

static void send_token(struct exchange *exchange, struct sink *token)
{
	struct buffer *frame;

	if (!exchange->is_token)
		exchange_answer(exchange,
		                &(struct sasl_authenticate_response){.token = sink_span(token)});
	else if ((frame = buffer_adopt(POOL_ANSWERS, token)))
		exchange_answer_with(exchange, frame);
	else
		exchange_fail(exchange, "out of memory for an answer");
	sink_free(token);
}

static void let_in(struct exchange *exchange, struct sink *token)
{
	struct session *session = exchange->session;
	struct applicant *admission = session->admission;

	log_debug("%s has logged in as \"%s\"", session_format(session).text, admission->user);
	if (session->listener->passthrough) {
		session->user = xstrdup(admission->user);
		session->password = xstrdup(admission->password);
		session->logged_in_at = clock_now();
	}
	session->stream.limits.max_frame = (size_t)session_config(session)->proxy.request_max_bytes;
	send_token(exchange, token);
	admission_end(session);
}

/* After SaslHandshake 0, the close is all that a client can be told. */
static void refuse(struct exchange *exchange, const char *why)
{
	struct session *session = exchange->session;
	const struct applicant *admission = session->admission;

	log_warning("closing %s: its %s login as \"%s\" is refused: %s",
	            session_format(session).text, mechanism_names[admission->mechanism],
	            admission->user, why);
	session->worker->counters.totals.refused_logins++;
	if (exchange->is_token)
		exchange->failed = true;
	else
		exchange_answer(exchange, &(struct sasl_authenticate_response){
		                              ERR_SASL_AUTHENTICATION_FAILED,
		                              span_of("Authentication failed: " WRONG_PASSWORD)});
	session_close(session);
}

/* --- PLAIN --- */

static void on_hashed(void *owner, const struct scram_keys *keys)
{
	struct exchange *exchange = owner;
	struct applicant *admission = exchange->session->admission;

	admission->hashing = NULL;
	exchange->cancel = NULL;
	if (CRYPTO_memcmp(keys->stored, admission->scram.secret.keys.stored,
	                  sizeof(keys->stored)) == 0)
		let_in(exchange, &(struct sink){0});
	else
		refuse(exchange, WRONG_PASSWORD "; see sasl.users.file");
}

static void try_on_file(struct exchange *exchange)
{
	struct session *session = exchange->session;
	struct applicant *admission = session->admission;
	struct scram_secret *secret = &admission->scram.secret;

	*secret = users_secret(rules_of(session)->users, admission->user, MECHANISM_PLAIN);
	admission->hashing = hashing_start(
	    session->worker->crew->hasher,
	    (struct hashing_request){&session->worker->loop, &secret->salt,
	                             span_of(admission->password), false, on_hashed, exchange});
	if (!admission->hashing)
		exchange_fail(exchange, "more than %d logins are waiting", HASHINGS_MAX);
}

static void on_trial_passed(void *self)
{
	stop_trying(self, 0);
	let_in(self, &(struct sink){0});
}

/* A broker that cannot be reached must not look like a wrong password, which clients do not retry.
 */
static void on_trial_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct exchange *exchange = self;

	exchange->session->admission->trial = NULL;
	if (broker_conn_was_refused(broker_conn))
		refuse(exchange, "the cluster says that " WRONG_PASSWORD);
	else
		exchange_fail(exchange, "its login cannot be tried: %s", why);
}

/* Every connection is tried anew, so that none gets in on the strength of another's login. */
static void try_on_cluster(struct exchange *exchange)
{
	struct session *session = exchange->session;
	struct applicant *admission = session->admission;
	struct worker *worker = session->worker;

	admission->upstream = (struct upstream){
	    &worker->loop, session_config(session), session->principal, worker->crew->hasher,
	    NULL,          admission->user,         admission->password};
	admission->trial = broker_conn_open(
	    &admission->upstream, ANY_BROKER,
	    (struct broker_conn_owner){on_trial_failed, exchange, .ready = on_trial_passed});
}

static void take_password(struct exchange *exchange, struct span token)
{
	struct applicant *admission = exchange->session->admission;
	struct cursor in = cursor_over(token);
	struct span acting = cursor_until(&in, '\0'), user = cursor_until(&in, '\0'),
	            password = cursor_until(&in, '\0');

	if (user.len == 0 || user.len > USER_NAME_MAX || password.len == 0 ||
	    cursor_left(&in) > 0 || (acting.len > 0 && !span_equal(acting, user))) {
		refuse(exchange, "the token is malformed, or asks to act as another user");
		return;
	}
	memcpy(admission->user, user.data, user.len);
	admission->password = xspandup(password);
	explicit_bzero((void *)password.data, password.len);

	exchange->cancel = stop_trying;
	(exchange->session->listener->passthrough ? try_on_cluster : try_on_file)(exchange);
}

/* --- SCRAM --- */

static void take_greeting(struct exchange *exchange, struct span token)
{
	struct applicant *admission = exchange->session->admission;
	struct sink challenge = {0};

	if (!scram_server_first(&admission->scram, token, admission->user)) {
		admission->user[0] = '\0';
		refuse(exchange, "the token is malformed, or asks to act as another user");
		return;
	}
	admission->scram.secret =
	    users_secret(rules_of(exchange->session)->users, admission->user, admission->mechanism);
	admission->step = AWAITS_PROOF;
	scram_server_challenge(&admission->scram, &challenge);
	send_token(exchange, &challenge);
}

static void take_proof(struct exchange *exchange, struct span token)
{
	struct sink verifier = {0};

	if (scram_server_final(&exchange->session->admission->scram, token, &verifier))
		let_in(exchange, &verifier);
	else
		refuse(exchange, WRONG_PASSWORD "; see sasl.users.file");
}

/* --- Requests --- */

static void take_handshake(struct exchange *exchange, const struct sasl_handshake_request *request)
{
	struct session *session = exchange->session;
	struct applicant *admission = session->admission;
	struct span names[MECHANISM_COUNT];
	struct sasl_handshake_response response = {ERR_NONE, {names, 0}};

	for (int i = 0; i < MECHANISM_COUNT; i++) {
		if (rules_of(session)->mechanisms & 1 << i)
			names[response.mechanisms.count++] = span_of(mechanism_names[i]);
	}
	admission->mechanism = mechanism_named(request->mechanism);
	admission->bare_tokens = exchange->header.version == 0;
	admission->step = AWAITS_FIRST_TOKEN;
	if (!(rules_of(session)->mechanisms & 1 << admission->mechanism)) {
		log_warning("closing %s: it asks for the SASL mechanism %.*s, which %s",
		            session_format(session).text, SPAN_ARGS(request->mechanism),
		            admission->mechanism == MECHANISM_COUNT
		                ? "is not supported; use PLAIN or SCRAM"
		                : "this listener does not take; see sasl.enabled.mechanisms and "
		                  "sasl.passthrough");
		response.error = ERR_UNSUPPORTED_SASL_MECHANISM;
		session_close(session);
	}
	exchange_answer(exchange, &response);
}

static void take_token(struct exchange *exchange)
{
	const struct applicant *admission = exchange->session->admission;
	const struct sasl_authenticate_request *request =
	    exchange->is_token ? NULL : exchange_decode(exchange);
	struct span token = request ? request->token : buffer_span(exchange->request);

	if (exchange->failed)
		return;
	if (admission->mechanism == MECHANISM_PLAIN)
		take_password(exchange, token);
	else
		(admission->step == AWAITS_FIRST_TOKEN ? take_greeting : take_proof)(exchange,
		                                                                     token);
}

void admission_take(struct exchange *exchange)
{
	struct session *session = exchange->session;
	const struct applicant *admission = session->admission;
	int16_t key = exchange->header.key;

	session->blocking = exchange;
	if (!(session->listener->protocol & USES_SASL))
		exchange_fail(exchange, "the client asks for SASL, and this listener has none");
	else if (!admission)
		exchange_fail(exchange, "it has logged in already");
	else if (key !=
	         (admission->step == AWAITS_HANDSHAKE ? API_SASL_HANDSHAKE : API_SASL_AUTHENTICATE))
		exchange_fail(exchange,
		              "it sent %s before it had logged in; this listener needs SASL",
		              api_find(key)->name);
	else if (key == API_SASL_AUTHENTICATE)
		take_token(exchange);
	else if (exchange_decode(exchange))
		take_handshake(exchange, exchange->decoded);
}
