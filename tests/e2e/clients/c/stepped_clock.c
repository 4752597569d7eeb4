/*
 * For LD_PRELOAD: shifts one process's wall clock by the seconds in the file that
 * STEPPED_CLOCK_FILE names, as they are at each call. The other clocks stay true.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* System calls only, since a sanitizer reads the clock before it is ready for anything else. */
static int64_t shift(void)
{
	const char *path = getenv("STEPPED_CLOCK_FILE");
	long fd = path ? syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC) : -1;
	int64_t seconds = 0;

	if (fd >= 0) {
		syscall(SYS_read, fd, &seconds, sizeof(seconds));
		syscall(SYS_close, fd);
	}
	return seconds;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result = (int)syscall(SYS_clock_gettime, clock_id, tp);

	if (result == 0 && (clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE))
		tp->tv_sec += shift();
	return result;
}
