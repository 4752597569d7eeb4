#include "tests/unit/support.h"

#include <stdio.h>

struct sink batch_of(const char *words, int64_t timestamp, enum codec codec)
{
	struct batch_builder builder = {0};

	while (*words) {
		size_t len = strcspn(words, " "), key_len = strcspn(words, "= ");
		struct span key = {0}, value = {(const uint8_t *)words, len};
		struct sink content = {0};

		if (key_len < len) {
			key = (struct span){value.data, key_len};
			value = (struct span){value.data + key_len + 1, len - key_len - 1};
		}
		record_content_write(key, value, &content);
		batch_builder_add(&builder, timestamp, sink_span(&content));
		sink_free(&content);
		words += len + strspn(words + len, " ");
	}
	return batch_builder_finish(&builder, codec);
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
		size_t len = strlen(words.text);

		cr_assert_eq(record.offset, header.base_offset + index++);
		snprintf(words.text + len, sizeof(words.text) - len, "%s%.*s%s%.*s", len ? " " : "",
		         SPAN_ARGS(record.key), record.key.data ? "=" : "",
		         SPAN_ARGS(record.value));
	}
	cr_assert_null(reader.in.error);
	batch_reader_close(&reader);
	return words;
}
