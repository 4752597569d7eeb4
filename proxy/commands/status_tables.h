/* Prints the JSON of /status as tables, for `oncegate status`. */
#ifndef PROXY_COMMANDS_STATUS_TABLES_H
#define PROXY_COMMANDS_STATUS_TABLES_H

#include <stdbool.h>
#include <stdio.h>
#include <yajl/yajl_tree.h>

/* Whether the JSON looks like oncegate's status. Accepts NULL. */
bool status_tables_can_show(yajl_val status);
void status_tables_show(yajl_val status, FILE *out);

#endif
