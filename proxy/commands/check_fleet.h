/* The part of `oncegate --check --connect` that tries a fleet's rights. It changes nothing. */
#ifndef PROXY_COMMANDS_CHECK_FLEET_H
#define PROXY_COMMANDS_CHECK_FLEET_H

#include "proxy/cluster/upstream.h"

/* Runs the upstream's loop, and prints what it finds. */
MUST_CHECK bool check_fleet(struct upstream *upstream);

#endif
