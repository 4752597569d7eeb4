/* Prints the JSON of /status as tables, for `oncegate status`. */
#ifndef PROXY_COMMANDS_STATUS_TABLES_H
#define PROXY_COMMANDS_STATUS_TABLES_H

#include "proxy/commands/admin_query.h"

extern const struct admin_command status_command;

#endif
