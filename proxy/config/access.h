/* The keys of [cluster], as a listener or a user has them after its overrides. */
#ifndef PROXY_CONFIG_ACCESS_H
#define PROXY_CONFIG_ACCESS_H

#include "proxy/config/config.h"

/* The result borrows from both, and has nothing that its protocol and mechanism would ignore. */
struct access access_merge(const struct access *own, const struct access *base);
MUST_CHECK bool access_check(const struct access *access, struct reason *why);
MUST_CHECK bool access_check_files(const struct tls_config *tls, struct reason *why);

/* Whether `own` says who logs in, and `merged` has not just inherited that. */
bool access_names_login(const struct access *own, const struct access *merged);
/* A name for the login that lasts over restarts. It is empty if there are no credentials. */
void access_name(const struct access *access, char name[PRINCIPAL_NAME_MAX + 1]);

/* Whether they are equal but for secrets and files, which a reload can change. */
bool access_same_login(const struct access *a, const struct access *b);
bool access_equal(const struct access *a, const struct access *b);

/* Takes the next extension off the list. False at its end, and `name` is empty if it is no pair. */
bool access_next_extension(struct cursor *list, struct span *name, struct span *value);

#endif
