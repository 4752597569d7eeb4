#include "protocol/batch.h"

#include <sys/param.h>

#define MAGIC 2

/* Where the header keeps its fields. */
enum {
	AT_BASE_OFFSET = 0,
	AT_LENGTH = 8,
	AT_LEADER_EPOCH = 12,
	AT_MAGIC = 16,
	AT_CRC = 17,
	AT_ATTRIBUTES = 21,
	AT_LAST_OFFSET_DELTA = 23,
	AT_FIRST_TIMESTAMP = 27,
	AT_MAX_TIMESTAMP = 35,
	AT_PRODUCER_ID = 43,
	AT_EPOCH = 51,
	AT_SEQUENCE = 53,
	AT_COUNT = 57,
};

int records_magic(struct span records)
{
	return records.len > AT_MAGIC ? records.data[AT_MAGIC] : -1;
}

struct span records_next(struct cursor *in)
{
	const uint8_t *start = in->at;

	cursor_int64(in);
	cursor_nullable(in, cursor_int32(in));
	return in->error ? (struct span){0} : (struct span){start, (size_t)(in->at - start)};
}

/* Returns why the header is bad, or NULL. */
static const char *read_header(struct span bytes, struct batch *batch)
{
	struct cursor header = cursor_over(bytes);

	batch->bytes = bytes;
	batch->base_offset = cursor_int64(&header);
	cursor_take(&header, AT_LEADER_EPOCH - AT_LENGTH);
	batch->leader_epoch = cursor_int32(&header);
	if (cursor_int8(&header) != MAGIC)
		cursor_fail(&header, "a batch is not in format 2");
	batch->crc = (uint32_t)cursor_int32(&header);
	batch->attributes = cursor_int16(&header);
	batch->last_offset_delta = cursor_int32(&header);
	batch->first_timestamp = cursor_int64(&header);
	batch->max_timestamp = cursor_int64(&header);
	batch->seq.producer_id = cursor_int64(&header);
	batch->seq.epoch = cursor_int16(&header);
	batch->seq.sequence = cursor_int32(&header);
	batch->count = cursor_int32(&header);
	batch->body = cursor_rest(&header);
	return header.error;
}

bool batch_read(struct cursor *in, struct batch *batch)
{
	const char *error = read_header(records_next(in), batch);

	if (error)
		cursor_fail(in, error);
	return !in->error;
}

bool batch_read_start(struct span start, struct batch *batch)
{
	struct cursor in = cursor_over(start);
	struct span whole = records_next(&in);

	return !read_header(in.error ? start : whole, batch);
}

static uint32_t batch_crc(const uint8_t *bytes, size_t len)
{
	return crc32c_add(0, (struct span){bytes + AT_ATTRIBUTES, len - AT_ATTRIBUTES});
}

struct checksummed batch_checksummed(const struct batch *batch)
{
	return (struct checksummed){
	    {batch->bytes.data + AT_ATTRIBUTES, batch->bytes.len - AT_ATTRIBUTES}, batch->crc};
}

bool batch_crc_ok(const struct batch *batch)
{
	return batch->crc == batch_crc(batch->bytes.data, batch->bytes.len);
}

enum codec batch_codec(const struct batch *batch)
{
	return (enum codec)(batch->attributes & BATCH_CODEC_MASK);
}

int64_t batch_end_offset(const struct batch *batch)
{
	return wrapping_add(batch->base_offset, (int64_t)batch->last_offset_delta + 1);
}

int64_t records_end_offset(struct span records)
{
	struct cursor in = cursor_over(records);
	int64_t end = -1;
	struct batch batch;

	for (struct span bytes = records_next(&in); bytes.data; bytes = records_next(&in)) {
		struct cursor one = cursor_over(bytes);

		if (!batch_read(&one, &batch))
			return INT64_MAX;
		if (!(batch.attributes & BATCH_CONTROL))
			end = batch_end_offset(&batch);
	}
	return end;
}

static void store_producer_seq(uint8_t *bytes, struct producer_seq seq)
{
	store_int64(bytes + AT_PRODUCER_ID, seq.producer_id);
	store_int16(bytes + AT_EPOCH, seq.epoch);
	store_int32(bytes + AT_SEQUENCE, seq.sequence);
}

void batch_set_producer_seq(uint8_t *bytes, size_t len, struct producer_seq seq)
{
	uint8_t old[AT_COUNT - AT_PRODUCER_ID];
	struct span before = {memcpy(old, bytes + AT_PRODUCER_ID, sizeof(old)), sizeof(old)};
	struct span after = {bytes + AT_PRODUCER_ID, sizeof(old)};
	struct cursor at_crc = cursor_over((struct span){bytes + AT_CRC, sizeof(int32_t)});
	uint32_t crc = (uint32_t)cursor_int32(&at_crc);

	store_producer_seq(bytes, seq);
	crc = len <= CRC32C_PASS_MAX ? batch_crc(bytes, len)
	                             : crc32c_replace(crc, before, after, len - AT_COUNT);
	store_int32(bytes + AT_CRC, (int32_t)crc);
}

