/* Gathers an audit's reports and errors, and prints them as one JSON object. */
#ifndef PROXY_COMMANDS_AUDIT_JSON_H
#define PROXY_COMMANDS_AUDIT_JSON_H

#include <yajl/yajl_gen.h>

#include "proxy/commands/audit_notes.h"

/* Two lists that grow side by side. */
struct audit_json {
	yajl_gen topics, errors;
};

void audit_json_begin(struct audit_json *json);
void audit_json_add(struct audit_json *json, const struct audit_report *report);
void audit_json_note_error(struct audit_json *json, const char *topic, const char *error);
/* Nothing can be added afterwards. */
void audit_json_print(struct audit_json *json, FILE *out);
void audit_json_free(struct audit_json *json);

#endif
