#include "proxy/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <yajl/yajl_gen.h>

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static _Atomic enum log_level threshold = LOG_INFO;
static atomic_bool writes_json;
static atomic_uint rate = 20;
static atomic_int_fast64_t suppressed;
static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;

void log_set_level(enum log_level level)
{
	threshold = level;
}

void log_set_style(bool as_json, unsigned lines_per_second)
{
	writes_json = as_json;
	rate = lines_per_second;
}

int64_t log_suppressed(void)
{
	return suppressed;
}

/* If the site may write, `skipped` is how many of its lines were dropped since its last. */
static bool within_rate(struct log_site *site, unsigned *skipped)
{
	msec now = clock_now();

	pthread_mutex_lock(&sites_lock);
	if (now - site->second_began >= SECOND) {
		site->second_began = now;
		site->lines = 0;
	}
	bool allowed = site->lines++ < rate;
	*skipped = site->suppressed;
	site->suppressed = allowed ? 0 : site->suppressed + 1;
	pthread_mutex_unlock(&sites_lock);
	suppressed += !allowed;
	return allowed;
}

struct log_text log_escape_span(struct span text)
{
	struct log_text out;
	char *to = out.text;

	for (size_t i = 0; i < MIN(text.len, LOG_MESSAGE_SIZE); i++) {
		if (text.data[i] >= ' ' && text.data[i] <= '~')
			*to++ = (char)text.data[i];
		else
			to += snprintf(to, sizeof("\\xNN"), "\\x%02x", text.data[i]);
	}
	*to = '\0';
	return out;
}

struct log_text log_escape(const char *text)
{
	return log_escape_span(span_of(text));
}

static void put_text(yajl_gen json, const char *text)
{
	yajl_gen_string(json, (const uint8_t *)text, strlen(text));
}

static void write_json(const char *time, const char *level, const char *message, unsigned skipped)
{
	const char *const fields[] = {"time", time, "level", level, "message", message};
	yajl_gen json = must(yajl_gen_alloc(NULL));
	const uint8_t *line;
	size_t len;

	yajl_gen_map_open(json);
	for (size_t i = 0; i < COUNT_OF(fields); i++)
		put_text(json, fields[i]);
	if (skipped > 0) {
		put_text(json, "suppressed");
		yajl_gen_integer(json, skipped);
	}
	yajl_gen_map_close(json);
	yajl_gen_get_buf(json, &line, &len);
	fprintf(stderr, "%.*s\n", (int)len, (const char *)line);
	yajl_gen_free(json);
}

static void write_text(const char *time, const char *level, const char *message, unsigned skipped)
{
	char note[64] = "";

	if (skipped > 0)
		snprintf(note, sizeof(note), " (%u lines like this were left out)", skipped);
	fprintf(stderr, "%s %s: %s%s\n", time, level, message, note);
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	char message[LOG_MESSAGE_SIZE], time[48];
	unsigned skipped = 0;
	va_list args;
	struct tm utc;

	if (level > threshold || (site && !within_rate(site, &skipped)))
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);

	msec wall = clock_wall();
	time_t seconds = wall / SECOND;
	size_t len = strftime(time, sizeof(time), "%FT%T", gmtime_r(&seconds, &utc));
	snprintf(time + len, sizeof(time) - len, ".%03dZ", (int)(wall % SECOND));
	(writes_json ? write_json : write_text)(time, level_names[level], log_escape(message).text,
	                                        skipped);
}
