/* What an issuer gets for a principal, and what it needs to get it: an OAuth token, or a ticket. */
#ifndef PROXY_AUTH_CREDENTIAL_H
#define PROXY_AUTH_CREDENTIAL_H

#include <stdlib.h>

#include "proxy/config/config.h"

struct credential {
	char *secret; /* a NUL follows it */
	size_t len;
	char *service; /* for a ticket: the broker's Kerberos name */
	msec expires;  /* by clock_now(); NEVER if that is not known */
};

struct credential_request {
	struct oauth_config oauth; /* with the secret itself, in place of its file */
	struct kerberos_config kerberos;
	const char *host; /* of the broker, for a ticket */
	msec timeout;
	const atomic_bool *is_cancelled;
};

static inline void credential_free(struct credential *credential)
{
	if (credential->secret)
		explicit_bzero(credential->secret, credential->len);
	free(credential->secret);
	free(credential->service);
	*credential = (struct credential){0};
}

#endif
