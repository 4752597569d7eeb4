/* Format 1 of the journal, shared by journal.c and scan.c. Integers are big-endian. */
#ifndef PROXY_CORE_JOURNAL_LAYOUT_H
#define PROXY_CORE_JOURNAL_LAYOUT_H

#include "proxy/core/journal/journal.h"

#define JOURNAL_MAGIC "oncegate journal"

enum {
	/* The preamble, which every later format keeps. */
	AT_MAGIC = 0,
	AT_FORMAT = 16,
	AT_PREAMBLE_CRC = 20,

	AT_SIZE = 24,
	AT_SEED = 32,
	AT_BOOT = 40,
	AT_CLUSTER = AT_BOOT + JOURNAL_ID_SIZE,
	AT_HEADER_CRC = AT_CLUSTER + JOURNAL_ID_SIZE,
	AT_TAIL = 304,
	AT_HEAD = 312,
	HEADER_SIZE = 320,
};

/* Batches and ring items have the same header. */
enum {
	ITEM_LEN = 0, /* of the body */
	ITEM_ACKED = 4,
	ITEM_TIME = 8,
	ITEM_CRC = 16, /* of length, time and body */
	ITEM_BODY = 20,
};

/* Patterns that damage is unlikely to make. Any value but RING_ITEM_UNACKED counts as acked. */
#define BLOCK_STARTS_BATCH 0xf1
#define RING_ITEM_UNACKED 0x6f70656e
#define RING_ITEM_ACKED 0x646f6e65
/* In place of a length: the next item is at the start of the ring. */
#define RING_WRAPS 0x77726170

struct layout {
	size_t directory_at, blocks_at, block_count;
	size_t ring_at, ring_size;
};

struct layout layout_of(size_t size);
size_t ring_item_size(size_t body_len);
uint32_t batch_blocks(size_t body_len);

uint32_t journal_crc(const uint8_t *bytes, size_t len);
uint32_t item_crc(const uint8_t *item, size_t body_len);
uint32_t load_uint32(const uint8_t *at);

/* Head and tail are each an offset in the ring and its CRC, in one aligned word. */
void pointer_store(uint8_t *at, size_t offset);
MUST_CHECK bool pointer_load(const uint8_t *at, size_t ring_size, size_t *offset);

#endif
