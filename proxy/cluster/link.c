#include "proxy/cluster/link.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config.h"
#include "protocol/errors.h"
#include "proxy/cluster/login.h"
#include "proxy/net/dial.h"
#include "proxy/net/handshake.h"
#include "proxy/net/splice.h"
#include "proxy/net/stream.h"

#define TLS_HANDSHAKE_VERSION 3
#define ANSWER_MAX_SIZE (256 * MIB)
#define ANSWERS_PER_TURN 32
/* How long a request can wait at the broker behind an earlier one, such as a JoinGroup. */
#define PARKED_MAX (5 * MINUTE)

enum link_state {
	LINK_DIALING,
	LINK_SECURING,
	LINK_GREETING, /* waits for the broker's versions */
	LINK_LOGGING_IN,
	LINK_READY,
};

struct link {
	struct upstream *upstream;
	struct link_owner owner;
	enum link_state state;
	int32_t broker;
	struct address address;
	struct timer timer;
	struct dial *dial;
	struct handshake handshake;
	struct stream stream; /* from the greeting on */

	struct stream *receiver; /* while an answer is passing to it */

	struct call greeting;
	struct login login;
	msec login_began, renew_at;
	struct call *calls;    /* that were sent */
	struct call *waiting;  /* that were not */
	struct evbuffer *held; /* the frames of those */
	msec waiting_since;

	bool paused, stepping, closed;
	bool refused, has_served;
	char *failure;
};

static const struct access *access_of(const struct link *link)
{
	return &link->upstream->principal->config->access;
}

static void link_free(struct link *link)
{
	if (link->dial)
		dial_cancel(link->dial);
	if (link->state == LINK_SECURING) {
		handshake_cancel(&link->handshake);
		link->handshake.transport.ops->close(&link->handshake.transport);
	}
	if (link->state >= LINK_GREETING)
		stream_close(&link->stream);
	login_end(&link->login);
	evbuffer_free(link->held);
	timer_free(&link->timer);
	free(link->failure);
	free(link);
}

bool link_was_refused(const struct link *link)
{
	return link->refused;
}

void link_close(struct link *link)
{
	if (link && link->stepping)
		link->closed = true;
	else if (link)
		link_free(link);
}

void link_abort(struct link *link, const char *why)
{
	if (!link->failure)
		link->failure = xstrdup(why);
	timer_fire_now(&link->timer);
}

static void write_request(struct link *link, struct evbuffer *to, const struct call *call,
                          struct span client_id, const void *request)
{
	struct request_header header = {call->key, call->version, call->correlation_id, client_id};
	struct sink out = {0};

	request_write(&header, request, &out, NULL);
	if (out.failed)
		link_abort(link, "out of memory");
	output_length(to, out.len);
	output_copy(to, sink_span(&out));
	sink_free(&out);
}

static void note_sent(struct link *link, struct call *call)
{
	if (!link->calls)
		link->waiting_since = clock_now();
	DL_APPEND(link->calls, call);
	timer_fire_now(&link->timer);
}

/* A broker hangs up if it comes to a request after the login has expired, whenever that was sent.
 */
static bool may_send(const struct link *link)
{
	return link->state == LINK_READY &&
	       (link->renew_at == NEVER ||
	        clock_now() < link->renew_at - (link->calls ? PARKED_MAX : 0));
}

struct evbuffer *link_call(struct link *link, struct call *call)
{
	if (!link->waiting && may_send(link)) {
		note_sent(link, call);
		return link->stream.output;
	}
	DL_APPEND(link->waiting, call);
	timer_fire_now(&link->timer);
	return link->held;
}

void link_request(struct link *link, struct call *call, struct span client_id, const void *request)
{
	write_request(link, link_call(link, call), call, client_id, request);
}

void link_flush(struct link *link)
{
	if (link->state == LINK_READY)
		stream_flush(&link->stream, clock_now());
}

static bool receiver_is_behind(const struct link *link)
{
	return link->receiver && stream_unsent(link->receiver) > 0;
}

void link_pause(struct link *link, bool paused)
{
	paused |= link && receiver_is_behind(link);
	if (link && link->paused != paused) {
		link->paused = paused;
		timer_fire_now(&link->timer);
	}
}

static void send_own(void *self, struct call *call, const void *request)
{
	struct link *link = self;

	note_sent(link, call);
	write_request(link, link->stream.output, call, span_of(OWN_CLIENT_ID), request);
}

