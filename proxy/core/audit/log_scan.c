#include "proxy/core/audit/log_scan.h"

#include "protocol/message_set.h"
#include "proxy/core/fetch/record_filter.h"

#define TOO_LARGE "it is too large for --memory once decompressed"

struct walk {
	struct log_scan *scan;
	struct cursor rest; /* of the answer */
};

/* Offsets that the log passes over were removed by compaction. */
static void skip_gap(struct log_scan *scan, int64_t until)
{
	until = MIN(until, scan->end);
	if (until <= scan->offset)
		return;
	scan->judge->findings.compacted += until - scan->offset;
	scan->offset = until;
}

/* Returns how many offsets that were. */
static int64_t skip_unread(struct log_scan *scan, int64_t until)
{
	int64_t from = scan->offset;

	scan->offset = MAX(from, MIN(until, scan->end));
	return scan->offset - from;
}

static void complain(struct log_scan *scan, const char *complaint, int64_t until)
{
	scan->complaint = complaint;
	scan->complaint_offset = scan->offset;
	skip_unread(scan, until);
}

/* Moves past the record. False if it lies outside of what is to be read. */
static bool admit(struct log_scan *scan, const struct record *record)
{
	if (record->offset < scan->offset || record->offset >= scan->end)
		return false;
	skip_gap(scan, record->offset);
	scan->offset++;
	return true;
}

static void take_records(struct log_scan *scan, struct batch_reader *reader)
{
	struct record records[JUDGE_AT_ONCE];
	int count;

	do {
		for (count = 0;
		     count < JUDGE_AT_ONCE && batch_reader_next(reader, &records[count]);)
			count += admit(scan, &records[count]);
		judge_records(scan->judge, records, count);
	} while (count == JUDGE_AT_ONCE);
}

/* Returns what is wrong with the batch, or NULL. */
static const char *read_batch(struct log_scan *scan, const struct batch *batch)
{
	struct batch_reader reader;

	if (!batch_crc_ok(batch))
		return "its CRC is wrong";

	enum inflated result = batch_reader_open(&reader, batch, scan->inflate_limit);
	judge_begin_batch(scan->judge, &scan->partition, batch->seq.producer_id);
	if (result == INFLATED)
		take_records(scan, &reader);
	batch_reader_close(&reader);
	if (result == INFLATED)
		return reader.in.error;
	return result == INFLATE_TOO_LARGE ? TOO_LARGE : "it cannot be decompressed";
}

static void take_batch(void *visitor, const struct batch *batch, bool is_hidden)
{
	struct walk *walk = visitor;
	struct log_scan *scan = walk->scan;
	int64_t end = batch_end_offset(batch);
	const char *complaint;

	walk->rest.at = batch->bytes.data + batch->bytes.len;
	skip_gap(scan, batch->base_offset);
	if (scan->offset >= scan->end)
		return;
	if (batch->attributes & BATCH_CONTROL)
		skip_unread(scan, end);
	else if (is_hidden && batch->count > 0)
		scan->judge->findings.aborted += skip_unread(scan, end);
	else if (!is_hidden && (complaint = read_batch(scan, batch)))
		complain(scan, complaint, end);
	skip_gap(scan, end);
}

/* A message has the offset of its last record. A batch with a broken header fails here too. */
static void take_message(struct log_scan *scan, struct span message)
{
	struct cursor header = cursor_over(message);
	int64_t end = wrapping_add(cursor_int64(&header), 1);
	struct set_reader reader;
	struct record record;

	judge_begin_batch(scan->judge, &scan->partition, NO_PRODUCER_ID);
	set_reader_open(&reader, message, scan->inflate_limit);
	while (set_reader_next(&reader, &record)) {
		if (admit(scan, &record))
			judge_records(scan->judge, &record, 1);
	}
	set_reader_close(&reader);
	if (reader.in.error)
		complain(scan, reader.too_large ? TOO_LARGE : reader.in.error, end);
	skip_gap(scan, end);
}

void log_scan_take(struct log_scan *scan, const struct fetched_partition *fetched)
{
	struct walk walk = {scan, cursor_over(fetched->records)};
	struct fetched_partition rest = *fetched;

	while (scan->offset < scan->end) {
		rest.records = (struct span){walk.rest.at, cursor_left(&walk.rest)};
		if (records_magic(rest.records) >= FORMAT_BATCHES)
			record_filter_visit_batches(&rest, take_batch, &walk);

		struct span message = records_next(&walk.rest);
		if (!message.data)
			return;
		take_message(scan, message);
	}
}
