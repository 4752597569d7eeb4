/* Loads the certificates, keys, passwords and users that a finished config names, and hangs them on
 * it. */
#ifndef PROXY_AUTH_KEYRING_H
#define PROXY_AUTH_KEYRING_H

#include "proxy/config/config.h"

MUST_CHECK bool keyring_load(struct config *config, struct reason *why);
/* Also after a failure. */
void keyring_free(struct config *config);
/* Whether the process will hold a password or a private key. */
bool keyring_has_secrets(const struct config *config);

#endif
