/* Time in milliseconds: a steady clock for deadlines, and the wall clock. */
#ifndef PROXY_BASE_CLOCK_H
#define PROXY_BASE_CLOCK_H

#include <stdint.h>

/* A duration, or a moment counted from 1970, in milliseconds. */
typedef int64_t msec;

#define SECOND ((msec)1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define NEVER INT64_MAX

/*
 * Never jumps: the wall clock at the first call, or what clock_set() was given, plus the time that
 * has passed since. So it can be far from the wall clock.
 */
msec clock_now(void);
/* Only for the start of the process, before it has other threads or keeps any time. */
void clock_set(msec now, msec uptime);

/* The time since the system's boot, and what clock_now() says at such a time. */
msec clock_uptime(void);
msec clock_at_uptime(msec uptime);

/* For timestamps that other programs read. */
msec clock_wall(void);
/* Converts a moment of clock_now() to the wall clock. */
msec clock_to_wall(msec moment);

#endif
