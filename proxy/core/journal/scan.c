/* Reads a journal that may be damaged in any way. */
#include <stdlib.h>
#include <string.h>

#include "proxy/core/journal/layout.h"

struct scan {
	struct span image;
	struct layout layout;
	struct journal_contents *contents;
};

static bool damaged(struct scan *scan, const char *what, size_t at)
{
	if (scan->contents->condition != JOURNAL_DAMAGED)
		fail(&scan->contents->problem, "%s at byte %zu", what, at);
	scan->contents->condition = JOURNAL_DAMAGED;
	return false;
}

static int64_t load_int64(const uint8_t *at)
{
	struct cursor in = cursor_over((struct span){at, sizeof(int64_t)});

	return cursor_int64(&in);
}

static bool crc_matches(struct span image, size_t crc_at)
{
	return image.len >= crc_at + sizeof(uint32_t) &&
	       load_uint32(image.data + crc_at) == journal_crc(image.data, crc_at);
}

static bool read_header(struct scan *scan)
{
	struct journal_contents *contents = scan->contents;
	const uint8_t *image = scan->image.data;

	if (!crc_matches(scan->image, AT_PREAMBLE_CRC) ||
	    memcmp(image, JOURNAL_MAGIC, AT_FORMAT) != 0)
		return damaged(scan, "a broken header", 0);
	if (load_uint32(image + AT_FORMAT) != JOURNAL_FORMAT) {
		contents->condition = JOURNAL_TOO_NEW;
		return fail(&contents->problem, "format %u", load_uint32(image + AT_FORMAT));
	}
	if (scan->image.len < HEADER_SIZE || !crc_matches(scan->image, AT_HEADER_CRC))
		return damaged(scan, "a broken header", AT_SIZE);

	size_t size = (size_t)load_int64(image + AT_SIZE);
	if (size < JOURNAL_MIN_SIZE || size > UINT32_MAX)
		return damaged(scan, "a broken header", AT_SIZE);
	scan->layout = layout_of(size);
	contents->identified = true;
	contents->identity.seed = (uint64_t)load_int64(image + AT_SEED);
	memcpy(contents->identity.boot, image + AT_BOOT, JOURNAL_ID_SIZE - 1);
	memcpy(contents->identity.cluster, image + AT_CLUSTER, JOURNAL_ID_SIZE - 1);
	if (size != scan->image.len)
		damaged(scan, size > scan->image.len ? "it is cut short" : "it is too long",
		        MIN(size, scan->image.len));
	return true;
}

/* Checks the item at `at`, which must end before `end`. Its body is still in the image. */
static bool read_item(struct scan *scan, size_t at, size_t end, struct journal_item *item)
{
	const uint8_t *bytes = scan->image.data + MIN(at, scan->image.len);

	end = MIN(end, scan->image.len);
	if (at + ITEM_BODY > end || load_uint32(bytes + ITEM_LEN) > end - at - ITEM_BODY)
		return damaged(scan, "an entry with a wrong length", at);
	*item = (struct journal_item){.time = load_int64(bytes + ITEM_TIME),
	                              .body = {bytes + ITEM_BODY, load_uint32(bytes + ITEM_LEN)}};
	if (load_uint32(bytes + ITEM_CRC) != item_crc(bytes, item->body.len))
		return damaged(scan, "an entry with a wrong checksum", at);
	return item->time >= 0 || damaged(scan, "an entry with a negative time", at);
}

static void keep(struct journal_item **items, int32_t *count, struct journal_item item)
{
	if (powerof2(*count))
		*items = must(reallocarray(*items, (size_t)MAX(*count * 2, 1), sizeof(item)));
	item.body.data = (uint8_t *)xspandup(item.body);
	(*items)[(*count)++] = item;
}

static void read_batches(struct scan *scan)
{
	const struct layout *layout = &scan->layout;
	uint32_t first_free = 0;

	for (uint32_t block = 0;
	     block < layout->block_count && layout->directory_at + block < scan->image.len;
	     block++) {
		uint8_t state = scan->image.data[layout->directory_at + block];
		struct journal_item item;

		if (state != 0 && (state != BLOCK_STARTS_BATCH || block < first_free)) {
			damaged(scan, "a broken directory", layout->directory_at + block);
		} else if (state != 0 && read_item(scan, layout->blocks_at + block * JOURNAL_BLOCK,
		                                   layout->ring_at, &item)) {
			item.slot = (struct journal_slot){block, batch_blocks(item.body.len)};
			first_free = block + item.slot.count;
			keep(&scan->contents->batches.items, &scan->contents->batches.count, item);
		}
	}
}

/* Returns the item's size in the ring, or 0 if it cannot be read. */
static size_t read_ring_item(struct scan *scan, size_t offset, size_t left, msec ring_since)
{
	size_t at = scan->layout.ring_at + offset, to_end = scan->layout.ring_size - offset;
	struct journal_item item;

	if (to_end <= left && at + sizeof(uint32_t) <= scan->image.len &&
	    load_uint32(scan->image.data + at) == RING_WRAPS)
		return to_end;
	if (!read_item(scan, at, at + MIN(left, to_end), &item))
		return 0;

	uint32_t acked_word = load_uint32(scan->image.data + at + ITEM_ACKED);
	if (acked_word != RING_ITEM_ACKED && acked_word != RING_ITEM_UNACKED)
		damaged(scan, "a broken mark", at + ITEM_ACKED);
	item.acked = acked_word != RING_ITEM_UNACKED;
	if (item.time >= ring_since || scan->contents->ring_items.count > 0)
		keep(&scan->contents->ring_items.items, &scan->contents->ring_items.count, item);
	return ring_item_size(item.body.len);
}

static void read_ring(struct scan *scan, msec ring_since)
{
	size_t ring_size = scan->layout.ring_size, offset, head;

	if (!pointer_load(scan->image.data + AT_TAIL, ring_size, &offset) ||
	    !pointer_load(scan->image.data + AT_HEAD, ring_size, &head)) {
		damaged(scan, "a broken header", AT_TAIL);
		return;
	}
	while (offset != head) {
		size_t size = read_ring_item(
		    scan, offset, head + (head < offset ? ring_size : 0) - offset, ring_since);

		if (size == 0)
			return;
		offset = offset + size < ring_size ? offset + size : 0;
	}
}

void journal_scan(struct span image, const char *boot, msec ring_since,
                  struct journal_contents *contents)
{
	struct scan scan = {.image = image, .contents = contents};

	*contents = (struct journal_contents){.condition = JOURNAL_SOUND};
	if (!read_header(&scan))
		return;
	read_batches(&scan);
	read_ring(&scan, ring_since);
	if (strcmp(contents->identity.boot, boot) != 0)
		contents->condition = JOURNAL_REBOOTED;
}

void journal_contents_free(struct journal_contents *contents)
{
	EACH(item, contents->ring_items)
		free((void *)item->body.data);
	EACH(item, contents->batches)
		free((void *)item->body.data);
	free(contents->ring_items.items);
	free(contents->batches.items);
	*contents = (struct journal_contents){0};
}
