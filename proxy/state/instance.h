/* Creates state.dir, and gives the IDs that tell one instance or host from another. */
#ifndef PROXY_STATE_INSTANCE_H
#define PROXY_STATE_INSTANCE_H

#include "proxy/base/util.h"

struct instance {
	char id[sizeof("0123456789abcdef")];
};

/* Makes the folder and those above it, for the owner alone. */
MUST_CHECK bool state_make_folder(const char *path, struct reason *why);
/* Reads the ID that an earlier release has put into its transactional IDs. Empty without one. */
MUST_CHECK bool state_instance(const char *folder, struct instance *instance, struct reason *why);
/* The same for all processes that share a loopback interface, until the host reboots. */
struct instance state_host(void);

#endif
