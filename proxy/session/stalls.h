/* Closes a client that has stopped in a request or does not read its answers, if it must. */
#ifndef PROXY_SESSION_STALLS_H
#define PROXY_SESSION_STALLS_H

#include "proxy/base/clock.h"

struct session;

/* Call it in each step, after reading and writing. It sets the timer for the next look. */
void stalls_check(struct session *session, msec now);

#endif
