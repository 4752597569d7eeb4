#include "proxy/net/stream.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>

#include "protocol/proxy_header.h"
#include "proxy/net/tls.h"

/* Waiting for 256 KiB stalls each of a broker's large answers for some ms; this much does not. */
#define WAKEUP_BYTES (64 * KIB)
#define LENGTH_SIZE sizeof(int32_t)
#define MEMORY_RETRY ((msec)10)
#define WRITE_PIECES 64
/* A peer is slow if it takes this long to send that fraction of the memory it holds. */
#define PACE_INTERVAL ((msec)250)
#define PACE_DIVISOR 32
#define GROWTH_MIN 512
/* The most that a socket is asked to hold of a frame that waits for memory. */
#define WAITING_BYTES (4 * MIB)

void stream_init(struct stream *stream, struct transport transport, struct stream_limits limits)
{
	/* A handshake may have read ahead. */
	*stream =
	    (struct stream){.transport = transport, .limits = limits, .readable = transport.state};
	stream->output = must(evbuffer_new());
	stream->last_read = stream->last_write = stream->paced_at = clock_now();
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
	stream->loop = loop;
	stream->timer = timer;
	stream->read_event =
	    must(event_new(loop->base, fd, EV_READ | EV_PERSIST, on_ready, stream));
	timer_fire_now(timer);
}

void stream_detach(struct stream *stream)
{
	if (!stream->timer)
		return;
	event_free(stream->read_event);
	if (stream->write_event)
		event_free(stream->write_event);
	stream->write_event = NULL;
	stream->timer = NULL;
	stream->watching = false;
}

static void drop_inbox(struct stream *stream)
{
	buffer_unref(stream->inbox);
	stream->inbox = NULL;
	stream->inbox_from = stream->inbox_to = 0;
}

static void drop_input(struct stream *stream)
{
	drop_inbox(stream);
	buffer_unref(stream->large);
	stream->large = NULL;
	input_memory_hold(stream->limits.pool, &stream->share, (struct input_share){0});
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

size_t stream_held(const struct stream *stream)
{
	return inbox_len(stream) + (stream->large ? stream->large->len : 0);
}

struct span stream_arriving(const struct stream *stream)
{
	if (!stream->large || stream->is_slow || stream->large->len < stream->large_len)
		return (struct span){0};
	return (struct span){stream->large->data, stream->large_filled};
}

/* Makes `*buffer`, which may be NULL, `len` bytes long. */
static bool grow(struct stream *stream, struct buffer **buffer, size_t len, bool allowed, msec now)
{
	if ((allowed || stream->limits.never_waits) &&
	    buffer_resize(buffer, stream->limits.pool, len))
		return true;
	stream->short_of_memory = true;
	memory_note_wait(stream->limits.pool, now);
	return false;
}

static void shrink(struct buffer **buffer, size_t len)
{
	if (len < (*buffer)->len)
		must(buffer_resize(buffer, (*buffer)->pool, len) ? buffer : NULL);
}

static void note_read(struct stream *stream, size_t len, msec now)
{
	stream->last_read = now;
	stream->read_since_paced += len;
	if (stream->read_since_paced < stream_held(stream) / PACE_DIVISOR)
		return;
	stream->paced_at = now;
	stream->read_since_paced = 0;
}

enum stream_status stream_receive(struct stream *stream, uint8_t *to, size_t room, size_t *filled,
                                  msec now, struct reason *why)
{
	bool was_in_tls_record = stream->transport.ops->holds_input(&stream->transport);
	ssize_t got = stream->transport.ops->read(&stream->transport, to + *filled, room - *filled);

	if (got > 0) {
		*filled += (size_t)got;
		stream->readable =
		    *filled == room || stream->transport.ops->pending(&stream->transport);
		note_read(stream, (size_t)got, now);
		return STREAM_FRAME;
	}
	if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
		stream->readable = false;
		/* The start of a TLS record gives no bytes, and yet ends the peer's silence. */
		if (!was_in_tls_record && stream->transport.ops->holds_input(&stream->transport))
			note_read(stream, 0, now);
		return STREAM_WAIT;
	}
	stream->read_error = got < 0 ? errno : 0;
	fail(why, "%s",
	     got == 0 ? "the connection was closed"
	              : stream->transport.ops->explain(&stream->transport));
	return stream->read_error == EPROTO ? STREAM_BAD : STREAM_END;
}

/* --- The inbox --- */

static size_t inbox_size(const struct stream *stream)
{
	return MIN(input_memory_inbox_size(stream->limits.pool),
	           stream->limits.max_frame + LENGTH_SIZE);
}

static void compact_inbox(struct stream *stream)
{
	memmove(stream->inbox->data, stream->inbox->data + stream->inbox_from, inbox_len(stream));
	stream->inbox_to = inbox_len(stream);
	stream->inbox_from = 0;
}

