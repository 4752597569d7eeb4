/* The [fleet] section, and the settings in which a fleet's instances must agree. */
#ifndef PROXY_CONFIG_FLEET_H
#define PROXY_CONFIG_FLEET_H

#include "proxy/config/config.h"

/* Checks the section and fills in what follows from it. This also turns the journal off. */
MUST_CHECK bool fleet_config_finish(struct config *config, struct reason *why);
/* A hash of the settings that decide what becomes of a client's records. */
uint64_t fleet_config_digest(const struct config *config);

/* How long a write waits for the fleet. A dead broker's partitions get a new leader sooner. */
static inline msec fleet_config_patience(const struct fleet_config *fleet)
{
	return fleet->session_timeout * 5 / 2;
}

#endif
