#include "proxy/base/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

char *file_read_text(const char *path, struct reason *why)
{
	FILE *file = fopen(path, "re");
	char *text = NULL, *result = NULL;
	size_t capacity = 0;
	ssize_t len = file ? getdelim(&text, &capacity, '\0', file) : -1;

	if (!file || ferror(file))
		fail(why, "cannot read %s: %s", path, strerror(errno));
	else if (len > 0 && strlen(text) != (size_t)len)
		fail(why, "%s is not plain text; save it as UTF-8", path);
	else
		result = xstrdup(len <= 0 ? ""
		                          : text + (strncmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0
		                                        ? strlen(UTF8_BOM)
		                                        : 0));
	if (text)
		explicit_bzero(text, capacity);
	free(text);
	if (file)
		fclose(file);
	return result;
}

static bool copy_owner_and_mode(int fd, const char *path)
{
	struct stat old;

	return stat(path, &old) != 0 ||
	       (fchown(fd, old.st_uid, old.st_gid) == 0 && fchmod(fd, old.st_mode & ALLPERMS) == 0);
}

bool file_replace(const char *path, struct span content, struct reason *why)
{
	char *temporary = xasprintf("%s.XXXXXX", path);
	int fd = mkstemp(temporary);

	errno = fd < 0 ? errno : ENOSPC; /* a short write sets none */
	bool ok =
	    (fd >= 0 && write(fd, content.data, content.len) == (ssize_t)content.len &&
	     copy_owner_and_mode(fd, path) && fsync(fd) == 0 && rename(temporary, path) == 0) ||
	    fail(why, "cannot write %s: %s", path, strerror(errno));
	if (fd >= 0)
		close(fd);
	if (fd >= 0 && !ok)
		unlink(temporary);
	free(temporary);
	return ok;
}
