/* Reads the command line, and the config file that it names. */
#ifndef PROXY_CONFIG_ARGUMENTS_H
#define PROXY_CONFIG_ARGUMENTS_H

#include "proxy/config/config.h"

enum action {
	ACTION_RUN,
	ACTION_CHECK,
	ACTION_CONNECT,
	ACTION_HELP,
	ACTION_VERSION,
};

/* Unless the action is HELP or VERSION, finishes `config`: the file, if any, and then the flags. */
MUST_CHECK bool arguments_read(int argc, char **argv, enum action *action, struct config *config,
                               struct reason *why);

#endif
