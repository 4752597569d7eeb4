/* Every block is on the list of the process that allocated it, or on the world's. */
#include <assert.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "tests/sim/system/system.h"

/* What glibc adds to a block, on average. */
#define MALLOC_OVERHEAD 16

struct block {
	struct block *prev, *next;
	struct heap *heap;
	size_t size;
};

struct heap world_heap;

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(reallocarray);
WRAPPED(free);
WRAPPED(malloc_usable_size);
WRAPPED(strdup);
WRAPPED(strndup);
WRAPPED(vasprintf);
WRAPPED(getdelim);
WRAPPED(__getdelim);
WRAPPED(open_memstream);
WRAPPED(fclose);

static struct heap *heap_in_use(void)
{
	return current ? &current->heap : &world_heap;
}

static void *add(struct heap *heap, struct block *block, size_t size)
{
	*(struct block *)must(block) = (struct block){.heap = heap, .size = size};
	DL_PREPEND(heap->blocks, block);
	heap->used += size + MALLOC_OVERHEAD;
	heap->peak = MAX(heap->peak, heap->used);
	return block + 1;
}

static struct block *take(void *data)
{
	struct block *block = (struct block *)data - 1;

	DL_DELETE(block->heap->blocks, block);
	block->heap->used -= block->size + MALLOC_OVERHEAD;
	return block;
}

void *world_malloc(size_t size)
{
	return add(&world_heap, __real_malloc(sizeof(struct block) + size), size);
}

void *world_alloc(size_t size)
{
	return memset(world_malloc(size), 0, size);
}

void heap_clear(struct heap *heap)
{
	for (struct block *block = heap->blocks, *next; block; block = next) {
		next = block->next;
		__real_free(block);
	}
	*heap = (struct heap){0};
}

void *__wrap_malloc(size_t size)
{
	return add(heap_in_use(), __real_malloc(sizeof(struct block) + size), size);
}

/* The real calloc() is slower for a small block, and leaves the pages of a large one untouched. */
void *__wrap_calloc(size_t count, size_t size)
{
	size *= count;
	if (size < MIB)
		return memset(__wrap_malloc(size), 0, size);
	return add(heap_in_use(), __real_calloc(1, sizeof(struct block) + size), size);
}

void *__wrap_realloc(void *data, size_t size)
{
	if (!data)
		return __wrap_malloc(size);

	struct block *block = take(data);
	struct heap *heap = block->heap;

	return add(heap, __real_realloc(block, sizeof(*block) + size), size);
}

void *__wrap_reallocarray(void *data, size_t count, size_t size)
{
	return __wrap_realloc(data, count * size);
}

void __wrap_free(void *data)
{
	if (data)
		__real_free(take(data));
}

size_t __wrap_malloc_usable_size(void *data)
{
	return data ? ((struct block *)data - 1)->size : 0;
}

/* --- Functions that allocate inside the C library, where the linker wraps nothing --- */

static char *adopt(char *text, size_t len)
{
	char *copy = memcpy(__wrap_malloc(len + 1), must(text), len + 1);

	__real_free(text);
	return copy;
}

char *__wrap_strndup(const char *text, size_t most)
{
	return adopt(__real_strndup(text, most), strnlen(text, most));
}

char *__wrap_strdup(const char *text)
{
	return __wrap_strndup(text, strlen(text));
}

int __wrap_vasprintf(char **text, const char *format, va_list args)
{
	int len = __real_vasprintf(text, format, args);

	*text = adopt(*text, (size_t)len);
	return len;
}

/* This is what a build with _FORTIFY_SOURCE calls. */
int __wrap___vasprintf_chk(char **text, int flag, const char *format, va_list args);
int __wrap___vasprintf_chk(char **text, int flag, const char *format, va_list args)
{
	return __wrap_vasprintf(text, format, args);
}

ssize_t __wrap_getdelim(char **line, size_t *size, int end, FILE *file)
{
	char *fresh = NULL;
	ssize_t len = __real_getdelim(&fresh, &(size_t){0}, end, file);

	__wrap_free(*line);
	*size = (size_t)MAX(len, 0) + 1;
	*line = adopt(fresh, *size - 1);
	return len;
}

/* With optimisation, getline() is an inline call of this. */
ssize_t __wrap___getdelim(char **line, size_t *size, int end, FILE *file)
{
	return __wrap_getdelim(line, size, end, file);
}

/* The proxy has one such stream at a time. */
static struct {
	FILE *file;
	char **text;
	size_t *len;
} memory_stream;

FILE *__wrap_open_memstream(char **text, size_t *len)
{
	assert(!memory_stream.file);
	memory_stream.text = text;
	memory_stream.len = len;
	return memory_stream.file = __real_open_memstream(text, len);
}

int __wrap_fclose(FILE *file)
{
	bool is_in_memory = file == memory_stream.file;
	int result = __real_fclose(file);

	if (is_in_memory) {
		*memory_stream.text = adopt(*memory_stream.text, *memory_stream.len);
		memory_stream.file = NULL;
	}
	return result;
}
