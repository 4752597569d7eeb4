/*
 * Input: the proxy's role, a mechanism, and the peer's tokens, a line each. As a server the proxy
 * runs its real sasl_server.c, in a session that the functions below stand in for.
 */
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdlib.h>

#include "protocol/messages/sasl.h"
#include "proxy/auth/login_delay.h"
#include "proxy/auth/users.h"
#include "proxy/base/log.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/session/relay.h"
#include "proxy/session/session.h"
#include "tests/fuzz/fuzz.h"

#define USER "a,b=c"
#define PASSWORD "secret"

enum role {
	SERVER,
	CLIENT,
	STORED_SECRET,
	ROLE_COUNT,
};

static struct {
	struct sasl_handshake_request handshake;
	struct sink answer;
	struct hashing_request hashing;
	bool closed;
} seen;

/* One round in place of thousands, which would leave no time for the search. */
static struct scram_secret secret_of(enum mechanism mechanism, struct span password)
{
	struct scram_secret secret = {
	    .salt = {.mechanism = mechanism, .iterations = 1, .len = 4, .bytes = "salt"}};

	scram_derive(&secret, password);
	secret.salt.iterations = SCRAM_ITERATIONS_MIN;
	return secret;
}

/* --- What sasl_server.c calls --- */

struct scram_secret users_secret(const struct users *users, const char *name,
                                 enum mechanism mechanism)
{
	struct scram_secret secret = secret_of(mechanism, LITERAL(PASSWORD));

	assert(*name && strlen(name) <= USER_NAME_MAX);
	secret.keys.stored[0] ^= strcmp(name, USER) != 0;
	return secret;
}

struct hashing *hashing_start(struct hasher *hasher, struct hashing_request request)
{
	seen.hashing = request;
	return (struct hashing *)&seen.hashing;
}

void hashing_cancel(struct hashing *hashing)
{
}

struct broker_conn *broker_conn_open(struct upstream *upstream, int32_t broker,
                                     struct broker_conn_owner owner)
{
	abort();
}

bool broker_conn_was_refused(const struct broker_conn *broker_conn)
{
	abort();
}

msec broker_conn_login_expires(const struct broker_conn *broker_conn)
{
	abort();
}

void tenant_unlock(struct tenant *tenant, const struct login *login, msec now)
{
	abort();
}

void relay_leave(struct relay *relay)
{
	abort();
}

bool login_accept(struct session *session, struct reason *why)
{
	assert(strcmp(session->login.name, USER) == 0);
	return true;
}

msec login_delay(struct login_delays *delays, const struct in6_addr *ip, const char *name, msec now)
{
	return 0;
}

void login_delays_note(struct login_delays *delays, const struct in6_addr *ip, const char *name,
                       bool was_right, msec now)
{
}

bool transport_peer_closed(const struct transport *transport)
{
	abort();
}

void timer_set(struct timer *timer, msec due)
{
	abort();
}

void broker_conn_close(struct broker_conn *broker_conn)
{
}

void *request_decode(struct request *req)
{
	return req->decoded = &seen.handshake;
}

void request_answer(struct request *req, void *response)
{
}

void request_answer_with(struct request *req, struct buffer *frame)
{
	sink_free(&seen.answer);
	sink_put(&seen.answer, frame->data, frame->len);
	buffer_unref(frame);
}

void request_fail(struct request *req, const char *format, ...)
{
	seen.closed = true;
}

void session_close(struct session *session)
{
	seen.closed = true;
}

struct session_text session_format(const struct session *session)
{
	return (struct session_text){"a client"};
}

/* --- The proxy as a server --- */

static void send_token(struct session *session, struct span token)
{
	struct sink bytes = {0};

	sink_put(&bytes, token.data, token.len);

	struct request req = {session,
	                      {API_SASL_AUTHENTICATE},
	                      must(buffer_adopt(POOL_REQUESTS, &bytes)),
	                      .is_token = true};
	sasl_server_take(&req);
	if (seen.hashing.done) {
		struct scram_secret tried =
		    secret_of(seen.hashing.salt->mechanism, seen.hashing.password);

		seen.hashing.done(seen.hashing.owner, &tried.keys);
	}
	buffer_unref(req.frame);
}

