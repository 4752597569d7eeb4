#include "proxy/cluster/sasl_client.h"

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"

/* The first versions that use SaslAuthenticate, and that report the login's lifetime. */
#define SASL_HANDSHAKE_VERSION 1
#define SASL_AUTHENTICATE_VERSION 1

static enum mechanism mechanism_of(const struct sasl_client *client)
{
	return (enum mechanism)upstream_access(client->upstream)->mechanism;
}

/* For any failure other than refused credentials. */
static void give_up(struct sasl_client *client, const char *why)
{
	client->hooks->failed(client->self, false, why);
}

static void on_token(struct broker_request *request, struct buffer *frame, struct cursor *body);

static void send_token(struct sasl_client *client, struct sink *token)
{
	client->tokens_sent++;
	client->request = (struct broker_request){
	    .key = API_SASL_AUTHENTICATE,
	    .version = SASL_AUTHENTICATE_VERSION,
	    .has_timeout = true,
	    .answered = on_token,
	};
	client->hooks->send(client->self, &client->request,
	                    &(struct sasl_authenticate_request){sink_span(token)});
	if (token->data)
		explicit_bzero(token->data, token->len);
	sink_free(token);
}

static void send_first_token(struct sasl_client *client)
{
	const struct upstream *upstream = client->upstream;
	struct sink token = {0};

	if (mechanism_of(client) == MECHANISM_PLAIN) {
		sink_int8(&token, 0);
		sink_put(&token, upstream->username, strlen(upstream->username) + 1);
		sink_put(&token, upstream->password, strlen(upstream->password));
	} else {
		client->scram.secret.salt.mechanism = mechanism_of(client);
		scram_client_first(&client->scram, upstream->username, &token);
	}
	send_token(client, &token);
}

static void send_proof(struct sasl_client *client)
{
	struct sink token = {0};

	scram_client_final(&client->scram, &token);
	send_token(client, &token);
}

static void on_hashed(void *owner, const struct scram_keys *keys)
{
	struct sasl_client *client = owner;

	client->hashing = NULL;
	client->scram.secret.keys = *keys;
	send_proof(client);
}

/* The hashing is urgent only for a user that has logged in before; others may be guessing. */
static void answer_challenge(struct sasl_client *client)
{
	struct upstream *upstream = client->upstream;
	struct scram_secret *secret = &client->scram.secret;

	if (memcmp(&upstream->derived.salt, &secret->salt, sizeof(secret->salt)) == 0) {
		secret->keys = upstream->derived.keys;
		send_proof(client);
		return;
	}
	struct hashing_request request = {
	    .loop = upstream->loop,
	    .salt = &secret->salt,
	    .password = span_of(upstream->password),
	    .urgent = upstream->name,
	    .done = on_hashed,
	    .owner = client,
	};
	client->hashing = hashing_start(upstream->hasher, request);
	if (!client->hashing)
		give_up(client, "too many logins are waiting");
}

/* The broker's own words are left out, since a custom callback may put anything in them. */
static void report_refusal(struct sasl_client *client, int16_t error)
{
	struct reason why;

	if (error == ERR_SASL_AUTHENTICATION_FAILED)
		fail(&why,
		     "it refuses the name or password of user \"%s\" for %s; check sasl.username, "
		     "sasl.password and sasl.mechanism",
		     client->upstream->username, mechanism_names[mechanism_of(client)]);
	else
		fail(&why, "the login has failed with error %d (%s)", error, error_name(error));
	client->hooks->failed(client->self, error == ERR_SASL_AUTHENTICATION_FAILED, why.text);
}

static void on_token(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct sasl_client *client = CONTAINER_OF(request, struct sasl_client, request);
	bool is_scram = mechanism_of(client) != MECHANISM_PLAIN;
	struct sasl_authenticate_response response;

	if (!response_read(request->key, request->version, body, NULL, &response)) {
		give_up(client, "its SaslAuthenticate answer is malformed");
	} else if (response.error) {
		report_refusal(client, response.error);
	} else if (is_scram && client->tokens_sent == 1) {
		if (scram_client_challenged(&client->scram, response.token))
			answer_challenge(client);
		else
			give_up(client, "its SCRAM challenge is malformed or too weak");
	} else if (is_scram && !scram_client_convinced(&client->scram, response.token)) {
		give_up(client, "it cannot prove that it knows the password");
	} else {
		client->upstream->derived = client->scram.secret;
		client->hooks->succeeded(client->self, response.lifetime_ms);
	}
}

static void on_handshake(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct sasl_client *client = CONTAINER_OF(request, struct sasl_client, request);
	struct sasl_handshake_response response;
	struct arena arena = {0};
	struct reason why;
	bool valid = response_read(request->key, request->version, body, &arena, &response);

	if (valid && !response.error) {
		send_first_token(client);
	} else if (valid && response.error == ERR_UNSUPPORTED_SASL_MECHANISM) {
		fail(&why, "it does not take %s; set sasl.mechanism to one of",
		     mechanism_names[mechanism_of(client)]);
		EACH(name, response.mechanisms)
			fail(&why, "%s %.*s", why.text, SPAN_ARGS(*name));
		give_up(client, why.text);
	} else {
		give_up(client, "it takes no SASL on that port; check security.protocol");
	}
	arena_free(&arena);
}

void sasl_client_start(struct sasl_client *client, struct upstream *upstream,
                       const struct sasl_client_hooks *hooks, void *self)
{
	*client = (struct sasl_client){
	    .upstream = upstream,
	    .hooks = hooks,
	    .self = self,
	    .request = {.key = API_SASL_HANDSHAKE,
	                .version = SASL_HANDSHAKE_VERSION,
	                .has_timeout = true,
	                .answered = on_handshake},
	};
	hooks->send(
	    self, &client->request,
	    &(struct sasl_handshake_request){span_of(mechanism_names[mechanism_of(client)])});
}

void sasl_client_end(struct sasl_client *client)
{
	hashing_cancel(client->hashing);
	client->hashing = NULL;
	scram_free(&client->scram);
}
