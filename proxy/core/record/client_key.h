/*
 * The key by which a client is known across its connections: its address, its principal and its
 * client.id, as one string of bytes.
 */
#ifndef PROXY_CORE_RECORD_CLIENT_KEY_H
#define PROXY_CORE_RECORD_CLIENT_KEY_H

#include "proxy/base/address.h"

#define CLIENT_ID_MAX_LEN 1024
#define PRINCIPAL_MAX_LEN 255

struct client_key {
	uint8_t bytes[sizeof(struct in6_addr) + 1 + PRINCIPAL_MAX_LEN + CLIENT_ID_MAX_LEN];
};

struct client_text {
	char text[480];
};

/* A null client.id is the same as an empty one, as it is to a broker's quotas. */
struct span client_key_make(struct client_key *key, const struct in6_addr *ip,
                            const char *principal, struct span client_id);

/* These take a key as client_key_make() returns it. Check one from a file first. */
bool client_key_is_valid(struct span key);
bool client_key_is_at(struct span key, const struct in6_addr *ip);
struct ip_text client_key_address(struct span key);
struct span client_key_principal(struct span key);
/* The key without its client.id. */
struct span client_key_host(struct span key);
struct span client_key_id(struct span key);
struct client_text client_key_format(struct span key);

#endif
