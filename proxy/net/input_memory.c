#include "proxy/net/input_memory.h"

#include <stdatomic.h>

#define SMALL_INBOX_SIZE KIB

static _Atomic size_t arriving[POOL_COUNT], waiting[POOL_COUNT];

void input_memory_hold(enum pool pool, struct input_share *share, struct input_share held)
{
	if (held.arriving != share->arriving)
		arriving[pool] += held.arriving - share->arriving;
	if (held.waiting != share->waiting)
		waiting[pool] += held.waiting - share->waiting;
	*share = held;
}

size_t input_memory_inbox_size(enum pool pool)
{
	size_t size = memory_size(pool);
	bool is_short = pool == POOL_ANSWERS
	                    ? memory_is_tight(pool)
	                    : waiting[pool] > size / 4 || !memory_has_room(pool, size / 8);

	return is_short ? SMALL_INBOX_SIZE : INBOX_SIZE;
}

bool input_memory_is_stuck(enum pool pool)
{
	return memory_used(pool) < waiting[pool] + memory_size(pool) / 8;
}

/*
 * Small answers are always read, or one slow consumer would stop the others' heartbeats. A small
 * request can inflate, so none is begun while the pool is overdrawn.
 */
bool input_memory_allows_small(enum pool pool)
{
	return pool == POOL_ANSWERS || memory_has_room(pool, 0) || input_memory_is_stuck(pool);
}

/*
 * An answer may be larger than its whole pool, and is then read when the pool is nearly empty.
 * Large requests leave some room for small ones, such as heartbeats.
 */
bool input_memory_allows(enum pool pool, size_t more, bool has_arrived)
{
	size_t size = memory_size(pool);

	if (pool == POOL_ANSWERS)
		return more <= INBOX_SIZE || memory_has_room(pool, MIN(more, size / 4 * 3));
	return memory_has_room(pool, more + size / 32) &&
	       (has_arrived || arriving[pool] + more <= size / 2);
}

bool input_memory_is_crowded(enum pool pool)
{
	return arriving[pool] + waiting[pool] > memory_size(pool) / 8;
}
