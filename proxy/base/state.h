/* state.dir, and the instance ID that is kept there. */
#ifndef PROXY_BASE_STATE_H
#define PROXY_BASE_STATE_H

#include "proxy/base/util.h"

struct instance {
	char id[sizeof("0123456789abcdef")];
};

/* Makes the folder and those above it, for the owner alone. */
MUST_CHECK bool state_make_folder(const char *path, struct reason *why);
/* Reads the ID or, the first time, draws and stores it. */
MUST_CHECK bool state_instance(const char *folder, struct instance *instance, struct reason *why);

#endif
