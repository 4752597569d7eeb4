#ifndef PROXY_COMMANDS_CHECK_CONNECT_H
#define PROXY_COMMANDS_CHECK_CONNECT_H

#include "proxy/config/config.h"

/* --check --connect: logs in as each principal, and prints what it finds as comments. */
MUST_CHECK bool check_connect(const struct config *config);

#endif
