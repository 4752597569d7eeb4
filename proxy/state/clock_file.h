/*
 * The file `clock` in state.dir. The journal and the ID index hold times of clock_now(), so a
 * process must go on with the clock of the last one, whatever the wall clock has done meanwhile.
 */
#ifndef PROXY_STATE_CLOCK_FILE_H
#define PROXY_STATE_CLOCK_FILE_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define CLOCK_BOOT_SIZE 64

/* All clocks at one moment. */
struct clock_reading {
	char boot[CLOCK_BOOT_SIZE]; /* the system's boot ID */
	msec uptime, wall, now;
};

struct clock_file {
	int fd;
	char boot[CLOCK_BOOT_SIZE];
};

/* What clock_now() should say at the `current` reading, whose own `now` is ignored. */
msec clock_continued(const struct clock_reading *saved, const struct clock_reading *current);

/* Sets clock_now() from the folder's file, if it can be read. Call it before any time is taken. */
void clock_file_load(struct clock_file *file, const char *folder);
/* For the process that has locked the folder. Until then, saving does nothing. */
MUST_CHECK bool clock_file_open(struct clock_file *file, const char *folder, struct reason *why);
void clock_file_save(const struct clock_file *file);
void clock_file_close(struct clock_file *file);

#endif
