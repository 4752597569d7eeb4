/*
 * Reloads the config on SIGHUP. The first config stays, since sessions and links point into it, and
 * has the settings that need a restart. A reload builds a whole new config beside it, and one
 * atomic store makes that the config_latest(). So all threads switch at once, or none does.
 *
 * The older config's keyring is freed by the last config_unref(). References belong to the main
 * thread, to each worker until it has heard of the reload, and to each connection that is still in
 * its handshake.
 */
#ifndef PROXY_SERVER_RELOAD_H
#define PROXY_SERVER_RELOAD_H

#include "proxy/config/config.h"

struct reloader {
	struct config *first;
	int argc;
	char **argv;
	ARRAY_OF(struct config *)
	kept; /* open writes may point into their topics */
};

/*
 * Reads the file, the flags and the keyring again, and publishes the result with one reference for
 * the caller and `refs` more. On failure nothing has changed.
 */
MUST_CHECK bool reloader_publish(struct reloader *reloader, int refs, struct reason *why);
/* Once nothing else uses any config but the first. */
void reloader_free(struct reloader *reloader);

#endif
