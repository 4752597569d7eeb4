/* Gets an OAuth token from an endpoint, a file or a command. This blocks. */
#ifndef PROXY_AUTH_TOKEN_SOURCE_H
#define PROXY_AUTH_TOKEN_SOURCE_H

#include "proxy/auth/credential.h"

MUST_CHECK bool token_source_get(const struct credential_request *request, struct credential *token,
                                 struct reason *why);

#endif
