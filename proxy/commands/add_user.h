/* `oncegate add-user`: adds a user to a users file, or changes the password. */
#ifndef PROXY_COMMANDS_ADD_USER_H
#define PROXY_COMMANDS_ADD_USER_H

#include "proxy/base/util.h"

/* Prompts twice, without echo, at a terminal. Otherwise reads one line from standard input. */
MUST_CHECK bool add_user(const char *path, const char *name, struct reason *why);

#endif