static void on_logged_in(void *self, msec lifetime)
{
	struct link *link = self;

	login_end(&link->login);
	link->state = LINK_READY;
	link->renew_at =
	    lifetime > 0 && lifetime < NEVER / 2 ? link->login_began + lifetime / 4 * 3 : NEVER;
	if (link->owner.ready)
		link->owner.ready(link->owner.self);
}

static void on_login_failed(void *self, bool refused, const char *why)
{
	((struct link *)self)->refused = refused;
	link_abort(self, why);
}

static void log_in(struct link *link)
{
	static const struct login_hooks hooks = {send_own, on_logged_in, on_login_failed};

	link->state = LINK_LOGGING_IN;
	link->login_began = clock_now();
	if (access_of(link)->protocol & USES_SASL)
		login_start(&link->login, link->upstream, &hooks, link);
	else
		on_logged_in(link, 0);
}

static void send_waiting(struct link *link)
{
	while (link->waiting && may_send(link)) {
		struct call *call = link->waiting;
		uint32_t len = 0;

		DL_DELETE(link->waiting, call);
		note_sent(link, call);
		evbuffer_copyout(link->held, &len, sizeof(len));
		evbuffer_remove_buffer(link->held, link->stream.output, sizeof(len) + be32toh(len));
	}
	if (link->waiting && !link->calls && link->state == LINK_READY)
		log_in(link);
}

static void learn_versions(struct link *link, const struct api_versions_response *response)
{
	struct versions versions;

	memset(&versions, -1, sizeof(versions));
	EACH(range, response->apis) {
		if (api_find(range->key)) {
			versions.api[range->key].min = range->min;
			versions.api[range->key].max = range->max;
		}
	}
	directory_learn_versions(&link->upstream->principal->directory, link->broker, &versions,
	                         response->features);
}

static void on_greeting(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct link *link = CONTAINER_OF(call, struct link, greeting);
	struct api_versions_response response;
	struct arena arena = {0};

	if (response_read(call->key, call->version, body, &arena, &response) && !response.error) {
		learn_versions(link, &response);
		log_in(link);
	} else {
		link_abort(link, "it refuses ApiVersions 3; oncegate needs Kafka 2.8 or later");
	}
	arena_free(&arena);
}

static void greet(struct link *link, struct transport transport)
{
	struct api_versions_request request = {span_of(PACKAGE_NAME), span_of(PACKAGE_VERSION)};
	struct stream_limits limits = {POOL_ANSWERS, ANSWER_MAX_SIZE, !link->owner.for_client};

	link->state = LINK_GREETING;
	stream_init(&link->stream, transport, limits);
	stream_attach(&link->stream, link->upstream->loop, &link->timer);
	link->greeting = (struct call){API_VERSIONS, TLS_HANDSHAKE_VERSION, .impatient = true,
	                               .answered = on_greeting};
	send_own(link, &link->greeting, &request);
}

static void on_secured(struct handshake *handshake, enum opened result, const char *why)
{
	struct link *link = CONTAINER_OF(handshake, struct link, handshake);

	if (result == OPENED) {
		greet(link, handshake->transport);
		return;
	}
	handshake->transport.ops->close(&handshake->transport);
	link->state = LINK_DIALING;
	link_abort(link, result == HANDSHAKE_FAILED
	                     ? why
	                     : "it hung up in the TLS handshake; if it does not speak TLS on that "
	                       "port, check security.protocol");
}

static void on_dialed(void *argument, int fd, const char *error)
{
	struct link *link = argument;
	const struct upstream *upstream = link->upstream;

	link->dial = NULL;
	if (fd < 0) {
		link_abort(link, error);
	} else if (!upstream_keys(upstream)->tls) {
		greet(link, transport_plain(fd));
	} else {
		link->state = LINK_SECURING;
		link->handshake = (struct handshake){
		    transport_plain(fd),
		    .tls = upstream_keys(upstream)->tls,
		    .host = link->address.host,
		    .verify_host = access_of(link)->tls.verify_host,
		    .deadline = clock_now() + upstream->config->proxy.request_timeout,
		    .done = on_secured};
		handshake_start(&link->handshake, upstream->loop);
	}
}

static bool read_header(struct link *link, struct cursor *in)
{
	const struct call *call = link->calls;

	if (call && response_header_read(in, call->key, call->version) == call->correlation_id &&
	    !in->error)
		return true;
	link_abort(link, "it sent an answer that matches no request");
	return false;
}

