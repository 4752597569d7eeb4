/* Finds the [group] that a request belongs to, and checks that no two sections can both match. */
#ifndef PROXY_CONFIG_GROUPS_H
#define PROXY_CONFIG_GROUPS_H

#include "proxy/config/config.h"

MUST_CHECK bool group_check(const struct config *config, const struct group_config *group,
                            struct reason *why);

/* Whether the settings leave it open that this is one of its outputs. NULL stands for any topic. */
bool group_may_write(const struct group_config *group, const char *client_id, const char *topic);

/* These find only groups whose commits are not plain. */
const struct group_config *group_named(const struct config *config, struct span name);
const struct group_config *group_of_output(const struct config *config,
                                           const struct listener_config *listener,
                                           const char *client_id, const char *topic);

#endif
