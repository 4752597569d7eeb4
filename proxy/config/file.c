#include "proxy/config/file.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/config/values.h"

#define LINE_MAX_SIZE 16384

#define BLANKS " \t\r\n"

struct parser {
	struct config *config;
	const char *only_key; /* NULL for all */
	FILE *file;
	int line;
	enum section_kind kind;
	struct section *section;
	bool failed;
	struct reason *why;
};

static char *trim(char *text)
{
	size_t len = strlen(text);

	while (len > 0 && strchr(BLANKS, text[len - 1]))
		text[--len] = '\0';
	return text + strspn(text, BLANKS);
}

/* A certificate's subject has commas and spaces. */
static bool is_valid_name(enum section_kind kind, const char *name)
{
	return kind == SECTION_USER && strchr(name, '=') ? !strchr("\"'", *name)
	                                                 : !strpbrk(name, BLANKS "\"',");
}

/* inih cuts long section names short and hides empty sections, so headers are read here. */
static bool open_section(struct parser *parser, char *header)
{
	char *end = header;

	/* A glob may have brackets of its own. */
	for (int depth = 0; *end && (depth += (*end == '[') - (*end == ']')) > 0;)
		end++;

	if (!*end)
		return fail(parser->why, "the section's \"]\" is missing");
	*end = '\0';
	if (!strchr(";#", *trim(end + 1)))
		return fail(parser->why, "there is text after the section's \"]\"");

	char *name = trim(header + 1), *word = strsep(&name, BLANKS);
	if (!section_kind_find(word, &parser->kind, parser->why))
		return false;

	const struct section_row *row = &section_rows[parser->kind];
	if (row->name_placeholder && !name)
		return fail(parser->why, "write [%s %s]", row->word, row->name_placeholder);
	if (!row->name_placeholder && name)
		return fail(parser->why, "[%s] takes no name", row->word);
	if (name && !is_valid_name(parser->kind, name = trim(name)))
		return fail(parser->why, "the name after \"%s\" must be one word, without quotes",
		            row->word);

	parser->section = config_section(parser->config, parser->kind, name);
	if (parser->section->line > 0)
		return fail(parser->why, "this section is already on line %d",
		            parser->section->line);
	parser->section->line = parser->line;
	return true;
}

static size_t length_before_comment(const char *line)
{
	size_t len = 0;

	while (line[len] &&
	       !(strchr(";#", line[len]) && (len == 0 || strchr(BLANKS, line[len - 1]))))
		len++;
	return len;
}

/* They come with text that was copied from a web page, and would become part of a name or path. */
static bool check_spaces(const char *line, struct reason *why)
{
	static const char *const unseen[] = {"\u00a0", "\u2002", "\u2003", "\u2007",
	                                     "\u2009", "\u200b", "\u200e", "\u202f",
	                                     "\u2060", "\u3000", UTF8_BOM};

	for (size_t i = 0; i < COUNT_OF(unseen); i++) {
		const char *found = strstr(line, unseen[i]);

		if (found && found < line + length_before_comment(line))
			return fail(why,
			            "byte %td is a no-break space or another invisible character; "
			            "type a plain space, or none",
			            found - line + 1);
	}
	return true;
}

static bool check_line(struct parser *parser, char *line, size_t len)
{
	if (strlen(line) != len)
		return fail(parser->why, "the file is not plain text; save it as UTF-8");
	if (len >= LINE_MAX_SIZE - 1)
		return fail(parser->why, "the line is longer than %d bytes", LINE_MAX_SIZE - 2);
	if (strncmp(line, UTF8_BOM, strlen(UTF8_BOM)) == 0)
		memset(line, ' ', strlen(UTF8_BOM));
	if (strchr(trim(line), '\r'))
		return fail(parser->why, "lines end in a bare CR; save the file with LF or CRLF");
	return check_spaces(line, parser->why);
}

