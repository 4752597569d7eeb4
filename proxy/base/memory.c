#include "proxy/base/memory.h"

#include <assert.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#define REUSED_UP_TO (4 * MIB)
/* Up to here a copy is cheaper than a shrunken block, which malloc's thread cache cannot reuse. */
#define COPIED_UP_TO 512
#define ANSWER_LIMIT_MIN (64 * KIB)
#define CONTENTION_LASTS (2 * SECOND)
#define UNREPORTED_MAX ((ptrdiff_t)(64 * KIB))

static size_t total_limit = SIZE_MAX;
static _Atomic size_t used[POOL_COUNT];
static _Atomic msec last_wait[POOL_COUNT];
static _Atomic ptrdiff_t connection_bytes;

void memory_set_limit(size_t limit)
{
	total_limit = limit;
	/* Batches come and go all the time, and would each be mapped and faulted in anew. */
	mallopt(M_MMAP_THRESHOLD, (int)REUSED_UP_TO);
	mallopt(M_TRIM_THRESHOLD, (int)(2 * REUSED_UP_TO));
	/* Each freed read buffer would otherwise make malloc sort through its small free blocks. */
	mallopt(M_MXFAST, 0);
}

/* Libraries allocate for every request, so a thread adds to the shared count only now and then. */
void memory_count_connections(ptrdiff_t change)
{
	static _Thread_local ptrdiff_t unreported;

	unreported += change;
	if (unreported > -UNREPORTED_MAX && unreported < UNREPORTED_MAX)
		return;
	atomic_fetch_add_explicit(&connection_bytes, unreported, memory_order_relaxed);
	unreported = 0;
}

size_t memory_of_connections(void)
{
	ptrdiff_t bytes = atomic_load_explicit(&connection_bytes, memory_order_relaxed);

	return (size_t)MAX(bytes, 0);
}

size_t memory_size(enum pool pool)
{
	size_t quarter = total_limit / 4, connections = memory_of_connections();

	if (pool != POOL_TABLES && connections > quarter / 2)
		quarter -= MIN(connections - quarter / 2, quarter) / 3;
	return pool == POOL_REQUESTS ? 2 * quarter : quarter;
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

bool memory_is_tight(enum pool pool)
{
	return memory_used(pool) > memory_size(pool) / 4;
}

size_t memory_answer_limit(void)
{
	size_t size = memory_size(POOL_ANSWERS), taken = memory_used(POOL_ANSWERS);
	size_t limit = MIN(size / 16, (size - MIN(taken, size)) / 8);

	return MAX(limit, ANSWER_LIMIT_MIN);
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

static struct buffer *buffer_copy_sink(enum pool pool, struct sink *sink)
{
	struct buffer *buffer = buffer_new(pool, sink->len);

	if (buffer)
		memcpy(buffer->data, sink->data, sink->len);
	sink_free(sink);
	return buffer;
}

struct buffer *buffer_adopt(enum pool pool, struct sink *sink)
{
	if (!sink->failed && sink->len > 0 && sink->len <= COPIED_UP_TO)
		return buffer_copy_sink(pool, sink);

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

bool buffer_resize(struct buffer **buffer, enum pool pool, size_t len)
{
	assert(!*buffer || ((*buffer)->references == 1 && (*buffer)->pool == pool));

	size_t charged = *buffer ? sizeof(**buffer) + (*buffer)->len : 0;
	struct buffer *resized = realloc(*buffer, sizeof(*resized) + len);

	if (!resized)
		return false;
	memory_refund(pool, charged);
	*buffer = buffer_init(resized, pool, (uint8_t *)(resized + 1), len);
	return true;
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
