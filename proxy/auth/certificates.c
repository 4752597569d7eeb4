#include "proxy/auth/certificates.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "proxy/auth/keystore.h"
#include "proxy/base/log.h"

static bool cannot_load(const char *key, const char *path, const char *expected, struct reason *why)
{
	ERR_clear_error();
	if (access(path, R_OK) != 0)
		return fail(why, "%s: cannot read %s: %s", key, path, strerror(errno));
	return fail(why, "%s: %s does not hold %s in PEM", key, path, expected);
}

struct key_password {
	const char *text;
	bool needed;
};

/* Without this, OpenSSL would ask at the terminal. */
static int give_password(char *to, int size, int writing, void *argument)
{
	struct key_password *password = argument;

	password->needed = true;
	if (!password->text || strlen(password->text) >= (size_t)size)
		return -1;
	return snprintf(to, (size_t)size, "%s", password->text);
}

static EVP_PKEY *read_key(const char *path, const char *password_text, struct reason *why)
{
	struct key_password password = {password_text};
	BIO *file = BIO_new_file(path, "r");
	EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, give_password, &password) : NULL;

	BIO_free(file);
	if (!key)
		cannot_load("ssl.key.location", path, "a private key", why);
	if (!key && password.needed)
		fail(why, "the key in %s is encrypted, and ssl.key.password is %s", path,
		     password_text ? "wrong" : "not set");
	return key;
}

static bool load_pem_identity(SSL_CTX *context, const struct tls_config *config, struct reason *why)
{
	const char *key_path = config->key ? config->key : config->certificate;

	if (!SSL_CTX_use_certificate_chain_file(context, config->certificate))
		return cannot_load("ssl.certificate.location", config->certificate,
		                   "certificates that are strong enough", why);

	const X509 *certificate = SSL_CTX_get0_certificate(context);
	EVP_PKEY *key = read_key(key_path, config->key_password, why);
	bool ok =
	    key &&
	    ((X509_check_private_key(certificate, key) && SSL_CTX_use_PrivateKey(context, key)) ||
	     fail(why,
	          "the key in %s does not match the certificate in %s, which must come first "
	          "there, before its chain",
	          key_path, config->certificate));
	EVP_PKEY_free(key);
	return ok;
}

static bool load_keystore(SSL_CTX *context, const struct tls_config *config, struct reason *why)
{
	struct keystore store;
	bool ok =
	    keystore_read(&store, "keystore", config->keystore, config->keystore_password, why) &&
	    ((store.key && store.certificate &&
	      SSL_CTX_use_cert_and_key(context, store.certificate, store.key, store.others, true) ==
	          1) ||
	     fail(why, "%s does not hold a key and its certificate that are strong enough",
	          config->keystore));

	keystore_free(&store);
	return ok;
}

static bool load_identity(SSL_CTX *context, const struct tls_config *config, struct reason *why)
{
	if (!(config->keystore ? load_keystore : load_pem_identity)(context, config, why))
		return false;
	if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
		log_warning("the certificate in %s has expired, so peers will refuse it; renew it",
		            tls_identity(config));
	return true;
}

static bool load_truststore(SSL_CTX *context, const struct tls_config *config, struct reason *why)
{
	struct keystore store;
	bool ok = keystore_read(&store, "truststore", config->truststore,
	                        config->truststore_password, why) &&
	          (sk_X509_num(store.others) > 0 ||
	           fail(why, "%s holds no certificate of a CA", config->truststore));

	for (int i = 0; ok && i < sk_X509_num(store.others); i++) {
		X509_STORE_add_cert(SSL_CTX_get_cert_store(context),
		                    sk_X509_value(store.others, i));
		SSL_CTX_add_client_CA(context, sk_X509_value(store.others, i));
	}
	keystore_free(&store);
	return ok;
}

static bool load_trust(SSL_CTX *context, const struct tls_config *config, struct reason *why)
{
	X509_STORE *store = SSL_CTX_get_cert_store(context);

	/* As in Java's trust stores, a CA that is listed needs no root above it. */
	X509_STORE_set_flags(store,
	                     X509_V_FLAG_PARTIAL_CHAIN | (config->crl ? X509_V_FLAG_CRL_CHECK : 0));
	if (!tls_trust(config))
		return SSL_CTX_set_default_verify_paths(context) ||
		       fail(why, "cannot load the system's CAs");
	if (config->truststore && !load_truststore(context, config, why))
		return false;
	if (config->ca && !SSL_CTX_load_verify_file(context, config->ca))
		return cannot_load("ssl.ca.location", config->ca, "certificates", why);
	return !config->crl ||
	       X509_load_crl_file(X509_STORE_add_lookup(store, X509_LOOKUP_file()), config->crl,
	                          X509_FILETYPE_PEM) > 0 ||
	       cannot_load("ssl.crl.location", config->crl, "revocation lists", why);
}

/*
 * A missing close_notify is ignored: frames reveal truncation by themselves, and few clients send
 * it. There are no session tickets, since an acks=0 client that closes with one unread resets its
 * connection, and loses its last records.
 */
SSL_CTX *certificates_bare_context(const SSL_METHOD *method, int min_version)
{
	SSL_CTX *context = must(SSL_CTX_new(method));

	SSL_CTX_set_min_proto_version(context, min_version);
	if (min_version < TLS1_2_VERSION)
		SSL_CTX_set_security_level(context, 0);
	SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION |
	                                 SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
	SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_read_ahead(context, 1);
	return context;
}

static SSL_CTX *keep_if(bool ok, SSL_CTX *context)
{
	ERR_clear_error();
	if (!ok)
		SSL_CTX_free(context);
	return ok ? context : NULL;
}

SSL_CTX *certificates_for_listener(const struct tls_config *config, struct reason *why)
{
	SSL_CTX *context =
	    certificates_bare_context(TLS_server_method(), TLS1_VERSION + config->min_version);

	SSL_CTX_set_dh_auto(context, 1);
	if (config->client_auth == CLIENT_AUTH_REQUIRED)
		SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
		                   NULL);
	if (config->client_auth == CLIENT_AUTH_REQUESTED)
		SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	if (config->ca)
		SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(config->ca));
	return keep_if(load_identity(context, config, why) &&
	                   (!tls_trust(config) || load_trust(context, config, why)),
	               context);
}

SSL_CTX *certificates_for_brokers(const struct tls_config *config, struct reason *why)
{
	SSL_CTX *context = certificates_bare_context(TLS_client_method(), TLS1_2_VERSION);

	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	return keep_if(load_trust(context, config, why) &&
	                   (!tls_identity(config) || load_identity(context, config, why)),
	               context);
}

static msec expiry_of(const X509 *certificate)
{
	struct tm utc;

	if (!certificate || !ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &utc))
		return NEVER;
	return timegm(&utc) * SECOND;
}

msec certificates_expiry(SSL_CTX *context)
{
	STACK_OF(X509) *chain = NULL;

	if (!context)
		return NEVER;

	msec expiry = expiry_of(SSL_CTX_get0_certificate(context));
	SSL_CTX_get0_chain_certs(context, &chain);
	for (int i = 0; i < sk_X509_num(chain); i++)
		expiry = MIN(expiry, expiry_of(sk_X509_value(chain, i)));
	return expiry;
}

bool certificates_cover(SSL_CTX *context, const char *host)
{
	return X509_check_host(SSL_CTX_get0_certificate(context), host, 0,
	                       X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1;
}
