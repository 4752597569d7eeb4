#include "proxy/net/library_memory.h"

#include <event2/event.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>

#include "proxy/base/memory.h"

static void *counted_malloc(size_t size)
{
	void *block = malloc(size);

	memory_count_connections((ptrdiff_t)malloc_usable_size(block));
	return block;
}

static void *counted_realloc(void *old, size_t size)
{
	ptrdiff_t before = (ptrdiff_t)malloc_usable_size(old);
	void *block = realloc(old, MAX(size, 1));

	if (block)
		memory_count_connections((ptrdiff_t)malloc_usable_size(block) - before);
	return block;
}

static void counted_free(void *block)
{
	memory_count_connections(-(ptrdiff_t)malloc_usable_size(block));
	free(block);
}

void library_memory_count_libevent(void)
{
	event_set_mem_functions(counted_malloc, counted_realloc, counted_free);
}

static void *openssl_malloc(size_t size, const char *file, int line)
{
	return counted_malloc(size);
}

static void *openssl_realloc(void *old, size_t size, const char *file, int line)
{
	return counted_realloc(old, size);
}

static void openssl_free(void *block, const char *file, int line)
{
	counted_free(block);
}

static void set_openssl_functions(void)
{
	CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free);
}

void library_memory_count_openssl(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_openssl_functions);
}
