#include "tests/unit/support.h"

#include <isa-l/crc.h>
#include <stdio.h>

#include "protocol/message_set.h"

void load_fixture(const char *path, uint8_t *image, size_t size)
{
	FILE *file = fopen(path, "rb");

	cr_assert_not_null(file);
	cr_assert_eq(fread(image, 1, size, file), size);
	fclose(file);
}

static bool next_word(const char **words, struct record *record)
{
	size_t len = strcspn(*words, " "), key_len = strcspn(*words, "= ");
	const uint8_t *word = (const uint8_t *)*words;

	record->key = key_len < len ? (struct span){word, key_len} : (struct span){0};
	record->value = key_len < len ? (struct span){word + key_len + 1, len - key_len - 1}
	                              : (struct span){word, len};
	*words += len + strspn(*words + len, " ");
	return len > 0;
}

static void add_with_id(struct batch_builder *builder, struct record record, struct span id)
{
	struct batch_builder plain = {0};

	batch_builder_add_plain(&plain, record.timestamp, record.key, record.value);

	struct batch_reader reader = batch_builder_reader(&plain);
	cr_assert(batch_reader_next(&reader, &record));
	batch_builder_add_headed(builder, &record, LITERAL("id"), id);
	sink_free(&plain.out);
}

struct sink batch_of(const char *words, int64_t timestamp, enum codec codec)
{
	struct batch_builder builder = {0};
	struct record record = {.timestamp = timestamp};

	while (next_word(&words, &record)) {
		const uint8_t *at = memchr(record.value.data, '@', record.value.len),
		              *end = record.value.data + record.value.len;

		if (at)
			record.value.len = (size_t)(at - record.value.data);
		if (span_equal(record.value, LITERAL("~")))
			record.value = (struct span){0};
		if (at)
			add_with_id(&builder, record,
			            (struct span){at + 1, (size_t)(end - at - 1)});
		else
			batch_builder_add_plain(&builder, timestamp, record.key, record.value);
	}
	return batch_builder_finish(&builder, codec);
}

void wrap(struct span inner, int8_t magic, int64_t offset, enum codec codec, struct sink *out)
{
	struct sink packed = {0};
	size_t start = out->len;

	codec_deflate(codec, inner, &packed);
	message_write(
	    magic,
	    &(struct record){.offset = offset, .timestamp = SOME_TIME, .value = sink_span(&packed)},
	    out);
	out->data[start + 17] = (uint8_t)codec;
	store_int32(out->data + start + 12,
	            (int32_t)crc32_gzip_refl(0, out->data + start + 16, out->len - start - 16));
	sink_free(&packed);
}

struct sink set_of(const char *words, int8_t magic, int64_t offset, enum codec codec)
{
	int64_t base = magic == 1 && codec != CODEC_NONE ? offset : 0;
	struct record record = {.offset = offset - base, .timestamp = SOME_TIME};
	struct sink plain = {0}, wrapped = {0};

	for (; next_word(&words, &record); record.offset++)
		message_write(magic, &record, &plain);
	if (codec == CODEC_NONE)
		return plain;
	wrap(sink_span(&plain), magic, base + record.offset - 1, codec, &wrapped);
	sink_free(&plain);
	return wrapped;
}

static void add_word(struct words *words, const char *prefix, const struct record *record)
{
	size_t len = strlen(words->text);
	struct span value = record->value.data ? record->value : LITERAL("~");

	snprintf(words->text + len, sizeof(words->text) - len, "%s%s%.*s%s%.*s", len ? " " : "",
	         prefix, SPAN_ARGS(record->key), record->key.data ? "=" : "", SPAN_ARGS(value));
}

struct words words_in_set(struct span set)
{
	struct set_reader reader;
	struct record record;
	struct words words = {""};
	char prefix[32];

	set_reader_open(&reader, set, MIB);
	while (set_reader_next(&reader, &record)) {
		snprintf(prefix, sizeof(prefix), "%lld:", (long long)record.offset);
		add_word(&words, prefix, &record);
	}
	if (reader.in.error)
		add_word(&words, "!", &(struct record){.value = span_of(reader.in.error)});
	set_reader_close(&reader);
	return words;
}

struct words words_in(struct span batch)
{
	struct cursor in = cursor_over(batch);
	struct batch_reader reader;
	struct batch header;
	struct record record;
	struct words words = {""};
	int64_t index = 0;

	cr_assert(batch_read(&in, &header) && batch_crc_ok(&header));
	cr_assert_eq(batch_reader_open(&reader, &header, GIB), INFLATED);
	while (batch_reader_next(&reader, &record)) {
		cr_assert_eq(record.offset, header.base_offset + index++);
		add_word(&words, "", &record);
	}
	cr_assert_null(reader.in.error);
	batch_reader_close(&reader);
	return words;
}
