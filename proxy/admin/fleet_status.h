/* The "fleet" of /status. */
#ifndef PROXY_ADMIN_FLEET_STATUS_H
#define PROXY_ADMIN_FLEET_STATUS_H

#include "proxy/admin/json.h"
#include "proxy/base/clock.h"

struct fleet;

/* Writes null without a fleet. */
void fleet_status_write(yajl_gen json, struct fleet *fleet, msec now);

#endif
