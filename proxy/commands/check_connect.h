/* `oncegate --check --connect`: tries the cluster settings without serving anything. */
#ifndef PROXY_COMMANDS_CHECK_CONNECT_H
#define PROXY_COMMANDS_CHECK_CONNECT_H

#include "proxy/config/config.h"

/* Logs in as each principal, and prints what it finds as config comments. */
MUST_CHECK bool check_connect(const struct config *config);

#endif
