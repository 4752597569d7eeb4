#include "proxy/net/stream.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "protocol/proxy_header.h"

#define INBOX_SIZE (64 * KIB)
#define WAKEUP_BYTES (256 * KIB)
#define LENGTH_SIZE sizeof(int32_t)
#define MEMORY_RETRY ((msec)10)
#define WRITE_PIECES 64

/* The size of all inboxes that are charged to POOL_REQUESTS, on all threads. */
static _Atomic size_t inbox_bytes;

void stream_init(struct stream *stream, struct transport transport, struct stream_limits limits)
{
	/* A handshake may have read ahead. */
	*stream =
	    (struct stream){.transport = transport, .limits = limits, .readable = transport.state};
	stream->output = must(evbuffer_new());
	stream->last_read = stream->last_write = clock_now();
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
	struct stream *stream = argument;

	if (what & EV_READ)
		stream->readable = true;
	timer_fire_now(stream->timer);
}

void stream_attach(struct stream *stream, struct loop *loop, struct timer *timer)
{
	int fd = stream->transport.fd;

	assert(!stream->timer);
	stream->timer = timer;
	stream->read_event =
	    must(event_new(loop->base, fd, EV_READ | EV_PERSIST, on_ready, stream));
	stream->write_event = must(event_new(loop->base, fd, EV_WRITE, on_ready, stream));
	timer_fire_now(timer);
}

void stream_detach(struct stream *stream)
{
	if (!stream->timer)
		return;
	event_free(stream->read_event);
	event_free(stream->write_event);
	stream->timer = NULL;
	stream->watching = false;
}

static void drop_inbox(struct stream *stream)
{
	if (stream->inbox && stream->limits.pool == POOL_REQUESTS)
		atomic_fetch_sub_explicit(&inbox_bytes, stream->inbox->len, memory_order_relaxed);
	buffer_unref(stream->inbox);
	stream->inbox = NULL;
	stream->inbox_from = stream->inbox_to = 0;
}

static void drop_input(struct stream *stream)
{
	drop_inbox(stream);
	buffer_unref(stream->large);
	stream->large = NULL;
}

void stream_close(struct stream *stream)
{
	stream_detach(stream);
	stream->transport.ops->close(&stream->transport);
	evbuffer_free(stream->output);
	drop_input(stream);
}

static size_t inbox_len(const struct stream *stream)
{
	return stream->inbox_to - stream->inbox_from;
}

static struct cursor inbox_cursor(const struct stream *stream)
{
	if (!stream->inbox)
		return cursor_over((struct span){0});
	return cursor_over(
	    (struct span){stream->inbox->data + stream->inbox_from, inbox_len(stream)});
}

static struct buffer *allocate(struct stream *stream, size_t len, bool allowed, msec now)
{
	struct buffer *buffer = NULL;

	if (allowed || stream->limits.never_waits)
		buffer = buffer_new(stream->limits.pool, len);
	if (!buffer) {
		stream->short_of_memory = true;
		memory_note_wait(stream->limits.pool, now);
	}
	return buffer;
}

/*
 * New inboxes leave an eighth of the request pool free, so that large frames can be completed.
 * Small answers are always read, or one slow consumer would stop the others' heartbeats.
 */
static bool inbox_allowed(enum pool pool)
{
	return pool == POOL_ANSWERS || memory_has_room(pool, memory_size(pool) / 8);
}

/*
 * An answer may be larger than its whole pool, and is then read when the pool is nearly empty. If
 * inboxes alone fill the request pool, one large request may exceed it, to avoid a deadlock.
 */
static bool large_allowed(enum pool pool, size_t len)
{
	if (pool == POOL_REQUESTS && memory_used(pool) < inbox_bytes + memory_size(pool) / 8)
		return true;
	return memory_has_room(pool, MIN(len, memory_size(pool) / 4 * 3));
}

/* A small request can inflate, so none is begun while the pool is overdrawn. */
static bool small_allowed(enum pool pool)
{
	return pool == POOL_ANSWERS || memory_has_room(pool, 0);
}

