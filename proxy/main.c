#include <stdlib.h>

#include "config.h"
#include "proxy/config/arguments.h"
#include "proxy/server.h"

#define EXIT_USAGE 2

static int act(enum action action, const struct config *config)
{
	switch (action) {
	case ACTION_RUN:
		return server_run(config) ? EXIT_SUCCESS : EXIT_FAILURE;
	case ACTION_CHECK:
		config_print(config, stdout);
		break;
	case ACTION_HELP:
		arguments_help(stdout);
		break;
	case ACTION_VERSION:
		puts(PACKAGE_STRING);
		break;
	}
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	struct config *config = config_new();
	int status = EXIT_USAGE;
	enum action action;
	struct reason why;

	if (arguments_read(argc, argv, &action, config, &why))
		status = act(action, config);
	else
		fprintf(stderr, "oncegate: %s\n", why.text);
	config_free(config);
	return status;
}
