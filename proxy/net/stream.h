/*
 * A connection that carries length-prefixed frames. It has one callback, "something may have
 * changed", in which the owner reads what it wants, flushes, and says whether it wants more. The
 * stream never calls out from inside its own functions, so the owner may free it at any time.
 *
 * An idle stream holds no buffer. Small frames gather in an inbox and are copied out; a frame
 * that outgrows the inbox is read straight into a buffer of its own. That buffer has the frame's
 * whole length only while the peer keeps pace. Otherwise it is little more than what has been sent.
 */
#ifndef PROXY_NET_STREAM_H
#define PROXY_NET_STREAM_H

#include "proxy/net/input_memory.h"
#include "proxy/net/loop.h"
#include "proxy/net/output.h"
#include "proxy/net/transport.h"

struct stream_limits {
	enum pool pool;
	size_t max_frame;
	bool never_waits; /* for answers that free more memory than they take */
};

struct stream {
	struct transport transport;
	struct stream_limits limits;
	struct loop *loop;
	struct timer *timer; /* the owner's */
	struct event *read_event, *write_event;
	struct evbuffer *output;

	struct buffer *inbox;
	size_t inbox_from, inbox_to;
	struct buffer *large;
	size_t large_filled, large_len; /* `large` may be shorter than the frame */
	struct input_share share;
	size_t splice_left; /* what a splice has yet to take of a frame */
	int wakes_at;       /* SO_RCVLOWAT, less 1 */
	size_t written;     /* bytes, in all */

	/* A peer keeps pace each time that it has sent a set fraction of the memory it holds. */
	msec paced_at;
	size_t read_since_paced;
	bool is_slow; /* it has fallen behind in this frame */

	bool readable; /* the socket may hold more than was read */
	bool watching; /* read_event is on */
	bool short_of_memory;
	bool stops_at_large; /* for the owner to set; see STREAM_LARGE */
	int read_error, write_error;
	msec last_read, last_write; /* when bytes last moved */
};

enum stream_status {
	STREAM_FRAME,
	STREAM_WAIT,
	STREAM_LARGE, /* the next frame outgrows the inbox, and nothing of it is taken yet */
	STREAM_END,   /* the peer closed or reset */
	STREAM_BAD,   /* the peer does not speak Kafka, or sent too much */
};

void stream_init(struct stream *stream, struct transport transport, struct stream_limits limits);

/* From here on, the stream fires `timer` when it can make progress. */
void stream_attach(struct stream *stream, struct loop *loop, struct timer *timer);
/* Leaves the loop, keeping all buffered bytes, so that another thread can attach it. */
void stream_detach(struct stream *stream);
void stream_close(struct stream *stream);

/* The caller owns the frame, which is without its length. END and BAD set `why`. */
MUST_CHECK enum stream_status stream_read(struct stream *stream, msec now, struct buffer **frame,
                                          struct reason *why);
/*
 * These follow STREAM_LARGE. The second queues the frame's start, and sets `splice_left`. Unless
 * `new_head` is empty, it replaces the peeked bytes before `head_end`.
 */
struct cursor stream_peek(const struct stream *stream);
void stream_hand_over(struct stream *stream, struct stream *to, struct span new_head,
                      const uint8_t *head_end, msec now);
/* One read into `to`, from `*filled` up to `room`. Returns FRAME if it has added to `*filled`. */
MUST_CHECK enum stream_status stream_receive(struct stream *stream, uint8_t *to, size_t room,
                                             size_t *filled, msec now, struct reason *why);
/* Throws input away. False once the peer has closed. */
bool stream_discard(struct stream *stream);
/* Ends the owner's turn. If more input is wanted and at hand, the timer fires again. */
void stream_want_input(struct stream *stream, bool wanted, msec now);
/* Whether the stream waits for the peer to send the rest of a frame. */
bool stream_mid_frame(const struct stream *stream);
/* What has come of a large frame whose peer keeps pace; or null. The whole has `large_len` bytes.
 */
struct span stream_arriving(const struct stream *stream);
/* The memory that holds input. */
size_t stream_held(const struct stream *stream);

/* Writes what the socket takes. After a failure, kept in write_error, output is dropped. */
void stream_flush(struct stream *stream, msec now);
size_t stream_unsent(const struct stream *stream);

#endif
