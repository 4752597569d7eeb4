/* Holds on a config that a reload may replace; see server/reload.h. Any thread may call these. */
#ifndef PROXY_AUTH_CONFIG_REF_H
#define PROXY_AUTH_CONFIG_REF_H

#include "proxy/config/config.h"

/* The caller must know that another hold lasts until this returns. */
const struct config *config_ref(const struct config *config);
/* The last one frees the keyring and, unless the config has topics of its own, all the rest. */
void config_unref(const struct config *config);

#endif
