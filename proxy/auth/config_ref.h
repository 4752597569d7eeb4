/* Counts references to a config that a reload may replace; see server/reload.h. Thread-safe. */
#ifndef PROXY_AUTH_CONFIG_REF_H
#define PROXY_AUTH_CONFIG_REF_H

#include "proxy/config/config.h"

/* The caller must know that another reference lasts until this returns. */
const struct config *config_ref(const struct config *config);
/* Dropping the last reference frees the keyring and, if its topics are borrowed, the config. */
void config_unref(const struct config *config);

#endif
