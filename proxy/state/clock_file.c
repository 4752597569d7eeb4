#include "proxy/state/clock_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/log.h"

#define HEADING "oncegate clock, format 1:"
#define UNKNOWN_BOOT "unknown"
/* The fields have fixed widths, so that one write replaces the whole line. */
#define WRITTEN_TIME " %015" PRId64
#define READ_TIME " %15" SCNd64
#define LINE_SIZE 160

/*
 * Across a reboot only the wall clock can say how much time has passed, and it may have gone back.
 */
msec clock_continued(const struct clock_reading *saved, const struct clock_reading *current)
{
	bool same_boot = strcmp(saved->boot, current->boot) == 0 &&
	                 strcmp(saved->boot, UNKNOWN_BOOT) != 0 && current->uptime >= saved->uptime;

	if (same_boot)
		return saved->now + (current->uptime - saved->uptime);
	return saved->now + MAX(current->wall - saved->wall, 0);
}

static struct clock_reading read_clocks(const struct clock_file *file)
{
	struct clock_reading reading = {.uptime = clock_uptime(), .wall = clock_wall()};

	reading.now = clock_at_uptime(reading.uptime);
	memcpy(reading.boot, file->boot, sizeof(reading.boot));
	return reading;
}

static void read_boot_id(struct clock_file *file)
{
	struct reason why;
	char *text = file_read_text(BOOT_ID_PATH, &why);

	if (!text || sscanf(text, "%63s", file->boot) != 1)
		snprintf(file->boot, sizeof(file->boot), UNKNOWN_BOOT);
	free(text);
}

static bool parse(const char *text, struct clock_reading *saved)
{
	/* NOLINTNEXTLINE(cert-err34-c): the widths leave no room for an overflow */
	return sscanf(text, HEADING READ_TIME READ_TIME READ_TIME " %63s", &saved->now,
	              &saved->wall, &saved->uptime, saved->boot) == 4 &&
	       saved->now > 0;
}

void clock_file_load(struct clock_file *file, const char *folder)
{
	struct clock_reading saved;
	struct reason why;
	char *path = xasprintf("%s/clock", folder), *text = file_read_text(path, &why);

	file->fd = -1;
	read_boot_id(file);
	if (text && parse(text, &saved)) {
		struct clock_reading current = read_clocks(file);

		clock_set(clock_continued(&saved, &current), current.uptime);
	}
	free(text);
	free(path);
}

static bool save(const struct clock_file *file)
{
	struct clock_reading reading = read_clocks(file);
	char line[LINE_SIZE];
	int len =
	    snprintf(line, sizeof(line), HEADING WRITTEN_TIME WRITTEN_TIME WRITTEN_TIME " %s\n",
	             reading.now, reading.wall, reading.uptime, reading.boot);

	errno = ENOSPC; /* a short write sets none */
	return pwrite(file->fd, line, (size_t)len, 0) == len && ftruncate(file->fd, len) == 0;
}

bool clock_file_open(struct clock_file *file, const char *folder, struct reason *why)
{
	char *path = xasprintf("%s/clock", folder);

	file->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);

	bool ok = (file->fd >= 0 && save(file)) ||
	          fail(why, "cannot write %s: %s", path, strerror(errno));
	free(path);
	return ok;
}

void clock_file_save(const struct clock_file *file)
{
	if (file->fd >= 0 && !save(file))
		log_warning("cannot write the file clock in state.dir: %s", strerror(errno));
}

void clock_file_close(struct clock_file *file)
{
	if (file->fd >= 0)
		close(file->fd);
	file->fd = -1;
}
