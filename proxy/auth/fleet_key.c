#include "proxy/auth/fleet_key.h"

#include <openssl/hmac.h>

#include "proxy/auth/certificates.h"

#define IDENTITY "oncegate"
/* A key from these callbacks goes only with suites that use SHA-256. */
#define SUITES "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"

static void derive(const char *secret, const char *fleet_name, const char *purpose, uint8_t out[32])
{
	char *label = xasprintf("oncegate fleet %s: %s", fleet_name, purpose);

	must(HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)label, strlen(label),
	          out, NULL));
	free(label);
}

static int64_t derive_number(const char *secret, const char *fleet_name, const char *purpose)
{
	uint8_t bytes[32];
	struct cursor in = cursor_over((struct span){bytes, sizeof(bytes)});

	derive(secret, fleet_name, purpose, bytes);
	return cursor_int64(&in);
}

static unsigned give_key(SSL *ssl, const char *identity, uint8_t *to, unsigned room)
{
	const struct fleet_key *key = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));

	if (room < sizeof(key->shared))
		return 0;
	memcpy(to, key->shared, sizeof(key->shared));
	return sizeof(key->shared);
}

static unsigned give_identity_and_key(SSL *ssl, const char *hint, char *identity,
                                      unsigned identity_room, uint8_t *to, unsigned room)
{
	snprintf(identity, identity_room, IDENTITY);
	return give_key(ssl, identity, to, room);
}

static SSL_CTX *context_new(struct fleet_key *key, const SSL_METHOD *method)
{
	SSL_CTX *context = certificates_bare_context(method, TLS1_3_VERSION);

	must(SSL_CTX_set_ciphersuites(context, SUITES) ? context : NULL);
	SSL_CTX_set_app_data(context, key);
	return context;
}

/* The server has no certificate and the client trusts none, so only the key lets either in. */
void fleet_key_init(struct fleet_key *key, const char *secret, const char *fleet_name)
{
	derive(secret, fleet_name, "links", key->shared);
	key->seed = (uint64_t)derive_number(secret, fleet_name, "clients");
	key->tag = derive_number(secret, fleet_name, "members");
	key->server = context_new(key, TLS_server_method());
	key->client = context_new(key, TLS_client_method());
	SSL_CTX_set_psk_server_callback(key->server, give_key);
	SSL_CTX_set_psk_client_callback(key->client, give_identity_and_key);
	SSL_CTX_set_verify(key->client, SSL_VERIFY_PEER, NULL);
}

void fleet_key_free(struct fleet_key *key)
{
	SSL_CTX_free(key->server);
	SSL_CTX_free(key->client);
	explicit_bzero(key, sizeof(*key));
}
