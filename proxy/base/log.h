/* One line per event on standard error. Bytes that are not printable ASCII come out as \xNN. */
#ifndef PROXY_BASE_LOG_H
#define PROXY_BASE_LOG_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

enum log_level {
	LOG_ERROR,
	LOG_WARNING,
	LOG_INFO,
	LOG_DEBUG,
};

#define LOG_MESSAGE_SIZE 1024

struct log_text {
	char text[LOG_MESSAGE_SIZE * sizeof("\\xNN")];
};

struct log_site {
	msec second_began;
	unsigned lines, suppressed;
};

/* For a peer's text that is printed outside the log. */
struct log_text log_escape(const char *text);
/* Likewise. Both cut it off at LOG_MESSAGE_SIZE bytes. */
struct log_text log_escape_span(struct span text);
void log_set_level(enum log_level level);
void log_set_style(bool as_json, unsigned lines_per_second);
/* How many lines the rate limits have left out. */
int64_t log_suppressed(void);
void log_write(struct log_site *site, enum log_level level, const char *format, ...) PRINTF(3);

/* Each place in the code has its own rate limit, so that one noisy peer hides nothing else. */
#define LOG_LIMITED(level, ...)                                                                    \
	do {                                                                                       \
		static struct log_site site;                                                       \
		log_write(&site, level, __VA_ARGS__);                                              \
	} while (0)

#define log_error(...) LOG_LIMITED(LOG_ERROR, __VA_ARGS__)
#define log_warning(...) LOG_LIMITED(LOG_WARNING, __VA_ARGS__)
#define log_info(...) LOG_LIMITED(LOG_INFO, __VA_ARGS__)
#define log_debug(...) LOG_LIMITED(LOG_DEBUG, __VA_ARGS__)

/* For lines that no peer can multiply, and of which none may be missing. */
#define log_notice(...) log_write(NULL, LOG_INFO, __VA_ARGS__)

#endif
