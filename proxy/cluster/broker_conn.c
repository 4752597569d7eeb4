#include "proxy/cluster/broker_conn.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config.h"
#include "protocol/errors.h"
#include "proxy/cluster/sasl_client.h"
#include "proxy/net/dial.h"
#include "proxy/net/handshake.h"
#include "proxy/net/splice.h"
#include "proxy/net/stream.h"

#define TLS_HANDSHAKE_VERSION 3
#define ANSWER_MAX_SIZE (256 * MIB)
#define ANSWERS_PER_TURN 32
/* How long a request can wait at the broker behind an earlier one, such as a JoinGroup. */
#define PARKED_MAX (5 * MINUTE)

enum broker_conn_state {
	CONN_DIALING,
	CONN_SECURING,
	CONN_GREETING, /* waits for the broker's versions */
	CONN_LOGGING_IN,
	CONN_READY,
};

struct broker_conn {
	struct upstream *upstream;
	struct broker_conn_owner owner;
	enum broker_conn_state state;
	int32_t broker;
	struct address address;
	struct timer timer;
	struct dial *dial;
	struct handshake handshake;
	struct stream stream; /* from the greeting on */

	struct stream *receiver; /* while an answer is passing to it */

	struct broker_request greeting;
	struct sasl_client sasl_client;
	msec login_began, renew_at;
	struct broker_request *requests; /* that were sent */
	struct broker_request *waiting;  /* that were not */
	struct evbuffer *held;           /* the frames of those */
	msec waiting_since;

	bool paused, stepping, closed;
	bool refused, has_served;
	char *failure;
};

static void broker_conn_free(struct broker_conn *broker_conn)
{
	if (broker_conn->dial)
		dial_cancel(broker_conn->dial);
	if (broker_conn->state == CONN_SECURING) {
		handshake_cancel(&broker_conn->handshake);
		broker_conn->handshake.transport.ops->close(&broker_conn->handshake.transport);
	}
	if (broker_conn->state >= CONN_GREETING)
		stream_close(&broker_conn->stream);
	sasl_client_end(&broker_conn->sasl_client);
	evbuffer_free(broker_conn->held);
	timer_free(&broker_conn->timer);
	free(broker_conn->failure);
	free(broker_conn);
}

bool broker_conn_was_refused(const struct broker_conn *broker_conn)
{
	return broker_conn->refused;
}

void broker_conn_close(struct broker_conn *broker_conn)
{
	if (broker_conn && broker_conn->stepping)
		broker_conn->closed = true;
	else if (broker_conn)
		broker_conn_free(broker_conn);
}

void broker_conn_abort(struct broker_conn *broker_conn, const char *why)
{
	if (!broker_conn->failure)
		broker_conn->failure = xstrdup(why);
	timer_fire_now(&broker_conn->timer);
}

static void write_request(struct broker_conn *broker_conn, struct evbuffer *to,
                          const struct broker_request *broker_request, struct span client_id,
                          const void *request)
{
	struct request_header header = {broker_request->key, broker_request->version,
	                                broker_request->correlation_id, client_id};
	struct sink out = {0};

	request_write(&header, request, &out, NULL);
	if (out.failed)
		broker_conn_abort(broker_conn, "out of memory");
	output_length(to, out.len);
	output_copy(to, sink_span(&out));
	sink_free(&out);
}

static void note_sent(struct broker_conn *broker_conn, struct broker_request *broker_request)
{
	if (!broker_conn->requests)
		broker_conn->waiting_since = clock_now();
	DL_APPEND(broker_conn->requests, broker_request);
	timer_fire_now(&broker_conn->timer);
}

/* A broker hangs up if it comes to a request after the login has expired, whenever that was sent.
 */
static bool may_send(const struct broker_conn *broker_conn)
{
	return broker_conn->state == CONN_READY &&
	       (broker_conn->renew_at == NEVER ||
	        clock_now() < broker_conn->renew_at - (broker_conn->requests ? PARKED_MAX : 0));
}

struct evbuffer *broker_conn_enqueue(struct broker_conn *broker_conn,
                                     struct broker_request *broker_request)
{
	if (!broker_conn->waiting && may_send(broker_conn)) {
		note_sent(broker_conn, broker_request);
		return broker_conn->stream.output;
	}
	DL_APPEND(broker_conn->waiting, broker_request);
	timer_fire_now(&broker_conn->timer);
	return broker_conn->held;
}

