#include "protocol/wire.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define VARINT_MAX_SIZE 10

struct span span_of(const char *text)
{
	return (struct span){(const uint8_t *)text, text ? strlen(text) : 0};
}

struct span span_trim(struct span text)
{
	for (; text.len > 0 && isspace(text.data[0]); text.len--)
		text.data++;
	while (text.len > 0 && isspace(text.data[text.len - 1]))
		text.len--;
	return text;
}

bool span_equal(struct span a, struct span b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

uint64_t cursor_long_uvarint(struct cursor *in)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 7 * VARINT_MAX_SIZE; shift += 7) {
		struct span byte = cursor_take(in, 1);

		if (!byte.data)
			return 0;
		value |= (uint64_t)(*byte.data & 0x7f) << shift;
		if (*byte.data < 0x80)
			return value;
	}
	cursor_fail(in, "a varint is too long");
	return 0;
}

struct span cursor_rest(struct cursor *in)
{
	return cursor_take(in, cursor_left(in));
}

struct span cursor_until(struct cursor *in, uint8_t end)
{
	const uint8_t *found = memchr(in->at, end, cursor_left(in));
	struct span bytes = cursor_take(in, found ? (size_t)(found - in->at) : cursor_left(in));

	cursor_take(in, found ? 1 : 0);
	return bytes;
}

void cursor_skip_tags(struct cursor *in)
{
	for (uint64_t left = cursor_uvarint(in); left > 0 && !in->error; left--) {
		cursor_uvarint(in);
		cursor_take(in, cursor_uvarint(in));
	}
}

uint8_t *sink_grow(struct sink *out, size_t len)
{
	if (out->failed)
		return NULL;

	size_t capacity = out->capacity ? out->capacity * 2 : 128;
	if (capacity < out->len + len)
		capacity = out->len + len;
	uint8_t *data = realloc(out->data, capacity);
	if (!data) {
		out->failed = true;
		return NULL;
	}
	out->data = data;
	out->capacity = capacity;
	return data + out->len;
}

void sink_uvarint(struct sink *out, uint64_t value)
{
	uint8_t *at = sink_room(out, VARINT_MAX_SIZE);

	if (!at)
		return;
	for (; value >= 0x80; value >>= 7)
		*at++ = (uint8_t)(value | 0x80);
	*at++ = (uint8_t)value;
	out->len = (size_t)(at - out->data);
}

static uint64_t zigzag(int64_t value)
{
	return ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0);
}

void sink_varint(struct sink *out, int64_t value)
{
	sink_uvarint(out, zigzag(value));
}

size_t varint_size(int64_t value)
{
	size_t size = 1;

	for (uint64_t rest = zigzag(value); rest >= 0x80; rest >>= 7)
		size++;
	return size;
}

size_t sink_open_length(struct sink *out)
{
	size_t position = out->len;

	sink_int32(out, 0);
	return position;
}

void sink_close_length(struct sink *out, size_t position)
{
	if (!out->failed)
		store_int32(out->data + position, (int32_t)(out->len - position - sizeof(int32_t)));
}

struct span sink_span(const struct sink *out)
{
	return (struct span){out->data ? out->data : (const uint8_t *)"", out->len};
}

void sink_free(struct sink *out)
{
	free(out->data);
	*out = (struct sink){0};
}
