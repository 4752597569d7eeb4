#include "proxy/admin/suggestion.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>

#include "proxy/config/groups.h"
#include "proxy/config/options.h"

void lines_add(name_list *lines, char *text)
{
	lines->items =
	    must(reallocarray(lines->items, (size_t)lines->count + 1, sizeof(*lines->items)));
	lines->items[lines->count++] = text;
}

void lines_free(name_list *lines)
{
	EACH(line, *lines)
		free(*line);
	free(lines->items);
}

bool is_plain_name(struct span name)
{
	for (size_t i = 0; i < name.len; i++) {
		if (!isalnum(name.data[i]) && (!name.data[i] || !strchr("._-:/@+", name.data[i])))
			return false;
	}
	return name.len > 0 && name.len <= GROUP_NAME_MAX;
}

static void begin(enum section_kind kind, struct section *draft, const struct section *today)
{
	if (today)
		options_copy(kind, draft, today);
	else
		options_set_defaults(kind, draft);
}

void suggestion_begin_topic(struct topic_config *draft, const struct config *config,
                            const char *topic)
{
	const struct topic_config *today = config_topic(config, topic);

	*draft = (struct topic_config){.section.name = xstrdup(topic)};
	begin(SECTION_TOPIC, &draft->section, today ? &today->section : NULL);
}

void suggestion_begin_group(struct group_config *draft, const struct config *config,
                            struct span group)
{
	const struct group_config *today = group_section(config, group);

	*draft = (struct group_config){.section.name = xspandup(group)};
	begin(SECTION_GROUP, &draft->section, today ? &today->section : NULL);
}

void suggestion_set(enum section_kind kind, struct section *draft, const char *key,
                    const char *format, ...)
{
	struct reason why;
	va_list args;
	char *text;

	va_start(args, format);
	int len = vasprintf(&text, format, args);
	va_end(args);
	if (len < 0 || !option_set(option_find(kind, key, &why), draft, text, &why))
		abort();
	free(text);
}

/* A group's own section is found before any glob, and a topic's only if it stands above it. */
static void add_placement(name_list *lines, enum section_kind kind, const struct section *draft,
                          const struct section *today)
{
	if (today && strcmp(today->name, draft->name) == 0)
		lines_add(lines, xasprintf("; in place of the section on line %d", today->line));
	else if (today && kind == SECTION_TOPIC)
		lines_add(lines,
		          xasprintf("; above [topic %s] on line %d", today->name, today->line));
}

void suggestion_finish(struct suggestion *suggestion, enum section_kind kind,
                       const struct section *draft, const struct section *today,
                       const char *promise)
{
	lines_add(&suggestion->lines, xasprintf("[%s %s]", section_rows[kind].word, draft->name));
	add_placement(&suggestion->lines, kind, draft, today);
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind || !option_given(row, draft))
			continue;

		char *value = option_as_text(row, draft);
		lines_add(&suggestion->lines, xasprintf("%s = %s", row->key, value));
		free(value);
	}
	suggestion->promise = promise;
}
