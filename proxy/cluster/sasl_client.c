#include "proxy/cluster/sasl_client.h"

#include "protocol/errors.h"
#include "protocol/messages/sasl.h"
#include "proxy/auth/kerberos.h"
#include "proxy/auth/oauth.h"

/* The first versions that use SaslAuthenticate, and that report the login's lifetime. */
#define SASL_HANDSHAKE_VERSION 1
#define SASL_AUTHENTICATE_VERSION 1
#define CREDENTIAL_POLL ((msec)20)

struct client_mechanism {
	/* Looks for the credentials before the handshake. NULL if they are always at hand. */
	enum issued (*prepare)(struct sasl_client *client, struct reason *why);
	/*
	 * Takes the broker's token, or an empty one at first. Returns true if the login has
	 * succeeded. Otherwise it has sent a token, will send one later, or has failed the login.
	 */
	bool (*step)(struct sasl_client *client, struct span challenge);
	void (*explain_refusal)(const struct sasl_client *client, struct reason *why);
};

static const char *mechanism_name(const struct sasl_client *client)
{
	return mechanism_names[client->upstream->mechanism];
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

/* The broker's own words are left out, since a custom callback may put anything in them. */
static void report_refusal(struct sasl_client *client)
{
	struct reason why;

	client->mechanism->explain_refusal(client, &why);
	if (client->credential.secret && !client->upstream->token_expires)
		issuer_note_refusal(client->upstream->principal->issuer, client->host);
	client->hooks->failed(client->self, true, why.text);
}

/* --- PLAIN --- */

static bool step_plain(struct sasl_client *client, struct span challenge)
{
	const struct upstream *upstream = client->upstream;
	struct sink token = {0};

	if (client->tokens_sent > 0)
		return true;
	sink_int8(&token, 0);
	sink_put(&token, upstream->username, strlen(upstream->username) + 1);
	sink_put(&token, upstream->password, strlen(upstream->password));
	send_token(client, &token);
	return false;
}

static void explain_password(const struct sasl_client *client, struct reason *why)
{
	fail(why,
	     "it refuses the name or password of user \"%s\" for %s; check sasl.username, "
	     "sasl.password and sasl.mechanism",
	     client->upstream->username, mechanism_name(client));
}

/* --- SCRAM --- */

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

static bool step_scram(struct sasl_client *client, struct span challenge)
{
	struct sink token = {0};

	if (client->tokens_sent == 0) {
		client->scram.secret.salt.mechanism = (enum mechanism)client->upstream->mechanism;
		scram_client_first(&client->scram, client->upstream->username, &token);
		send_token(client, &token);
	} else if (client->tokens_sent == 1 && scram_client_challenged(&client->scram, challenge)) {
		answer_challenge(client);
	} else if (client->tokens_sent == 1) {
		give_up(client, "its SCRAM challenge is malformed or too weak");
	} else if (!scram_client_convinced(&client->scram, challenge)) {
		give_up(client, "it cannot prove that it knows the password");
	} else {
		client->upstream->derived = client->scram.secret;
		return true;
	}
	return false;
}

/* --- OAUTHBEARER --- */

static enum issued ask_issuer(struct sasl_client *client, struct reason *why)
{
	return issuer_take(client->upstream->principal->issuer, client->host, &client->credential,
	                   why);
}

static enum issued prepare_token(struct sasl_client *client, struct reason *why)
{
	if (!client->upstream->token_expires)
		return ask_issuer(client, why);
	fail(why, "its client's token has expired, and the client has not logged in again");
	return clock_now() < client->upstream->token_expires ? ISSUED : ISSUE_AWAITED;
}

/* A broker says no by a challenge, whose text tells no cause. */
static bool step_token(struct sasl_client *client, struct span challenge)
{
	const struct upstream *upstream = client->upstream;
	struct sink message = {0};

	if (client->tokens_sent > 0) {
		if (challenge.len > 0)
			report_refusal(client);
		return challenge.len == 0;
	}
	if (upstream->token_expires)
		sink_put(&message, upstream->password, strlen(upstream->password));
	else
		oauth_write_message(client->credential.secret,
		                    upstream_keys(upstream)->access.oauth.extensions, &message);
	send_token(client, &message);
	return false;
}

static void explain_token(const struct sasl_client *client, struct reason *why)
{
	const struct upstream *upstream = client->upstream;
	struct span token = upstream->token_expires
	                        ? oauth_read_message(span_of(upstream->password))
	                        : span_of(client->credential.secret);

	fail(why,
	     "it refuses the token, which has %s; compare its sasl.oauthbearer.expected.audience, "
	     ".expected.issuer and keys, and the extensions",
	     oauth_describe(token).text);
}

/* --- GSSAPI --- */

static bool step_ticket(struct sasl_client *client, struct span challenge)
{
	struct sink token = {0};
	struct reason why;

	if (client->has_sent_last)
		return true;
	if (!client->kerberos)
		client->kerberos = kerberos_login_new(&client->credential, &why);
	if (client->kerberos &&
	    kerberos_login_step(client->kerberos, challenge, &token, &client->has_sent_last, &why))
		send_token(client, &token);
	else
		give_up(client, why.text);
	sink_free(&token);
	return false;
}

static void explain_ticket(const struct sasl_client *client, struct reason *why)
{
	fail(why,
	     "it refuses the ticket of %s for %s; check sasl.kerberos.service.name, and its own "
	     "keytab and sasl.kerberos.principal.to.local.rules",
	     upstream_access(client->upstream)->kerberos.principal, client->credential.service);
}

/* --- Any mechanism --- */

static const struct client_mechanism mechanisms[MECHANISM_COUNT] = {
    [MECHANISM_PLAIN] = {NULL, step_plain, explain_password},
    [MECHANISM_SCRAM_256] = {NULL, step_scram, explain_password},
    [MECHANISM_SCRAM_512] = {NULL, step_scram, explain_password},
    [MECHANISM_OAUTHBEARER] = {prepare_token, step_token, explain_token},
    [MECHANISM_GSSAPI] = {ask_issuer, step_ticket, explain_ticket},
};

static void on_token(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct sasl_client *client = CONTAINER_OF(request, struct sasl_client, request);
	struct sasl_authenticate_response response;
	struct reason why;

	if (!response_read(request->key, request->version, body, NULL, &response)) {
		give_up(client, "its SaslAuthenticate answer is malformed");
	} else if (response.error == ERR_SASL_AUTHENTICATION_FAILED) {
		report_refusal(client);
	} else if (response.error) {
		fail(&why, "the login has failed with error %d (%s)", response.error,
		     error_name(response.error));
		give_up(client, why.text);
	} else if (client->mechanism->step(client, response.token)) {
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
		client->mechanism->step(client, (struct span){0});
	} else if (valid && response.error == ERR_UNSUPPORTED_SASL_MECHANISM) {
		fail(&why, "it does not take %s; set sasl.mechanism to one of",
		     mechanism_name(client));
		EACH(name, response.mechanisms)
			fail(&why, "%s %.*s", why.text, SPAN_ARGS(*name));
		give_up(client, why.text);
	} else {
		give_up(client, "it takes no SASL on that port; check security.protocol");
	}
	arena_free(&arena);
}

/* The wait outlasts one attempt of the issuer, so that it ends with that one's error. */
static void prepare(void *argument)
{
	struct sasl_client *client = argument;
	struct reason why;

	client->mechanism = &mechanisms[client->upstream->mechanism];

	enum issued issued =
	    client->mechanism->prepare ? client->mechanism->prepare(client, &why) : ISSUED;
	if (issued == ISSUED)
		client->hooks->send(
		    client->self, &client->request,
		    &(struct sasl_handshake_request){span_of(mechanism_name(client))});
	else if (issued == ISSUE_AWAITED && clock_now() < client->deadline + SECOND)
		timer_set(&client->timer, clock_now() + CREDENTIAL_POLL);
	else
		give_up(client, why.text);
}

void sasl_client_start(struct sasl_client *client, struct upstream *upstream, const char *host,
                       const struct sasl_client_hooks *hooks, void *self)
{
	*client = (struct sasl_client){
	    .upstream = upstream,
	    .host = host,
	    .hooks = hooks,
	    .self = self,
	    .request = {.key = API_SASL_HANDSHAKE,
	                .version = SASL_HANDSHAKE_VERSION,
	                .has_timeout = true,
	                .answered = on_handshake},
	    .deadline = clock_now() + upstream_settings(upstream)->request_timeout,
	};
	timer_init(&client->timer, upstream->loop, prepare, client);
	timer_fire_now(&client->timer);
}

void sasl_client_end(struct sasl_client *client)
{
	if (!client->upstream)
		return;
	timer_free(&client->timer);
	hashing_cancel(client->hashing);
	scram_free(&client->scram);
	kerberos_login_free(client->kerberos);
	credential_free(&client->credential);
	client->upstream = NULL;
}
