/* Finds ports that two settings would both need. */
#ifndef PROXY_CONFIG_PORTS_H
#define PROXY_CONFIG_PORTS_H

#include "proxy/config/config.h"

/* Whether two addresses cannot both be bound, whatever their names resolve to. */
bool ports_surely_collide(const struct address *a, const struct address *b);
/* Fails if the listener's own port cannot be bound beside the earlier ones' and admin.listen. */
MUST_CHECK bool ports_check(const struct config *config, const struct listener_config *listener,
                            struct reason *why);
/* Warns of the other collisions. They depend on which brokers exist, or on what a name means. */
void ports_warn(const struct config *config);

#endif
