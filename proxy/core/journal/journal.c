#include "proxy/core/journal/journal.h"

#include <assert.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "proxy/core/journal/layout.h"

/* Free blocks. The list is in their order, and the first fit wins, which keeps the cache warm. */
struct extent {
	uint32_t first, count;
	struct extent *prev, *next;
};

static void free_blocks(struct journal *journal, struct journal_slot slot)
{
	struct extent *after = journal->free_extents, *before = NULL;

	assert(slot.count > 0 && slot.count <= journal->blocks_used);
	assert(slot.first + slot.count <= journal->block_count);
	for (; after && after->first < slot.first; after = after->next)
		before = after;
	assert(!before || before->first + before->count <= slot.first);
	assert(!after || slot.first + slot.count <= after->first);
	if (!before || before->first + before->count != slot.first) {
		before = xcalloc(1, sizeof(*before));
		before->first = slot.first;
		DL_PREPEND_ELEM(journal->free_extents, after, before);
	}
	before->count += slot.count;
	if (after && before->first + before->count == after->first) {
		before->count += after->count;
		DL_DELETE(journal->free_extents, after);
		free(after);
	}
	journal->blocks_used -= slot.count;
}

static bool take_blocks(struct journal *journal, uint32_t count, struct journal_slot *slot)
{
	struct extent *extent = journal->free_extents;

	while (extent && extent->count < count)
		extent = extent->next;
	if (!extent)
		return false;
	*slot = (struct journal_slot){extent->first, count};
	extent->first += count;
	extent->count -= count;
	if (extent->count == 0) {
		DL_DELETE(journal->free_extents, extent);
		free(extent);
	}
	journal->blocks_used += count;
	return true;
}

static void attach(struct journal *journal, uint8_t *image, size_t size,
                   const struct journal_identity *identity)
{
	struct layout layout = layout_of(size);

	assert(size >= JOURNAL_MIN_SIZE);
	*journal = (struct journal){
	    .image = image,
	    .size = size,
	    .identity = *identity,
	    .directory = image + layout.directory_at,
	    .blocks = image + layout.blocks_at,
	    .block_count = layout.block_count,
	    .blocks_used = layout.block_count,
	    .ring = image + layout.ring_at,
	    .ring_size = layout.ring_size,
	};
	pthread_mutex_init(&journal->lock, NULL);
}

static void write_header(const struct journal *journal)
{
	uint8_t header[AT_TAIL] = JOURNAL_MAGIC;

	store_int32(header + AT_FORMAT, JOURNAL_FORMAT);
	store_int32(header + AT_PREAMBLE_CRC, (int32_t)journal_crc(header, AT_PREAMBLE_CRC));
	store_int64(header + AT_SIZE, (int64_t)journal->size);
	store_int64(header + AT_SEED, (int64_t)journal->identity.seed);
	memcpy(header + AT_BOOT, journal->identity.boot, strlen(journal->identity.boot));
	memcpy(header + AT_CLUSTER, journal->identity.cluster, strlen(journal->identity.cluster));
	store_int32(header + AT_HEADER_CRC, (int32_t)journal_crc(header, AT_HEADER_CRC));
	memcpy(journal->image, header, sizeof(header));
}

void journal_create(struct journal *journal, uint8_t *image, size_t size,
                    const struct journal_identity *identity)
{
	attach(journal, image, size, identity);
	/* The header is erased first and written last, so a half-made journal reads as damaged. */
	memset(image, 0, HEADER_SIZE);
	pointer_store(image + AT_TAIL, 0);
	memset(journal->directory, 0, journal->block_count);
	pointer_store(image + AT_HEAD, 0);
	write_header(journal);
	free_blocks(journal, (struct journal_slot){0, (uint32_t)journal->block_count});
	/* Starting on the second lap leaves position 0 to mean "not in the ring". */
	journal->tail = journal->head = journal->ring_size;
}

void journal_resume(struct journal *journal, uint8_t *image, size_t size,
                    const struct journal_contents *contents)
{
	uint32_t next = 0;

	assert(contents->condition == JOURNAL_SOUND);
	attach(journal, image, size, &contents->identity);
	EACH(batch, contents->batches) {
		if (batch->slot.first > next)
			free_blocks(journal, (struct journal_slot){next, batch->slot.first - next});
		next = batch->slot.first + batch->slot.count;
	}
	if (next < journal->block_count)
		free_blocks(journal,
		            (struct journal_slot){next, (uint32_t)journal->block_count - next});
	journal->tail = journal->ring_size + load_uint32(image + AT_TAIL);
	journal->head = journal->ring_size + load_uint32(image + AT_HEAD);
	if (journal->head < journal->tail)
		journal->head += journal->ring_size;
}

void journal_close(struct journal *journal)
{
	struct extent *extent, *next;

	DL_FOREACH_SAFE(journal->free_extents, extent, next)
		free(extent);
	pthread_mutex_destroy(&journal->lock);
}

