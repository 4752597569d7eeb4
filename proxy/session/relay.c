#include "proxy/session/relay.h"

#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/fleet/fleet.h"
#include "proxy/net/dial.h"
#include "proxy/net/handshake.h"
#include "proxy/session/session.h"

#define ANSWER_MAX_SIZE (256 * MIB)
#define ANSWERS_PER_TURN 256
#define UNSENT_MAX (64 * KIB)
#define ATTEMPT_TIMEOUT (2 * SECOND)
/* A home answers a write within answer.timeout, unless it is short of memory. */
#define ANSWER_GRACE (5 * SECOND)
/* A reset discards what has not left yet, so it waits this long for TCP's acknowledgement. */
#define RESET_WAIT ((msec)100)
#define RESET_POLL ((msec)5)

enum relay_state {
	RELAY_DIALING,
	RELAY_HANDSHAKE,
	RELAY_HELLO,
	RELAY_OPEN,
	RELAY_LEAVING,
	RELAY_CLOSING, /* it has sent its close, and waits for the home's */
};

struct relay {
	struct session *session; /* NULL once that has gone */
	struct worker *worker;
	struct member_view member;
	enum relay_state state;
	msec deadline; /* until it is open; and again once the session has gone */
	struct dial *dial;
	struct handshake handshake;
	struct stream stream; /* from RELAY_HELLO on */
	struct timer timer;   /* only once the session has gone */

	unsigned owed;
	msec owed_since;
	bool last_is_write; /* of the requests that have an answer */
	bool has_no_acks;   /* it has carried a write with acks=0 */
	bool client_failed, home_closed;
	struct reason failure; /* empty if there is none */
	struct relay *prev, *next;
};

static bool has_stream(const struct relay *relay)
{
	return relay->state >= RELAY_HELLO;
}

static void relay_free(struct relay *relay)
{
	if (relay->dial)
		dial_cancel(relay->dial);
	if (relay->state == RELAY_HANDSHAKE) {
		handshake_cancel(&relay->handshake);
		relay->handshake.transport.ops->close(&relay->handshake.transport);
	}
	if (has_stream(relay))
		stream_close(&relay->stream);
	if (relay->session)
		relay->session->relay = NULL;
	else
		DL_DELETE(relay->worker->closing_relays, relay);
	timer_free(&relay->timer);
	memory_count_connections(-(ptrdiff_t)sizeof(*relay));
	free(relay);
}

const struct member_view *relay_member(const struct relay *relay)
{
	return &relay->member;
}

bool relay_takes_requests(const struct relay *relay)
{
	return relay && relay->state == RELAY_OPEN && !*relay->failure.text;
}

bool relay_is_full(const struct relay *relay)
{
	return relay && has_stream(relay) && stream_unsent(&relay->stream) > UNSENT_MAX;
}

bool relay_owes_answers(const struct relay *relay)
{
	return relay && relay->owed > 0;
}

void relay_break(struct relay *relay, const char *why)
{
	if (!*relay->failure.text)
		fail(&relay->failure, "%s", why);
	session_wake(relay->session);
}

void relay_leave(struct relay *relay)
{
	if (relay->state < RELAY_OPEN)
		relay_free(relay);
	else if (relay->state == RELAY_OPEN)
		relay->state = RELAY_LEAVING;
}

void relay_note_close(struct relay *relay, enum close_kind close)
{
	relay->client_failed |= close != CLOSE_ORDERLY || relay->owed > 0;
}

/* --- Opening --- */

static void on_handshake(struct handshake *handshake, enum handshake_result result, const char *why)
{
	struct relay *relay = CONTAINER_OF(handshake, struct relay, handshake);
	struct session *session = relay->session;
	struct sink hello = {0};

	relay->state = RELAY_HELLO;
	stream_init(&relay->stream, handshake->transport,
	            (struct stream_limits){.pool = POOL_ANSWERS, .max_frame = ANSWER_MAX_SIZE});
	stream_attach(&relay->stream, &relay->worker->loop, &session->timer);
	if (result != HANDSHAKE_DONE) {
		relay_break(relay, why);
		return;
	}
	hello_write(session, relay->member.instance, clock_now(), &hello);
	output_length(relay->stream.output, hello.len);
	output_copy(relay->stream.output, sink_span(&hello));
	explicit_bzero(hello.data, hello.len);
	sink_free(&hello);
}

