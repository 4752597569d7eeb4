/* The file `ids` in state.dir, and the ID index that lives in it. */
#ifndef PROXY_STATE_ID_FILE_H
#define PROXY_STATE_ID_FILE_H

#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/state/mapped_file.h"

struct id_file {
	struct mapped_file file;
	struct id_index id_index;
	struct id_counts reported;
};

/* Logs what it finds. On failure the file is as it was, and there is nothing to close. */
MUST_CHECK bool id_file_open(struct id_file *id_file, const struct proxy_config *config,
                             struct reason *why);
/* Keeps one cluster's IDs from matching another's. Call it before the ID index is used. */
void id_file_bind(struct id_file *id_file, const char *cluster);
/* Logs the counts, if they have changed. */
void id_file_report(struct id_file *id_file);
void id_file_close(struct id_file *id_file);

#endif
