/* Queues frames on an evbuffer, by reference where copying would cost more. */
#ifndef PROXY_NET_OUTPUT_H
#define PROXY_NET_OUTPUT_H

#include <event2/buffer.h>

#include "proxy/base/memory.h"

#define OUTPUT_COPIES_BELOW (4 * KIB)

void output_length(struct evbuffer *out, size_t frame_len);
void output_copy(struct evbuffer *out, struct span bytes);

/* `bytes` lie in `owner`, and must not change until the socket has taken them. */
void output_ref(struct evbuffer *out, struct buffer *owner, struct span bytes);

/* The whole buffer, led by its length. */
void output_frame(struct evbuffer *out, struct buffer *frame);

#endif