/* Feeds inih a line at a time, so that the line's number is known when a key is handled. */
static char *next_line(char *to, int size, void *argument)
{
	struct parser *parser = argument;
	char *line = NULL;
	size_t capacity = 0;
	ssize_t len = parser->failed ? -1 : getline(&line, &capacity, parser->file);

	if (len >= 0) {
		parser->line++;
		parser->failed = !check_line(parser, line, (size_t)len);

		char *text = trim(line);
		snprintf(to, (size_t)size, "%s\n", *text == '[' ? "" : text);
		if (!parser->failed && *text == '[')
			parser->failed = !open_section(parser, text);
	}
	free(line);
	return len < 0 || parser->failed ? NULL : to;
}

static bool expand_variable(struct span name, struct sink *out, struct reason *why)
{
	char *variable = xspandup(name);
	const char *value = getenv(variable);

	if (value)
		sink_put(out, value, strlen(value));
	else
		fail(why, "the environment variable %s is not set", variable);
	free(variable);
	return value;
}

/* Takes off a pair of quotes and replaces each ${NAME}. Leaves a C string in `out`. */
static bool expand(const char *text, struct sink *out, struct reason *why)
{
	const char *end = text + strlen(text);

	if (*text == '"' || *text == '\'') {
		if (end - text < 2 || end[-1] != *text)
			return fail(why, "the quote is not closed; \";\" or \"#\" after a space "
			                 "starts a comment, even in quotes");
		text++;
		end--;
	}
	for (const char *open; (open = strstr(text, "${"));) {
		const char *close = strchr(open, '}');

		if (!close)
			return fail(why, "\"${\" has no \"}\"");
		sink_put(out, text, (size_t)(open - text));
		if (!expand_variable(
		        (struct span){(const uint8_t *)open + 2, (size_t)(close - open - 2)}, out,
		        why))
			return false;
		text = close + 1;
	}
	sink_put(out, text, (size_t)(end - text));
	sink_int8(out, 0);
	return !out->failed || fail(why, "out of memory");
}

static bool set_key(struct parser *parser, const char *key, const char *text)
{
	struct reason *why = parser->why;
	struct sink value = {0};

	/* It is not quoted, since it may hold a password that has an "=" in it. */
	if (strpbrk(key, BLANKS))
		return fail(why, "expected \"key = value\", and a key is one word");
	if (!parser->section)
		return fail(why, "\"%s\" stands before any [section]", key);
	const struct option_row *row = option_find(parser->kind, key, why);
	if (!row)
		return false;
	if (option_given(row, parser->section))
		return fail(why, "%s is set twice in this section", row->key);

	bool ok = expand(text, &value, why);
	/* The name of what looks like a variable may be a piece of the password. */
	if (!ok && row->type == &value_secret && strstr(text, "${") > text + 1)
		fail(why, "its \"${\" names no variable that is set; give such a password by a "
		          "variable or a file");
	ok = ok && option_set(row, parser->section, (char *)value.data, why);
	sink_free(&value);
	return ok || fail(why, "%s: %s", row->key, why->text);
}

static int on_key(void *argument, const char *section, const char *key, const char *value)
{
	struct parser *parser = argument;

	if (parser->only_key && strcasecmp(key, parser->only_key) != 0)
		return true;
	parser->failed = !set_key(parser, key, value);
	return !parser->failed;
}

bool config_read_key(struct config *config, const char *path, const char *key, struct reason *why)
{
	static char comment_marks[] = ";#";
	struct parser parser = {
	    .config = config, .only_key = key, .file = fopen(path, "re"), .why = why};

	if (!parser.file)
		return fail(why, "%s: %s", path, strerror(errno));
	ini_allow_multiline = false;
	ini_inline_comment_prefixes = comment_marks;
	ini_max_line = LINE_MAX_SIZE;
	ini_stop_on_first_error = true;

	int bad_line = ini_parse_stream(next_line, &parser, on_key, &parser);
	int error = ferror(parser.file) ? errno : 0;
	fclose(parser.file);
	if (error)
		return fail(why, "%s: %s", path, strerror(error));
	if (bad_line && !parser.failed)
		fail(why,
		     "expected \"key = value\", a [section], or a comment after \";\" or \"#\"");
	return !(bad_line || parser.failed) || fail(why, "%s:%d: %s", path, parser.line, why->text);
}

bool config_read_file(struct config *config, const char *path, struct reason *why)
{
	return config_read_key(config, path, NULL, why);
}
