#include "proxy/session/liveness.h"

#include <errno.h>

#include "proxy/session/relay.h"
#include "proxy/session/session.h"

/* A balancer acknowledges the probe itself, and needs this long to pass on the client's reset. */
#define PROBE_MIN ((msec)20)
#define PROBE_MAX SECOND
#define PROBE_POLL ((msec)5)
/* After this long, a probe no longer shows that the client is there. */
#define PROBE_LASTS ((msec)200)
/* The unread input, and a close behind it, come in within this time of a pause's end. */
#define CATCH_UP ((msec)100)
/* TCP delays an acknowledgement by less than this. */
#define ACK_DELAY_MAX ((msec)500)
/* An answer below this size has a length whose first byte is zero, as the probe claims. */
#define PROBED_ANSWER_MAX (16 * MIB)

/* Whether the client may have timed out while the proxy was not reading. */
static bool close_may_hide(const struct session *session, msec now)
{
	const struct liveness *liveness = &session->liveness;
	const struct request *first = session->requests;

	return first && first->op && !session->peer_gone &&
	       (liveness->paused || first->began <= liveness->pause_ended + CATCH_UP) &&
	       now - MIN(first->began, liveness->pause_began) >= SILENCE &&
	       now - liveness->probed_at >= PROBE_LASTS;
}

void liveness_send_probe(struct session *session, msec now)
{
	if (session->liveness.byte_sent)
		return;
	output_copy(session->stream.output, (struct span){(const uint8_t[]){0}, 1});
	session->liveness.byte_sent = true;
	session->liveness.probed_at = session->stream.last_write = now;
	timer_set(&session->timer, now + PROBE_POLL);
}

static void probe(struct session *session, msec now)
{
	if (session->liveness.byte_sent || !close_may_hide(session, now))
		return;
	liveness_send_probe(session, now);
	session->liveness.probing = true;
}

static bool has_unacked(const struct session *session)
{
	return stream_unsent(&session->stream) > 0 ||
	       transport_unacked(&session->stream.transport) > 0;
}

static void follow_probe(struct session *session, msec now)
{
	struct liveness *liveness = &session->liveness;
	msec waited = now - liveness->probed_at;

	if (!session->peer_gone &&
	    (waited < PROBE_MIN || (waited < PROBE_MAX && has_unacked(session)))) {
		timer_set(&session->timer, now + PROBE_POLL);
		return;
	}
	liveness->probing = false;
	liveness->probed_at = now;
}

/*
 * A request that is read after a long pause may be an original that the client has given up on and
 * retried. The producer must know whether the client is still there before it judges that.
 */
void liveness_step(struct session *session, msec now)
{
	struct liveness *liveness = &session->liveness;

	if (!session->produce.source)
		return;
	if (liveness->probing)
		follow_probe(session, now);
	if (session->requests && session->requests->began - liveness->pause_began >= SILENCE)
		probe(session, now);
	producer_source_set_close_may_hide(session->produce.source,
	                                   liveness->probing || close_may_hide(session, now));
}

/*
 * Unread requests can hide the client's close. So can an absorbed retry, which is answered before
 * the loop polls again: if the client has left, its records must stay unacknowledged.
 */
bool liveness_finds_close(struct session *session)
{
	struct producer_source *source = session->produce.source;
	const struct stream *stream = &session->stream;

	if (session->peer_gone)
		return false;
	if (!source)
		return (session->relay || session->home.waiting_since) && !stream->watching &&
		       transport_peer_closed(&stream->transport);

	bool may_hide = !stream->watching || stream->readable || source->has_absorbed ||
	                session->liveness.probing;
	source->has_absorbed = false;
	return may_hide && transport_peer_closed(&stream->transport);
}

void liveness_note_reading(struct session *session, msec now)
{
	struct liveness *liveness = &session->liveness;

	if (liveness->paused)
		liveness->pause_ended = now;
	else if (!session->stream.watching && now - liveness->pause_ended > CATCH_UP)
		liveness->pause_began = now;
	liveness->paused = !session->stream.watching;
}

bool liveness_may_answer(struct session *session, msec now)
{
	probe(session, now);
	return !session->liveness.probing;
}

void liveness_send_answer(struct session *session, struct buffer *answer, bool answers_write,
                          msec now)
{
	struct liveness *liveness = &session->liveness;
	struct stream *stream = &session->stream;
	uint8_t length[sizeof(int32_t)];
	size_t sent = liveness->byte_sent;

	if (sent && answer->len >= PROBED_ANSWER_MAX) {
		stream->write_error = EMSGSIZE;
		session_close(session);
		return;
	}
	if (stream_unsent(stream) == 0)
		stream->last_write = now;
	store_int32(length, (int32_t)answer->len);
	output_copy(stream->output, (struct span){length + sent, sizeof(length) - sent});
	output_ref(stream->output, answer, buffer_span(answer));
	liveness->byte_sent = false;
	liveness->answered_write = answers_write;
}

enum tcp_ack liveness_tcp_ack(void *argument, msec now)
{
	const struct session *session = argument;

	if (!session->liveness.answered_write || !has_unacked(session))
		return TCP_ACKED;
	return now - session->stream.last_write < ACK_DELAY_MAX ? TCP_ACK_AWAITED : TCP_ACK_OVERDUE;
}

/* The kernel says EPIPE for a reset that follows an orderly close, which balancers like to send. */
static bool was_reset(const struct stream *stream)
{
	int error = stream->read_error    ? stream->read_error
	            : stream->write_error ? stream->write_error
	                                  : transport_take_error(&stream->transport);

	return error != 0 && error != EPIPE;
}

/*
 * A reset counts only after a Produce answer: a client that closes with some other answer unread,
 * such as Metadata, causes a reset too.
 */
static enum close_kind close_kind_of(const struct session *session)
{
	if (session->liveness.answered_write && was_reset(&session->stream))
		return CLOSE_RESET;
	return session->liveness.answered_write && has_unacked(session) ? CLOSE_BROKEN
	                                                                : CLOSE_ORDERLY;
}

void liveness_end(struct session *session, msec now)
{
	if (session->relay)
		relay_note_close(session->relay, close_kind_of(session));
	if (session->produce.source && !session->produce.source->conn->ended)
		producer_source_lose(session->produce.source, close_kind_of(session), now);
}
