#include "proxy/core/journal/layout.h"

#include <string.h>

#define RING_ALIGNMENT ((size_t)8)

struct layout layout_of(size_t size)
{
	struct layout layout = {.directory_at = HEADER_SIZE,
	                        .block_count = size / 2 / JOURNAL_BLOCK};

	layout.blocks_at = roundup(layout.directory_at + layout.block_count, JOURNAL_BLOCK);
	layout.ring_at = layout.blocks_at + layout.block_count * JOURNAL_BLOCK;
	layout.ring_size = (size - layout.ring_at) / RING_ALIGNMENT * RING_ALIGNMENT;
	return layout;
}

size_t ring_item_size(size_t body_len)
{
	return roundup(ITEM_BODY + body_len, RING_ALIGNMENT);
}

uint32_t batch_blocks(size_t body_len)
{
	return (uint32_t)howmany(ITEM_BODY + body_len, JOURNAL_BLOCK);
}

uint32_t journal_crc(const uint8_t *bytes, size_t len)
{
	return crc32c_add(0, (struct span){bytes, len});
}

uint32_t item_crc(const uint8_t *item, size_t body_len)
{
	uint32_t crc = journal_crc(item + ITEM_LEN, sizeof(int32_t));

	crc = crc32c_add(crc, (struct span){item + ITEM_TIME, sizeof(int64_t)});
	return crc32c_add(crc, (struct span){item + ITEM_BODY, body_len});
}

uint32_t load_uint32(const uint8_t *at)
{
	struct cursor in = cursor_over((struct span){at, sizeof(uint32_t)});

	return (uint32_t)cursor_int32(&in);
}

void pointer_store(uint8_t *at, size_t offset)
{
	uint8_t bytes[sizeof(uint64_t)];
	uint64_t word;

	store_int32(bytes, (int32_t)offset);
	store_int32(bytes + sizeof(int32_t), (int32_t)journal_crc(bytes, sizeof(int32_t)));
	memcpy(&word, bytes, sizeof(word));
	atomic_store_explicit((_Atomic uint64_t *)at, word, memory_order_release);
	/* What follows must not be stored ahead of it either. */
	atomic_signal_fence(memory_order_seq_cst);
}

bool pointer_load(const uint8_t *at, size_t ring_size, size_t *offset)
{
	*offset = load_uint32(at);
	return load_uint32(at + sizeof(int32_t)) == journal_crc(at, sizeof(int32_t)) &&
	       *offset < ring_size && *offset % RING_ALIGNMENT == 0;
}