static void write_item(uint8_t *item, msec time, uint32_t acked_word, struct span first,
                       struct checksummed second)
{
	size_t len = first.len + second.bytes.len;

	store_int32(item + ITEM_LEN, (int32_t)len);
	store_int32(item + ITEM_ACKED, (int32_t)acked_word);
	store_int64(item + ITEM_TIME, time);
	memcpy(item + ITEM_BODY, first.data, first.len);

	uint32_t crc = item_crc(item, first.len);

	if (second.bytes.len > 0) {
		memcpy(item + ITEM_BODY + first.len, second.bytes.data, second.bytes.len);
		crc = crc32c_join(crc, second);
	}
	store_int32(item + ITEM_CRC, (int32_t)crc);
}

static void set_directory(struct journal *journal, uint32_t block, uint8_t value)
{
	atomic_store_explicit((_Atomic uint8_t *)&journal->directory[block], value,
	                      memory_order_release);
}

bool journal_can_fit(const struct journal *journal, size_t len)
{
	return batch_blocks(len) <= journal->block_count / 4;
}

/* Half of the area is for whoever comes first, and its last eighth for producers with no slot. */
static bool is_fair(const struct journal *journal, uint32_t count, size_t blocks_in_use)
{
	size_t used = journal->blocks_used + count, all = journal->block_count;

	return blocks_in_use == 0 || used <= all / 2 ||
	       (used <= all - all / 8 && blocks_in_use <= all / 16);
}

bool journal_put_batch(struct journal *journal, msec time, struct span first,
                       struct checksummed second, size_t blocks_in_use, struct journal_slot *slot)
{
	uint32_t count = batch_blocks(first.len + second.bytes.len);

	pthread_mutex_lock(&journal->lock);
	bool taken = is_fair(journal, count, blocks_in_use) && take_blocks(journal, count, slot);
	pthread_mutex_unlock(&journal->lock);
	if (!taken)
		return false;
	write_item(journal->blocks + slot->first * JOURNAL_BLOCK, time, 0, first, second);
	set_directory(journal, slot->first, BLOCK_STARTS_BATCH);
	return true;
}

void journal_free_slot(struct journal *journal, struct journal_slot slot)
{
	set_directory(journal, slot.first, 0);
	pthread_mutex_lock(&journal->lock);
	free_blocks(journal, slot);
	pthread_mutex_unlock(&journal->lock);
}

static size_t ring_offset(const struct journal *journal, uint64_t position)
{
	return position % journal->ring_size;
}

static void set_tail(struct journal *journal, uint64_t tail)
{
	assert(tail >= journal->tail && tail <= journal->head);
	journal->tail = tail;
	pointer_store(journal->image + AT_TAIL, ring_offset(journal, tail));
}

/* The ring never fills completely, so that equal pointers always mean an empty one. */
static void make_room(struct journal *journal, uint64_t new_head)
{
	uint64_t tail = journal->tail;

	while (new_head - tail >= journal->ring_size) {
		size_t offset = ring_offset(journal, tail);
		uint32_t len = load_uint32(journal->ring + offset + ITEM_LEN);

		tail += len == RING_WRAPS ? journal->ring_size - offset : ring_item_size(len);
		tail = MIN(tail, journal->head);
	}
	if (tail != journal->tail)
		set_tail(journal, tail);
}

static uint64_t append(struct journal *journal, msec time, struct span body, bool acked)
{
	size_t size = ring_item_size(body.len), offset = ring_offset(journal, journal->head);
	bool wraps = size > journal->ring_size - offset;
	uint64_t position = journal->head + (wraps ? journal->ring_size - offset : 0);

	if (size > journal->ring_size / 4) {
		set_tail(journal, journal->head);
		return 0;
	}
	make_room(journal, position + size);
	if (wraps)
		store_int32(journal->ring + offset + ITEM_LEN, RING_WRAPS);
	write_item(journal->ring + ring_offset(journal, position), time,
	           acked ? RING_ITEM_ACKED : RING_ITEM_UNACKED, body, (struct checksummed){0});
	journal->head = position + size;
	assert(journal->head - journal->tail < journal->ring_size);
	pointer_store(journal->image + AT_HEAD, ring_offset(journal, journal->head));
	return position;
}

uint64_t journal_append(struct journal *journal, msec time, struct span body, bool acked)
{
	pthread_mutex_lock(&journal->lock);
	uint64_t position = append(journal, time, body, acked);
	pthread_mutex_unlock(&journal->lock);
	return position;
}

void journal_set_acked(struct journal *journal, uint64_t position)
{
	uint8_t *acked_word = journal->ring + ring_offset(journal, position) + ITEM_ACKED;

	pthread_mutex_lock(&journal->lock);
	assert(position < journal->head);
	if (position >= journal->tail)
		atomic_store_explicit((_Atomic uint32_t *)acked_word, htobe32(RING_ITEM_ACKED),
		                      memory_order_release);
	pthread_mutex_unlock(&journal->lock);
}
