#include "protocol/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_SIZE 960

struct arena_block {
	struct arena_block *next;
	size_t used, capacity;
	alignas(int64_t) uint8_t data[];
};

static struct arena_block *arena_grow(struct arena *arena, size_t wanted)
{
	size_t capacity = wanted > BLOCK_SIZE ? wanted : BLOCK_SIZE;

	if (capacity > ARENA_MAX_SIZE - arena->size)
		return NULL;
	struct arena_block *block = malloc(sizeof(*block) + capacity);
	if (!block)
		return NULL;
	*block = (struct arena_block){.next = arena->blocks, .capacity = capacity};
	arena->blocks = block;
	arena->size += capacity;
	return block;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
	if (count > ARENA_MAX_SIZE / size)
		return NULL;

	size_t wanted = (count * size + alignof(int64_t) - 1) & ~(alignof(int64_t) - 1);
	struct arena_block *block = arena->blocks;
	if (!block || wanted > block->capacity - block->used)
		block = arena_grow(arena, wanted);
	if (!block)
		return NULL;
	block->used += wanted;
	return memset(block->data + block->used - wanted, 0, wanted);
}

void arena_free(struct arena *arena)
{
	while (arena->blocks) {
		struct arena_block *block = arena->blocks;

		arena->blocks = block->next;
		free(block);
	}
	arena->size = 0;
}
