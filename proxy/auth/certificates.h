/* Makes TLS contexts of the files that the config names. These return NULL on failure. */
#ifndef PROXY_AUTH_CERTIFICATES_H
#define PROXY_AUTH_CERTIFICATES_H

#include <openssl/ssl.h>

#include "proxy/config/config.h"

/* One with the options that all have, and neither a certificate nor trust. It is never NULL. */
SSL_CTX *certificates_bare_context(const SSL_METHOD *method, int min_version);
SSL_CTX *certificates_for_listener(const struct tls_config *config, struct reason *why);
SSL_CTX *certificates_for_brokers(const struct tls_config *config, struct reason *why);

/* The earliest expiry in the context's own chain; NEVER without a certificate or a context. */
msec certificates_expiry(SSL_CTX *context);

bool certificates_cover(SSL_CTX *context, const char *host);

#endif
