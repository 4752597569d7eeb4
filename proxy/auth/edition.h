/* Holds on a config that a reload may replace; see server/reload.h. Any thread may call these. */
#ifndef PROXY_AUTH_EDITION_H
#define PROXY_AUTH_EDITION_H

#include "proxy/config/config.h"

/* The caller must know that another hold lasts until this returns. */
const struct config *edition_hold(const struct config *config);
/* The last one frees the keyring and, unless the config has topics of its own, all the rest. */
void edition_release(const struct config *config);

#endif
