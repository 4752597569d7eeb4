/* The texts of OAuth: issuers' answers, JWT claims, and SASL messages (RFC 7628). No I/O. */
#ifndef PROXY_AUTH_OAUTH_H
#define PROXY_AUTH_OAUTH_H

#include "proxy/auth/scram.h"

#define OAUTH_ANSWER_MAX (64 * KIB)
/* A client's message, which must also fit into a fleet's hello. */
#define OAUTH_MESSAGE_MAX (24 * KIB)

struct oauth_token {
	char *text;    /* the caller passes it to free_secret() */
	msec lifetime; /* NEVER if neither the answer nor the token says */
};

/* Takes a token endpoint's JSON or, if `may_be_bare`, a token alone. `wall` is the time of day. */
MUST_CHECK bool oauth_read_answer(struct span answer, bool may_be_bare, msec wall,
                                  struct oauth_token *token, struct reason *why);
/* The code in an endpoint's refusal if RFC 6749 has it, since other text could be anything. */
const char *oauth_read_error(struct span answer);

void oauth_write_message(const char *token, const char *extensions, struct sink *out);
/* The token in a client's message. It is empty if the message is malformed. */
struct span oauth_read_message(struct span message);

/*
 * These read claims without checking any signature, which is the cluster's work. The first says
 * whom the token is from and for.
 */
struct reason oauth_describe(struct span token);
msec oauth_lifetime(struct span token, msec wall);
/*
 * A name that a client keeps when it renews its token, and shares only with those whose tokens have
 * the same subject, issuer, scope and extensions. A token without that claim is its own subject.
 */
void oauth_name_client(struct span message, const char *subject_claim,
                       char name[USER_NAME_MAX + 1]);

#endif
