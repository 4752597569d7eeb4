/* `oncegate status` and `oncegate advise`: ask a running proxy, and print its answer. */
#ifndef PROXY_COMMANDS_ADMIN_QUERY_H
#define PROXY_COMMANDS_ADMIN_QUERY_H

#include <stdio.h>
#include <yajl/yajl_tree.h>

#include "proxy/base/address.h"

struct admin_command {
	const char *name, *route;
	const char *list; /* a field by which its JSON is known */
	void (*show)(yajl_val answer, FILE *out);
	/* For each other member of the fleet. */
	void (*show_member)(yajl_val answer, const char *member, FILE *out);
	/* Gets the answers of all who were asked, if none is missing. May be NULL. */
	void (*conclude)(const yajl_val *answers, size_t count, FILE *out);
};

struct admin_query {
	const struct admin_command *command;
	struct address admin;
	bool as_json;
	bool whole_fleet;
};

/* Takes the arguments that follow the command's name. */
MUST_CHECK bool admin_query_read_arguments(struct admin_query *query,
                                           const struct admin_command *command, int argc,
                                           char **argv, struct reason *why);
MUST_CHECK bool admin_query_run(const struct admin_query *query, struct reason *why);

/* These accept NULL, and give NULL, "" or 0 for what is missing or of another type. */
yajl_val json_field(yajl_val object, const char *name);
const char *json_text(yajl_val value);
long long json_number(yajl_val value);
size_t json_length(yajl_val list);

#endif
