#include "tests/fuzz/samples.h"

#define BATCH_AT_LENGTH 8
#define BATCH_AT_CODEC 22
#define MESSAGE_AT_CODEC 17

struct sink sample_records(int8_t format)
{
	const struct record records[] = {
	    {.offset = 0, .timestamp = SOME_TIME, .key = LITERAL("key"), .value = LITERAL("value")},
	    {.offset = 1, .timestamp = SOME_TIME + 1, .value = LITERAL("")},
	    {.offset = 2, .timestamp = SOME_TIME + 2, .key = LITERAL("key")},
	};
	struct batch_builder builder = {0};
	struct sink set = {0};

	for (const struct record *record = records; record < records + COUNT_OF(records);
	     record++) {
		if (format < 2)
			message_write(format, record, &set);
		else
			batch_builder_add_plain(&builder, record->timestamp, record->key,
			                        record->value);
	}
	return format < 2 ? set : batch_builder_finish(&builder, CODEC_NONE);
}

static void pack_batch(struct span batch, enum codec codec, struct sink *out)
{
	struct cursor in = cursor_over(batch);
	struct span header = cursor_take(&in, BATCH_HEADER_SIZE);

	sink_put(out, header.data, header.len);
	codec_deflate(codec, cursor_rest(&in), out);
	sink_close_length(out, BATCH_AT_LENGTH);
	out->data[BATCH_AT_CODEC] =
	    (uint8_t)((out->data[BATCH_AT_CODEC] & ~BATCH_CODEC_MASK) | codec);
}

static void pack_set(struct span set, enum codec codec, struct sink *out)
{
	struct sink packed = {0};

	codec_deflate(codec, set, &packed);
	message_write((int8_t)records_magic(set),
	              &(struct record){
	                  .offset = 2,
	                  .timestamp = SOME_TIME,
	                  .value = sink_span(&packed),
	              },
	              out);
	out->data[MESSAGE_AT_CODEC] = (uint8_t)codec;
	sink_free(&packed);
}

struct sink pack_records(struct span records, enum codec codec)
{
	int format = records_magic(records);
	struct sink out = {0};

	if (codec != CODEC_NONE && format == 2 && records.len >= BATCH_HEADER_SIZE)
		pack_batch(records, codec, &out);
	else if (codec != CODEC_NONE && (format == 0 || format == 1))
		pack_set(records, codec, &out);
	else
		sink_put(&out, records.data, records.len);
	return out;
}

bool each_record(struct span records, void (*visit)(void *context, const struct record *record),
                 void *context)
{
	struct cursor in = cursor_over(records);
	struct batch_reader batch_reader;
	struct set_reader set_reader;
	struct record record;
	struct batch batch;

	if (records_magic(records) < 2) {
		set_reader_open(&set_reader, records, INFLATE_LIMIT);
		while (set_reader_next(&set_reader, &record))
			visit(context, &record);
		set_reader_close(&set_reader);
		return !set_reader.in.error;
	}
	if (!batch_read(&in, &batch) || !batch_crc_ok(&batch))
		return false;

	bool opened = batch_reader_open(&batch_reader, &batch, INFLATE_LIMIT) == INFLATED;
	while (opened && batch_reader_next(&batch_reader, &record))
		visit(context, &record);
	batch_reader_close(&batch_reader);
	return opened && !batch_reader.in.error;
}
