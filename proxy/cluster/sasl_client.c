#include "proxy/cluster/sasl_client.h"

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"

/* The first with SaslAuthenticate, and the first in which that tells the login's lifetime. */
#define TLS_HANDSHAKE_VERSION 1
#define AUTHENTICATE_VERSION 1

static enum mechanism mechanism_of(const struct sasl_client *sasl_client)
{
	return (enum mechanism)upstream_access(sasl_client->upstream)->mechanism;
}

static void on_token(struct broker_request *broker_request, struct buffer *frame,
                     struct cursor *body);

static void send_token(struct sasl_client *sasl_client, struct sink *token)
{
	sasl_client->tokens_sent++;
	sasl_client->broker_request = (struct broker_request){
	    API_SASL_AUTHENTICATE, AUTHENTICATE_VERSION, .impatient = true, .answered = on_token};
	sasl_client->hooks->send(sasl_client->self, &sasl_client->broker_request,
	                         &(struct sasl_authenticate_request){sink_span(token)});
	if (token->data)
		explicit_bzero(token->data, token->len);
	sink_free(token);
}

static void send_first_token(struct sasl_client *sasl_client)
{
	const struct upstream *upstream = sasl_client->upstream;
	struct sink token = {0};

	if (mechanism_of(sasl_client) == MECHANISM_PLAIN) {
		sink_int8(&token, 0);
		sink_put(&token, upstream->username, strlen(upstream->username) + 1);
		sink_put(&token, upstream->password, strlen(upstream->password));
	} else {
		sasl_client->scram.secret.salt.mechanism = mechanism_of(sasl_client);
		scram_client_first(&sasl_client->scram, upstream->username, &token);
	}
	send_token(sasl_client, &token);
}

static void send_proof(struct sasl_client *sasl_client)
{
	struct sink token = {0};

	scram_client_final(&sasl_client->scram, &token);
	send_token(sasl_client, &token);
}

static void on_hashed(void *owner, const struct scram_keys *keys)
{
	struct sasl_client *sasl_client = owner;

	sasl_client->hashing = NULL;
	sasl_client->scram.secret.keys = *keys;
	send_proof(sasl_client);
}

/* Only a user that has logged in before goes ahead of strangers, who may be guessing. */
static void answer_challenge(struct sasl_client *sasl_client)
{
	struct upstream *upstream = sasl_client->upstream;
	struct scram_secret *secret = &sasl_client->scram.secret;

	if (memcmp(&upstream->derived.salt, &secret->salt, sizeof(secret->salt)) == 0) {
		secret->keys = upstream->derived.keys;
		send_proof(sasl_client);
		return;
	}
	sasl_client->hashing = hashing_start(
	    upstream->hasher,
	    (struct hashing_request){upstream->loop, &secret->salt, span_of(upstream->password),
	                             upstream->name, on_hashed, sasl_client});
	if (!sasl_client->hashing)
		sasl_client->hooks->failed(sasl_client->self, false, "too many logins are waiting");
}

/* The broker's own words are left out, since a custom callback may put anything in them. */
static void report_refusal(struct sasl_client *sasl_client, int16_t error)
{
	struct reason why;

	if (error == ERR_SASL_AUTHENTICATION_FAILED)
		fail(&why,
		     "it refuses the name or password of user \"%s\" for %s; check sasl.username, "
		     "sasl.password and sasl.mechanism",
		     sasl_client->upstream->username, mechanism_names[mechanism_of(sasl_client)]);
	else
		fail(&why, "the login has failed with error %d (%s)", error, error_name(error));
	sasl_client->hooks->failed(sasl_client->self, error == ERR_SASL_AUTHENTICATION_FAILED,
	                           why.text);
}

static void on_token(struct broker_request *broker_request, struct buffer *frame,
                     struct cursor *body)
{
	struct sasl_client *sasl_client =
	    CONTAINER_OF(broker_request, struct sasl_client, broker_request);
	bool is_scram = mechanism_of(sasl_client) != MECHANISM_PLAIN;
	struct sasl_authenticate_response response;

	if (!response_read(broker_request->key, broker_request->version, body, NULL, &response)) {
		sasl_client->hooks->failed(sasl_client->self, false,
		                           "its SaslAuthenticate answer is malformed");
	} else if (response.error) {
		report_refusal(sasl_client, response.error);
	} else if (is_scram && sasl_client->tokens_sent == 1) {
		if (scram_client_challenged(&sasl_client->scram, response.token))
			answer_challenge(sasl_client);
		else
			sasl_client->hooks->failed(sasl_client->self, false,
			                           "its SCRAM challenge is malformed or too weak");
	} else if (is_scram && !scram_client_convinced(&sasl_client->scram, response.token)) {
		sasl_client->hooks->failed(sasl_client->self, false,
		                           "it cannot prove that it knows the password");
	} else {
		sasl_client->upstream->derived = sasl_client->scram.secret;
		sasl_client->hooks->succeeded(sasl_client->self, response.lifetime_ms);
	}
}

static void on_handshake(struct broker_request *broker_request, struct buffer *frame,
                         struct cursor *body)
{
	struct sasl_client *sasl_client =
	    CONTAINER_OF(broker_request, struct sasl_client, broker_request);
	struct sasl_handshake_response response;
	struct arena arena = {0};
	struct reason why;
	bool sound =
	    response_read(broker_request->key, broker_request->version, body, &arena, &response);

	if (sound && !response.error) {
		send_first_token(sasl_client);
	} else if (sound && response.error == ERR_UNSUPPORTED_SASL_MECHANISM) {
		fail(&why, "it does not take %s; set sasl.mechanism to one of",
		     mechanism_names[mechanism_of(sasl_client)]);
		EACH(name, response.mechanisms)
			fail(&why, "%s %.*s", why.text, SPAN_ARGS(*name));
		sasl_client->hooks->failed(sasl_client->self, false, why.text);
	} else {
		sasl_client->hooks->failed(
		    sasl_client->self, false,
		    "it takes no SASL on that port; check security.protocol");
	}
	arena_free(&arena);
}

void sasl_client_start(struct sasl_client *sasl_client, struct upstream *upstream,
                       const struct sasl_client_hooks *hooks, void *self)
{
	*sasl_client = (struct sasl_client){upstream,
	                                    hooks,
	                                    self,
	                                    {API_SASL_HANDSHAKE, TLS_HANDSHAKE_VERSION,
	                                     .impatient = true, .answered = on_handshake}};
	hooks->send(
	    self, &sasl_client->broker_request,
	    &(struct sasl_handshake_request){span_of(mechanism_names[mechanism_of(sasl_client)])});
}

void sasl_client_end(struct sasl_client *sasl_client)
{
	hashing_cancel(sasl_client->hashing);
	sasl_client->hashing = NULL;
	scram_free(&sasl_client->scram);
}