void broker_conn_send(struct broker_conn *broker_conn, struct broker_request *broker_request,
                      struct span client_id, const void *request)
{
	write_request(broker_conn, broker_conn_enqueue(broker_conn, broker_request), broker_request,
	              client_id, request);
}

void broker_conn_flush(struct broker_conn *broker_conn)
{
	if (broker_conn->state == CONN_READY)
		stream_flush(&broker_conn->stream, clock_now());
}

static bool receiver_is_behind(const struct broker_conn *broker_conn)
{
	return broker_conn->receiver && stream_unsent(broker_conn->receiver) > 0;
}

void broker_conn_pause(struct broker_conn *broker_conn, bool paused)
{
	paused |= broker_conn && receiver_is_behind(broker_conn);
	if (broker_conn && broker_conn->paused != paused) {
		broker_conn->paused = paused;
		timer_fire_now(&broker_conn->timer);
	}
}

static void send_own(void *self, struct broker_request *broker_request, const void *request)
{
	struct broker_conn *broker_conn = self;

	note_sent(broker_conn, broker_request);
	write_request(broker_conn, broker_conn->stream.output, broker_request,
	              span_of(OWN_CLIENT_ID), request);
}

static void on_logged_in(void *self, msec lifetime)
{
	struct broker_conn *broker_conn = self;

	sasl_client_end(&broker_conn->sasl_client);
	broker_conn->state = CONN_READY;
	broker_conn->renew_at = lifetime > 0 && lifetime < NEVER / 2
	                            ? broker_conn->login_began + lifetime / 4 * 3
	                            : NEVER;
	if (broker_conn->owner.ready)
		broker_conn->owner.ready(broker_conn->owner.self);
}

static void on_login_failed(void *self, bool refused, const char *why)
{
	((struct broker_conn *)self)->refused = refused;
	broker_conn_abort(self, why);
}

static void log_in(struct broker_conn *broker_conn)
{
	static const struct sasl_client_hooks hooks = {send_own, on_logged_in, on_login_failed};

	broker_conn->state = CONN_LOGGING_IN;
	broker_conn->login_began = clock_now();
	if (upstream_access(broker_conn->upstream)->protocol & USES_SASL)
		sasl_client_start(&broker_conn->sasl_client, broker_conn->upstream, &hooks,
		                  broker_conn);
	else
		on_logged_in(broker_conn, 0);
}

static void send_waiting(struct broker_conn *broker_conn)
{
	while (broker_conn->waiting && may_send(broker_conn)) {
		struct broker_request *broker_request = broker_conn->waiting;
		uint32_t len = 0;

		DL_DELETE(broker_conn->waiting, broker_request);
		note_sent(broker_conn, broker_request);
		evbuffer_copyout(broker_conn->held, &len, sizeof(len));
		evbuffer_remove_buffer(broker_conn->held, broker_conn->stream.output,
		                       sizeof(len) + be32toh(len));
	}
	if (broker_conn->waiting && !broker_conn->requests && broker_conn->state == CONN_READY)
		log_in(broker_conn);
}

static void learn_versions(struct broker_conn *broker_conn,
                           const struct api_versions_response *response)
{
	struct versions versions;

	memset(&versions, -1, sizeof(versions));
	EACH(range, response->apis) {
		if (api_find(range->key)) {
			versions.api[range->key].min = range->min;
			versions.api[range->key].max = range->max;
		}
	}
	brokers_learn_versions(upstream_brokers(broker_conn->upstream), broker_conn->broker,
	                       &versions, response->features);
}

static void on_greeting(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct broker_conn *broker_conn =
	    CONTAINER_OF(broker_request, struct broker_conn, greeting);
	struct api_versions_response response;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &response) &&
	    !response.error) {
		learn_versions(broker_conn, &response);
		log_in(broker_conn);
	} else {
		broker_conn_abort(broker_conn,
		                  "it refuses ApiVersions 3; oncegate needs Kafka 2.8 or later");
	}
	arena_free(&arena);
}

