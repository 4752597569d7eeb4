#include "proxy/net/splice.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define PIECES_PER_TURN 16
#define PIECE_MIN (4 * KIB)

/* A failure shows again when the rest is flushed. */
static void empty_pipe(int pipe, size_t len, struct stream *to)
{
	ssize_t sent = splice(pipe, NULL, to->transport.fd, NULL, len, SPLICE_F_NONBLOCK);

	len -= (size_t)MAX(sent, 0);
	if (len == 0)
		return;

	struct buffer *rest = must(buffer_new(POOL_ANSWERS, len));
	must(read(pipe, rest->data, len) == (ssize_t)len ? rest : NULL);
	output_ref(to->output, rest, buffer_span(rest));
	buffer_unref(rest);
}

/* This and the next move up to `*len` bytes. With FRAME, `*len` is how many. */
static enum stream_status splice_piece(struct stream *from, struct stream *to, const int *pipe,
                                       size_t *len, msec now, struct reason *why)
{
	ssize_t got = splice(from->transport.fd, NULL, pipe[1], NULL, *len, SPLICE_F_NONBLOCK);

	from->readable = got == (ssize_t)*len;
	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return STREAM_WAIT;
	if (got <= 0) {
		fail(why, "%s", got == 0 ? "the connection was closed" : strerror(errno));
		return STREAM_END;
	}
	from->last_read = now;
	*len = (size_t)got;
	empty_pipe(pipe[0], *len, to);
	return STREAM_FRAME;
}

static enum stream_status copy_piece(struct stream *from, struct stream *to, size_t *len, msec now,
                                     struct reason *why)
{
	struct buffer *piece = must(buffer_new(POOL_ANSWERS, *len));

	*len = 0;
	enum stream_status status = stream_receive(from, piece->data, piece->len, len, now, why);
	output_ref(to->output, piece, (struct span){piece->data, *len});
	buffer_unref(piece);
	return status;
}

/* A receiver that stops reading keeps one piece in memory, so that must be small if many do. */
static size_t piece_size(const struct stream *to)
{
	if (!memory_is_tight(POOL_ANSWERS))
		return LOOP_PIPE_SIZE;

	size_t room = transport_room(&to->transport);
	return MIN(MAX(room, PIECE_MIN), LOOP_PIPE_SIZE);
}

enum stream_status splice_frame(struct stream *from, struct stream *to, const struct loop *loop,
                                msec now, struct reason *why)
{
	bool is_plain = transport_is_plain(&from->transport) && transport_is_plain(&to->transport);

	assert(from->splice_left > 0);
	stream_flush(to, now);
	for (int i = 0; i < PIECES_PER_TURN && from->readable && stream_unsent(to) == 0; i++) {
		size_t most = piece_size(to), len = MIN(from->splice_left, most);
		enum stream_status status = is_plain
		                                ? splice_piece(from, to, loop->pipe, &len, now, why)
		                                : copy_piece(from, to, &len, now, why);

		if (status != STREAM_FRAME)
			return status;
		to->last_write = now;
		stream_flush(to, now);
		from->splice_left -= len;
		if (from->splice_left == 0)
			return STREAM_FRAME;
		if (!is_plain && clock_now() - now >= LOOP_TURN)
			break;
	}
	/* The receiver's owner must get to see a peer that never becomes writable again. */
	if (stream_unsent(to) > 0)
		timer_set(to->timer, now + SECOND);
	return STREAM_WAIT;
}
