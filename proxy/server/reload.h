/*
 * SIGHUP. The config that the process started with stays, since sessions and links point into it,
 * and holds all that needs a restart. A reload builds a whole new one beside it, and one atomic
 * store makes that the config_latest(). So all threads change over at once, or none does.
 *
 * What the older one's keyring holds is freed when the last config_unref() comes: that of the
 * main thread, of each worker once it has heard of the reload, and of each connection that was
 * still opening.
 */
#ifndef PROXY_SERVER_RELOAD_H
#define PROXY_SERVER_RELOAD_H

#include "proxy/config/config.h"

struct reloader {
	struct config *first;
	int argc;
	char **argv;
	ARRAY_OF(struct config *)
	kept; /* since open writes may point into their [topic] sections */
};

/*
 * Reads the file, the flags and the keyring again, and publishes the result with one hold for the
 * caller and `refs` more. On failure nothing has changed.
 */
MUST_CHECK bool reloader_publish(struct reloader *reloader, int refs, struct reason *why);
/* Once nothing else uses any config but the first. */
void reloader_free(struct reloader *reloader);

#endif
