/* How a config that was read anew differs from one that is in use. */
#ifndef PROXY_CONFIG_CHANGES_H
#define PROXY_CONFIG_CHANGES_H

#include "proxy/config/config.h"

/* `running` is the first config. If false, `why` names all that needs a restart. */
MUST_CHECK bool changes_can_reload(const struct config *running, const struct config *fresh,
                                   struct reason *why);
/* A principal lasts as long as the process, so this must hold for every config that has added one.
 */
MUST_CHECK bool changes_keep_logins(const struct config *earlier, const struct config *fresh,
                                    struct reason *why);
/*
 * Sets the origins of the fresh listeners. One that differs in a key which does not reload is a new
 * one. Returns whether there is a new listener or principal.
 */
bool changes_link_listeners(const struct config *running, struct config *fresh);
bool changes_touch_topics(const struct config *running, const struct config *fresh);

#endif
