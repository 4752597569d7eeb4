/*
 * Keeps one principal's OAuth token, or its Kerberos tickets, current. It has a thread of its own,
 * so a slow endpoint or KDC holds up neither a worker nor another principal. No call here waits
 * for that thread, except the last, and any thread may make them.
 */
#ifndef PROXY_AUTH_ISSUER_H
#define PROXY_AUTH_ISSUER_H

#include "proxy/auth/credential.h"

enum issued {
	ISSUED,
	ISSUE_AWAITED, /* ask again soon; `why` says what has failed so far */
	ISSUE_FAILED,  /* there has never been one, so the settings are the likely cause */
};

/* NULL for a principal that needs none. The rest accept NULL, except issuer_take(). */
struct issuer *issuer_new(const struct principal_config *principal, msec timeout);
/* Takes the settings of a reload, or NULL if that has removed the principal. */
void issuer_renew(struct issuer *issuer, const struct principal_config *principal);

/* Gives a copy of the credential for that broker. */
enum issued issuer_take(struct issuer *issuer, const char *host, struct credential *credential,
                        struct reason *why);
/* A broker has refused the credential, so it is replaced before its time. */
void issuer_note_refusal(struct issuer *issuer, const char *host);
/* Whether a renewal has failed, or is overdue. */
bool issuer_is_failing(struct issuer *issuer, msec now);

/* Call this for all issuers, and then free each. A thread that still waits for a KDC is left
 * behind. */
void issuer_stop(struct issuer *issuer);
void issuer_free(struct issuer *issuer);

#endif
