/*
 * Copies a page from standard input to standard output, and fills in its references from the
 * tables that the program itself uses.
 *
 *   reference markdown   replaces what stands between "<!-- generated: NAME -->" and "<!-- end -->"
 *   reference scdoc      replaces a line "@KEYS@" with all sections and their keys
 */
#include <stdlib.h>

#include "proxy/admin/metrics.h"
#include "proxy/config/help.h"
#include "proxy/config/values.h"

#define END_MARK "<!-- end -->\n"

/* --- Markdown --- */

static void markdown_key(const struct option_row *row)
{
	printf(row->initial ? "| `%s` | `%s` | " : "| `%s` | %s | ", row->key,
	       row->initial ? row->initial
	       : row->unset ? row->unset
	                    : "");
	printf("%s | %s", row->reloads ? "yes" : "", row->help);
	for (size_t i = 0; row->choices && row->choices[i]; i++)
		printf("%s`%s`%s", i == 0 ? " Values: " : ", ", row->choices[i],
		       row->choices[i + 1] ? "" : ".");
	if (row->see)
		printf(" See [%s](%s.md).", row->see, row->see);
	if (row->flag)
		printf(" Flag: `--%s`.", row->flag);
	puts(" |");
}

static void markdown_metrics(void)
{
	puts("| Name | Type | Labels | Meaning |\n|---|---|---|---|");
	for (const struct metric *metric = metrics; metric < metrics + metric_count; metric++) {
		printf("| `" METRIC_PREFIX "%s` | %s | ", metric->name, metric->type);
		for (size_t i = 0; i < LABELS_MAX && metric->labels[i]; i++)
			printf("%s`%s`", i > 0 ? ", " : "", metric->labels[i]);
		printf(" | %s |\n", metric->help);
	}
}

static void markdown_degraded(void)
{
	puts("| Reason | Meaning |\n|---|---|");
	for (enum degraded_reason degraded = 0; degraded < DEGRADED_COUNT; degraded++)
		printf("| `%s` | %s |\n", degraded_words[degraded].name,
		       degraded_words[degraded].meaning);
}

static void markdown_keys(enum section_kind kind)
{
	puts("| Key | Default | Reloads | Meaning |\n|---|---|---|---|");
	for (const struct option_row *row = NULL; (row = help_next_row(kind, row));)
		markdown_key(row);
}

static bool markdown_table(const char *name, struct reason *why)
{
	enum section_kind kind;

	if (strcmp(name, "metrics") == 0)
		markdown_metrics();
	else if (strcmp(name, "reasons") == 0)
		markdown_degraded();
	else if (section_kind_find(name, &kind, why))
		markdown_keys(kind);
	else
		return false;
	return true;
}

/* --- scdoc --- */

static void scdoc_text(const char *text)
{
	for (; *text; text++) {
		if (strchr("*_\\", *text))
			putchar('\\');
		putchar(*text == '`' ? '*' : *text);
	}
}

static void scdoc_key(const struct option_row *row)
{
	printf("*%s* = ", row->key);
	if (!row->choices)
		printf("_%s_", row->type->placeholder);
	for (size_t i = 0; row->choices && row->choices[i]; i++) {
		fputs(i > 0 ? " | " : "", stdout);
		scdoc_text(row->choices[i]);
	}
	fputs("\n\t", stdout);
	scdoc_text(row->help);
	if (row->initial || row->unset) {
		fputs(" Default: ", stdout);
		scdoc_text(row->initial ? row->initial : row->unset);
		putchar('.');
	}
	if (row->flag)
		printf(" Flag: *--%s*.", row->flag);
	puts(row->reloads ? " SIGHUP reloads it.\n" : "\n");
}

static void scdoc_keys(void)
{
	for (enum section_kind kind = SECTION_PROXY; kind < SECTION_KINDS; kind++) {
		fputs("## ", stdout);
		help_print_heading(kind, stdout);
		puts("\n");
		for (const struct option_row *row = NULL; (row = help_next_row(kind, row));)
			scdoc_key(row);
	}
}

/* --- Pages --- */

static bool fill_page(bool is_markdown, struct reason *why)
{
	char *line = NULL, name[32];
	size_t capacity = 0;
	bool ok = true, stale = false;

	while (ok && getline(&line, &capacity, stdin) > 0) {
		stale = stale && strcmp(line, END_MARK) != 0;
		if (!is_markdown && strcmp(line, "@KEYS@\n") == 0)
			scdoc_keys();
		else if (!stale)
			fputs(line, stdout);
		if (is_markdown && sscanf(line, "<!-- generated: %31s -->", name) == 1)
			ok = stale = markdown_table(name, why);
	}
	free(line);
	if (stale)
		return fail(why, "the end mark of \"%s\" is missing", name);
	return ok && (fflush(stdout) == 0 || fail(why, "cannot write the page"));
}

int main(int argc, char **argv)
{
	struct reason why = {"usage: reference markdown|scdoc <PAGE"};
	bool is_markdown = argc == 2 && strcmp(argv[1], "markdown") == 0;
	bool is_scdoc = argc == 2 && strcmp(argv[1], "scdoc") == 0;

	if ((is_markdown || is_scdoc) && fill_page(is_markdown, &why))
		return EXIT_SUCCESS;
	fprintf(stderr, "reference: %s\n", why.text);
	return EXIT_FAILURE;
}
