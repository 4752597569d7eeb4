#include <stdlib.h>

#include "config.h"
#include "proxy/auth/keyring.h"
#include "proxy/commands/add_user.h"
#include "proxy/commands/advice_text.h"
#include "proxy/commands/audit.h"
#include "proxy/commands/check_connect.h"
#include "proxy/commands/status_tables.h"
#include "proxy/config/arguments.h"
#include "proxy/config/help.h"
#include "proxy/server/process.h"
#include "proxy/server/server.h"

#define EXIT_USAGE 2

static int complain(int status, const struct reason *why)
{
	fprintf(stderr, "oncegate: %s\n", why->text);
	return status;
}

static int act(enum action action, struct config *config, int argc, char **argv)
{
	if (action == ACTION_RUN)
		process_set_log(config);
	if (action <= ACTION_CONNECT) {
		config_warn(config);
		keyring_warn(config);
	}
	switch (action) {
	case ACTION_RUN:
		return server_run(config, argc, argv) ? EXIT_SUCCESS : EXIT_FAILURE;
	case ACTION_CHECK:
		config_print(config, stdout);
		break;
	case ACTION_CONNECT:
		config_print(config, stdout);
		return check_connect(config) ? EXIT_SUCCESS : EXIT_FAILURE;
	case ACTION_HELP:
		help_print(stdout);
		break;
	case ACTION_VERSION:
		puts(PACKAGE_STRING);
		break;
	}
	return EXIT_SUCCESS;
}

static int run_add_user(int argc, char **argv)
{
	struct reason why = {"usage: oncegate add-user FILE NAME"};

	if (argc != 2)
		return complain(EXIT_USAGE, &why);
	return add_user(argv[0], argv[1], &why) ? EXIT_SUCCESS : complain(EXIT_FAILURE, &why);
}

static int run_query(const struct admin_command *command, int argc, char **argv)
{
	struct admin_query query;
	struct reason why;

	if (!admin_query_read_arguments(&query, command, argc, argv, &why))
		return complain(EXIT_USAGE, &why);
	return admin_query_run(&query, &why) ? EXIT_SUCCESS : complain(EXIT_FAILURE, &why);
}

static int run_audit(int argc, char **argv)
{
	struct audit_options options;
	struct reason why;
	int status = EXIT_SUCCESS;

	if (!audit_options_read(argc, argv, &options, &why))
		status = complain(EXIT_USAGE, &why);
	else if (options.wants_help)
		audit_options_print_help(stdout);
	else if (!audit_run(&options))
		status = EXIT_FAILURE;
	audit_options_free(&options);
	return status;
}

int main(int argc, char **argv)
{
	if (argc > 1 && strcmp(argv[1], "add-user") == 0)
		return run_add_user(argc - 2, argv + 2);
	if (argc > 1 && strcmp(argv[1], "status") == 0)
		return run_query(&status_command, argc - 2, argv + 2);
	if (argc > 1 && strcmp(argv[1], "advise") == 0)
		return run_query(&advise_command, argc - 2, argv + 2);
	if (argc > 1 && strcmp(argv[1], "audit") == 0)
		return run_audit(argc - 1, argv + 1);

	struct config *config = config_new();
	enum action action;
	struct reason why;
	int status = arguments_read(argc, argv, &action, config, &why) && keyring_load(config, &why)
	                 ? act(action, config, argc, argv)
	                 : complain(EXIT_USAGE, &why);

	keyring_free(config);
	config_free(config);
	return status;
}
