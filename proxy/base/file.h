/* Small files, read and written whole. */
#ifndef PROXY_BASE_FILE_H
#define PROXY_BASE_FILE_H

#include "proxy/base/util.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

/* Returns a string that the caller frees, without a BOM; or NULL. */
char *file_read_text(const char *path, struct reason *why);
/* Readers see the old file or the new. It keeps the old one's owner and mode, or else gets 0600. */
MUST_CHECK bool file_replace(const char *path, struct span content, struct reason *why);

#endif
