#ifndef PROXY_COMMANDS_PROBE_H
#define PROXY_COMMANDS_PROBE_H

#include "proxy/config/config.h"

/* --check --connect: logs in as each principal, and prints what it finds as comments. */
MUST_CHECK bool probe_cluster(const struct config *config);

#endif
