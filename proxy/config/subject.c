#include "proxy/config/subject.h"

#include <ctype.h>
#include <string.h>

#include "proxy/base/util.h"

/* Types up to this length, such as CN and UID, are in capitals. Longer ones keep their case. */
#define ABBREVIATION_MAX 3

static const char *skip_label(const char *text)
{
	static const char *const labels[] = {"User:", "subject="};

	for (size_t i = 0; i < COUNT_OF(labels); i++) {
		if (strncasecmp(text, labels[i], strlen(labels[i])) == 0)
			return text + strlen(labels[i]);
	}
	return text;
}

/* These two copy up to and including their separator, without the spaces around what they copy. */
static const char *copy_type(const char *text, char **out)
{
	size_t len = strcspn(text += strspn(text, " "), "= ");

	for (size_t i = 0; i < len; i++)
		*(*out)++ =
		    (char)(len <= ABBREVIATION_MAX ? toupper((unsigned char)text[i]) : text[i]);
	text += len + strspn(text + len, " ");
	if (*text == '=')
		*(*out)++ = *text++;
	return text;
}

static const char *copy_value(const char *text, char **out)
{
	char *end = *out;

	for (text += strspn(text, " "); *text && *text != ','; text++) {
		bool is_escaped = *text == '\\' && text[1];

		if (is_escaped)
			*(*out)++ = *text++;
		*(*out)++ = *text;
		end = is_escaped || *text != ' ' ? *out : end;
	}
	*out = end;
	if (*text)
		*(*out)++ = *text++;
	return text;
}

char *subject_normalise(const char *text)
{
	char *subject = xstrdup(text), *out = subject;

	if (!strchr(text, '='))
		return subject;
	for (text = skip_label(text); *text;)
		text = copy_value(copy_type(text, &out), &out);
	*out = '\0';
	return subject;
}
