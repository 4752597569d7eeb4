#include "proxy/commands/audit_progress.h"

#include <stdio.h>
#include <unistd.h>

#include "proxy/base/log.h"
#include "proxy/commands/audit_words.h"

#define REDRAW_INTERVAL ((msec)200)
#define LINE_INTERVAL (10 * SECOND)
#define ERASE_LINE "\r\033[K"
/* A line that wraps cannot be erased. */
#define NAME_SHOWN 30

struct audit_progress audit_progress_begin(const char *topic)
{
	bool is_terminal = isatty(STDERR_FILENO);

	return (struct audit_progress){.topic = topic,
	                               .is_terminal = is_terminal,
	                               .due = is_terminal ? 0 : clock_now() + LINE_INTERVAL};
}

void audit_progress_advance(struct audit_progress *progress, int64_t offsets)
{
	bool redraws = progress->is_terminal;
	msec now = clock_now();

	progress->done += offsets;
	if (offsets == 0 || now < progress->due)
		return;
	progress->due = now + (redraws ? REDRAW_INTERVAL : LINE_INTERVAL);
	progress->is_drawn = redraws;
	fprintf(stderr, "%sreading %.*s: %s of %s offsets%s", redraws ? ERASE_LINE : "",
	        redraws ? NAME_SHOWN : LOG_MESSAGE_SIZE, log_escape(progress->topic).text,
	        words_share(progress->done, progress->total).text,
	        words_number(progress->total).text, redraws ? "" : "\n");
}

void audit_progress_end(const struct audit_progress *progress)
{
	if (progress->is_drawn)
		fputs(ERASE_LINE, stderr);
}
