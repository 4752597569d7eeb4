/*
 * Slows down the guessing of passwords. After a few wrong ones from an address, its next logins
 * wait before they are judged. Nobody is locked out, and a name whose last login from there was
 * right does not wait, since many apps can share an address. It is thread-safe, and does no I/O.
 */
#ifndef PROXY_AUTH_LOGIN_DELAY_H
#define PROXY_AUTH_LOGIN_DELAY_H

#include "proxy/base/address.h"
#include "proxy/base/clock.h"

#define FREE_FAILURES 5
#define LOGIN_DELAY_FIRST ((msec)100)
#define LOGIN_DELAY_MAX (2 * SECOND)
/* An address that has not failed for this long starts anew. */
#define FAILURES_LAST (5 * MINUTE)

struct login_delays *login_delays_new(uint64_t seed);
/* Accepts NULL. */
void login_delays_free(struct login_delays *delays);

msec login_delay(struct login_delays *delays, const struct in6_addr *ip, const char *name,
                 msec now);
void login_delays_note(struct login_delays *delays, const struct in6_addr *ip, const char *name,
                       bool was_right, msec now);

#endif
