/* Works out each listener's principal, and refuses settings that would be unsafe. */
#ifndef PROXY_CONFIG_SECURITY_H
#define PROXY_CONFIG_SECURITY_H

#include "proxy/config/config.h"

/*
 * Adds to config->principals, which has room for one per listener. On failure, `blamed` is the
 * section at fault.
 */
MUST_CHECK bool security_finish(struct config *config, struct listener_config *listener,
                                const struct section **blamed, struct reason *why);

/* Whether they are equal but for passwords and files, which a reload can change. */
bool security_same_login(const struct access *a, const struct access *b);

#endif