static enum stream_status fill_inbox(struct stream *stream, size_t size, msec now,
                                     struct reason *why)
{
	if (!stream->readable)
		return STREAM_WAIT;
	if ((!stream->inbox || stream->inbox->len < size) &&
	    !grow(stream, &stream->inbox, size, input_memory_allows_small(stream->limits.pool),
	          now))
		return STREAM_WAIT;
	compact_inbox(stream);
	return stream_receive(stream, stream->inbox->data, size, &stream->inbox_to, now, why);
}

static void trim_inbox(struct stream *stream)
{
	if (inbox_len(stream) == 0) {
		drop_inbox(stream);
	} else if (inbox_len(stream) < stream->inbox->len / 2) {
		compact_inbox(stream);
		shrink(&stream->inbox, inbox_len(stream));
	}
}

/* --- A frame's own buffer --- */

/* The buffer for a frame whose peer has sent that much of it, and may not send more. */
static size_t modest_size(const struct stream *stream, size_t sent)
{
	return MIN(stream->large_len, sent + sent / 4 + GROWTH_MIN);
}

/* While others wait for memory, a peer must have sent more before it gets room for all. */
static bool has_earned_whole_frame(const struct stream *stream, size_t sent, msec now)
{
	return !stream->is_slow && sent + LENGTH_SIZE >= INBOX_SIZE &&
	       (sent >= stream->large_len / 4 || !memory_contended(stream->limits.pool, now));
}

/* `have` bytes of the frame have been read, and more are needed. */
static bool grow_large(struct stream *stream, size_t have, msec now)
{
	enum pool pool = stream->limits.pool;
	size_t sent = have + stream->transport.ops->unread(&stream->transport);
	size_t size = has_earned_whole_frame(stream, sent, now) ? stream->large_len
	                                                        : modest_size(stream, sent);
	size_t more = size - (stream->large ? stream->large->len : 0);

	if (input_memory_allows(pool, more, sent >= stream->large_len))
		return grow(stream, &stream->large, size, true, now);
	return grow(stream, &stream->large, stream->large_len, input_memory_is_stuck(pool), now);
}

/* Moves the frame at the front of the inbox, whole or not, into a buffer of its own. */
static bool promote(struct stream *stream, size_t len, msec now)
{
	size_t have = MIN(len, inbox_len(stream) - LENGTH_SIZE);

	stream->large_len = len;
	stream->large_filled = have;
	stream->is_slow = false;
	if (!(have < len ? grow_large(stream, have, now)
	                 : grow(stream, &stream->large, len,
	                        input_memory_allows_small(stream->limits.pool), now)))
		return false;
	memcpy(stream->large->data, stream->inbox->data + stream->inbox_from + LENGTH_SIZE, have);
	stream->inbox_from += LENGTH_SIZE + have;
	return true;
}

static enum stream_status fill_large(struct stream *stream, msec now, struct buffer **frame,
                                     struct reason *why)
{
	/* What a slow peer sends may be too little to wake the stream. */
	stream->readable |=
	    stream->large_filled < stream->large_len && now - stream->paced_at >= PACE_INTERVAL;
	while (stream->large_filled < stream->large_len) {
		if (!stream->readable || (stream->large_filled == stream->large->len &&
		                          !grow_large(stream, stream->large_filled, now)))
			return STREAM_WAIT;

		enum stream_status status =
		    stream_receive(stream, stream->large->data, stream->large->len,
		                   &stream->large_filled, now, why);
		if (status != STREAM_FRAME)
			return status;
	}
	*frame = stream->large;
	stream->large = NULL;
	return STREAM_FRAME;
}

static void trim_large(struct stream *stream, msec now)
{
	if (!stream->large)
		return;
	if (now - stream->paced_at >= PACE_INTERVAL) {
		stream->is_slow = true;
		shrink(&stream->large, modest_size(stream, stream->large_filled));
	}
	timer_set(stream->timer, now + PACE_INTERVAL);
}

/* --- Reading --- */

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

