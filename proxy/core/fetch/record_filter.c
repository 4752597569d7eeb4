#include "proxy/core/fetch/record_filter.h"

#include <stdlib.h>
#include <sys/param.h>

#include "protocol/errors.h"
#include "protocol/message_set.h"
#include "proxy/base/util.h"

static int by_producer_and_offset(const void *a, const void *b)
{
	const struct aborted_transaction *left = a, *right = b;

	if (left->producer_id != right->producer_id)
		return left->producer_id < right->producer_id ? -1 : 1;
	return (left->first_offset > right->first_offset) -
	       (left->first_offset < right->first_offset);
}

/* A producer's transactions follow one another, so only the last that has begun can be open. */
static struct aborted_transaction *last_aborted(const struct fetched_partition *from,
                                                const struct batch *batch)
{
	struct aborted_transaction here = {
	    .producer_id = batch->seq.producer_id,
	    .first_offset = wrapping_add(batch->base_offset, batch->last_offset_delta),
	};
	struct aborted_transaction *items = from->aborted.items;
	int32_t low = 0, high = from->aborted.count;

	while (low < high) {
		int32_t middle = low + (high - low) / 2;

		if (by_producer_and_offset(&items[middle], &here) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low > 0 && items[low - 1].producer_id == here.producer_id ? &items[low - 1] : NULL;
}

static bool is_hidden(const struct fetched_partition *from, const struct batch *batch)
{
	struct aborted_transaction *aborted =
	    batch->attributes & BATCH_TRANSACTIONAL ? last_aborted(from, batch) : NULL;

	if (aborted && (batch->attributes & BATCH_CONTROL))
		aborted->ended = true;
	return batch->count == 0 || (batch->attributes & BATCH_CONTROL) ||
	       (aborted && !aborted->ended);
}

/* An old broker would have left the message compressed, and it may fit only that way. */
static void deliver_oversized(struct record_filter *filter, const struct record *record,
                              bool was_compressed, struct sink *out)
{
	size_t start = out->len;

	if (was_compressed && filter->oversize == OVERSIZE_IS_CUT)
		message_write_gzipped(filter->format, record, out);
	else
		message_write(filter->format, record, out);
	if (filter->oversize == OVERSIZE_IS_CUT)
		out->len = MIN(out->len, start + filter->room);
	filter->delivered = out->len - start;
}

static void deliver(struct record_filter *filter, const struct record *record, bool was_compressed,
                    struct sink *out)
{
	size_t size = message_size(filter->format, record);

	if (record->offset < filter->offset)
		return;
	if (filter->visit) {
		filter->visit(filter->visitor, record);
		return;
	}
	filter->full = size > filter->room - filter->delivered;
	if (!filter->full) {
		message_write(filter->format, record, out);
		filter->delivered += size;
	} else if (filter->delivered == 0 && filter->oversize != OVERSIZE_WAITS) {
		deliver_oversized(filter, record, was_compressed, out);
	}
}

static int16_t verdict(struct record_filter *filter, bool too_large, const char *complaint)
{
	if (!too_large && !complaint)
		return ERR_NONE;
	filter->complaint = too_large ? "it decompresses to more than batch.max.bytes" : complaint;
	return too_large ? ERR_MESSAGE_TOO_LARGE : ERR_CORRUPT_MESSAGE;
}

static int16_t convert_batch(struct record_filter *filter, const struct batch *batch,
                             struct sink *out)
{
	struct batch_reader reader;
	struct record record;

	if (!batch_crc_ok(batch))
		return verdict(filter, false, "its CRC is wrong");
	enum inflated result = batch_reader_open(&reader, batch, filter->inflate_limit);
	if (result != INFLATED)
		cursor_fail(&reader.in, "it cannot be decompressed");
	while (!filter->full && batch_reader_next(&reader, &record))
		deliver(filter, &record, batch_codec(batch) != CODEC_NONE, out);
	batch_reader_close(&reader);
	return verdict(filter, result == INFLATE_TOO_LARGE, reader.in.error);
}

/* Segments that were written in an old format stay in it. */
static int16_t convert_message(struct record_filter *filter, struct span message, struct sink *out)
{
	struct set_reader reader;
	struct record record;

	set_reader_open(&reader, message, filter->inflate_limit);
	while (!filter->full && set_reader_next(&reader, &record))
		deliver(filter, &record, reader.codec != CODEC_NONE, out);
	set_reader_close(&reader);
	return verdict(filter, reader.too_large, reader.in.error);
}

static int16_t take_entry(struct record_filter *filter, const struct fetched_partition *from,
                          struct span entry, struct sink *out)
{
	struct cursor in = cursor_over(entry);
	bool is_batch = records_magic(entry) >= FORMAT_BATCHES;
	int16_t error = ERR_NONE;
	struct batch batch;

	if (is_batch && !batch_read(&in, &batch))
		return verdict(filter, false, in.error);
	if (is_batch && is_hidden(from, &batch)) {
		/* Only the offset moves. */
	} else if (filter->format == FORMAT_BATCHES) {
		sink_put(out, entry.data, entry.len);
		filter->delivered += entry.len;
	} else if (is_batch) {
		error = convert_batch(filter, &batch, out);
	} else {
		error = convert_message(filter, entry, out);
	}
	if (is_batch && !error && !filter->full && filter->delivered == 0)
		filter->offset = MAX(filter->offset, batch_end_offset(&batch));
	return error;
}

int16_t record_filter_run(struct record_filter *filter, struct fetched_partition *from,
                          struct sink *out)
{
	struct cursor in = cursor_over(from->records);
	int16_t error = ERR_NONE;
	struct span entry;

	if (from->aborted.count > 0)
		qsort(from->aborted.items, (size_t)from->aborted.count,
		      sizeof(*from->aborted.items), by_producer_and_offset);
	while (!error && !filter->full && (entry = records_next(&in)).data)
		error = take_entry(filter, from, entry, out);
	return (int16_t)(filter->delivered > 0 ? ERR_NONE : error);
}

/* It sorts a copy of the aborted transactions, since clients rely on the broker's order. */
void record_filter_visit_batches(const struct fetched_partition *fetched,
                                 void (*visit)(void *visitor, const struct batch *batch,
                                               bool is_hidden),
                                 void *visitor)
{
	struct fetched_partition from = *fetched;
	struct cursor in = cursor_over(from.records);
	size_t count = (size_t)MAX(from.aborted.count, 0), size = sizeof(*from.aborted.items);
	struct batch batch;

	from.aborted.items = xcalloc(count + 1, size);
	if (count > 0)
		memcpy(from.aborted.items, fetched->aborted.items, count * size);
	qsort(from.aborted.items, count, size, by_producer_and_offset);
	for (struct span bytes = records_next(&in); bytes.data; bytes = records_next(&in)) {
		struct cursor one = cursor_over(bytes);

		if (!batch_read(&one, &batch))
			break;
		visit(visitor, &batch, is_hidden(&from, &batch));
	}
	free(from.aborted.items);
}
