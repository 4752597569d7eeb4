#include "proxy/state/mapped_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot(const char *verb, const struct mapped_file *file, struct reason *why)
{
	return fail(why, "cannot %s the %s %s: %s%s", verb, file->wording->name, file->path,
	            strerror(errno), file->wording->advice);
}

static bool lock(const struct mapped_file *file, struct reason *why)
{
	if (flock(file->fd, LOCK_EX | LOCK_NB) == 0)
		return true;
	if (errno != EWOULDBLOCK)
		return cannot("lock", file, why);
	return fail(why, "another oncegate is using the %s %s; give each its own state.dir",
	            file->wording->name, file->path);
}

bool mapped_file_open(struct mapped_file *file, const struct mapped_file_wording *wording,
                      const char *folder, const char *name, struct reason *why)
{
	*file = (struct mapped_file){.wording = wording, .path = xasprintf("%s/%s", folder, name)};
	file->fd = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (file->fd < 0)
		return cannot("open", file, why);
	if (!lock(file, why))
		return false;
	file->size = (size_t)lseek(file->fd, 0, SEEK_END);
	return true;
}

void mapped_file_close(struct mapped_file *file)
{
	mapped_file_unmap(file);
	if (file->fd >= 0)
		close(file->fd);
	free(file->path);
	*file = MAPPED_FILE_CLOSED;
}

static bool cannot_reserve(const struct mapped_file *file, size_t size, int error,
                           struct reason *why)
{
	return fail(why, "cannot reserve %zu bytes for the %s %s: %s; free some space, or lower %s",
	            size, file->wording->name, file->path, strerror(error),
	            file->wording->size_key);
}

bool mapped_file_resize(struct mapped_file *file, size_t size, struct reason *why)
{
	assert(!file->image);

	int error = posix_fallocate(file->fd, 0, (off_t)size);
	/* This shrinks a larger file, or gives back what a failed allocation has taken. */
	if (ftruncate(file->fd, (off_t)(error ? file->size : size)) != 0 && !error)
		error = errno;
	if (error)
		return cannot_reserve(file, size, error, why);
	file->size = size;
	return true;
}

bool mapped_file_reset(struct mapped_file *file, size_t size, struct reason *why)
{
	if (ftruncate(file->fd, 0) != 0)
		return cannot_reserve(file, size, errno, why);
	file->size = 0;
	return mapped_file_resize(file, size, why);
}

bool mapped_file_map(struct mapped_file *file, struct reason *why)
{
	assert(!file->image);
	if (file->size == 0)
		return true;

	void *image = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
	if (image == MAP_FAILED)
		return cannot("map", file, why);
	file->image = image;
	return true;
}

void mapped_file_unmap(struct mapped_file *file)
{
	if (file->image)
		munmap(file->image, file->size);
	file->image = NULL;
}

bool mapped_file_replace(struct mapped_file *file, struct mapped_file *draft, struct reason *why)
{
	if (rename(draft->path, file->path) != 0)
		return cannot("replace", file, why);
	free(draft->path);
	draft->path = xstrdup(file->path);
	mapped_file_close(file);
	*file = *draft;
	*draft = MAPPED_FILE_CLOSED;
	return true;
}
