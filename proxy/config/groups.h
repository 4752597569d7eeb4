/*
 * Finds the [group] section that a request belongs to, and checks that no write can belong to two
 * groups. A section whose name has a "*" or "?" is a glob, and stands for many groups. Each link
 * has its own copy of its section, which has the group's real name and outlasts a reload.
 */
#ifndef PROXY_CONFIG_GROUPS_H
#define PROXY_CONFIG_GROUPS_H

#include "proxy/config/config.h"

MUST_CHECK bool group_check(const struct config *config, const struct group_config *group,
                            struct reason *why);
bool group_is_glob(const struct group_config *group);
bool group_makes_links(const struct group_config *group);

/* Whether the settings leave it open that this is one of its outputs. NULL stands for any topic. */
bool group_may_write(const struct group_config *group, const char *client_id, const char *topic);
/* The same, by the section's listener too. */
bool group_names_producer(const struct group_config *group, const struct listener_config *listener,
                          const char *client_id, const char *topic);
/* A bit for each of the first TRACED_OUTPUTS_MAX `outputs` that matches; 1 if it has none. */
unsigned group_outputs_of(const struct group_config *group, const char *topic);
/* Whether the write has to pass the group's gate. It is not for globs. */
bool group_claims(const struct group_config *group, const struct listener_config *listener,
                  const char *client_id, const char *topic);

/*
 * These four go by the latest config. The section with the exact name comes first, and then the
 * globs in their order.
 */
const struct group_config *group_section(const struct config *config, struct span name);
/* NULL unless that section has commit = observe. */
const struct group_config *group_observed(const struct config *config, struct span name);
/* These two find only sections that make links. */
const struct group_config *group_named(const struct config *config, struct span name);
/* `name` becomes the group's, and points into the section, `client_id` or `topic`. */
const struct group_config *group_of_output(const struct config *config,
                                           const struct listener_config *listener,
                                           const char *client_id, const char *topic,
                                           struct span *name);

/* Whether the section can be copied under that name, which it matches. */
bool group_takes_name(const struct group_config *section, struct span name);
void group_copy(struct group_config *copy, const struct group_config *section, struct span name);
/* Takes over the settings that a running link can change. False if others differ too. */
MUST_CHECK bool group_update(struct group_config *copy, const struct group_config *section);
void group_free(struct group_config *copy);

#endif
