/* How a config that was read anew differs from one that is in use. */
#ifndef PROXY_CONFIG_CHANGES_H
#define PROXY_CONFIG_CHANGES_H

#include "proxy/config/config.h"

/*
 * If false, `why` names all that needs a restart. If true, the two configs have the same listeners
 * and principals, in the same order.
 */
MUST_CHECK bool changes_can_reload(const struct config *running, const struct config *fresh,
                                   struct reason *why);
bool changes_touch_topics(const struct config *running, const struct config *fresh);

#endif
