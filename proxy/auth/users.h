/* The users file: a line for each user, with a name and salted hashes. */
#ifndef PROXY_AUTH_USERS_H
#define PROXY_AUTH_USERS_H

#include "proxy/auth/scram.h"

/* NULL on failure, with "FILE:LINE: cause". */
struct users *users_load(const char *path, struct reason *why);
/* Accepts NULL. */
void users_free(struct users *users);

bool users_has(const struct users *users, const char *name);
/*
 * For PLAIN, any of the user's secrets will do. An unknown user gets a decoy that looks real and
 * that no password matches, so that names cannot be found out.
 */
struct scram_secret users_secret(const struct users *users, const char *name,
                                 enum mechanism mechanism);

/* Adds the user, or changes the password. The file is made if need be, and replaced in one step. */
MUST_CHECK bool users_add(const char *path, const char *name, struct span password,
                          struct reason *why);

#endif