int32_t sequence_after(int32_t sequence, int32_t count)
{
	return (int32_t)(((uint32_t)sequence + (uint32_t)count) & INT32_MAX);
}

enum inflated batch_reader_open(struct batch_reader *reader, const struct batch *batch,
                                size_t limit)
{
	*reader = (struct batch_reader){
	    .batch = *batch, .in = cursor_over(batch->body), .left = batch->count};
	if (batch_codec(batch) == CODEC_NONE)
		return INFLATED;

	enum inflated result =
	    codec_inflate(batch_codec(batch), batch->body, limit, &reader->inflated);
	reader->in = cursor_over(sink_span(&reader->inflated));
	return result;
}

static void skip_headers(struct cursor *in)
{
	int64_t count = cursor_varint(in);

	if (count < 0)
		cursor_fail(in, "a record has a negative number of headers");
	for (; count > 0 && !in->error; count--) {
		if (!cursor_nullable(in, cursor_varint(in)).data)
			cursor_fail(in, "a header has no name");
		cursor_nullable(in, cursor_varint(in));
	}
}

static void read_record(struct cursor *in, const struct batch *batch, struct record *record)
{
	int64_t len = cursor_varint(in);
	const uint8_t *start = in->at;

	cursor_take(in, 1); /* attributes, of which none is defined */
	record->timestamp = wrapping_add(batch->first_timestamp, cursor_varint(in));
	record->offset = wrapping_add(batch->base_offset, cursor_varint(in));
	record->content.data = in->at;
	record->key = cursor_nullable(in, cursor_varint(in));
	record->value = cursor_nullable(in, cursor_varint(in));
	record->headers.data = in->at;
	skip_headers(in);
	record->headers.len = (size_t)(in->at - record->headers.data);
	record->content.len = (size_t)(in->at - record->content.data);
	if (in->at - start != len)
		cursor_fail(in, "a record's length does not match its fields");
	record->append_time = batch->attributes & BATCH_LOG_APPEND_TIME;
	if (record->append_time)
		record->timestamp = batch->max_timestamp;
}

/* This is the proxy's innermost loop, in which a local cursor is much the faster. */
__attribute__((flatten)) bool batch_reader_next(struct batch_reader *reader, struct record *record)
{
	struct cursor in = reader->in;

	if (reader->left <= 0) {
		if (cursor_left(&in) > 0)
			cursor_fail(&reader->in, "a batch holds more than its count of records");
		return false;
	}
	reader->left--;
	read_record(&in, &reader->batch, record);
	reader->in.at = in.at;
	reader->in.error = in.error;
	return !in.error;
}

void batch_reader_close(struct batch_reader *reader)
{
	sink_free(&reader->inflated);
}

bool record_header(const struct record *record, struct span name, struct span *value)
{
	struct cursor in = cursor_over(record->headers);
	bool found = false;

	for (int64_t left = cursor_varint(&in); left > 0; left--) {
		bool is_it = span_equal(cursor_nullable(&in, cursor_varint(&in)), name);
		struct span its_value = cursor_nullable(&in, cursor_varint(&in));

		if (is_it)
			*value = its_value;
		found |= is_it;
	}
	return found;
}

static void leave_room_for_header(struct sink *out)
{
	if (sink_room(out, BATCH_HEADER_SIZE))
		out->len += BATCH_HEADER_SIZE;
}

static void begin_record(struct batch_builder *builder, int64_t timestamp, size_t content_len)
{
	struct sink *out = &builder->out;

	if (builder->count == 0) {
		leave_room_for_header(out);
		builder->first_timestamp = builder->max_timestamp = timestamp;
	}
	if (timestamp > builder->max_timestamp)
		builder->max_timestamp = timestamp;

	int64_t delta = wrapping_subtract(timestamp, builder->first_timestamp);
	sink_varint(out,
	            (int64_t)(1 + varint_size(delta) + varint_size(builder->count) + content_len));
	sink_int8(out, 0);
	sink_varint(out, delta);
	sink_varint(out, builder->count++);
}

void batch_builder_add(struct batch_builder *builder, int64_t timestamp, struct span content)
{
	begin_record(builder, timestamp, content.len);
	sink_put(&builder->out, content.data, content.len);
}

static size_t field_size(struct span bytes)
{
	return varint_size(span_length(bytes)) + bytes.len;
}

static void put_field(struct sink *out, struct span bytes)
{
	sink_varint(out, span_length(bytes));
	sink_put(out, bytes.data, bytes.len);
}

