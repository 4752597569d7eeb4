#include "proxy/core/fetch/repeat_filter.h"

/*
 * Records below the consumer's offset go too. A consumer that is left with only those would fetch
 * the batch for ever, while a batch without records is skipped for it.
 */
static int32_t select_records(struct repeat_filter *filter, struct batch_reader *reader,
                              int64_t log_start, struct sink *kept)
{
	struct record record;
	int32_t count = 0;

	for (const uint8_t *start = reader->in.at; batch_reader_next(reader, &record);
	     start = reader->in.at) {
		if (record.offset < filter->offset)
			continue;
		if (log_index_is_repeat(&filter->partition, &reader->batch, record.offset,
		                        log_start)) {
			filter->hidden++;
			continue;
		}
		sink_put(kept, start, (size_t)(reader->in.at - start));
		count++;
	}
	return count;
}

/* A batch that cannot be read is left for the consumer to judge. */
static void write_without_repeats(struct repeat_filter *filter, const struct batch *batch,
                                  int64_t log_start, struct sink *out)
{
	struct batch_reader reader = {0};
	struct sink kept = {0};
	bool is_open = batch_crc_ok(batch) &&
	               batch_reader_open(&reader, batch, filter->inflate_limit) == INFLATED;
	int64_t hidden_before = filter->hidden;
	int32_t count = is_open ? select_records(filter, &reader, log_start, &kept) : batch->count;

	if (reader.in.error || kept.failed || filter->hidden == hidden_before) {
		sink_put(out, batch->bytes.data, batch->bytes.len);
	} else {
		batch_write_remainder(batch, sink_span(&kept), count, out);
		filter->has_empty_batch |= count == 0;
	}
	batch_reader_close(&reader);
	sink_free(&kept);
}

bool repeat_filter_run(struct repeat_filter *filter, const struct fetched_partition *fetched,
                       struct sink *out)
{
	struct cursor in = cursor_over(fetched->records);
	const uint8_t *unwritten = in.at, *end = in.at;
	struct batch batch;

	for (struct span entry; (entry = records_next(&in)).data;) {
		struct cursor one = cursor_over(entry);

		end = entry.data + entry.len;
		if (!batch_read(&one, &batch) || !log_index_has_repeats(&filter->partition, &batch))
			continue;
		sink_put(out, unwritten, (size_t)(entry.data - unwritten));
		write_without_repeats(filter, &batch, fetched->log_start_offset, out);
		unwritten = end;
	}
	if (unwritten == fetched->records.data)
		return false;
	sink_put(out, unwritten, (size_t)(end - unwritten));
	return true;
}
