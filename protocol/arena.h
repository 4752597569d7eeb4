/* Holds the arrays of one decoded message, which are freed together. Empty when zeroed. */
#ifndef PROTOCOL_ARENA_H
#define PROTOCOL_ARENA_H

#include <stddef.h>

/* An array element can take one byte on the wire and a hundred in memory. */
#define ARENA_MAX_SIZE ((size_t)64 << 20)

struct arena {
	struct arena_block *blocks;
	size_t size;
};

/* Returns zeroed memory, or NULL once the arena would pass ARENA_MAX_SIZE. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
void arena_free(struct arena *arena);

#endif
