#include "proxy/net/splice.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define SPLICES_PER_TURN 16

/* A failure shows again when the rest is flushed. */
static void empty_pipe(int pipe, size_t len, struct stream *to, msec now)
{
	ssize_t sent = splice(pipe, NULL, to->transport.fd, NULL, len, SPLICE_F_NONBLOCK);

	to->last_write = now;
	len -= (size_t)MAX(sent, 0);
	if (len == 0)
		return;

	struct buffer *rest = must(buffer_new(POOL_ANSWERS, len));
	must(read(pipe, rest->data, len) == (ssize_t)len ? rest : NULL);
	output_ref(to->output, rest, buffer_span(rest));
	buffer_unref(rest);
}

enum stream_status splice_frame(struct stream *from, struct stream *to, const struct loop *loop,
                                msec now, struct reason *why)
{
	assert(from->splice_left > 0);
	assert(transport_is_plain(&from->transport) && transport_is_plain(&to->transport));
	stream_flush(to, now);
	for (int i = 0; i < SPLICES_PER_TURN && from->readable && stream_unsent(to) == 0; i++) {
		size_t wanted = MIN(from->splice_left, LOOP_PIPE_SIZE);
		ssize_t got = splice(from->transport.fd, NULL, loop->pipe[1], NULL, wanted,
		                     SPLICE_F_NONBLOCK);

		from->readable = got == (ssize_t)wanted;
		if (got < 0 && (errno == EAGAIN || errno == EINTR))
			break;
		if (got <= 0) {
			fail(why, "%s", got == 0 ? "the connection was closed" : strerror(errno));
			return STREAM_END;
		}
		from->last_read = now;
		empty_pipe(loop->pipe[0], (size_t)got, to, now);
		stream_flush(to, now);
		from->splice_left -= (size_t)got;
		if (from->splice_left == 0)
			return STREAM_FRAME;
	}
	return STREAM_WAIT;
}
