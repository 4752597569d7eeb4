#include "protocol/message_set.h"

#include <isa-l/crc.h>
#include <sys/param.h>

#define AT_LENGTH 8
#define AT_CRC 12
#define AT_MAGIC 16
/* Offset, length, CRC, magic, attributes, and the lengths of key and value. */
#define FORMAT_0_OVERHEAD 26

static int32_t message_crc(const uint8_t *bytes, size_t len)
{
	return (int32_t)crc32_gzip_refl(0, bytes, len);
}

static bool message_read(struct cursor *set, struct message *message)
{
	struct record *record = &message->record;

	*record = (struct record){.offset = cursor_int64(set), .timestamp = NO_TIMESTAMP};
	struct cursor in = cursor_over(cursor_nullable(set, cursor_int32(set)));
	int32_t crc = cursor_int32(&in);
	if (crc != message_crc(in.at, cursor_left(&in)))
		cursor_fail(&in, "a message's CRC is wrong");
	message->magic = cursor_int8(&in);
	if (message->magic != 0 && message->magic != 1)
		cursor_fail(&in, "a message is not in format 0 or 1");

	int8_t attributes = cursor_int8(&in);
	message->codec = (enum codec)(attributes & BATCH_CODEC_MASK);
	if (message->magic == 1) {
		record->timestamp = cursor_int64(&in);
		record->append_time = attributes & BATCH_LOG_APPEND_TIME;
	}
	record->key = cursor_nullable(&in, cursor_int32(&in));
	record->value = cursor_nullable(&in, cursor_int32(&in));
	if (cursor_left(&in) > 0)
		cursor_fail(&in, "a message's length does not match its fields");
	if (in.error)
		cursor_fail(set, in.error);
	return !set->error;
}

void set_reader_open(struct set_reader *reader, struct span set, size_t limit)
{
	*reader = (struct set_reader){
	    .in = cursor_over(set), .inner = cursor_over((struct span){0}), .limit = limit};
}

static int64_t last_offset_in(struct cursor set)
{
	int64_t offset = 0;

	while (cursor_left(&set) > 0) {
		offset = cursor_int64(&set);
		cursor_nullable(&set, cursor_int32(&set));
	}
	return offset;
}

static enum inflated inflate_wrapper(struct set_reader *reader)
{
	const struct message *wrapper = &reader->wrapper;
	size_t limit = reader->limit - reader->spent;

	reader->inflated.len = 0;
	if (wrapper->codec == CODEC_ZSTD || !wrapper->record.value.data)
		return INFLATE_CORRUPT;
	if (wrapper->codec == CODEC_LZ4)
		return codec_inflate_old_lz4(wrapper->record.value, wrapper->magic > 0, limit,
		                             &reader->inflated);
	return codec_inflate(wrapper->codec, wrapper->record.value, limit, &reader->inflated);
}

static void open_wrapper(struct set_reader *reader, const struct message *wrapper)
{
	reader->wrapper = *wrapper;
	reader->codec = wrapper->codec;

	enum inflated result = inflate_wrapper(reader);
	reader->spent += reader->inflated.len;
	reader->too_large = result == INFLATE_TOO_LARGE;
	if (result != INFLATED)
		cursor_fail(&reader->in, "a compressed message cannot be decompressed");
	if (reader->inflated.len == 0)
		cursor_fail(&reader->in, "a compressed message is empty");
	reader->inner = cursor_over(sink_span(&reader->inflated));
	/* In format 1 the inner offsets are relative, and the wrapper has that of the last. */
	reader->inner_base = wrapper->magic == 0 ? 0
	                                         : wrapping_subtract(wrapper->record.offset,
	                                                             last_offset_in(reader->inner));
}

static bool next_inner(struct set_reader *reader, struct record *record)
{
	const struct message *wrapper = &reader->wrapper;
	struct message message;

	if (!message_read(&reader->inner, &message))
		cursor_fail(&reader->in, reader->inner.error);
	if (message.codec != CODEC_NONE)
		cursor_fail(&reader->in, "a compressed message holds another");
	if (message.magic != wrapper->magic)
		cursor_fail(&reader->in, "a compressed message holds one of another format");
	*record = message.record;
	record->offset = wrapping_add(reader->inner_base, record->offset);
	record->append_time = wrapper->record.append_time;
	if (record->append_time)
		record->timestamp = wrapper->record.timestamp;
	return !reader->in.error;
}

bool set_reader_next(struct set_reader *reader, struct record *record)
{
	const uint8_t *start = reader->in.at;
	struct message message;

	if (cursor_left(&reader->inner) == 0) {
		if (cursor_left(&reader->in) == 0 || !message_read(&reader->in, &message))
			return false;
		reader->largest = MAX(reader->largest, (size_t)(reader->in.at - start));
		if (message.codec == CODEC_NONE) {
			*record = message.record;
			return true;
		}
		open_wrapper(reader, &message);
	}
	return !reader->in.error && next_inner(reader, record);
}

void set_reader_close(struct set_reader *reader)
{
	sink_free(&reader->inflated);
}

size_t message_size(int8_t magic, const struct record *record)
{
	return FORMAT_0_OVERHEAD + (magic == 1 ? sizeof(int64_t) : 0) + record->key.len +
	       record->value.len;
}

static uint8_t *store_bytes(uint8_t *to, struct span bytes)
{
	store_int32(to, span_length(bytes));
	if (bytes.data)
		memcpy(to + sizeof(int32_t), bytes.data, bytes.len);
	return to + sizeof(int32_t) + bytes.len;
}

static void write_with_codec(int8_t magic, enum codec codec, const struct record *record,
                             struct sink *out)
{
	size_t size = message_size(magic, record);
	uint8_t *bytes = sink_room(out, size);

	if (!bytes)
		return;
	uint8_t *at = bytes + AT_MAGIC;
	*at++ = (uint8_t)magic;
	*at++ = (uint8_t)(codec | (magic == 1 && record->append_time ? BATCH_LOG_APPEND_TIME : 0));
	if (magic == 1) {
		store_int64(at, record->timestamp);
		at += sizeof(int64_t);
	}
	store_bytes(store_bytes(at, record->key), record->value);
	store_int64(bytes, record->offset);
	store_int32(bytes + AT_LENGTH, (int32_t)(size - AT_CRC));
	store_int32(bytes + AT_CRC, message_crc(bytes + AT_MAGIC, size - AT_MAGIC));
	out->len += size;
}

void message_write(int8_t magic, const struct record *record, struct sink *out)
{
	write_with_codec(magic, CODEC_NONE, record, out);
}

void message_write_gzipped(int8_t magic, const struct record *record, struct sink *out)
{
	struct record inner = *record, wrapper = *record;
	struct sink plain = {0}, packed = {0};

	if (magic == 1) {
		inner.offset = 0;
		inner.append_time = false;
	}
	message_write(magic, &inner, &plain);
	codec_deflate(CODEC_GZIP, sink_span(&plain), &packed);
	wrapper.key = (struct span){0};
	wrapper.value = sink_span(&packed);
	write_with_codec(magic, CODEC_GZIP, &wrapper, out);
	out->failed |= plain.failed || packed.failed;
	sink_free(&plain);
	sink_free(&packed);
}
