/* Loads the certificates, keys, passwords and users that a finished config names into it. */
#ifndef PROXY_AUTH_KEYRING_H
#define PROXY_AUTH_KEYRING_H

#include "proxy/config/config.h"

/* If there is a password or a private key among them, this first turns core dumps off. */
MUST_CHECK bool keyring_load(struct config *config, struct reason *why);
/* Logs what is loaded, and yet cannot work for all clients. */
void keyring_warn(const struct config *config);
/* May be called after a failed load, and more than once. */
void keyring_free(struct config *config);

/* The caller passes it to free_secret(). NULL if it cannot be read, or is too short. */
char *keyring_fleet_secret(const struct fleet_config *fleet, struct reason *why);

#endif
