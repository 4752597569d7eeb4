/* Opens and closes the files in state.dir: the journal, the ID index and the instance ID. */
#ifndef PROXY_SERVER_STATE_DIR_H
#define PROXY_SERVER_STATE_DIR_H

#include "proxy/session/worker.h"
#include "proxy/state/id_file.h"
#include "proxy/state/journal_file.h"

struct state_dir {
	struct journal_file journal_file; /* open if proxy->journal is set */
	struct id_file id_file;           /* open if proxy->id_index is set */
};

/* Opens the files that the config calls for, and points `proxy` at them. */
MUST_CHECK bool state_dir_open(struct state_dir *state, struct proxy *proxy, struct reason *why);
/* Ties them to the cluster, and hands the journal's contents to workers that have not started. */
MUST_CHECK bool state_dir_bind(struct state_dir *state, struct proxy *proxy, const char *cluster,
                               struct reason *why);
/* Call it after a failure too. */
void state_dir_close(struct state_dir *state, const struct proxy *proxy);

#endif
