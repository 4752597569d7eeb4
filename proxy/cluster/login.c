#include "proxy/cluster/login.h"

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"

/* The first with SaslAuthenticate, and the first in which that tells the login's lifetime. */
#define TLS_HANDSHAKE_VERSION 1
#define AUTHENTICATE_VERSION 1

static enum mechanism mechanism_of(const struct login *login)
{
	return (enum mechanism)login->upstream->principal->config->access.mechanism;
}

static void on_token(struct call *call, struct buffer *frame, struct cursor *body);

static void send_token(struct login *login, struct sink *token)
{
	login->tokens_sent++;
	login->call = (struct call){API_SASL_AUTHENTICATE, AUTHENTICATE_VERSION, .impatient = true,
	                            .answered = on_token};
	login->hooks->send(login->self, &login->call,
	                   &(struct sasl_authenticate_request){sink_span(token)});
	if (token->data)
		explicit_bzero(token->data, token->len);
	sink_free(token);
}

static void send_first_token(struct login *login)
{
	const struct upstream *upstream = login->upstream;
	struct sink token = {0};

	if (mechanism_of(login) == MECHANISM_PLAIN) {
		sink_int8(&token, 0);
		sink_put(&token, upstream->username, strlen(upstream->username) + 1);
		sink_put(&token, upstream->password, strlen(upstream->password));
	} else {
		login->scram.secret.salt.mechanism = mechanism_of(login);
		scram_client_first(&login->scram, upstream->username, &token);
	}
	send_token(login, &token);
}

static void send_proof(struct login *login)
{
	struct sink token = {0};

	scram_client_final(&login->scram, &token);
	send_token(login, &token);
}

static void on_hashed(void *owner, const struct scram_keys *keys)
{
	struct login *login = owner;

	login->hashing = NULL;
	login->scram.secret.keys = *keys;
	send_proof(login);
}

/* Only a user that has logged in before goes ahead of strangers, who may be guessing. */
static void answer_challenge(struct login *login)
{
	struct upstream *upstream = login->upstream;
	struct scram_secret *secret = &login->scram.secret;

	if (memcmp(&upstream->derived.salt, &secret->salt, sizeof(secret->salt)) == 0) {
		secret->keys = upstream->derived.keys;
		send_proof(login);
		return;
	}
	login->hashing = hashing_start(upstream->hasher,
	                               (struct hashing_request){upstream->loop, &secret->salt,
	                                                        span_of(upstream->password),
	                                                        upstream->name, on_hashed, login});
	if (!login->hashing)
		login->hooks->failed(login->self, false, "too many logins are waiting");
}

/* The broker's own words are left out, since a custom callback may put anything in them. */
static void report_refusal(struct login *login, int16_t error)
{
	struct reason why;

	if (error == ERR_SASL_AUTHENTICATION_FAILED)
		fail(&why,
		     "it refuses the name or password of user \"%s\" for %s; check sasl.username, "
		     "sasl.password and sasl.mechanism",
		     login->upstream->username, mechanism_names[mechanism_of(login)]);
	else
		fail(&why, "the login has failed with error %d (%s)", error, error_name(error));
	login->hooks->failed(login->self, error == ERR_SASL_AUTHENTICATION_FAILED, why.text);
}

static void on_token(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct login *login = CONTAINER_OF(call, struct login, call);
	bool is_scram = mechanism_of(login) != MECHANISM_PLAIN;
	struct sasl_authenticate_response response;

	if (!response_read(call->key, call->version, body, NULL, &response)) {
		login->hooks->failed(login->self, false,
		                     "its SaslAuthenticate answer is malformed");
	} else if (response.error) {
		report_refusal(login, response.error);
	} else if (is_scram && login->tokens_sent == 1) {
		if (scram_client_challenged(&login->scram, response.token))
			answer_challenge(login);
		else
			login->hooks->failed(login->self, false,
			                     "its SCRAM challenge is malformed or too weak");
	} else if (is_scram && !scram_client_convinced(&login->scram, response.token)) {
		login->hooks->failed(login->self, false,
		                     "it cannot prove that it knows the password");
	} else {
		login->upstream->derived = login->scram.secret;
		login->hooks->succeeded(login->self, response.lifetime_ms);
	}
}

static void on_handshake(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct login *login = CONTAINER_OF(call, struct login, call);
	struct sasl_handshake_response response;
	struct arena arena = {0};
	struct reason why;
	bool sound = response_read(call->key, call->version, body, &arena, &response);

	if (sound && !response.error) {
		send_first_token(login);
	} else if (sound && response.error == ERR_UNSUPPORTED_SASL_MECHANISM) {
		fail(&why, "it does not take %s; set sasl.mechanism to one of",
		     mechanism_names[mechanism_of(login)]);
		EACH(name, response.mechanisms)
			fail(&why, "%s %.*s", why.text, SPAN_ARGS(*name));
		login->hooks->failed(login->self, false, why.text);
	} else {
		login->hooks->failed(login->self, false,
		                     "it takes no SASL on that port; check security.protocol");
	}
	arena_free(&arena);
}

void login_start(struct login *login, struct upstream *upstream, const struct login_hooks *hooks,
                 void *self)
{
	*login = (struct login){upstream,
	                        hooks,
	                        self,
	                        {API_SASL_HANDSHAKE, TLS_HANDSHAKE_VERSION, .impatient = true,
	                         .answered = on_handshake}};
	hooks->send(
	    self, &login->call,
	    &(struct sasl_handshake_request){span_of(mechanism_names[mechanism_of(login)])});
}

void login_end(struct login *login)
{
	hashing_cancel(login->hashing);
	login->hashing = NULL;
	scram_free(&login->scram);
}
