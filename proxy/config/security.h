/* Works out the principals of listeners and users, and refuses settings that would be unsafe. */
#ifndef PROXY_CONFIG_SECURITY_H
#define PROXY_CONFIG_SECURITY_H

#include "proxy/config/config.h"

/*
 * Adds to config->principals, which has room for one per listener and user. On failure, `blamed` is
 * the section at fault.
 */
MUST_CHECK bool security_finish(struct config *config, struct listener_config *listener,
                                const struct section **blamed, struct reason *why);
MUST_CHECK bool security_finish_user(struct config *config, struct user_config *user,
                                     struct reason *why);

#endif
