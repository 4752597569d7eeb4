/* Numbers and times as an audit writes them for people. */
#ifndef PROXY_COMMANDS_AUDIT_WORDS_H
#define PROXY_COMMANDS_AUDIT_WORDS_H

#include "proxy/base/clock.h"

struct phrase {
	char text[64];
};

/* "12,345" */
struct phrase words_number(int64_t number);
/* "1 record", "2 records" */
struct phrase words_count(int64_t count, const char *noun);
/* "1.2%", which is 0% or 100% only if that is exact. */
struct phrase words_share(int64_t part, int64_t whole);
/* "2024-05-01 12:00:00" in UTC, or "no timestamp". */
struct phrase words_time(msec timestamp);
/* "5m", as in a config file. */
struct phrase words_duration(msec duration);

#endif
