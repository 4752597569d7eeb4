/* SCRAM (RFC 5802) for both sides, as Kafka has it: no channel binding, and no SASLprep. */
#ifndef PROXY_AUTH_SCRAM_H
#define PROXY_AUTH_SCRAM_H

#include "proxy/config/config.h"

#define SCRAM_KEY_MAX 64
#define SCRAM_SALT_MAX 128
#define SCRAM_ITERATIONS_MIN 4096
#define SCRAM_ITERATIONS_MAX 1000000
#define USER_NAME_MAX 128

/* Unused bytes are zero, so that two can be compared whole. */
struct scram_salt {
	enum mechanism mechanism;
	int iterations;
	size_t len;
	uint8_t bytes[SCRAM_SALT_MAX];
};

/* A server keeps the first two, which do not suffice to log in. */
struct scram_keys {
	uint8_t stored[SCRAM_KEY_MAX], server[SCRAM_KEY_MAX], client[SCRAM_KEY_MAX];
};

struct scram_secret {
	struct scram_salt salt;
	struct scram_keys keys;
};

/* MECHANISM_COUNT if there is none. */
enum mechanism mechanism_named(struct span name);
size_t scram_key_size(enum mechanism mechanism);
/* Slow by design. */
void scram_derive(struct scram_secret *secret, struct span password);

/* One conversation. Start from zeroes, with secret.salt.mechanism set. */
struct scram {
	struct scram_secret secret;
	struct sink transcript, nonce, binding;
};

void scram_free(struct scram *scram);

/* The client. After the challenge, the caller derives the keys. */
void scram_client_first(struct scram *scram, const char *user, struct sink *out);
MUST_CHECK bool scram_client_challenged(struct scram *scram, struct span token);
void scram_client_final(struct scram *scram, struct sink *out);
MUST_CHECK bool scram_client_convinced(const struct scram *scram, struct span token);

/* The server. After the first token, the caller sets the user's secret. */
MUST_CHECK bool scram_server_first(struct scram *scram, struct span token,
                                   char user[USER_NAME_MAX + 1]);
void scram_server_challenge(struct scram *scram, struct sink *out);
MUST_CHECK bool scram_server_final(struct scram *scram, struct span token, struct sink *out);

/* A secret as RFC 5803 writes it: "SCRAM-SHA-256$4096:salt$stored:server". */
void scram_secret_write(const struct scram_secret *secret, struct sink *out);
MUST_CHECK bool scram_secret_read(struct span text, struct scram_secret *secret);

#endif
