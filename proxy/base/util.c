#include "proxy/base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

void *must(void *allocated)
{
	if (!allocated) {
		fputs("oncegate: out of memory\n", stderr);
		abort();
	}
	return allocated;
}

void *xmalloc(size_t size)
{
	return must(malloc(size));
}

void *xcalloc(size_t count, size_t size)
{
	return must(calloc(MAX(count, 1), size));
}

char *xstrdup(const char *text)
{
	return must(strdup(text));
}

char *xspandup(struct span text)
{
	char *copy = xcalloc(text.len + 1, 1);

	if (text.len > 0)
		memcpy(copy, text.data, text.len);
	return copy;
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int len = vasprintf(&text, format, args);
	va_end(args);
	return must(len < 0 ? NULL : text);
}

void free_secret(char *secret)
{
	if (secret)
		explicit_bzero(secret, strlen(secret));
	free(secret);
}

uint64_t random_seed(void)
{
	uint64_t seed;

	if (getentropy(&seed, sizeof(seed)) != 0)
		abort();
	return seed;
}

bool fail(struct reason *why, const char *format, ...)
{
	struct reason fresh; /* the old text may be among the arguments */
	va_list args;

	va_start(args, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, args);
	va_end(args);
	*why = fresh;
	return false;
}
