#include "proxy/net/output.h"

void output_length(struct evbuffer *out, size_t frame_len)
{
	uint8_t prefix[sizeof(int32_t)];

	store_int32(prefix, (int32_t)frame_len);
	output_copy(out, (struct span){prefix, sizeof(prefix)});
}

void output_copy(struct evbuffer *out, struct span bytes)
{
	must(evbuffer_add(out, bytes.data, bytes.len) == 0 ? out : NULL);
}

static void release_owner(const void *data, size_t len, void *owner)
{
	buffer_unref(owner);
}

void output_ref(struct evbuffer *out, struct buffer *owner, struct span bytes)
{
	if (bytes.len < OUTPUT_COPIES_BELOW) {
		output_copy(out, bytes);
		return;
	}
	int failed =
	    evbuffer_add_reference(out, bytes.data, bytes.len, release_owner, buffer_ref(owner));
	must(failed ? NULL : out);
}

void output_frame(struct evbuffer *out, struct buffer *frame)
{
	output_length(out, frame->len);
	output_ref(out, frame, buffer_span(frame));
}
