/* The proxy's state is in real files, in memory. What it has stored in a mapping outlives a kill.
 */
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "tests/sim/system/system.h"

static char root[] = "/dev/shm/oncegate-sim-XXXXXX";
static int folder_count;

WRAPPED(open);
WRAPPED(fopen);
WRAPPED(close);
WRAPPED(mmap);
WRAPPED(munmap);

const char *files_path(const struct process *process, const char *name)
{
	static char path[2 * PATH_SIZE];

	snprintf(path, sizeof(path), "%s/%s", process->folder, name);
	return path;
}

static FILE *open_file(const struct process *process, const char *name, const char *mode)
{
	FILE *file = __real_fopen(files_path(process, name), mode);

	assert(file);
	return file;
}

struct span files_read(const struct process *process, const char *name)
{
	FILE *file = open_file(process, name, "r");
	struct stat status;

	fstat(fileno(file), &status);

	uint8_t *data = world_alloc((size_t)status.st_size);
	size_t len = fread(data, 1, (size_t)status.st_size, file);

	fclose(file);
	return (struct span){data, len};
}

void files_write(const struct process *process, const char *name, struct span content)
{
	FILE *file = open_file(process, name, "w");

	fwrite(content.data, 1, content.len, file);
	fclose(file);
}

void files_prepare(struct process *process)
{
	if (folder_count == 0)
		must(mkdtemp(root));
	snprintf(process->folder, sizeof(process->folder), "%s/%d", root, process->id);
	if (process->id >= folder_count)
		folder_count = process->id + 1;
	mkdir(process->folder, S_IRWXU);

	FILE *file = open_file(process, "oncegate.ini", "w");

	fprintf(file, "[proxy]\nstate.dir = %s\n%s", process->folder, process->config);
	fclose(file);
}

/* A signal handler calls this, so it cannot use opendir(), which allocates. */
static void empty_folder(const char *path)
{
	_Alignas(struct dirent64) char entries[4 * KIB];
	int folder = __real_open(path, O_RDONLY | O_DIRECTORY);
	ssize_t len = getdents64(folder, entries, sizeof(entries));

	for (ssize_t at = 0; at < len; at += ((struct dirent64 *)(entries + at))->d_reclen)
		unlinkat(folder, ((struct dirent64 *)(entries + at))->d_name, 0);
	__real_close(folder);
}

void files_discard(const struct process *process)
{
	empty_folder(process->folder);
}

void files_remove_all(void)
{
	char path[PATH_SIZE];

	for (int id = 0; id < folder_count; id++) {
		snprintf(path, sizeof(path), "%s/%d", root, id);
		empty_folder(path);
		rmdir(path);
	}
	rmdir(root);
}

/* Replaces one entry of the process's open files. 0 stands for none. */
static void replace_file(struct process *process, int old, int fresh)
{
	int i = 0;

	while (process->files[i] != old)
		assert(++i < FILES_MAX);
	process->files[i] = fresh;
}

static void replace_mapping(struct process *process, const void *old, struct span fresh)
{
	int i = 0;

	while (process->mappings[i].data != old)
		assert(++i < FILES_MAX);
	process->mappings[i] = fresh;
}

void files_forget(struct process *process, int fd)
{
	replace_file(process, fd, 0);
}

void files_close(struct process *process)
{
	for (int i = 0; i < FILES_MAX; i++) {
		if (process->files[i])
			__real_close(process->files[i]);
		if (process->mappings[i].data)
			__real_munmap((void *)process->mappings[i].data, process->mappings[i].len);
		process->files[i] = 0;
		process->mappings[i] = (struct span){0};
	}
}

int __wrap_open(const char *path, int flags, ...)
{
	int fd = __real_open(path, flags, S_IRUSR | S_IWUSR);

	if (fd >= 0)
		replace_file(current, 0, fd);
	return fd;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
	static char boot[32];

	if (strcmp(path, BOOT_ID_PATH) != 0)
		return __real_fopen(path, mode);
	snprintf(boot, sizeof(boot), "host-%d-boot-%d\n", current->id, current->boots);
	return fmemopen(boot, strlen(boot), "r");
}

void *__wrap_mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset)
{
	void *data = __real_mmap(at, len, protection, flags, fd, offset);

	assert(data != MAP_FAILED);
	replace_mapping(current, NULL, (struct span){data, len});
	return data;
}

int __wrap_munmap(void *data, size_t len)
{
	replace_mapping(current, data, (struct span){0});
	return __real_munmap(data, len);
}
