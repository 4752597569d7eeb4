#include "proxy/config/help.h"

#include "proxy/config/values.h"

#define DEFAULT_COLUMN 38
#define LINE_WIDTH 80
#define INDENT "\n     "

const struct option_row help_override_row = {
    .section = SECTION_LISTENER,
    .key = OVERRIDE_PREFIX "KEY",
    .type = &value_text,
    .help = "Any key of `[cluster]`, for this section alone. It reloads if that key does.",
    .unset = "as in `[cluster]`",
};

const struct option_row *help_next_row(enum section_kind kind, const struct option_row *row)
{
	if (row == &help_override_row)
		return NULL;
	for (row = row ? row + 1 : option_rows; row < option_rows + option_count; row++) {
		if (row->section == kind)
			return option_is_override(row) ? &help_override_row : row;
	}
	return NULL;
}

void help_print_heading(enum section_kind kind, FILE *out)
{
	const char *name = section_rows[kind].name_placeholder;

	fprintf(out, "[%s%s%s]", section_rows[kind].word, name ? " " : "", name ? name : "");
}

static int print_values(const struct option_row *row, FILE *out)
{
	int width = row->choices ? 0 : fprintf(out, "%s", row->type->placeholder);

	for (size_t i = 0; row->choices && row->choices[i]; i++)
		width += fprintf(out, "%s%s", i > 0 ? "|" : "", row->choices[i]);
	return width;
}

static void print_plainly(const char *text, size_t len, FILE *out)
{
	for (size_t i = 0; i < len; i++) {
		if (text[i] != '`')
			fputc(text[i], out);
	}
}

static void print_wrapped(const char *text, FILE *out)
{
	for (size_t column = LINE_WIDTH, len; *text; text += len + (text[len] == ' ')) {
		len = strcspn(text, " ");
		if (column + len >= LINE_WIDTH)
			column = (size_t)fprintf(out, INDENT);
		fputc(' ', out);
		print_plainly(text, len, out);
		column += len + 1;
	}
	fputc('\n', out);
}

static void print_row(const struct option_row *row, bool as_flag, FILE *out)
{
	const char *initial = row->initial ? row->initial : row->unset;
	int width =
	    as_flag ? fprintf(out, "  --%s ", row->flag) : fprintf(out, "  %s = ", row->key);

	width += print_values(row, out);
	if (initial) {
		fprintf(out, "%*s default ", MAX(DEFAULT_COLUMN - width, 0), "");
		print_plainly(initial, strlen(initial), out);
	}
	print_wrapped(row->help, out);
}

void help_print(FILE *out)
{
	fputs("oncegate gives Kafka clients that cannot be changed idempotent writes.\n\n"
	      "Usage: oncegate --brokers HOST:PORT[,...] [FLAGS]\n"
	      "       oncegate --config FILE [FLAGS]\n"
	      "       oncegate status [HOST:PORT | --config FILE] [--fleet] [--json]\n"
	      "       oncegate advise [HOST:PORT | --config FILE] [--fleet] [--json]\n"
	      "       oncegate audit (--brokers HOST:PORT | --config FILE) [FLAGS] TOPIC...\n"
	      "       oncegate add-user FILE NAME    (reads a password; for sasl.users.file)\n\n"
	      "advise says for each app whether it is protected, may duplicate or may lose\n"
	      "records, with the evidence and a config section to paste. audit counts the\n"
	      "duplicates that topics already have, and needs no proxy; see audit --help.\n\n"
	      "Flags, which override the file:\n"
	      "  --config FILE\n      Read settings from an INI file, and again on SIGHUP.\n"
	      "  --check\n      Check the settings, print them as they were understood, and exit.\n"
	      "  --connect\n      With --check: log in as each principal, and print brokers and "
	      "ports.\n",
	      out);
	for (size_t i = 0; i < option_count; i++) {
		if (option_rows[i].flag)
			print_row(&option_rows[i], true, out);
	}
	fputs("  --help, --version\n\nKeys of the file:\n", out);
	for (enum section_kind kind = SECTION_PROXY; kind < SECTION_KINDS; kind++) {
		help_print_heading(kind, out);
		fputc('\n', out);
		for (const struct option_row *row = NULL; (row = help_next_row(kind, row));)
			print_row(row, false, out);
	}
	fputs("\nExit status: 0, 1 for a failure at run time, 2 for wrong flags or settings.\n",
	      out);
}
