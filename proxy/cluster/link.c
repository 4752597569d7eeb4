#include "proxy/cluster/link.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "config.h"
#include "protocol/errors.h"
#include "proxy/net/dial.h"
#include "proxy/net/stream.h"

#define HANDSHAKE_VERSION 3
#define ANSWER_MAX_SIZE (256 * MIB)
#define ANSWERS_PER_TURN 32

enum link_state {
	LINK_DIALING,
	LINK_GREETING, /* waits for the broker's versions */
	LINK_READY,
};

struct link {
	struct upstream *upstream;
	struct link_owner owner;
	enum link_state state;
	int32_t broker;
	struct address address;
	struct alarm alarm;
	struct dial *dial;
	struct stream stream; /* once it is past dialing */

	struct call greeting;
	struct call *calls;
	struct evbuffer *held; /* frames of the calls that came before it was ready */
	msec waiting_since;

	bool paused, stepping, closed;
	char *failure;
};

static void link_free(struct link *link)
{
	if (link->dial)
		dial_cancel(link->dial);
	if (link->state != LINK_DIALING)
		stream_close(&link->stream);
	if (link->held)
		evbuffer_free(link->held);
	alarm_free(&link->alarm);
	free(link->failure);
	free(link);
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
	alarm_kick(&link->alarm);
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

struct evbuffer *link_call(struct link *link, struct call *call)
{
	if (!link->calls && link->state == LINK_READY)
		link->waiting_since = clock_now();
	DL_APPEND(link->calls, call);
	alarm_kick(&link->alarm);
	return link->held ? link->held : link->stream.output;
}

void link_request(struct link *link, struct call *call, struct span client_id, const void *request)
{
	write_request(link, link_call(link, call), call, client_id, request);
}

void link_pause(struct link *link, bool paused)
{
	if (link && link->paused != paused) {
		link->paused = paused;
		alarm_kick(&link->alarm);
	}
}

static void become_ready(struct link *link)
{
	link->state = LINK_READY;
	evbuffer_add_buffer(link->stream.output, link->held);
	evbuffer_free(link->held);
	link->held = NULL;
}

/* The step between the greeting and the first call. A plain cluster asks for nothing here. */
static void log_in(struct link *link)
{
	become_ready(link);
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

static void on_dialed(void *argument, int fd, const char *error)
{
	struct link *link = argument;
	struct api_versions_request request = {span_of(PACKAGE_NAME), span_of(PACKAGE_VERSION)};
	struct stream_limits limits = {POOL_ANSWERS, ANSWER_MAX_SIZE, !link->owner.for_client};

	link->dial = NULL;
	if (fd < 0) {
		link_abort(link, error);
		return;
	}
	link->state = LINK_GREETING;
	link->waiting_since = clock_now();
	stream_init(&link->stream, transport_plain(fd), limits);
	stream_attach(&link->stream, link->upstream->loop, &link->alarm);
	link->greeting = (struct call){.key = API_VERSIONS,
	                               .version = HANDSHAKE_VERSION,
	                               .impatient = true,
	                               .answered = on_greeting};
	DL_PREPEND(link->calls, &link->greeting);
	write_request(link, link->stream.output, &link->greeting, span_of(OWN_CLIENT_ID), &request);
}

static void deliver(struct link *link, struct buffer *frame)
{
	struct cursor in = cursor_over(buffer_span(frame));
	struct call *call = link->calls;

	if (!call || response_header_read(&in, call->key, call->version) != call->correlation_id ||
	    in.error) {
		link_abort(link, "it sent an answer that matches no request");
		return;
	}
	DL_DELETE(link->calls, call);
	call->answered(call, frame, &in);
}

static bool working(const struct link *link)
{
	return !link->closed && !link->failure;
}

static void read_answers(struct link *link, msec now)
{
	struct reason why;

	for (int i = 0; i < ANSWERS_PER_TURN && working(link) && !link->paused; i++) {
		struct buffer *frame;
		enum stream_status status = stream_read(&link->stream, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status != STREAM_FRAME) {
			link_abort(link, why.text);
			return;
		}
		deliver(link, frame);
		buffer_release(frame);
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
		alarm_set(&link->alarm, deadline);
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
	if (link->state != LINK_DIALING)
		read_answers(link, now);
	if (link->state != LINK_DIALING && working(link)) {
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
	alarm_init(&link->alarm, upstream->loop, step, link);
	if (directory_address(&upstream->principal->directory, broker, &link->address))
		link->dial = dial_start(upstream->loop, &link->address,
		                        upstream->config->proxy.request_timeout, on_dialed, link);
	else
		link_abort(link, "its address is not known");
	return link;
}
