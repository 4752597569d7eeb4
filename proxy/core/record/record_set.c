#include "proxy/core/record/record_set.h"

#include <assert.h>

bool payload_adopt(struct payload *payload, struct sink *batch)
{
	struct buffer *buffer = buffer_adopt(POOL_REQUESTS, batch);

	*payload = (struct payload){0};
	if (buffer)
		*payload =
		    (struct payload){.buffer = buffer, .bytes = buffer->data, .len = buffer->len};
	return buffer;
}

struct payload payload_ref(const struct payload *payload)
{
	buffer_ref(payload->buffer);
	return *payload;
}

void payload_unref(struct payload *payload)
{
	buffer_unref(payload->buffer);
	*payload = (struct payload){0};
}

struct batch payload_batch(const struct payload *payload)
{
	struct cursor in = cursor_over((struct span){payload->bytes, payload->len});
	struct batch batch;
	bool valid = batch_read(&in, &batch);

	assert(valid);
	return batch;
}

bool payload_open(const struct payload *payload, struct batch_reader *reader)
{
	struct batch batch = payload_batch(payload);

	if (batch_reader_open(reader, &batch, INT32_MAX) == INFLATED)
		return true;
	batch_reader_close(reader);
	return false;
}

bool record_set_adopt(struct record_set *record_set, struct batch_builder *builder,
                      enum codec codec)
{
	struct record_set new = *record_set;

	new.count = builder->count;
	new.attributes = (int16_t)codec;
	new.plain_len = builder->out.len - BATCH_HEADER_SIZE;

	struct sink batch = batch_builder_finish(builder, codec);
	if (!payload_adopt(&new.payload, &batch))
		return false;
	payload_unref(&record_set->payload);
	*record_set = new;
	return true;
}

bool record_set_select(struct record_set *record_set,
                       bool (*wanted)(const void *context, int32_t index), const void *context)
{
	struct batch_builder builder = {0};
	struct batch_reader reader;
	struct record record;

	if (!payload_open(&record_set->payload, &reader))
		return false;
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if (wanted(context, i))
			batch_builder_add(&builder, record.timestamp, record.content);
	}
	batch_reader_close(&reader);
	return record_set_adopt(record_set, &builder, batch_codec(&reader.batch));
}
