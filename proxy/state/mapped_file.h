/*
 * A file in state.dir that is locked against other processes, preallocated and mapped. It has no
 * holes, because on a full disk a store into a mapped hole would kill the process.
 */
#ifndef PROXY_STATE_MAPPED_FILE_H
#define PROXY_STATE_MAPPED_FILE_H

#include "proxy/base/util.h"

/* How error messages speak of a file. */
struct mapped_file_wording {
	const char *name;
	const char *size_key; /* the config key that sets its size */
	const char *advice;   /* appended to errors of open, lock and map; may be empty */
};

struct mapped_file {
	const struct mapped_file_wording *wording;
	char *path;
	int fd;
	size_t size;
	uint8_t *image; /* NULL while the file is unmapped or empty */
};

#define MAPPED_FILE_CLOSED ((struct mapped_file){.fd = -1})

/* Opens or creates the file, and locks it. Call mapped_file_close() even after a failure. */
MUST_CHECK bool mapped_file_open(struct mapped_file *file,
                                 const struct mapped_file_wording *wording, const char *folder,
                                 const char *name, struct reason *why);
void mapped_file_close(struct mapped_file *file);

/* Both need an unmapped file. Resizing keeps the contents; resetting leaves only zeroes. */
MUST_CHECK bool mapped_file_resize(struct mapped_file *file, size_t size, struct reason *why);
MUST_CHECK bool mapped_file_reset(struct mapped_file *file, size_t size, struct reason *why);

MUST_CHECK bool mapped_file_map(struct mapped_file *file, struct reason *why);
void mapped_file_unmap(struct mapped_file *file);

/* Renames `draft` over `file`. On success `file` is the former draft, and `draft` is closed. */
MUST_CHECK bool mapped_file_replace(struct mapped_file *file, struct mapped_file *draft,
                                    struct reason *why);

#endif
