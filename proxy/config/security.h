/* Works out each listener's principal, and refuses settings that would leave a door open. */
#ifndef PROXY_CONFIG_SECURITY_H
#define PROXY_CONFIG_SECURITY_H

#include "proxy/config/config.h"

/* Adds to config->principals, which has room for one per listener. `blamed` is where the fault is.
 */
MUST_CHECK bool security_finish(struct config *config, struct listener_config *listener,
                                const struct section **blamed, struct reason *why);

#endif