static void greet(struct broker_conn *broker_conn, struct transport transport)
{
	struct api_versions_request request = {span_of(PACKAGE_NAME), span_of(PACKAGE_VERSION)};
	struct stream_limits limits = {POOL_ANSWERS, ANSWER_MAX_SIZE,
	                               !broker_conn->owner.for_client};

	broker_conn->state = CONN_GREETING;
	stream_init(&broker_conn->stream, transport, limits);
	stream_attach(&broker_conn->stream, broker_conn->upstream->loop, &broker_conn->timer);
	broker_conn->greeting = (struct broker_request){API_VERSIONS, TLS_HANDSHAKE_VERSION,
	                                                .impatient = true, .answered = on_greeting};
	send_own(broker_conn, &broker_conn->greeting, &request);
}

static void on_secured(struct handshake *handshake, enum opened result, const char *why)
{
	struct broker_conn *broker_conn = CONTAINER_OF(handshake, struct broker_conn, handshake);

	if (result == OPENED) {
		greet(broker_conn, handshake->transport);
		return;
	}
	handshake->transport.ops->close(&handshake->transport);
	broker_conn->state = CONN_DIALING;
	broker_conn_abort(broker_conn,
	                  result == HANDSHAKE_FAILED
	                      ? why
	                      : "it hung up in the TLS handshake; if it does not speak TLS on that "
	                        "port, check security.protocol");
}

static void on_dialed(void *argument, int fd, const char *error)
{
	struct broker_conn *broker_conn = argument;
	const struct upstream *upstream = broker_conn->upstream;

	broker_conn->dial = NULL;
	if (fd < 0) {
		broker_conn_abort(broker_conn, error);
	} else if (!upstream_keys(upstream)->tls) {
		greet(broker_conn, transport_plain(fd));
	} else {
		broker_conn->state = CONN_SECURING;
		broker_conn->handshake = (struct handshake){
		    transport_plain(fd),
		    .tls = upstream_keys(upstream)->tls,
		    .host = broker_conn->address.host,
		    .verify_host = upstream_access(broker_conn->upstream)->tls.verify_host,
		    .deadline = clock_now() + upstream_settings(upstream)->request_timeout,
		    .done = on_secured};
		handshake_start(&broker_conn->handshake, upstream->loop);
	}
}

static bool read_header(struct broker_conn *broker_conn, struct cursor *in)
{
	const struct broker_request *broker_request = broker_conn->requests;

	if (broker_request &&
	    response_header_read(in, broker_request->key, broker_request->version) ==
	        broker_request->correlation_id &&
	    !in->error)
		return true;
	broker_conn_abort(broker_conn, "it sent an answer that matches no request");
	return false;
}

/* `frame` is NULL if it has been passed on. */
static void deliver(struct broker_conn *broker_conn, struct buffer *frame)
{
	struct cursor in = cursor_over(frame ? buffer_span(frame) : (struct span){0});
	struct broker_request *broker_request = broker_conn->requests;

	if (frame && !read_header(broker_conn, &in))
		return;
	DL_DELETE(broker_conn->requests, broker_request);
	broker_conn->has_served |= broker_conn->state == CONN_READY;
	broker_request->answered(broker_request, frame, &in);
}

static struct stream *receiver_of(const struct broker_conn *broker_conn)
{
	struct broker_request *broker_request = broker_conn->requests;
	struct stream *to = broker_request && broker_request->receiver
	                        ? broker_request->receiver(broker_request)
	                        : NULL;

	return to && transport_is_plain(&to->transport) &&
	               transport_is_plain(&broker_conn->stream.transport)
	           ? to
	           : NULL;
}

static enum stream_status read_answer(struct broker_conn *broker_conn, msec now,
                                      struct buffer **frame, struct reason *why)
{
	if (!broker_conn->receiver) {
		broker_conn->stream.stops_at_large = receiver_of(broker_conn);

		enum stream_status status = stream_read(&broker_conn->stream, now, frame, why);
		if (status != STREAM_LARGE)
			return status;

		struct cursor head = stream_peek(&broker_conn->stream);
		if (!read_header(broker_conn, &head))
			return STREAM_WAIT;
		broker_conn->receiver = receiver_of(broker_conn);
		stream_hand_over(&broker_conn->stream, broker_conn->receiver->output);
	}

