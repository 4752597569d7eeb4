#include "proxy/commands/advice_config.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/log.h"

/* Lines of an answer's "config", from the heading on. */
struct advised_section {
	const yajl_val *lines;
	size_t count; /* 0 for none */
};

static const char *heading_of(struct advised_section section)
{
	return json_text(section.lines[0]);
}

/* An empty line follows each section. */
static struct advised_section section_at(yajl_val answer, size_t line)
{
	yajl_val config = json_field(answer, "config");
	size_t end = line;

	while (end < json_length(config) && *json_text(config->u.array.values[end]))
		end++;
	return (struct advised_section){end > line ? config->u.array.values + line : NULL,
	                                end - line};
}

static struct advised_section find_section(yajl_val answer, const char *heading)
{
	struct advised_section section;

	for (size_t line = 0; (section = section_at(answer, line)).count > 0;
	     line += section.count + 1) {
		if (strcmp(heading_of(section), heading) == 0)
			break;
	}
	return section;
}

static bool are_equal(struct advised_section a, struct advised_section b)
{
	bool equal = a.count == b.count;

	for (size_t i = 0; equal && i < a.count; i++)
		equal = strcmp(json_text(a.lines[i]), json_text(b.lines[i])) == 0;
	return equal;
}

static bool is_heading_of(const char *heading, const char *kind, yajl_val name)
{
	char *text = xasprintf("[%s %s]", kind, json_text(name));
	bool equal = strcmp(text, heading) == 0;

	free(text);
	return equal;
}

static bool concerns_app(const char *heading, yajl_val app)
{
	yajl_val group = json_field(app, "group"), topics = json_field(app, "topics");

	if (YAJL_IS_STRING(group))
		return is_heading_of(heading, "group", group);
	for (size_t i = 0; i < json_length(topics); i++) {
		if (is_heading_of(heading, "topic", topics->u.array.values[i]))
			return true;
	}
	return false;
}

static bool disagrees(yajl_val answer, struct advised_section section)
{
	yajl_val apps = json_field(answer, "apps");

	for (size_t i = 0; i < json_length(apps); i++) {
		if (concerns_app(heading_of(section), apps->u.array.values[i]))
			return !are_equal(section, find_section(answer, heading_of(section)));
	}
	return false;
}

static bool is_in_any(const yajl_val *answers, size_t count, struct advised_section section)
{
	while (count > 0 && find_section(answers[count - 1], heading_of(section)).count == 0)
		count--;
	return count > 0;
}

static void print_section(const yajl_val *answers, size_t count, struct advised_section section,
                          FILE *out)
{
	for (size_t i = 0; i < count && count > 1; i++) {
		if (disagrees(answers[i], section)) {
			fprintf(out, "; %s is left out, since the members advise differently\n",
			        log_escape(heading_of(section)).text);
			return;
		}
	}
	for (size_t i = 0; i < section.count; i++)
		fprintf(out, "%s\n", log_escape(json_text(section.lines[i])).text);
}

void advice_config_print(const yajl_val *answers, size_t count, FILE *out)
{
	struct advised_section section;
	int printed = 0;

	for (size_t i = 0; i < count; i++) {
		for (size_t line = 0; (section = section_at(answers[i], line)).count > 0;
		     line += section.count + 1) {
			if (is_in_any(answers, i, section))
				continue;
			fputs(printed++ == 0 ? "\n; Config to paste\n" : "\n", out);
			print_section(answers, count, section, out);
		}
	}
}
