/* Allocation that cannot fail, failure reasons, and small macros that all of the proxy uses. */
#ifndef PROXY_BASE_UTIL_H
#define PROXY_BASE_UTIL_H

#include <stddef.h>
#include <sys/param.h>

#include "protocol/wire.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The two arguments of a "%.*s" that prints a span. */
#define SPAN_ARGS(span) (int)(span).len, (span).data ? (const char *)(span).data : ""

/*
 * These abort when memory runs out. They are for sizes that are fixed, or that a cap has already
 * made small; payloads go in buffers, which can fail.
 */
void *must(void *allocated) __attribute__((returns_nonnull));
/* For what is allocated with every request: unlike calloc(), this uses the thread's own cache. */
void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text);
char *xspandup(struct span text);
char *xasprintf(const char *format, ...) PRINTF(1);

/* Wipes a password and frees it. Accepts NULL. */
void free_secret(char *secret);

uint64_t random_seed(void);

/* Why something failed, in words for the operator. */
struct reason {
	char text[512];
};

/* Sets the reason and returns false. */
bool fail(struct reason *why, const char *format, ...) PRINTF(2);

#endif