void batch_builder_add_headed(struct batch_builder *builder, const struct record *record,
                              struct span name, struct span value)
{
	struct cursor headers = cursor_over(record->headers);
	int64_t count = cursor_varint(&headers) + 1;
	size_t kept = record->content.len - record->headers.len;
	struct sink *out = &builder->out;

	begin_record(builder, record->timestamp,
	             kept + varint_size(count) + cursor_left(&headers) + field_size(name) +
	                 field_size(value));
	sink_put(out, record->content.data, kept);
	sink_varint(out, count);
	sink_put(out, headers.at, cursor_left(&headers));
	put_field(out, name);
	put_field(out, value);
}

void batch_builder_add_plain(struct batch_builder *builder, int64_t timestamp, struct span key,
                             struct span value)
{
	begin_record(builder, timestamp, field_size(key) + field_size(value) + 1);
	put_field(&builder->out, key);
	put_field(&builder->out, value);
	sink_varint(&builder->out, 0);
}

struct batch_reader batch_builder_reader(const struct batch_builder *builder)
{
	struct batch_reader reader = {.batch.first_timestamp = builder->first_timestamp,
	                              .in = cursor_over(sink_span(&builder->out)),
	                              .left = builder->count};

	cursor_take(&reader.in, BATCH_HEADER_SIZE);
	return reader;
}

static struct sink compress_body(struct sink *plain, enum codec codec)
{
	struct sink out = {0};

	leave_room_for_header(&out);
	codec_deflate(
	    codec, (struct span){plain->data + BATCH_HEADER_SIZE, plain->len - BATCH_HEADER_SIZE},
	    &out);
	sink_free(plain);
	return out;
}

static void write_header(uint8_t *bytes, size_t len, const struct batch *batch)
{
	store_int64(bytes + AT_BASE_OFFSET, batch->base_offset);
	store_int32(bytes + AT_LENGTH, (int32_t)(len - AT_LEADER_EPOCH));
	store_int32(bytes + AT_LEADER_EPOCH, -1);
	bytes[AT_MAGIC] = MAGIC;
	store_int16(bytes + AT_ATTRIBUTES, batch->attributes);
	store_int32(bytes + AT_LAST_OFFSET_DELTA, batch->last_offset_delta);
	store_int64(bytes + AT_FIRST_TIMESTAMP, batch->first_timestamp);
	store_int64(bytes + AT_MAX_TIMESTAMP, batch->max_timestamp);
	store_int32(bytes + AT_COUNT, batch->count);
	store_producer_seq(bytes, NO_PRODUCER_SEQ);
	store_int32(bytes + AT_CRC, (int32_t)batch_crc(bytes, len));
}

struct sink batch_builder_finish(struct batch_builder *builder, enum codec codec)
{
	struct batch header = {.attributes = (int16_t)codec,
	                       .last_offset_delta = builder->count - 1,
	                       .first_timestamp = builder->first_timestamp,
	                       .max_timestamp = builder->max_timestamp,
	                       .count = builder->count};
	struct sink out = builder->out;

	out.failed |= builder->count == 0;
	if (codec != CODEC_NONE && !out.failed)
		out = compress_body(&out, codec);
	if (!out.failed)
		write_header(out.data, out.len, &header);
	*builder = (struct batch_builder){0};
	return out;
}

void batch_write_remainder(const struct batch *batch, struct span records, int32_t count,
                           struct sink *out)
{
	size_t start = out->len;
	enum codec codec = count > 0 ? batch_codec(batch) : CODEC_NONE;

	sink_put(out, batch->bytes.data, BATCH_HEADER_SIZE);
	if (codec == CODEC_NONE)
		sink_put(out, records.data, records.len);
	else
		codec_deflate(codec, records, out);
	if (out->failed)
		return;

	uint8_t *bytes = out->data + start;
	store_int32(bytes + AT_LENGTH, (int32_t)(out->len - start - AT_LEADER_EPOCH));
	store_int16(bytes + AT_ATTRIBUTES,
	            (int16_t)((batch->attributes & ~BATCH_CODEC_MASK) | (int)codec));
	store_int32(bytes + AT_COUNT, count);
	store_int32(bytes + AT_CRC, (int32_t)batch_crc(bytes, out->len - start));
}

void batch_write_empty(int64_t offset, int64_t end, struct sink *out)
{
	struct batch header = {.base_offset = offset,
	                       .last_offset_delta =
	                           (int32_t)MIN((uint64_t)end - (uint64_t)offset - 1, INT32_MAX),
	                       .first_timestamp = NO_TIMESTAMP,
	                       .max_timestamp = NO_TIMESTAMP};
	uint8_t bytes[BATCH_HEADER_SIZE];

	write_header(bytes, sizeof(bytes), &header);
	sink_put(out, bytes, sizeof(bytes));
}
