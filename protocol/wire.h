/* Kafka's primitive types: a cursor that reads them and a sink that writes them. */
#ifndef PROTOCOL_WIRE_H
#define PROTOCOL_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* For terms that a peer has chosen, whose sum must be free to wrap. */
static inline int64_t wrapping_add(int64_t a, int64_t b)
{
	return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline int64_t wrapping_subtract(int64_t a, int64_t b)
{
	return (int64_t)((uint64_t)a - (uint64_t)b);
}

/* Borrowed bytes. Kafka's null has no data; an empty value has data and no length. */
struct span {
	const uint8_t *data;
	size_t len;
};

/* As the wire has it: -1 for null. */
static inline int32_t span_length(struct span span)
{
	return span.data ? (int32_t)span.len : -1;
}

struct span span_of(const char *text);
bool span_equal(struct span a, struct span b);
/* Without the white space at its ends. */
struct span span_trim(struct span text);

/*
 * The first error sticks: reads after it give zeros and leave `at` where it happened, so a caller
 * checks once, at the end.
 */
struct cursor {
	const uint8_t *start, *at, *end;
	const char *error;
};

static inline struct cursor cursor_over(struct span bytes)
{
	const uint8_t *start = bytes.data ? bytes.data : (const uint8_t *)"";

	return (struct cursor){.start = start, .at = start, .end = start + bytes.len};
}

static inline void cursor_fail(struct cursor *in, const char *why)
{
	if (!in->error)
		in->error = why;
}

static inline size_t cursor_left(const struct cursor *in)
{
	return in->error ? 0 : (size_t)(in->end - in->at);
}

static inline struct span cursor_take(struct cursor *in, size_t len)
{
	if (in->error || len > (size_t)(in->end - in->at)) {
		cursor_fail(in, "the data ends too early");
		return (struct span){0};
	}
	in->at += len;
	return (struct span){in->at - len, len};
}

uint64_t cursor_long_uvarint(struct cursor *in);

/* Records are mostly varints of one or two bytes, which are worth keeping inline. */
static inline uint64_t cursor_uvarint(struct cursor *in)
{
	const uint8_t *at = in->at;

	if (cursor_left(in) >= 1 && at[0] < 0x80)
		return *in->at++;
	if (cursor_left(in) >= 2 && at[1] < 0x80) {
		in->at += 2;
		return (uint64_t)(at[0] & 0x7f) | (uint64_t)at[1] << 7;
	}

	/* A copy, so that the caller's cursor can stay in registers. */
	struct cursor rest = *in;
	uint64_t value = cursor_long_uvarint(&rest);
	*in = rest;
	return value;
}

static inline int64_t cursor_varint(struct cursor *in)
{
	uint64_t zigzag = cursor_uvarint(in);

	return (int64_t)(zigzag >> 1) ^ -(int64_t)(zigzag & 1);
}

/* Takes `len` bytes, or null for a length of -1. */
static inline struct span cursor_nullable(struct cursor *in, int64_t len)
{
	if (len < -1)
		cursor_fail(in, "a length is negative");
	return len < 0 ? (struct span){0} : cursor_take(in, (size_t)len);
}

static inline void cursor_copy(struct cursor *in, void *to, size_t len)
{
	struct span bytes = cursor_take(in, len);

	if (bytes.data)
		memcpy(to, bytes.data, len);
}

static inline int8_t cursor_int8(struct cursor *in)
{
	int8_t value = 0;

	cursor_copy(in, &value, sizeof(value));
	return value;
}

static inline int16_t cursor_int16(struct cursor *in)
{
	uint16_t value = 0;

	cursor_copy(in, &value, sizeof(value));
	return (int16_t)be16toh(value);
}

static inline int32_t cursor_int32(struct cursor *in)
{
	uint32_t value = 0;

	cursor_copy(in, &value, sizeof(value));
	return (int32_t)be32toh(value);
}

static inline int64_t cursor_int64(struct cursor *in)
{
	uint64_t value = 0;

	cursor_copy(in, &value, sizeof(value));
	return (int64_t)be64toh(value);
}

struct span cursor_rest(struct cursor *in);
/* Takes the bytes up to `end` or, without one, the rest. It steps over `end`. */
struct span cursor_until(struct cursor *in, uint8_t end);

/* Skips the tagged fields that end every structure of a flexible version. */
void cursor_skip_tags(struct cursor *in);

/*
 * A growing output buffer, empty when zeroed. Its owner calls sink_free() or takes `data` over.
 * A failed allocation sticks in `failed`, and later writes do nothing.
 */
struct sink {
	uint8_t *data;
	size_t len, capacity;
	bool failed;
};

uint8_t *sink_grow(struct sink *out, size_t len);

/* Returns room for `len` more bytes, or NULL. The caller adds what it used to out->len. */
static inline uint8_t *sink_room(struct sink *out, size_t len)
{
	if (out->failed || !out->data || len > out->capacity - out->len)
		return sink_grow(out, len);
	return out->data + out->len;
}

static inline void sink_put(struct sink *out, const void *data, size_t len)
{
	uint8_t *room = len ? sink_room(out, len) : NULL;

	if (room) {
		memcpy(room, data, len);
		out->len += len;
	}
}

static inline void sink_int8(struct sink *out, int8_t value)
{
	sink_put(out, &value, sizeof(value));
}

static inline void sink_int16(struct sink *out, int16_t value)
{
	uint16_t big = htobe16((uint16_t)value);

	sink_put(out, &big, sizeof(big));
}

static inline void sink_int32(struct sink *out, int32_t value)
{
	uint32_t big = htobe32((uint32_t)value);

	sink_put(out, &big, sizeof(big));
}

static inline void sink_int64(struct sink *out, int64_t value)
{
	uint64_t big = htobe64((uint64_t)value);

	sink_put(out, &big, sizeof(big));
}

void sink_uvarint(struct sink *out, uint64_t value);
void sink_varint(struct sink *out, int64_t value);
size_t varint_size(int64_t value);

/* Writes a placeholder for an int32 length; sink_close_length() sets it to what came after. */
size_t sink_open_length(struct sink *out);
void sink_close_length(struct sink *out, size_t position);

struct span sink_span(const struct sink *out);
void sink_free(struct sink *out);

/* Big-endian stores into bytes that exist already. */
static inline void store_int16(uint8_t *to, int16_t value)
{
	uint16_t big = htobe16((uint16_t)value);

	memcpy(to, &big, sizeof(big));
}

static inline void store_int32(uint8_t *to, int32_t value)
{
	uint32_t big = htobe32((uint32_t)value);

	memcpy(to, &big, sizeof(big));
}

static inline void store_int64(uint8_t *to, int64_t value)
{
	uint64_t big = htobe64((uint64_t)value);

	memcpy(to, &big, sizeof(big));
}

#endif