	enum stream_status status = splice_frame(&broker_conn->stream, broker_conn->receiver,
	                                         broker_conn->upstream->loop, now, why);
	if (status == STREAM_FRAME)
		broker_conn->receiver = NULL;
	broker_conn->paused = receiver_is_behind(broker_conn);
	return status;
}

static bool working(const struct broker_conn *broker_conn)
{
	return !broker_conn->closed && !broker_conn->failure;
}

static void read_answers(struct broker_conn *broker_conn, msec now)
{
	struct reason why;

	for (int i = 0; i < ANSWERS_PER_TURN && working(broker_conn) && !broker_conn->paused; i++) {
		struct buffer *frame = NULL;
		enum stream_status status = read_answer(broker_conn, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status == STREAM_END && broker_conn->state == CONN_READY &&
		    !broker_conn->has_served && broker_conn->requests &&
		    !(upstream_access(broker_conn->upstream)->protocol & USES_SASL))
			fail(&why, "%s; if it wants SASL, set security.protocol", why.text);
		if (status != STREAM_FRAME) {
			broker_conn_abort(broker_conn, why.text);
			return;
		}
		deliver(broker_conn, frame);
		buffer_unref(frame);
		if (clock_now() - now >= LOOP_TURN)
			return;
	}
}

/*
 * Writes count as life only while the socket is backed up. A write into an empty socket buffer
 * says nothing about the broker, and a client that keeps sending would hide a dead one for ever.
 */
static void watch_silence(struct broker_conn *broker_conn, msec now)
{
	const struct stream *stream = &broker_conn->stream;

	if (!broker_conn->requests || !broker_conn->requests->impatient || !stream->watching)
		return;
	if (stream_unsent(stream) > 0)
		broker_conn->waiting_since = MAX(broker_conn->waiting_since, stream->last_write);

	msec deadline = MAX(broker_conn->waiting_since, stream->last_read) +
	                upstream_settings(broker_conn->upstream)->request_timeout;
	if (now >= deadline)
		broker_conn_abort(broker_conn, "no answer within request.timeout");
	else
		timer_set(&broker_conn->timer, deadline);
}

static void report_failure(struct broker_conn *broker_conn)
{
	struct address_text address =
	    address_format(broker_conn->address.host, broker_conn->address.port);
	struct reason why;

	if (broker_conn->broker >= 0)
		fail(&why, "broker %d at %s: %s", broker_conn->broker, address.text,
		     broker_conn->failure);
	else
		fail(&why, "broker at %s: %s", address.text, broker_conn->failure);
	broker_conn->owner.failed(broker_conn->owner.self, broker_conn, why.text);
}

static void step(void *argument)
{
	struct broker_conn *broker_conn = argument;
	msec now = clock_now();

	broker_conn->stepping = true;
	if (broker_conn->state >= CONN_GREETING)
		read_answers(broker_conn, now);
	if (broker_conn->state >= CONN_GREETING && working(broker_conn)) {
		send_waiting(broker_conn);
		stream_flush(&broker_conn->stream, now);
		if (broker_conn->stream.write_error)
			broker_conn_abort(broker_conn, strerror(broker_conn->stream.write_error));
		stream_want_input(&broker_conn->stream, !broker_conn->paused, now);
		watch_silence(broker_conn, now);
	}
	if (broker_conn->failure && !broker_conn->closed)
		report_failure(broker_conn);
	broker_conn->stepping = false;
	if (!working(broker_conn))
		broker_conn_free(broker_conn);
}

struct broker_conn *broker_conn_open(struct upstream *upstream, int32_t broker,
                                     struct broker_conn_owner owner)
{
	struct broker_conn *broker_conn = xcalloc(1, sizeof(*broker_conn));

	broker_conn->upstream = upstream;
	broker_conn->owner = owner;
	broker_conn->broker = broker;
	broker_conn->held = must(evbuffer_new());
	timer_init(&broker_conn->timer, upstream->loop, step, broker_conn);
	if (upstream->locked_out)
		broker_conn_abort(broker_conn, "its user has to log in first");
	else if (brokers_address(upstream_brokers(upstream), broker, &broker_conn->address))
		broker_conn->dial = dial_start(upstream->loop, &broker_conn->address,
		                               upstream_settings(upstream)->request_timeout,
		                               on_dialed, broker_conn);
	else
		broker_conn_abort(broker_conn, "its address is not known");
	return broker_conn;
}
