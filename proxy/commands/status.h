/* `oncegate status`: asks a running proxy, and prints its answer as tables. */
#ifndef PROXY_COMMANDS_STATUS_H
#define PROXY_COMMANDS_STATUS_H

#include "proxy/base/address.h"

struct status_options {
	struct address admin;
	bool as_json;
	bool whole_fleet;
};

/* Takes the arguments that follow the word "status". */
MUST_CHECK bool status_read_arguments(int argc, char **argv, struct status_options *options,
                                      struct reason *why);
MUST_CHECK bool status_show(const struct status_options *options, struct reason *why);

#endif