/* RFC 5802's ClientProof, worked out apart from the code under test. */
static void put_proof(enum mechanism mechanism, struct span first, struct sink *final)
{
	struct scram_keys keys = secret_of(mechanism, LITERAL(PASSWORD)).keys;
	struct cursor bare = cursor_over(first);
	uint8_t proof[SCRAM_KEY_MAX];
	struct sink signed_text = {0};
	int size = (int)scram_key_size(mechanism);

	cursor_until(&bare, ',');
	cursor_until(&bare, ',');
	sink_put(&signed_text, bare.at, cursor_left(&bare));
	sink_int8(&signed_text, ',');
	sink_put(&signed_text, seen.answer.data, seen.answer.len);
	sink_int8(&signed_text, ',');
	sink_put(&signed_text, final->data, final->len);
	HMAC(mechanism == MECHANISM_SCRAM_256 ? EVP_sha256() : EVP_sha512(), keys.stored, size,
	     signed_text.data, signed_text.len, proof, NULL);
	for (int i = 0; i < size; i++)
		proof[i] ^= keys.client[i];
	sink_put(final, ",p=", 3);
	final->len += (size_t)EVP_EncodeBlock(sink_room(final, sizeof(proof) * 2), proof, size);
	sink_free(&signed_text);
}

/* Returns whether the client is let in. With `knows_password`, a true proof ends its last token. */
static bool log_in(enum mechanism mechanism, struct span first, struct span last,
                   bool knows_password)
{
	struct listener_config listener = {.protocol = USES_SASL, .mechanisms = 1 << mechanism};
	struct worker worker = {&(struct proxy){&(struct config){0}}};
	struct session session = {&worker, .listener = &listener};
	struct sink final = {0};

	memset(&seen, 0, sizeof(seen));
	seen.handshake.mechanism = span_of(mechanism_names[mechanism]);
	sasl_server_begin(&session);
	sasl_server_take(&(struct request){&session, {API_SASL_HANDSHAKE}});
	send_token(&session, first);
	if (session.login.sasl && !seen.closed) {
		sink_put(&final, last.data, last.len);
		if (knows_password)
			put_proof(mechanism, first, &final);
		send_token(&session, sink_span(&final));
	}

	bool let_in = !session.login.sasl;
	assert(let_in != seen.closed);
	sasl_server_end(&session);
	free(session.login.name);
	sink_free(&seen.answer);
	sink_free(&final);
	return let_in;
}

static bool contains(struct span token, struct span part)
{
	return memmem(token.data, token.len, part.data, part.len);
}

static void fuzz_server(enum mechanism mechanism, struct span first, struct span last)
{
	if (mechanism == MECHANISM_PLAIN) {
		assert(!log_in(mechanism, first, last, false) ||
		       contains(first, LITERAL("\0" USER "\0" PASSWORD)));
		return;
	}
	assert(!log_in(mechanism, first, last, false));
	assert(!log_in(mechanism, first, last, true) || contains(first, LITERAL(",n=a=2Cb=3Dc,")));
}

/* --- The proxy as a client --- */

static void fuzz_client(enum mechanism mechanism, struct span challenge, struct span verifier)
{
	struct scram scram = {.secret.salt.mechanism = mechanism};
	struct sink token = {0};

	scram_client_first(&scram, USER, &token);
	sink_free(&token);
	if (scram_client_challenged(&scram, challenge)) {
		const struct scram_salt *salt = &scram.secret.salt;

		assert(salt->len > 0 && salt->len <= SCRAM_SALT_MAX);
		assert(salt->iterations >= SCRAM_ITERATIONS_MIN &&
		       salt->iterations <= SCRAM_ITERATIONS_MAX);
		scram.secret.keys = secret_of(mechanism, LITERAL(PASSWORD)).keys;
		scram_client_final(&scram, &token);
		assert(!scram_client_convinced(&scram, verifier));
	}
	sink_free(&token);
	scram_free(&scram);
}

