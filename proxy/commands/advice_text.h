/* Prints the JSON of /advice as text, for `oncegate advise`. */
#ifndef PROXY_COMMANDS_ADVICE_TEXT_H
#define PROXY_COMMANDS_ADVICE_TEXT_H

#include "proxy/commands/admin_query.h"

extern const struct admin_command advise_command;

#endif
