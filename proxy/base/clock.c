#include "proxy/base/clock.h"

#include <pthread.h>
#include <time.h>

static pthread_once_t anchored = PTHREAD_ONCE_INIT;
static msec now_minus_uptime;

static msec read_clock(clockid_t id)
{
	struct timespec time;

	clock_gettime(id, &time);
	return time.tv_sec * SECOND + time.tv_nsec / 1000000;
}

/* Unlike CLOCK_MONOTONIC this counts a suspension, in which the brokers' time runs on. */
msec clock_uptime(void)
{
	return read_clock(CLOCK_BOOTTIME);
}

static void anchor(void)
{
	now_minus_uptime = clock_wall() - clock_uptime();
}

msec clock_at_uptime(msec uptime)
{
	pthread_once(&anchored, anchor);
	return uptime + now_minus_uptime;
}

msec clock_now(void)
{
	return clock_at_uptime(clock_uptime());
}

void clock_set(msec now, msec uptime)
{
	pthread_once(&anchored, anchor);
	now_minus_uptime = now - uptime;
}

msec clock_to_wall(msec moment)
{
	return moment + (clock_wall() - clock_now());
}

msec clock_wall(void)
{
	return read_clock(CLOCK_REALTIME);
}