/* Any name gets through both sides unchanged, and they convince each other. */
static void check_conversation(enum mechanism mechanism, struct span name)
{
	struct scram client = {secret_of(mechanism, LITERAL(PASSWORD))}, server = client;
	struct sink tokens[4] = {0};
	char *user = xspandup(name), heard[USER_NAME_MAX + 1];

	if (*user && strlen(user) <= USER_NAME_MAX) {
		scram_client_first(&client, user, &tokens[0]);
		assert(scram_server_first(&server, sink_span(&tokens[0]), heard));
		assert(strcmp(heard, user) == 0);
		scram_server_challenge(&server, &tokens[1]);
		assert(scram_client_challenged(&client, sink_span(&tokens[1])));
		scram_client_final(&client, &tokens[2]);
		assert(scram_server_final(&server, sink_span(&tokens[2]), &tokens[3]));
		assert(scram_client_convinced(&client, sink_span(&tokens[3])));
	}
	for (size_t i = 0; i < COUNT_OF(tokens); i++)
		sink_free(&tokens[i]);
	scram_free(&client);
	scram_free(&server);
	free(user);
}

static void fuzz_stored_secret(struct span text)
{
	struct scram_secret secret, again;
	struct sink written = {0};

	if (!scram_secret_read(text, &secret))
		return;
	scram_secret_write(&secret, &written);
	assert(scram_secret_read(sink_span(&written), &again));
	assert(memcmp(&secret.keys, &again.keys, sizeof(secret.keys)) == 0);
	assert(secret.salt.iterations == again.salt.iterations);
	assert(span_equal((struct span){secret.salt.bytes, secret.salt.len},
	                  (struct span){again.salt.bytes, again.salt.len}));
	sink_free(&written);
}

void fuzz(struct cursor *input)
{
	enum role role = choose(input, ROLE_COUNT);
	enum mechanism mechanism = choose(input, MECHANISM_SCRAM_512 + 1);
	struct span first = cursor_until(input, '\n'), last = cursor_rest(input);

	log_set_level(LOG_ERROR);
	if (input->error)
		return;
	if (role == SERVER)
		fuzz_server(mechanism, first, last);
	else if (role == STORED_SECRET)
		fuzz_stored_secret(first);
	else if (mechanism != MECHANISM_PLAIN) {
		fuzz_client(mechanism, first, last);
		check_conversation(mechanism, last);
	}
}

/* The nonce that fuzz.c's RAND_bytes() gives. */
#define NONCE "bm5ubm5ubm5ubm5ubm5ubm5ubm5ubm5u"
#define GREETING "n,,n=a=2Cb=3Dc,r=x"
#define FINAL "c=biws,r=x" NONCE
#define PLAIN_TOKEN USER "\0" USER "\0" PASSWORD

static void add_tokens(enum role role, enum mechanism mechanism, struct span tokens)
{
	struct sink bytes = {0};

	sink_put(&bytes, tokens.data, tokens.len);
	add_seed(OPTIONS(role, mechanism), &bytes);
}

void make_seeds(void)
{
	assert(log_in(MECHANISM_PLAIN, LITERAL(PLAIN_TOKEN), LITERAL(""), false));
	add_tokens(SERVER, MECHANISM_PLAIN, LITERAL(PLAIN_TOKEN));
	for (enum mechanism mechanism = MECHANISM_SCRAM_256; mechanism <= MECHANISM_SCRAM_512;
	     mechanism++) {
		struct scram_secret secret = secret_of(mechanism, LITERAL(PASSWORD));
		struct sink text = {0};

		assert(log_in(mechanism, LITERAL(GREETING), LITERAL(FINAL), true));
		add_tokens(SERVER, mechanism, LITERAL(GREETING "\n" FINAL));
		add_tokens(SERVER, mechanism,
		           LITERAL("y,a=me,n=me,r=x,e=1\nc=eSxhPW1lLA==,r=x" NONCE ",p=AAAA"));
		add_tokens(CLIENT, mechanism, LITERAL("r=" NONCE "x,s=c2FsdA==,i=4096\nv=AAAA"));
		scram_secret_write(&secret, &text);
		add_seed(OPTIONS(STORED_SECRET, mechanism), &text);
	}
}
