/* The journal's file in state.dir: locked, preallocated and mapped. */
#ifndef PROXY_STATE_STORE_H
#define PROXY_STATE_STORE_H

#include "proxy/config/config.h"
#include "proxy/core/journal/journal.h"
#include "proxy/state/topic_ids.h"

struct store {
	char *path;
	int fd;
	struct journal journal;
	struct topic_ids topic_ids;
	struct journal_survey survey; /* of what the last process left, until the caller frees it */
};

/* Logs what it finds. On failure the file is as it was, and there is nothing to close. */
MUST_CHECK bool store_open(struct store *store, const struct proxy_config *config,
                           struct reason *why);
/* Ties the journal to the cluster. False if it has unfinished business with another one. */
MUST_CHECK bool store_bind(struct store *store, const char *cluster, struct reason *why);
void store_close(struct store *store);

#endif
