#include "proxy/base/memory.h"

#include <assert.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#define REUSED_UP_TO (4 * MIB)
#define CONTENTION_LASTS (2 * SECOND)

static size_t total_limit = SIZE_MAX;
static _Atomic size_t used[POOL_COUNT];
static _Atomic msec last_wait[POOL_COUNT];

void memory_set_limit(size_t limit)
{
	total_limit = limit;
	/* Batches come and go all the time, and would each be mapped and faulted in anew. */
	mallopt(M_MMAP_THRESHOLD, (int)REUSED_UP_TO);
	mallopt(M_TRIM_THRESHOLD, (int)(2 * REUSED_UP_TO));
}

size_t memory_size(enum pool pool)
{
	return total_limit / (pool == POOL_REQUESTS ? 2 : 4);
}

size_t memory_used(enum pool pool)
{
	return atomic_load_explicit(&used[pool], memory_order_relaxed);
}

void memory_charge(enum pool pool, size_t size)
{
	atomic_fetch_add_explicit(&used[pool], size, memory_order_relaxed);
}

void memory_refund(enum pool pool, size_t size)
{
	size_t before = atomic_fetch_sub_explicit(&used[pool], size, memory_order_relaxed);

	assert(before >= size);
}

bool memory_has_room(enum pool pool, size_t size)
{
	return memory_used(pool) + size <= memory_size(pool);
}

void memory_note_wait(enum pool pool, msec now)
{
	last_wait[pool] = now;
}

bool memory_contended(enum pool pool, msec now)
{
	return now - last_wait[pool] < CONTENTION_LASTS;
}

static struct buffer *buffer_init(struct buffer *buffer, enum pool pool, uint8_t *data, size_t len)
{
	*buffer = (struct buffer){.data = data, .len = len, .pool = pool, .references = 1};
	memory_charge(pool, sizeof(*buffer) + len);
	return buffer;
}

struct buffer *buffer_new(enum pool pool, size_t len)
{
	struct buffer *buffer = malloc(sizeof(*buffer) + len);

	return buffer ? buffer_init(buffer, pool, (uint8_t *)(buffer + 1), len) : NULL;
}

struct buffer *buffer_adopt(enum pool pool, struct sink *sink)
{
	/* Only the length is charged, so the spare capacity goes back. */
	uint8_t *data = sink->failed ? NULL : realloc(sink->data, MAX(sink->len, 1));
	size_t len = sink->len;

	if (!data) {
		sink_free(sink);
		return NULL;
	}
	*sink = (struct sink){0};
	return buffer_init(xcalloc(1, sizeof(struct buffer)), pool, data, len);
}

struct buffer *buffer_ref(struct buffer *buffer)
{
	buffer->references++;
	return buffer;
}

void buffer_unref(struct buffer *buffer)
{
	if (!buffer || --buffer->references > 0)
		return;
	memory_refund(buffer->pool, sizeof(*buffer) + buffer->len);
	if (buffer->data != (uint8_t *)(buffer + 1))
		free(buffer->data);
	free(buffer);
}

struct span buffer_span(const struct buffer *buffer)
{
	return (struct span){buffer->data, buffer->len};
}
