#include "proxy/fleet/inquiry.h"

#include "proxy/fleet/fleet.h"
#include "proxy/net/dial.h"

#define INQUIRY_TIMEOUT SECOND
#define INQUIRY_INTERVAL ((msec)250)

void inquiry_end(struct inquiry *inquiry)
{
	if (inquiry->state == INQUIRY_DIALING)
		dial_cancel(inquiry->dial);
	if (inquiry->state == INQUIRY_HANDSHAKE) {
		handshake_cancel(&inquiry->handshake);
		inquiry->handshake.transport.ops->close(&inquiry->handshake.transport);
	}
	if (inquiry->state == INQUIRY_SENT)
		stream_close(&inquiry->stream);
	inquiry->state = INQUIRY_NONE;
}

static void on_handshake(struct handshake *handshake, enum handshake_result result, const char *why)
{
	struct inquiry *inquiry = CONTAINER_OF(handshake, struct inquiry, handshake);
	struct fleet *fleet = inquiry->fleet;
	struct inquiry_message message = {.instance = fleet->instance,
	                                  .generation = fleet->generation};
	struct sink bytes = {0};

	inquiry->state = INQUIRY_SENT;
	stream_init(
	    &inquiry->stream, handshake->transport,
	    (struct stream_limits){.pool = POOL_ANSWERS, .max_frame = 1, .never_waits = true});
	stream_attach(&inquiry->stream, fleet->setup.upstream.loop, &fleet->timer);
	if (result != HANDSHAKE_DONE) {
		inquiry_end(inquiry);
		return;
	}
	fleet_message_write(&inquiry_schema, &message, &bytes);
	output_length(inquiry->stream.output, bytes.len);
	output_copy(inquiry->stream.output, sink_span(&bytes));
	sink_free(&bytes);
	fleet_wake(fleet);
}

static void on_dialed(void *owner, int fd, const char *error)
{
	struct inquiry *inquiry = owner;

	inquiry->state = fd < 0 ? INQUIRY_NONE : INQUIRY_HANDSHAKE;
	if (fd < 0)
		return;
	inquiry->handshake = (struct handshake){.transport = transport_plain(fd),
	                                        .tls = inquiry->fleet->key.client,
	                                        .host = inquiry->address.host,
	                                        .deadline = inquiry->began_at + INQUIRY_TIMEOUT,
	                                        .done = on_handshake};
	handshake_start(&inquiry->handshake, inquiry->fleet->setup.upstream.loop);
}

static void ask_next_member(struct inquiry *inquiry, msec now)
{
	const struct fleet *fleet = inquiry->fleet;
	int others = fleet->map.members.count - 1;
	int index = (fleet->own_index + 1 + (int)(inquiry->turn % (unsigned)others)) % (others + 1);

	inquiry->turn++;
	inquiry->state = INQUIRY_DIALING;
	inquiry->began_at = now;
	inquiry->address = member_info_address(&fleet->map.members.items[index]);
	inquiry->dial = dial_start(fleet->setup.upstream.loop, &inquiry->address, INQUIRY_TIMEOUT,
	                           on_dialed, inquiry);
}

static void read_answer(struct inquiry *inquiry, msec now)
{
	struct buffer *frame;
	struct reason why;

	stream_flush(&inquiry->stream, now);

	enum stream_status status = stream_read(&inquiry->stream, now, &frame, &why);
	if (status == STREAM_WAIT) {
		stream_want_input(&inquiry->stream, true, now);
		return;
	}
	if (status == STREAM_FRAME) {
		if (frame->len == 1 && *frame->data == RELAY_DROPPED)
			fleet_note_cut_off(inquiry->fleet, now);
		buffer_unref(frame);
	}
	inquiry_end(inquiry);
}

/* A process that was held up has not had the time to hear from the coordinator. */
static bool is_needed(const struct fleet *fleet, msec now)
{
	msec silent_since = MAX(fleet->membership.answered_at, (msec)fleet->stalled_at);

	return fleet->own_index != NO_MEMBER && fleet->map.members.count > 1 &&
	       now - silent_since >= fleet_settings(fleet)->session_timeout;
}

void inquiry_step(struct inquiry *inquiry, msec now)
{
	bool needed = is_needed(inquiry->fleet, now);

	if (!needed || now - inquiry->began_at >= INQUIRY_TIMEOUT)
		inquiry_end(inquiry);
	if (inquiry->state == INQUIRY_SENT)
		read_answer(inquiry, now);
	if (needed && inquiry->state == INQUIRY_NONE && now - inquiry->began_at >= INQUIRY_INTERVAL)
		ask_next_member(inquiry, now);
}
