/* Prints the JSON of /status as tables, for `oncegate status`. */
#ifndef PROXY_COMMANDS_STATUS_TABLES_H
#define PROXY_COMMANDS_STATUS_TABLES_H

#include <stdbool.h>
#include <stdio.h>
#include <yajl/yajl_tree.h>

/* Whether the JSON looks like oncegate's status. Accepts NULL. */
bool status_tables_can_show(yajl_val status);
void status_tables_show(yajl_val status, FILE *out);
/* Only the table of clients, for another member of the fleet. */
void status_tables_show_clients(yajl_val status, const char *member, FILE *out);
/* NULL if there is no such field. Accepts NULL. */
yajl_val status_field(yajl_val object, const char *name);

#endif
