#include "proxy/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#define LINES_PER_SECOND 20

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static _Atomic enum log_level threshold = LOG_INFO;
static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;

void log_set_level(enum log_level level)
{
	threshold = level;
}

/* If the site may write, `skipped` is how many of its lines were dropped since its last. */
static bool admit(struct log_site *site, unsigned *skipped)
{
	msec now = clock_now();

	pthread_mutex_lock(&sites_lock);
	if (now - site->second_began >= SECOND) {
		site->second_began = now;
		site->lines = 0;
	}
	bool admitted = site->lines++ < LINES_PER_SECOND;
	*skipped = site->suppressed;
	site->suppressed = admitted ? 0 : site->suppressed + 1;
	pthread_mutex_unlock(&sites_lock);
	return admitted;
}

struct log_text log_escape(const char *text)
{
	struct log_text out;
	char *to = out.text;

	for (size_t i = 0; text[i] && i < LOG_MESSAGE_SIZE; i++) {
		if (text[i] >= ' ' && text[i] <= '~')
			*to++ = text[i];
		else
			to += snprintf(to, sizeof("\\xNN"), "\\x%02x", (unsigned char)text[i]);
	}
	*to = '\0';
	return out;
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	char message[LOG_MESSAGE_SIZE], date[32], note[64] = "";
	unsigned skipped = 0;
	va_list args;
	struct tm utc;

	if (level > threshold || (site && !admit(site, &skipped)))
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);

	if (skipped > 0)
		snprintf(note, sizeof(note), " (%u lines like this were left out)", skipped);

	msec wall = clock_wall();
	time_t seconds = wall / SECOND;
	strftime(date, sizeof(date), "%FT%T", gmtime_r(&seconds, &utc));
	fprintf(stderr, "%s.%03dZ %s: %s%s\n", date, (int)(wall % SECOND), level_names[level],
	        log_escape(message).text, note);
}
