/* Shows on standard error how far an audit has read. A terminal gets one line that is redrawn. */
#ifndef PROXY_COMMANDS_AUDIT_PROGRESS_H
#define PROXY_COMMANDS_AUDIT_PROGRESS_H

#include <stdbool.h>

#include "proxy/base/clock.h"

struct audit_progress {
	const char *topic;
	int64_t total, done; /* offsets */
	bool is_terminal, is_drawn;
	msec due;
};

struct audit_progress audit_progress_begin(const char *topic);
void audit_progress_advance(struct audit_progress *progress, int64_t offsets);
void audit_progress_end(const struct audit_progress *progress);

#endif
