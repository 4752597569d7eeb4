#include "proxy/base/clock.h"

#include <pthread.h>
#include <time.h>

static pthread_once_t anchored = PTHREAD_ONCE_INIT;
static msec wall_minus_monotonic;

static msec read_clock(clockid_t id)
{
	struct timespec time;

	clock_gettime(id, &time);
	return time.tv_sec * SECOND + time.tv_nsec / 1000000;
}

static void anchor(void)
{
	wall_minus_monotonic = clock_wall() - read_clock(CLOCK_MONOTONIC);
}

msec clock_now(void)
{
	pthread_once(&anchored, anchor);
	return read_clock(CLOCK_MONOTONIC) + wall_minus_monotonic;
}

msec clock_wall(void)
{
	return read_clock(CLOCK_REALTIME);
}
