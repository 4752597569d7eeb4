/* Lays out the JSON of /status for a person. */
#ifndef PROXY_COMMANDS_TABLES_H
#define PROXY_COMMANDS_TABLES_H

#include <stdbool.h>
#include <stdio.h>
#include <yajl/yajl_tree.h>

/* Accepts NULL. */
bool tables_can_show(yajl_val status);
void tables_show(yajl_val status, FILE *out);

#endif