enum stream_status stream_read(struct stream *stream, msec now, struct buffer **frame,
                               struct reason *why)
{
	stream->short_of_memory = false;
	while (!stream->large) {
		struct cursor in = inbox_cursor(stream);
		int32_t len = cursor_int32(&in);
		size_t size = inbox_size(stream);

		if (!in.error && !check_length(stream, len, why))
			return STREAM_BAD;
		if (!in.error && ((size_t)len <= cursor_left(&in) || inbox_len(stream) >= size)) {
			if (stream->stops_at_large && (size_t)len > cursor_left(&in))
				return STREAM_LARGE;
			if (!promote(stream, (size_t)len, now))
				return STREAM_WAIT;
			break;
		}
		enum stream_status status = fill_inbox(stream, size, now, why);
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

void stream_hand_over(struct stream *stream, struct stream *to, struct span new_head,
                      const uint8_t *head_end, msec now)
{
	struct cursor in = inbox_cursor(stream);
	const uint8_t *from = new_head.len > 0 ? head_end : in.start;

	stream->splice_left = LENGTH_SIZE + (size_t)cursor_int32(&in) - inbox_len(stream);
	assert(stream->inbox && stream->splice_left > 0);
	if (stream_unsent(to) == 0)
		to->last_write = now;
	if (new_head.len > 0) {
		output_length(to->output,
		              new_head.len + (size_t)(in.end - from) + stream->splice_left);
		output_copy(to->output, new_head);
	}
	output_ref(to->output, stream->inbox, (struct span){from, (size_t)(in.end - from)});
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
	        inbox_len(stream) >= inbox_size(stream));
}

/*
 * A large frame comes in many small pieces, and waking for each would cost more than reading it.
 * For a frame that waits for memory, the same option makes the socket take in all of it.
 */
static void set_wakeup(struct stream *stream)
{
	size_t missing = stream->large || stream->short_of_memory
	                     ? stream->large_len - stream->large_filled
	                     : stream->splice_left;
	size_t most = stream->short_of_memory ? WAITING_BYTES : WAKEUP_BYTES;

	/* Some of what is missing may have left the socket already. */
	if (!transport_is_plain(&stream->transport) && !stream->short_of_memory)
		missing -= MIN(missing, TLS_READ_AHEAD);

	int bytes = (int)MAX(MIN(missing, most), 1);
	if (bytes - 1 != stream->wakes_at)
		setsockopt(stream->transport.fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
	stream->wakes_at = bytes - 1;
}

static void watch_input(struct stream *stream, bool watch, msec now)
{
	if (watch && !stream->watching) {
		event_add(stream->read_event, NULL);
		stream->last_read = stream->paced_at = now; /* the pause was ours, not the peer's */
	} else if (!watch && stream->watching) {
		event_del(stream->read_event);
	}
	stream->watching = watch;
}

static void note_share(struct stream *stream)
{
	struct input_share held = {.waiting = stream->inbox ? stream->inbox->len : 0};

	if (stream->large)
		*(stream->watching ? &held.arriving : &held.waiting) += stream->large->len;
	input_memory_hold(stream->limits.pool, &stream->share, held);
}

void stream_want_input(struct stream *stream, bool wanted, msec now)
{
	assert(stream->timer);
	set_wakeup(stream);
	watch_input(stream, wanted && !stream->short_of_memory, now);
	trim_inbox(stream);
	trim_large(stream, now);
	note_share(stream);
	if (wanted && stream->short_of_memory)
		timer_set(stream->timer, now + MEMORY_RETRY);
	else if (wanted && (stream->readable || inbox_ready(stream)))
		timer_yield(stream->timer);
}

bool stream_mid_frame(const struct stream *stream)
{
	return stream->watching &&
	       (stream_held(stream) > 0 || stream->transport.ops->holds_input(&stream->transport));
}

/* --- Writing --- */

/* Most sockets never fill up, and are spared the memory of this event. */
static void watch_output(struct stream *stream)
{
	assert(stream->timer);
	if (!stream->write_event)
		stream->write_event = must(event_new(stream->loop->base, stream->transport.fd,
		                                     EV_WRITE, on_ready, stream));
	event_add(stream->write_event, NULL);
}

static void write_output(struct stream *stream, msec now)
{
	while (stream_unsent(stream) > 0 && !stream->write_error) {
		struct iovec pieces[WRITE_PIECES];
		int count = evbuffer_peek(stream->output, -1, NULL, pieces, WRITE_PIECES);
		ssize_t sent = stream->transport.ops->write(&stream->transport, pieces,
		                                            MIN(count, WRITE_PIECES));

		if (sent < 0 && (errno == EAGAIN || errno == EINTR)) {
			watch_output(stream);
			return;
		}
		if (sent < 0) {
			stream->write_error = errno;
		} else {
			evbuffer_drain(stream->output, (size_t)sent);
			stream->written += (size_t)sent;
		}
		stream->last_write = now;
	}
	evbuffer_drain(stream->output, stream_unsent(stream));
}

/* TLS writes one record at a time, and each would otherwise leave alone and wake the peer. */
void stream_flush(struct stream *stream, msec now)
{
	bool corks =
	    !transport_is_plain(&stream->transport) && stream_unsent(stream) > 2 * TLS_RECORD_SIZE;

	if (corks)
		transport_cork(&stream->transport, true);
	write_output(stream, now);
	if (corks)
		transport_cork(&stream->transport, false);
}

size_t stream_unsent(const struct stream *stream)
{
	return evbuffer_get_length(stream->output);
}