static void on_dialed(void *owner, int fd, const char *error)
{
	struct relay *relay = owner;

	relay->dial = NULL;
	if (fd < 0) {
		relay_break(relay, error);
		return;
	}
	relay->state = RELAY_HANDSHAKE;
	relay->handshake = (struct handshake){.transport = transport_plain(fd),
	                                      .tls = relay->worker->proxy->fleet->key.client,
	                                      .host = relay->member.address.host,
	                                      .deadline = relay->deadline,
	                                      .done = on_handshake};
	transport_reset_on_close(&relay->handshake.transport);
	handshake_start(&relay->handshake, &relay->worker->loop);
}

void relay_open(struct session *session, const struct member_view *member)
{
	struct relay *relay = session->relay = xcalloc(1, sizeof(*relay));

	memory_count_connections(sizeof(*relay));
	relay->session = session;
	relay->worker = session->worker;
	relay->member = *member;
	relay->deadline = clock_now() + ATTEMPT_TIMEOUT;
	relay->dial =
	    dial_start(&session->worker->loop, &member->address, ATTEMPT_TIMEOUT, on_dialed, relay);
}

/* --- Requests and answers --- */

void relay_send(struct relay *relay, struct request *req, msec now)
{
	output_frame(relay->stream.output, req->frame);
	req->unanswered = true;
	if (request_has_no_acks(req)) {
		relay->has_no_acks = true;
		return;
	}
	if (relay->owed++ == 0)
		relay->owed_since = now;
	relay->last_is_write = req->header.key == API_PRODUCE;
	relay->client_failed |= relay->session->peer_gone;
}

static void take_signal(struct relay *relay, uint8_t signal, msec now)
{
	if (signal == RELAY_MISDIRECTED) {
		relay_break(relay,
		            "another instance answers there; unless that member has just been "
		            "replaced, give each its own advertised.host in [fleet]");
		return;
	}
	if (relay->state == RELAY_HELLO) {
		home_note_answer(relay->session, &relay->member, signal == RELAY_ACCEPTED, now);
		relay->state = RELAY_OPEN;
		session_totals(relay->session)->relayed_connections += signal == RELAY_ACCEPTED;
	}
	if (signal == RELAY_MOVED)
		relay_leave(relay);
}

static void take_frame(struct relay *relay, struct buffer *frame, msec now)
{
	struct session *session = relay->session;

	if (frame->len == 1) {
		take_signal(relay, *frame->data, now);
	} else if (relay->owed == 0) {
		relay_break(relay, "it has sent an answer that matches no request");
	} else {
		relay->owed--;
		if (!session->peer_gone)
			session_send(session, buffer_ref(frame), relay->last_is_write, now);
	}
	buffer_unref(frame);
}

static bool wants_answers(const struct relay *relay)
{
	return !*relay->failure.text && !session_is_behind(relay->session);
}

static void read_answers(struct relay *relay, msec now)
{
	enum stream_status status = STREAM_FRAME;
	struct reason why;

	for (int i = 0; i < ANSWERS_PER_TURN && status == STREAM_FRAME && wants_answers(relay);
	     i++) {
		struct buffer *frame;

		status = stream_read(&relay->stream, now, &frame, &why);
		if (status == STREAM_FRAME)
			take_frame(relay, frame, now);
		else if (status != STREAM_WAIT)
			relay_break(relay, why.text);
	}
	relay->home_closed = status == STREAM_END;
	/* A lone byte is the home's probe, which is meant for the client. */
	if (relay->owed > 0 && stream_held(&relay->stream) == 1 && !relay->session->peer_gone)
		liveness_send_probe(relay->session, now);
}

static void check_time(struct relay *relay, msec now)
{
	const struct stream *stream = &relay->stream;
	msec deadline = relay->state == RELAY_HELLO ? relay->deadline : NEVER;

	if (stream->watching &&
	    ((relay->owed > 0 && relay->last_is_write) || relay->state == RELAY_CLOSING))
		deadline = MAX(relay->owed_since, stream->last_read) +
		           session_settings(relay->session)->answer_timeout + ANSWER_GRACE;
	if (now >= deadline)
		relay_break(relay, "no answer in time");
	else
		timer_set(&relay->session->timer, deadline);
}

static void finish(struct relay *relay)
{
	relay->state = RELAY_CLOSING;
	relay->stream.transport.ops->finish(&relay->stream.transport);
}

