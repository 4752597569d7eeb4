#include "proxy/server/process.h"

#include <event2/event.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <time.h>

#include "proxy/base/log.h"
#include "proxy/base/memory.h"
#include "proxy/net/library_memory.h"

void process_set_log(const struct config *config)
{
	log_set_level((enum log_level)config->proxy.log_level);
	log_set_style(config->proxy.log_format == LOG_FORMAT_JSON,
	              (unsigned)config->proxy.log_rate);
}

static void on_libevent_message(int severity, const char *message)
{
	LOG_LIMITED(severity >= EVENT_LOG_WARN ? LOG_WARNING : LOG_DEBUG, "libevent: %s", message);
}

void process_prepare(const struct config *config)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	process_set_log(config);
	library_memory_count_libevent();
	event_set_log_callback(on_libevent_message);
	memory_set_limit((size_t)config->proxy.memory_limit);
}

int64_t process_raise_open_files(void)
{
	struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &files);
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
		files.rlim_cur = files.rlim_max;
	return (int64_t)MIN(files.rlim_cur, INT32_MAX);
}

void process_tell_ready(void)
{
	sd_notify(0, "READY=1");
}

void process_tell_reloading(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%lld",
	           now.tv_sec * 1000000LL + now.tv_nsec / 1000);
}

void process_tell_stopping(void)
{
	sd_notify(0, "STOPPING=1\nSTATUS=draining");
}

void process_tell_status(const char *format, ...)
{
	char status[LOG_MESSAGE_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(status, sizeof(status), format, args);
	va_end(args);
	sd_notifyf(0, "STATUS=%s", log_escape(status).text);
}

static void feed(void *timer)
{
	uint64_t microseconds;

	if (sd_watchdog_enabled(0, &microseconds) <= 0)
		return;
	sd_notify(0, "WATCHDOG=1");
	timer_set(timer, clock_now() + (msec)(microseconds / 1000 / 2) + 1);
}

void process_feed_watchdog(struct timer *timer, struct loop *loop)
{
	timer_init(timer, loop, feed, timer);
	timer_fire_now(timer);
}
