#include "proxy/config/glob.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/util.h"

#define TOPIC_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

/* A term is a star, or stands for one letter: the letter itself, "?", or a set in brackets. */
static size_t term_length(const char *term)
{
	const char *end = *term == '[' ? strchr(term, ']') : NULL;

	return end ? (size_t)(end - term) + 1 : 1;
}

static bool term_covers(const char *outer, const char *inner)
{
	char *wide = must(strndup(outer, term_length(outer)));
	char *narrow = must(strndup(inner, term_length(inner)));
	bool covers = *inner != '*';

	for (const char *each = TOPIC_LETTERS; covers && *each; each++) {
		char letter[] = {*each, '\0'};

		covers = fnmatch(narrow, letter, 0) != 0 || fnmatch(wide, letter, 0) == 0;
	}
	free(wide);
	free(narrow);
	return covers;
}

/* Matches term against term, as a glob is matched against a name. A star takes any terms. */
static bool terms_cover(const char *outer, const char *inner)
{
	const char *after_star = NULL, *taken = NULL;

	while (*inner) {
		if (*outer == '*') {
			after_star = ++outer;
			taken = inner;
		} else if (*outer && term_covers(outer, inner)) {
			outer += term_length(outer);
			inner += term_length(inner);
		} else if (after_star) {
			outer = after_star;
			inner = taken += term_length(taken);
		} else {
			return false;
		}
	}
	return !outer[strspn(outer, "*")];
}

/* Escapes and classes such as [[:digit:]] are not taken apart. */
static bool is_simple(const char *glob)
{
	return !strchr(glob, '\\') && !strstr(glob, "[:");
}

bool glob_covers(const char *outer, const char *inner)
{
	if (!strpbrk(inner, "*?[\\"))
		return fnmatch(outer, inner, 0) == 0;
	return is_simple(outer) && is_simple(inner) && terms_cover(outer, inner);
}
