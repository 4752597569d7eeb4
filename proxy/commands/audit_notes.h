/* What an audit could not tell apart or did not see, in sentences for both text and JSON. */
#ifndef PROXY_COMMANDS_AUDIT_NOTES_H
#define PROXY_COMMANDS_AUDIT_NOTES_H

#include "proxy/commands/audit_options.h"
#include "proxy/commands/audit_reader.h"

/* All that is known of one topic. */
struct audit_report {
	const struct audit_options *options;
	const struct audit_reading *reading;
	const struct findings *findings;
};

#define AUDIT_NOTES_MAX 16

struct audit_notes {
	struct reason items[AUDIT_NOTES_MAX];
	int count;
};

void audit_notes_write(const struct audit_report *report, struct audit_notes *notes);

#endif
