#ifndef PROXY_BASE_CLOCK_H
#define PROXY_BASE_CLOCK_H

#include <stdint.h>

/* A duration, or a moment counted from 1970, in milliseconds. */
typedef int64_t msec;

#define SECOND ((msec)1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define NEVER INT64_MAX

/* Never jumps: the wall clock at the first call, plus the time that has passed since. */
msec clock_now(void);

/* For timestamps that other programs read. */
msec clock_wall(void);

#endif
