#include "proxy/commands/advice_text.h"

#include "proxy/admin/advice.h"
#include "proxy/base/log.h"
#include "proxy/commands/advice_config.h"

#define LINE_WIDTH 100
#define INDENT "    "

static void print_wrapped(const char *first, const char *text, FILE *out)
{
	struct log_text printable = log_escape(text);
	int column = fprintf(out, "%s", first), words = 0;

	for (char *rest = printable.text, *word; (word = strsep(&rest, " ")); words++) {
		if (words > 0 && column + 1 + (int)strlen(word) > LINE_WIDTH)
			column = fprintf(out, "\n" INDENT) - 1;
		else if (words > 0)
			column += fprintf(out, " ");
		column += fprintf(out, "%s", word);
	}
	fputc('\n', out);
}

static void print_lines(const char *indent, yajl_val lines, FILE *out)
{
	for (size_t i = 0; i < json_length(lines); i++)
		fprintf(out, "%s%s\n", indent,
		        log_escape(json_text(lines->u.array.values[i])).text);
}

/* Prints nothing for a field that is empty. */
static void print_field(const char *before, yajl_val app, const char *name, FILE *out)
{
	const char *text = json_text(json_field(app, name));

	if (*text)
		fprintf(out, "%s%s", before, log_escape(text).text);
}

static void print_app(yajl_val app, enum app_verdict verdict, FILE *out)
{
	yajl_val evidence = json_field(app, "evidence"), section = json_field(app, "section");

	fprintf(out, "\n%s: \"%s\"", app_verdict_words[verdict],
	        log_escape(json_text(json_field(app, "client_id"))).text);
	print_field(" in group ", app, "group", out);
	print_field(" at ", app, "address", out);
	print_field(" as ", app, "principal", out);
	print_field(YAJL_IS_TRUE(json_field(app, "library_is_guess")) ? ", probably " : ", ", app,
	            "library", out);
	print_field(" ", app, "library_version", out);
	fputc('\n', out);
	for (size_t i = 0; i < json_length(evidence); i++)
		print_wrapped("  - ", json_text(evidence->u.array.values[i]), out);
	if (json_length(section) == 0)
		return;
	print_wrapped("  With this: ", json_text(json_field(app, "promise")), out);
	print_lines(INDENT INDENT, section, out);
}

static void print_apps(yajl_val apps, FILE *out)
{
	int counts[APP_VERDICTS] = {0};

	for (int verdict = APP_VERDICTS - 1; verdict >= 0; verdict--) {
		for (size_t i = 0; i < json_length(apps); i++) {
			yajl_val app = apps->u.array.values[i];

			if (strcmp(json_text(json_field(app, "verdict")),
			           app_verdict_names[verdict]) != 0)
				continue;
			print_app(app, (enum app_verdict)verdict, out);
			counts[verdict]++;
		}
	}
	fprintf(out,
	        "\n%d may lose, %d may duplicate, %d protected, %d with too little evidence.\n",
	        counts[APP_MAY_LOSE], counts[APP_MAY_DUPLICATE], counts[APP_PROTECTED],
	        counts[APP_UNKNOWN]);
}

static void print_advice(yajl_val advice, FILE *out)
{
	yajl_val apps = json_field(advice, "apps");
	long long unlisted = json_number(json_field(advice, "unlisted_connections"));

	fprintf(out, "The proxy has been learning for %lld s.\n",
	        json_number(json_field(advice, "uptime_ms")) / SECOND);
	if (YAJL_IS_OBJECT(json_field(advice, "fleet")))
		fputs(
		    "Each member of the fleet knows only its own clients; --fleet asks them all.\n",
		    out);
	if (unlisted > 0)
		fprintf(out, "The inventory has no room for the clients of %lld connections.\n",
		        unlisted);
	if (json_length(apps) == 0)
		fputs("Too little evidence: no app has written or joined a group through it yet.\n",
		      out);
	else
		print_apps(apps, out);
}

static void print_member(yajl_val advice, const char *member, FILE *out)
{
	fprintf(out, "\nMember %s\n", log_escape(member).text);
	print_advice(advice, out);
}

const struct admin_command advise_command = {"advise",     "/advice",    "apps",
                                             print_advice, print_member, advice_config_print};
