/* Prints an audit's report on one topic for people. */
#ifndef PROXY_COMMANDS_AUDIT_TEXT_H
#define PROXY_COMMANDS_AUDIT_TEXT_H

#include "proxy/commands/audit_notes.h"

void audit_text_print(const struct audit_report *report, FILE *out);

#endif
