/* All that a fleet derives from its secret. */
#ifndef PROXY_AUTH_FLEET_KEY_H
#define PROXY_AUTH_FLEET_KEY_H

#include <openssl/ssl.h>

#include "proxy/config/config.h"

struct fleet_key {
	/* TLS 1.3 with a pre-shared key, for links between instances. Both point to this struct. */
	SSL_CTX *server, *client;
	uint8_t shared[32];
	uint64_t seed; /* for clients' hashes, which a client must not be able to predict */
	int64_t tag;   /* shows only whether two instances have the same secret */
};

/* The key must not be moved afterwards. */
void fleet_key_init(struct fleet_key *key, const char *secret, const char *fleet_name);
void fleet_key_free(struct fleet_key *key);

#endif
