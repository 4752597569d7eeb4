#ifndef PROXY_COMMANDS_ADD_USER_H
#define PROXY_COMMANDS_ADD_USER_H

#include "proxy/base/util.h"

/* Asks for the password at a terminal, twice and unseen, or else reads a line from standard input.
 */
MUST_CHECK bool add_user(const char *path, const char *name, struct reason *why);

#endif
