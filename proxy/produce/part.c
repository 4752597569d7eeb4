#include "proxy/produce/part.h"

#include <assert.h>

bool payload_adopt(struct payload *payload, struct sink *batch)
{
	struct buffer *buffer = buffer_adopt(POOL_REQUESTS, batch);

	*payload =
	    buffer ? (struct payload){buffer, buffer->data, buffer->len} : (struct payload){0};
	return buffer;
}

struct payload payload_share(const struct payload *payload)
{
	buffer_hold(payload->buffer);
	return *payload;
}

void payload_release(struct payload *payload)
{
	buffer_release(payload->buffer);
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
