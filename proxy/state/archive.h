/* The ID table's file in state.dir: locked, preallocated and mapped. */
#ifndef PROXY_STATE_ARCHIVE_H
#define PROXY_STATE_ARCHIVE_H

#include "proxy/config/config.h"
#include "proxy/core/ids/registry.h"

struct id_file {
	int fd;
	uint8_t *image; /* NULL if it is empty */
	size_t size;
	struct id_table table;
};

struct archive {
	struct id_file file;
	struct registry registry;
	struct id_counts reported;
};

/* Logs what it finds. On failure the file is as it was, and there is nothing to close. */
MUST_CHECK bool archive_open(struct archive *archive, const struct proxy_config *config,
                             struct reason *why);
/* Keeps one cluster's IDs from matching another's. Call it before the registry is used. */
void archive_bind(struct archive *archive, const char *cluster);
/* Logs the counts, if they have changed. */
void archive_report(struct archive *archive);
void archive_close(struct archive *archive);

#endif