/* Returns FRAME if bytes were added to `*filled`. */
static enum stream_status receive(struct stream *stream, struct buffer *into, size_t *filled,
                                  msec now, struct reason *why)
{
	size_t room = into->len - *filled;
	ssize_t got = stream->transport.ops->read(&stream->transport, into->data + *filled, room);

	if (got > 0) {
		*filled += (size_t)got;
		stream->readable =
		    (size_t)got == room || stream->transport.ops->pending(&stream->transport);
		stream->last_read = now;
		return STREAM_FRAME;
	}
	if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
		stream->readable = false;
		return STREAM_WAIT;
	}
	stream->read_error = got < 0 ? errno : 0;
	fail(why, "%s",
	     got == 0 ? "the connection was closed"
	              : stream->transport.ops->explain(&stream->transport));
	return stream->read_error == EPROTO ? STREAM_BAD : STREAM_END;
}

static enum stream_status fill_inbox(struct stream *stream, msec now, struct reason *why)
{
	if (!stream->readable)
		return STREAM_WAIT;
	if (!stream->inbox) {
		stream->inbox =
		    allocate(stream, MIN(INBOX_SIZE, stream->limits.max_frame + LENGTH_SIZE),
		             inbox_allowed(stream->limits.pool), now);
		if (!stream->inbox)
			return STREAM_WAIT;
		if (stream->limits.pool == POOL_REQUESTS)
			atomic_fetch_add_explicit(&inbox_bytes, stream->inbox->len,
			                          memory_order_relaxed);
	}
	memmove(stream->inbox->data, stream->inbox->data + stream->inbox_from, inbox_len(stream));
	stream->inbox_to = inbox_len(stream);
	stream->inbox_from = 0;
	return receive(stream, stream->inbox, &stream->inbox_to, now, why);
}

static enum stream_status fill_large(struct stream *stream, msec now, struct buffer **frame,
                                     struct reason *why)
{
	if (stream->large_filled < stream->large->len) {
		enum stream_status status = STREAM_WAIT;

		if (stream->readable)
			status = receive(stream, stream->large, &stream->large_filled, now, why);
		if (status != STREAM_FRAME)
			return status;
		if (stream->large_filled < stream->large->len)
			return STREAM_WAIT;
	}
	*frame = stream->large;
	stream->large = NULL;
	return STREAM_FRAME;
}

/* Names the usual ways to reach the wrong port, which all show as an absurd length. */
static bool check_length(const struct stream *stream, int32_t len, struct reason *why)
{
	static const char *const http[] = {"GET ", "POST", "HEAD", "PUT ", "OPTI", "PRI ", "HTTP"};
	const uint8_t *start = stream->inbox->data + stream->inbox_from;

	if (len >= 0 && (size_t)len <= stream->limits.max_frame)
		return true;
	if ((start[0] == 0x16 || start[0] == 0x15) && start[1] == 0x03)
		return fail(
		    why,
		    "the peer speaks TLS, and this connection is plain; check security.protocol");
	if (memcmp(start, PROXY_SIGNATURE, LENGTH_SIZE) == 0 ||
	    memcmp(start, "PROX", LENGTH_SIZE) == 0)
		return fail(
		    why,
		    "the peer sends a PROXY header, and its address is not in proxy.protocol.from");
	for (size_t i = 0; i < COUNT_OF(http); i++) {
		if (memcmp(start, http[i], LENGTH_SIZE) == 0)
			return fail(why, "the peer speaks HTTP, not the Kafka protocol");
	}
	if (len < 0)
		return fail(why, "a frame has the negative length %d", len);
	return fail(why, "a frame of %d bytes is over the limit of %zu", len,
	            stream->limits.max_frame);
}

/* Moves the frame at the front of the inbox, whole or not, into a buffer of its own. */
static bool promote(struct stream *stream, size_t len, msec now)
{
	size_t have = MIN(len, inbox_len(stream) - LENGTH_SIZE);

	stream->large = allocate(stream, len,
	                         have == len ? small_allowed(stream->limits.pool)
	                                     : large_allowed(stream->limits.pool, len),
	                         now);
	if (!stream->large)
		return false;
	memcpy(stream->large->data, stream->inbox->data + stream->inbox_from + LENGTH_SIZE, have);
	stream->large_filled = have;
	stream->inbox_from += LENGTH_SIZE + have;
	return true;
}

