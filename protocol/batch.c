#include "protocol/batch.h"

#include <isa-l/crc.h>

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

bool batch_read(struct cursor *in, struct batch *batch)
{
	const uint8_t *start = in->at;

	batch->base_offset = cursor_int64(in);
	struct cursor header = cursor_over(cursor_nullable(in, cursor_int32(in)));
	batch->bytes = (struct span){start, (size_t)(in->at - start)};
	cursor_int32(&header); /* the leader epoch */
	if (cursor_int8(&header) != MAGIC)
		cursor_fail(&header, "a batch is not in format 2");
	batch->crc = (uint32_t)cursor_int32(&header);
	batch->attributes = cursor_int16(&header);
	batch->last_offset_delta = cursor_int32(&header);
	batch->first_timestamp = cursor_int64(&header);
	batch->max_timestamp = cursor_int64(&header);
	batch->stamp.producer_id = cursor_int64(&header);
	batch->stamp.epoch = cursor_int16(&header);
	batch->stamp.sequence = cursor_int32(&header);
	batch->count = cursor_int32(&header);
	batch->body = cursor_rest(&header);
	if (header.error)
		cursor_fail(in, header.error);
	return !in->error;
}

static uint32_t batch_crc(const uint8_t *bytes, size_t len)
{
	return ~crc32_iscsi((uint8_t *)bytes + AT_ATTRIBUTES, (int)(len - AT_ATTRIBUTES),
	                    UINT32_MAX);
}

bool batch_crc_ok(const struct batch *batch)
{
	return batch->crc == batch_crc(batch->bytes.data, batch->bytes.len);
}

enum codec batch_codec(const struct batch *batch)
{
	return (enum codec)(batch->attributes & BATCH_CODEC_MASK);
}

void batch_stamp(uint8_t *bytes, size_t len, struct stamp stamp)
{
	store_int64(bytes + AT_PRODUCER_ID, stamp.producer_id);
	store_int16(bytes + AT_EPOCH, stamp.epoch);
	store_int32(bytes + AT_SEQUENCE, stamp.sequence);
	store_int32(bytes + AT_CRC, (int32_t)batch_crc(bytes, len));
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

/* A peer chooses both terms, so their sum must be free to wrap. */
static int64_t wrapping_add(int64_t a, int64_t b)
{
	return (int64_t)((uint64_t)a + (uint64_t)b);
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

bool batch_reader_next(struct batch_reader *reader, struct record *record)
{
	const struct batch *batch = &reader->batch;
	struct cursor *in = &reader->in;

	if (reader->left <= 0) {
		if (cursor_left(in) > 0)
			cursor_fail(in, "a batch holds more than its count of records");
		return false;
	}
	reader->left--;

	int64_t len = cursor_varint(in);
	const uint8_t *start = in->at;
	cursor_take(in, 1); /* attributes, of which none is defined */
	record->timestamp = wrapping_add(batch->first_timestamp, cursor_varint(in));
	record->offset = wrapping_add(batch->base_offset, cursor_varint(in));
	record->content.data = in->at;
	record->key = cursor_nullable(in, cursor_varint(in));
	record->value = cursor_nullable(in, cursor_varint(in));
	skip_headers(in);
	record->content.len = (size_t)(in->at - record->content.data);
	if (in->at - start != len)
		cursor_fail(in, "a record's length does not match its fields");
	if (batch->attributes & BATCH_LOG_APPEND_TIME)
		record->timestamp = batch->max_timestamp;
	return !in->error;
}

void batch_reader_close(struct batch_reader *reader)
{
	sink_free(&reader->inflated);
}

static void leave_room_for_header(struct sink *out)
{
	if (sink_room(out, BATCH_HEADER_SIZE))
		out->len += BATCH_HEADER_SIZE;
}

void batch_builder_add(struct batch_builder *builder, int64_t timestamp, struct span content)
{
	struct sink *out = &builder->out;

	if (builder->count == 0) {
		leave_room_for_header(out);
		builder->first_timestamp = builder->max_timestamp = timestamp;
	}
	if (timestamp > builder->max_timestamp)
		builder->max_timestamp = timestamp;

	int64_t delta = (int64_t)((uint64_t)timestamp - (uint64_t)builder->first_timestamp);
	sink_varint(out,
	            (int64_t)(1 + varint_size(delta) + varint_size(builder->count) + content.len));
	sink_int8(out, 0);
	sink_varint(out, delta);
	sink_varint(out, builder->count++);
	sink_put(out, content.data, content.len);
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

struct sink batch_builder_finish(struct batch_builder *builder, enum codec codec)
{
	struct sink out = builder->out;

	out.failed |= builder->count == 0;
	if (codec != CODEC_NONE && !out.failed)
		out = compress_body(&out, codec);
	if (!out.failed) {
		store_int64(out.data + AT_BASE_OFFSET, 0);
		sink_close_length(&out, AT_LENGTH);
		store_int32(out.data + AT_LEADER_EPOCH, -1);
		out.data[AT_MAGIC] = MAGIC;
		store_int16(out.data + AT_ATTRIBUTES, (int16_t)codec);
		store_int32(out.data + AT_LAST_OFFSET_DELTA, builder->count - 1);
		store_int64(out.data + AT_FIRST_TIMESTAMP, builder->first_timestamp);
		store_int64(out.data + AT_MAX_TIMESTAMP, builder->max_timestamp);
		store_int32(out.data + AT_COUNT, builder->count);
		batch_stamp(out.data, out.len, NO_STAMP);
	}
	*builder = (struct batch_builder){0};
	return out;
}

static void write_nullable(struct span bytes, struct sink *out)
{
	sink_varint(out, bytes.data ? (int64_t)bytes.len : -1);
	sink_put(out, bytes.data, bytes.len);
}

void record_content_write(struct span key, struct span value, struct sink *out)
{
	write_nullable(key, out);
	write_nullable(value, out);
	sink_varint(out, 0);
}
