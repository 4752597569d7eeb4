#include "proxy/commands/audit_options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>

#include "proxy/auth/keyring.h"
#include "proxy/base/log.h"
#include "proxy/config/arguments.h"
#include "proxy/config/values.h"

#define SEE_HELP "; see oncegate audit --help"

/* The codes are also the flags' places in the table, and none is a letter. */
enum flag {
	FLAG_BROKERS,
	FLAG_CONFIG,
	FLAG_SINCE,
	FLAG_ID,
	FLAG_MEMORY,
	FLAG_JSON,
	FLAG_HELP,
	FLAG_COUNT,
};

static const struct option flags[FLAG_COUNT + 1] = {
    [FLAG_BROKERS] = {"brokers", required_argument, NULL, FLAG_BROKERS},
    [FLAG_CONFIG] = {"config", required_argument, NULL, FLAG_CONFIG},
    [FLAG_SINCE] = {"since", required_argument, NULL, FLAG_SINCE},
    [FLAG_ID] = {"id", required_argument, NULL, FLAG_ID},
    [FLAG_MEMORY] = {"memory", required_argument, NULL, FLAG_MEMORY},
    [FLAG_JSON] = {"json", no_argument, NULL, FLAG_JSON},
    [FLAG_HELP] = {"help", no_argument, NULL, FLAG_HELP},
};

void audit_options_print_help(FILE *out)
{
	fputs("Usage: oncegate audit (--brokers HOST:PORT | --config FILE) [FLAGS] TOPIC...\n\n"
	      "Reads topics straight from the brokers, counts their retries and other repeats,\n"
	      "and names the setting that would have stopped them. It changes nothing.\n\n"
	      "  --brokers HOST:PORT[,...]  Some of the brokers.\n"
	      "  --config FILE              Take the brokers, TLS and SASL from a proxy's file.\n"
	      "  --since DURATION           Begin that long ago, such as 1h or 7d.\n"
	      "  --id SOURCE                Also count repeated IDs: key, header:NAME or\n"
	      "                             json:FIELD.FIELD.\n"
	      "  --memory SIZE              The memory cap, 256MiB by default. With more, it\n"
	      "                             finds copies that lie further apart.\n"
	      "  --json                     Print one JSON object.\n\n"
	      "Exit status: 0, 1 if a topic could not be read whole, 2 for wrong flags.\n",
	      out);
}

static bool take_flag(int code, const char *word, char **values, struct reason *why)
{
	code = code == 'c' ? FLAG_CONFIG : code == 'h' ? FLAG_HELP : code;
	if (code == ':')
		return fail(why, "%s needs a value", word);
	if (code >= FLAG_COUNT)
		return fail(why, "unknown flag %s" SEE_HELP, log_escape(word).text);
	if (values[code])
		return fail(why, "--%s is given twice", flags[code].name);
	values[code] = optarg ? optarg : "";
	return true;
}

static void add_topic(name_list *topics, char *topic)
{
	EACH(known, *topics) {
		if (strcmp(*known, topic) == 0)
			return;
	}
	topics->items[topics->count++] = topic;
}

/* Flags may also follow topics. After "--" there are only topics. */
static bool scan(int argc, char **argv, char **values, name_list *topics, struct reason *why)
{
	optind = 0;
	for (int at = 1; at < argc; at = optind) {
		int code = getopt_long(argc, argv, "+:c:h", flags, NULL);

		if (code == -1 && optind > at)
			break;
		if (code == -1)
			add_topic(topics, argv[optind++]);
		else if (!take_flag(code, argv[at], values, why))
			return false;
	}
	for (int at = MAX(optind, 1); at < argc; at++)
		add_topic(topics, argv[at]);
	return true;
}

static bool parse(char **values, enum flag flag, struct option_row row, void *value,
                  struct reason *why)
{
	return !values[flag] || row.type->parse(&row, values[flag], value, why) ||
	       fail(why, "--%s: %s", flags[flag].name, log_escape(why->text).text);
}

/* The advice repeats --id in a config file, which has no way to quote these. */
static bool fits_a_file(const char *text)
{
	for (const char *at = text; *at; at++) {
		if (iscntrl((unsigned char)*at) || (*at == ' ' && strchr(";#", at[1])))
			return false;
	}
	return !strstr(text, "${");
}

static bool parse_values(char **values, struct audit_options *options, struct reason *why)
{
	struct option_row since = {.type = &value_duration, .min = 1, .max = 36500 * (24 * HOUR)};
	struct option_row memory = {.type = &value_size, .min = 64 * MIB, .max = 32 * GIB};

	options->id_text = values[FLAG_ID];
	options->as_json = values[FLAG_JSON];
	if (options->id_text && !fits_a_file(options->id_text))
		return fail(why, "--id: message.id cannot be \"%s\"",
		            log_escape(options->id_text).text);
	return parse(values, FLAG_SINCE, since, &options->since, why) &&
	       parse(values, FLAG_MEMORY, memory, &options->memory, why) &&
	       parse(values, FLAG_ID, (struct option_row){.type = &value_id_source}, &options->id,
	             why);
}

/* The audit keeps no state, but settings are complete only with a folder for it. */
static bool load_config(char **values, struct config *config, struct reason *why)
{
	char *words[8] = {"oncegate", "--state-dir", "/"};
	int count = 3;
	enum action action;

	if (values[FLAG_CONFIG]) {
		words[count++] = "--config";
		words[count++] = values[FLAG_CONFIG];
	}
	if (values[FLAG_BROKERS]) {
		words[count++] = "--brokers";
		words[count++] = values[FLAG_BROKERS];
	}
	return arguments_read(count, words, &action, config, why) && keyring_load(config, why);
}

bool audit_options_read(int argc, char **argv, struct audit_options *options, struct reason *why)
{
	char *values[FLAG_COUNT] = {0};

	*options = (struct audit_options){.config = config_new(),
	                                  .topics.items = xcalloc((size_t)argc, sizeof(char *)),
	                                  .memory = 256 * MIB};
	if (!scan(argc, argv, values, &options->topics, why))
		return false;
	options->wants_help = values[FLAG_HELP];
	if (options->wants_help)
		return true;
	if (options->topics.count == 0)
		return fail(why, "name a topic to audit" SEE_HELP);
	return parse_values(values, options, why) && load_config(values, options->config, why);
}

void audit_options_free(struct audit_options *options)
{
	keyring_free(options->config);
	config_free(options->config);
	free(options->topics.items);
	free(options->id.name);
}