enum stream_status stream_read(struct stream *stream, msec now, struct buffer **frame,
                               struct reason *why)
{
	stream->short_of_memory = false;
	while (!stream->large) {
		struct cursor in = inbox_cursor(stream);
		int32_t len = cursor_int32(&in);

		if (!in.error && !check_length(stream, len, why))
			return STREAM_BAD;
		if (!in.error &&
		    ((size_t)len <= cursor_left(&in) || inbox_len(stream) == stream->inbox->len)) {
			if (stream->stops_at_large && (size_t)len > cursor_left(&in))
				return STREAM_LARGE;
			if (!promote(stream, (size_t)len, now))
				return STREAM_WAIT;
			break;
		}
		enum stream_status status = fill_inbox(stream, now, why);
		if (status != STREAM_FRAME)
			return status;
	}
	return fill_large(stream, now, frame, why);
}

struct cursor stream_peek(const struct stream *stream)
{
	struct cursor in = inbox_cursor(stream);

	cursor_take(&in, LENGTH_SIZE);
	return in;
}

void stream_hand_over(struct stream *stream, struct evbuffer *out)
{
	struct cursor in = inbox_cursor(stream);

	assert(stream->inbox && inbox_len(stream) == stream->inbox->len);
	stream->splice_left = LENGTH_SIZE + (size_t)cursor_int32(&in) - inbox_len(stream);
	output_ref(out, stream->inbox, buffer_span(stream->inbox));
	drop_inbox(stream);
}

bool stream_discard(struct stream *stream)
{
	uint8_t scratch[16 * KIB];

	drop_input(stream);
	stream->short_of_memory = stream->readable = false;
	ssize_t got = stream->transport.ops->read(&stream->transport, scratch, sizeof(scratch));
	return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

/* Whether stream_read() would get further with what the inbox holds. */
static bool inbox_ready(const struct stream *stream)
{
	struct cursor in = inbox_cursor(stream);
	int32_t len = cursor_int32(&in);

	return stream->inbox && !in.error &&
	       ((size_t)len <= cursor_left(&in) || (size_t)len > stream->limits.max_frame ||
	        inbox_len(stream) == stream->inbox->len);
}

/* A large frame comes in many small pieces, and waking for each would cost more than reading it. */
static void set_wakeup(struct stream *stream)
{
	size_t missing =
	    stream->large ? stream->large->len - stream->large_filled : stream->splice_left;
	int bytes = (int)MAX(MIN(missing, WAKEUP_BYTES), 1);

	if (bytes - 1 != stream->wakes_at && transport_is_plain(&stream->transport))
		setsockopt(stream->transport.fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
	stream->wakes_at = bytes - 1;
}

void stream_want_input(struct stream *stream, bool wanted, msec now)
{
	bool watch = wanted && !stream->short_of_memory;

	assert(stream->timer);
	if (inbox_len(stream) == 0)
		drop_inbox(stream);
	set_wakeup(stream);
	if (watch && !stream->watching) {
		event_add(stream->read_event, NULL);
		stream->last_read = now; /* the pause was ours, not the peer's */
	} else if (!watch && stream->watching) {
		event_del(stream->read_event);
	}
	stream->watching = watch;

	if (wanted && stream->short_of_memory)
		timer_set(stream->timer, now + MEMORY_RETRY);
	else if (wanted && (stream->readable || inbox_ready(stream)))
		timer_yield(stream->timer);
}

bool stream_mid_frame(const struct stream *stream)
{
	return stream->watching && (stream->large || inbox_len(stream) > 0);
}

void stream_flush(struct stream *stream, msec now)
{
	while (stream_unsent(stream) > 0 && !stream->write_error) {
		struct iovec pieces[WRITE_PIECES];
		int count = evbuffer_peek(stream->output, -1, NULL, pieces, WRITE_PIECES);
		ssize_t sent = stream->transport.ops->write(&stream->transport, pieces,
		                                            MIN(count, WRITE_PIECES));

		if (sent < 0 && (errno == EAGAIN || errno == EINTR)) {
			event_add(stream->write_event, NULL);
			return;
		}
		if (sent < 0)
			stream->write_error = errno;
		else
			evbuffer_drain(stream->output, (size_t)sent);
		stream->last_write = now;
	}
	evbuffer_drain(stream->output, stream_unsent(stream));
}

size_t stream_unsent(const struct stream *stream)
{
	return evbuffer_get_length(stream->output);
}
