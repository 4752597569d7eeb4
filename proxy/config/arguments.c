#include "proxy/config/arguments.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/config/file.h"
#include "proxy/config/options.h"

#define FIRST_ROW_CODE 256

static const struct option own_flags[] = {
    {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 't'},
    {"connect", no_argument, NULL, 'n'},      {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
};

struct command_line {
	enum action action;
	const char *file;
	const char **values; /* by row of the option table */
};

static struct option *all_flags(void)
{
	struct option *flags = xcalloc(COUNT_OF(own_flags) + option_count + 1, sizeof(*flags));
	struct option *next = mempcpy(flags, own_flags, sizeof(own_flags));

	for (size_t i = 0; i < option_count; i++) {
		if (option_rows[i].flag)
			*next++ = (struct option){option_rows[i].flag, required_argument, NULL,
			                          FIRST_ROW_CODE + (int)i};
	}
	return flags;
}

static bool take_flag(struct command_line *line, int code, const char *word, struct reason *why)
{
	if (code >= FIRST_ROW_CODE && line->values[code - FIRST_ROW_CODE])
		return fail(why, "--%s is given twice", option_rows[code - FIRST_ROW_CODE].flag);
	if (code >= FIRST_ROW_CODE)
		line->values[code - FIRST_ROW_CODE] = optarg;
	else if (code == 'c')
		line->file = optarg;
	else if (code == 't')
		line->action = MAX(line->action, ACTION_CHECK);
	else if (code == 'n')
		line->action = MAX(line->action, ACTION_CONNECT);
	else if (code == 'h' || code == 'V')
		line->action = code == 'h' ? ACTION_HELP : ACTION_VERSION;
	else if (code == ':')
		return fail(why, "%s needs a value", word);
	else
		return fail(why, "unknown flag %s; see --help", word);
	return true;
}

static bool scan(int argc, char **argv, struct command_line *line, struct reason *why)
{
	struct option *flags = all_flags();
	bool ok = true;

	optind = 0;
	for (int at = 1, code; ok && (code = getopt_long(argc, argv, "+:c:hV", flags, NULL)) != -1;
	     at = optind)
		ok = take_flag(line, code, argv[at], why);
	free(flags);
	if (ok && optind < argc)
		return fail(why, "unexpected argument \"%s\"; see --help", argv[optind]);
	return ok;
}

static bool apply_flag(struct config *config, const struct option_row *row, const char *value,
                       struct reason *why)
{
	const char *name =
	    config->listeners.count ? config->listeners.items->section.name : "default";

	if (row->section == SECTION_LISTENER && config->listeners.count > 1)
		return fail(why, "--%s is ambiguous: the file has several listeners", row->flag);
	return option_set(row, config_section(config, row->section, name), value, why) ||
	       fail(why, "--%s: %s", row->flag, why->text);
}

static bool load(const struct command_line *line, struct config *config, struct reason *why)
{
	if (line->file && !config_read_file(config, line->file, why))
		return false;
	for (size_t i = 0; i < option_count; i++) {
		if (line->values[i] && !apply_flag(config, &option_rows[i], line->values[i], why))
			return false;
	}
	return config_finish(config, line->file, why);
}

bool arguments_read(int argc, char **argv, enum action *action, struct config *config,
                    struct reason *why)
{
	struct command_line line = {.values = xcalloc(option_count, sizeof(*line.values))};
	bool ok = scan(argc, argv, &line, why) &&
	          (line.action > ACTION_CONNECT || load(&line, config, why));

	*action = line.action;
	free(line.values);
	return ok;
}
