/* The command line. */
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

/* Up to CONNECT, `config` is finished: the file, if there is one, with the flags over it. */
MUST_CHECK bool arguments_read(int argc, char **argv, enum action *action, struct config *config,
                               struct reason *why);

#endif