/* If the home does not read, a client's close must not wait behind requests that it will retry. */
static void check_client(struct relay *relay, msec now)
{
	if (relay->client_failed && !relay->has_no_acks && stream_unsent(&relay->stream) > 0 &&
	    now - relay->stream.last_write >= RESET_WAIT)
		relay_break(relay, "its client has left");
}

/*
 * The client's connection outlasts the relay only if it has lost nothing. A home also hangs up on a
 * client with acks=0 to make it refresh its metadata.
 */
static void end_in_failure(struct relay *relay, msec now)
{
	struct session *session = relay->session;
	const struct member_view *member = &relay->member;
	bool is_clean = relay->owed == 0 && (relay->state > RELAY_OPEN || !relay->has_no_acks);

	if (relay->state < RELAY_OPEN) {
		home_note_failure(session, member, relay->failure.text, now);
	} else if (!is_clean && session->state == SESSION_OPEN) {
		LOG_LIMITED(session->peer_gone ? LOG_DEBUG : LOG_WARNING,
		            "closing %s: its relay to %s has failed: %s",
		            session_format(session).text,
		            address_format(member->address.host, member->address.port).text,
		            relay->failure.text);
		session_hang_up(session);
	}
	relay_end(session, now);
	session_wake(session);
}

void relay_step(struct relay *relay, msec now)
{
	if (relay && has_stream(relay) && !*relay->failure.text) {
		stream_flush(&relay->stream, now);
		read_answers(relay, now);
		if (relay->state == RELAY_LEAVING && relay->owed == 0 &&
		    stream_unsent(&relay->stream) == 0) {
			relay->owed_since = now;
			finish(relay);
		}
		stream_want_input(&relay->stream, wants_answers(relay), now);
		check_time(relay, now);
		check_client(relay, now);
	}
	if (relay && *relay->failure.text)
		end_in_failure(relay, now);
}

/* --- After the session --- */

static bool has_left(const struct stream *stream)
{
	return stream_unsent(stream) == 0 && transport_unacked(&stream->transport) == 0;
}

/* A home that has hung up still takes writes with acks=0, so its close does not end those. */
static bool is_over(struct relay *relay, msec now)
{
	struct stream *stream = &relay->stream;
	bool resets = relay->client_failed && !relay->has_no_acks;

	stream_flush(stream, now);
	relay->home_closed = relay->home_closed || !stream_discard(stream);
	if (stream->write_error || now >= relay->deadline)
		return true;
	if (relay->home_closed && (!relay->has_no_acks || transport_take_error(&stream->transport)))
		return true;
	if (resets || relay->home_closed) {
		timer_set(&relay->timer, now + RESET_POLL);
		return has_left(stream);
	}
	if (stream_unsent(stream) == 0 && relay->state != RELAY_CLOSING)
		finish(relay);
	return false;
}

static void step_alone(void *argument)
{
	struct relay *relay = argument;
	msec now = clock_now();

	if (is_over(relay, now)) {
		relay_free(relay);
		return;
	}
	stream_want_input(&relay->stream, !relay->home_closed, now);
	timer_set(&relay->timer, relay->deadline);
}

static bool has_more_to_send(const struct relay *relay)
{
	if (relay->state < RELAY_OPEN || relay->stream.read_error)
		return false;
	return !*relay->failure.text || (relay->home_closed && relay->has_no_acks);
}

void relay_end(struct session *session, msec now)
{
	struct relay *relay = session->relay;
	const struct proxy_config *settings = session_settings(session);

	if (!relay)
		return;
	if (!has_more_to_send(relay)) {
		relay_free(relay);
		return;
	}
	relay->deadline = now + (relay->has_no_acks     ? settings->delivery_timeout
	                         : relay->client_failed ? RESET_WAIT
	                                                : ATTEMPT_TIMEOUT);
	relay->session = NULL;
	session->relay = NULL;
	DL_APPEND(relay->worker->closing_relays, relay);
	stream_detach(&relay->stream);
	timer_init(&relay->timer, &relay->worker->loop, step_alone, relay);
	stream_attach(&relay->stream, &relay->worker->loop, &relay->timer);
}

void relay_free_all_closing(struct worker *worker)
{
	struct relay *relay, *next;

	DL_FOREACH_SAFE(worker->closing_relays, relay, next)
		relay_free(relay);
}
