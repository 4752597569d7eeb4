/*
 * Reloads the config on SIGHUP. The first config stays, since it has the settings that need a
 * restart. So does each that adds a listener or a principal, which point into it. A reload builds a
 * whole new config beside it, and one atomic store makes that the config_latest(). So all threads
 * switch at once, or none does.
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
	kept;           /* sessions, principals and open writes may point into these */
	bool must_keep; /* the config that was loaded last */
};

/* Reads the file, the flags and the keyring again. NULL on failure. Nothing changes yet. */
struct config *reloader_load(struct reloader *reloader, struct reason *why);
void reloader_discard(struct config *fresh);
/* Makes it the latest config, with one reference for the caller and `refs` more. */
void reloader_publish(struct reloader *reloader, struct config *fresh, int refs);
/* Once nothing else uses any config but the first. */
void reloader_free(struct reloader *reloader);

#endif
