/* Reads PKCS #12 files, as keytool and openssl write them. */
#ifndef PROXY_AUTH_KEYSTORE_H
#define PROXY_AUTH_KEYSTORE_H

#include <openssl/x509.h>

#include "proxy/base/util.h"

/* Any of these may be NULL. */
struct keystore {
	EVP_PKEY *key;
	X509 *certificate;       /* the key's */
	STACK_OF(X509) * others; /* its chain, or a truststore's CAs */
};

/* `kind` is "keystore" or "truststore", for messages. `password` may be NULL. */
MUST_CHECK bool keystore_read(struct keystore *store, const char *kind, const char *path,
                              const char *password, struct reason *why);
void keystore_free(struct keystore *store);

#endif
