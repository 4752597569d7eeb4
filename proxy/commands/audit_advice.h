/* Puts an audit's remedy in words, with its evidence and a section for the config file. */
#ifndef PROXY_COMMANDS_AUDIT_ADVICE_H
#define PROXY_COMMANDS_AUDIT_ADVICE_H

#include "proxy/commands/audit_notes.h"

struct audit_advice {
	char *text;    /* one paragraph */
	char *section; /* whole lines; empty if there is nothing to set */
};

struct audit_advice audit_advice_for(const struct audit_report *report);
void audit_advice_free(struct audit_advice *advice);

#endif