/* `frame` is NULL if it has been passed on. */
static void deliver(struct link *link, struct buffer *frame)
{
	struct cursor in = cursor_over(frame ? buffer_span(frame) : (struct span){0});
	struct call *call = link->calls;

	if (frame && !read_header(link, &in))
		return;
	DL_DELETE(link->calls, call);
	link->has_served |= link->state == LINK_READY;
	call->answered(call, frame, &in);
}

static struct stream *receiver_of(const struct link *link)
{
	struct call *call = link->calls;
	struct stream *to = call && call->receiver ? call->receiver(call) : NULL;

	return to && transport_is_plain(&to->transport) &&
	               transport_is_plain(&link->stream.transport)
	           ? to
	           : NULL;
}

static enum stream_status read_answer(struct link *link, msec now, struct buffer **frame,
                                      struct reason *why)
{
	if (!link->receiver) {
		link->stream.stops_at_large = receiver_of(link);

		enum stream_status status = stream_read(&link->stream, now, frame, why);
		if (status != STREAM_LARGE)
			return status;

		struct cursor head = stream_peek(&link->stream);
		if (!read_header(link, &head))
			return STREAM_WAIT;
		link->receiver = receiver_of(link);
		stream_hand_over(&link->stream, link->receiver->output);
	}

	enum stream_status status =
	    splice_frame(&link->stream, link->receiver, link->upstream->loop, now, why);
	if (status == STREAM_FRAME)
		link->receiver = NULL;
	link->paused = receiver_is_behind(link);
	return status;
}

static bool working(const struct link *link)
{
	return !link->closed && !link->failure;
}

static void read_answers(struct link *link, msec now)
{
	struct reason why;

	for (int i = 0; i < ANSWERS_PER_TURN && working(link) && !link->paused; i++) {
		struct buffer *frame = NULL;
		enum stream_status status = read_answer(link, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status == STREAM_END && link->state == LINK_READY && !link->has_served &&
		    link->calls && !(access_of(link)->protocol & USES_SASL))
			fail(&why, "%s; if it wants SASL, set security.protocol", why.text);
		if (status != STREAM_FRAME) {
			link_abort(link, why.text);
			return;
		}
		deliver(link, frame);
		buffer_unref(frame);
		if (clock_now() - now >= LOOP_TURN)
			return;
	}
}

/*
 * Writes count as life only while the socket is backed up. A write into an empty socket buffer
 * says nothing about the broker, and a client that keeps sending would hide a dead one for ever.
 */
static void watch_silence(struct link *link, msec now)
{
	const struct stream *stream = &link->stream;

	if (!link->calls || !link->calls->impatient || !stream->watching)
		return;
	if (stream_unsent(stream) > 0)
		link->waiting_since = MAX(link->waiting_since, stream->last_write);

	msec deadline = MAX(link->waiting_since, stream->last_read) +
	                link->upstream->config->proxy.request_timeout;
	if (now >= deadline)
		link_abort(link, "no answer within request.timeout");
	else
		timer_set(&link->timer, deadline);
}

static void report_failure(struct link *link)
{
	struct address_text address = address_format(link->address.host, link->address.port);
	struct reason why;

	if (link->broker >= 0)
		fail(&why, "broker %d at %s: %s", link->broker, address.text, link->failure);
	else
		fail(&why, "broker at %s: %s", address.text, link->failure);
	link->owner.failed(link->owner.self, link, why.text);
}

static void step(void *argument)
{
	struct link *link = argument;
	msec now = clock_now();

	link->stepping = true;
	if (link->state >= LINK_GREETING)
		read_answers(link, now);
	if (link->state >= LINK_GREETING && working(link)) {
		send_waiting(link);
		stream_flush(&link->stream, now);
		if (link->stream.write_error)
			link_abort(link, strerror(link->stream.write_error));
		stream_want_input(&link->stream, !link->paused, now);
		watch_silence(link, now);
	}
	if (link->failure && !link->closed)
		report_failure(link);
	link->stepping = false;
	if (!working(link))
		link_free(link);
}

struct link *link_open(struct upstream *upstream, int32_t broker, struct link_owner owner)
{
	struct link *link = xcalloc(1, sizeof(*link));

	link->upstream = upstream;
	link->owner = owner;
	link->broker = broker;
	link->held = must(evbuffer_new());
	timer_init(&link->timer, upstream->loop, step, link);
	if (upstream->locked_out)
		link_abort(link, "its user has to log in first");
	else if (directory_address(&upstream->principal->directory, broker, &link->address))
		link->dial = dial_start(upstream->loop, &link->address,
		                        upstream->config->proxy.request_timeout, on_dialed, link);
	else
		link_abort(link, "its address is not known");
	return link;
}
