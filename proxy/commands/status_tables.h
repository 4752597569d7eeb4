/* Lays out the JSON of /status for a person. */
#ifndef PROXY_COMMANDS_STATUS_TABLES_H
#define PROXY_COMMANDS_STATUS_TABLES_H

#include <stdbool.h>
#include <stdio.h>
#include <yajl/yajl_tree.h>

/* Accepts NULL. */
bool status_tables_can_show(yajl_val status);
void status_tables_show(yajl_val status, FILE *out);

#endif
