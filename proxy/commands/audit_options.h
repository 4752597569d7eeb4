/* The command line of `oncegate audit`. */
#ifndef PROXY_COMMANDS_AUDIT_OPTIONS_H
#define PROXY_COMMANDS_AUDIT_OPTIONS_H

#include "proxy/config/config.h"

struct audit_options {
	struct config *config; /* finished, and with its keyring */
	name_list topics;      /* each once; the names are the arguments themselves */
	msec since;            /* how long ago to begin; 0 for the start of the log */
	int64_t memory;
	struct id_source id;
	const char *id_text;
	bool as_json, wants_help;
};

/* Takes the arguments from the word "audit" on. Free the options after a failure too. */
MUST_CHECK bool audit_options_read(int argc, char **argv, struct audit_options *options,
                                   struct reason *why);
void audit_options_free(struct audit_options *options);
void audit_options_print_help(FILE *out);

#endif
