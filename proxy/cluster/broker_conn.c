#include "proxy/cluster/broker_conn.h"

#include <assert.h>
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

/* Version 3 has the cluster's features, and version 4 those that may be off. */
#define API_VERSIONS_LOWEST 3
#define API_VERSIONS_PREFERRED 4
/* Where any broker will do, one that takes longer to give its versions is left for the next. */
#define GREETING_WAIT SECOND
#define ANSWER_MAX_SIZE (256 * MIB)
#define BACKLOG_MIN (32 * KIB)
#define BACKLOG_POLL ((msec)500)
#define ANSWERS_PER_TURN 32
#define IDLE_CLOSED_AT_ONCE 32
/* No broker is set to refuse a smaller request. */
#define LARGE_REQUEST (64 * KIB)
/* How long a request can wait at the broker behind an earlier one, such as a JoinGroup. */
#define BROKER_QUEUE_TIME_MAX (5 * MINUTE)
/* A broker refuses a login that follows another sooner. */
#define LOGIN_PAUSE SECOND

enum broker_conn_state {
	CONN_DIALING,           /* has no socket: waits for one, or has failed to get one */
	CONN_TLS_HANDSHAKE,     /* only with TLS */
	CONN_AWAITING_VERSIONS, /* has sent ApiVersions */
	CONN_LOGGING_IN,        /* passed through at once without SASL */
	CONN_READY,
	CONN_STATES,
};

static const bool legal_moves[CONN_STATES][CONN_STATES] = {
    [CONN_DIALING] = {[CONN_TLS_HANDSHAKE] = true, [CONN_AWAITING_VERSIONS] = true},
    [CONN_TLS_HANDSHAKE] = {[CONN_AWAITING_VERSIONS] = true, [CONN_DIALING] = true},
    [CONN_AWAITING_VERSIONS] = {[CONN_LOGGING_IN] = true, [CONN_DIALING] = true},
    [CONN_LOGGING_IN] = {[CONN_READY] = true},
    [CONN_READY] = {[CONN_LOGGING_IN] = true}, /* to renew a login before it expires */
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
	struct stream stream; /* valid if has_stream() */

	struct stream *splice_target; /* set while an answer is being spliced to it */

	struct broker_request versions_request;
	struct versions versions; /* valid from CONN_LOGGING_IN on */
	struct sasl_client sasl_client;
	msec greeting_due; /* NEVER if it will try no other broker */
	msec last_token_sent, logged_in_at, login_expires, renew_at;
	struct broker_request *in_flight; /* sent, and not yet answered */
	struct broker_request *unsent;    /* waiting for the login */
	struct evbuffer *unsent_frames;   /* the frames of those */
	msec waiting_since;
	/* The socket's unacknowledged bytes at the last look, and the stream's count when it was
	 * empty. */
	size_t unacked, flushed;
	msec looks_at;
	size_t written_when_answered; /* stream.written at the last answer */

	bool paused, stepping, closed;
	bool refused;
	bool closes_if_idle; /* in its next step */
	char *failure;
	struct broker_conn *prev, *next; /* in upstream->conns, until it is closed or has failed */
};

static void set_state(struct broker_conn *conn, enum broker_conn_state state)
{
	assert(legal_moves[conn->state][state]);
	conn->state = state;
}

static bool has_stream(const struct broker_conn *conn)
{
	return conn->state >= CONN_AWAITING_VERSIONS;
}

static void close_socket(struct broker_conn *conn)
{
	if (conn->dial)
		dial_cancel(conn->dial);
	conn->dial = NULL;
	if (conn->state == CONN_TLS_HANDSHAKE) {
		handshake_cancel(&conn->handshake);
		conn->handshake.transport.ops->close(&conn->handshake.transport);
	}
	if (has_stream(conn))
		stream_close(&conn->stream);
}

static void broker_conn_free(struct broker_conn *conn)
{
	assert(!conn->stepping);
	close_socket(conn);
	sasl_client_end(&conn->sasl_client);
	evbuffer_free(conn->unsent_frames);
	timer_free(&conn->timer);
	free(conn->failure);
	memory_count_connections(-(ptrdiff_t)sizeof(*conn));
	free(conn);
}

bool broker_conn_was_refused(const struct broker_conn *conn)
{
	return conn->refused;
}

msec broker_conn_login_expires(const struct broker_conn *conn)
{
	return conn->login_expires;
}

bool broker_conn_has_greeted(const struct broker_conn *conn)
{
	return conn->state > CONN_AWAITING_VERSIONS;
}

/* The owner may free the upstream as soon as it has closed the connection, or heard of its end. */
static void leave_upstream(struct broker_conn *conn)
{
	if (conn->prev)
		DL_DELETE(conn->upstream->conns, conn);
	conn->prev = NULL;
}

void broker_conn_close(struct broker_conn *conn)
{
	if (!conn)
		return;
	leave_upstream(conn);
	conn->closed = true;
	if (!conn->stepping)
		broker_conn_free(conn);
}

static bool is_idle(const struct broker_conn *conn)
{
	return conn->state == CONN_READY && !conn->in_flight && !conn->unsent;
}

void broker_conns_close_idle(struct upstream *upstream)
{
	int left = IDLE_CLOSED_AT_ONCE;

	for (struct broker_conn *conn = upstream->conns; conn && left > 0; conn = conn->next) {
		if (!is_idle(conn))
			continue;
		conn->closes_if_idle = true;
		timer_fire_now(&conn->timer);
		left--;
	}
}

void broker_conn_abort(struct broker_conn *conn, const char *why)
{
	if (!conn->failure)
		conn->failure = xstrdup(why);
	timer_fire_now(&conn->timer);
}

static void write_request(struct broker_conn *conn, struct evbuffer *to,
                          const struct broker_request *request, struct span client_id,
                          const void *body)
{
	struct request_header header = {
	    .key = request->key,
	    .version = request->version,
	    .correlation_id = request->correlation_id,
	    .client_id = client_id,
	};
	struct sink out = {0};

	request_write(&header, body, &out, NULL);
	if (out.failed)
		broker_conn_abort(conn, "out of memory");
	output_length(to, out.len);
	output_copy(to, sink_span(&out));
	sink_free(&out);
}

static void note_sent(struct broker_conn *conn, struct broker_request *request)
{
	assert(has_stream(conn));
	if (!conn->in_flight)
		conn->waiting_since = clock_now();
	if (conn->prev && conn->next) {
		DL_DELETE(conn->upstream->conns, conn);
		DL_APPEND(conn->upstream->conns, conn);
	}
	DL_APPEND(conn->in_flight, request);
	timer_fire_now(&conn->timer);
}

/*
 * A broker hangs up if it reaches a request after the login has expired, however early that was
 * sent. So a request that may queue behind others needs a margin before the renewal.
 */
static bool may_send(const struct broker_conn *conn)
{
	return conn->state == CONN_READY &&
	       (conn->renew_at == NEVER ||
	        clock_now() < conn->renew_at - (conn->in_flight ? BROKER_QUEUE_TIME_MAX : 0));
}

/* Returns -1 if there is none. */
static int16_t version_for(const struct broker_conn *conn, const struct broker_request *request,
                           struct reason *why)
{
	if (!request->negotiates)
		return request->version;
	return versions_choose(&conn->versions, request->key, request->version, why);
}

struct evbuffer *broker_conn_enqueue(struct broker_conn *conn, struct broker_request *request)
{
	struct reason why;

	/* A request that is used again may meet a newer broker. */
	if (request->version == request->translated_to && request->version != request->preferred)
		request->version = request->preferred;
	request->preferred = request->translated_to = request->version;
	if (!conn->unsent && may_send(conn) &&
	    version_for(conn, request, &why) == request->version) {
		note_sent(conn, request);
		return conn->stream.output;
	}
	DL_APPEND(conn->unsent, request);
	timer_fire_now(&conn->timer);
	return conn->unsent_frames;
}

void broker_conn_send(struct broker_conn *conn, struct broker_request *request,
                      struct span client_id, const void *body)
{
	request->negotiates = true;
	write_request(conn, broker_conn_enqueue(conn, request), request, client_id, body);
}

void broker_conn_flush(struct broker_conn *conn)
{
	if (conn->state == CONN_READY)
		stream_flush(&conn->stream, clock_now());
}

static bool splice_is_behind(const struct broker_conn *conn)
{
	return conn->splice_target && stream_unsent(conn->splice_target) > 0;
}

void broker_conn_pause(struct broker_conn *conn, bool paused)
{
	paused |= conn && splice_is_behind(conn);
	if (conn && conn->paused != paused) {
		conn->paused = paused;
		timer_fire_now(&conn->timer);
	}
}

static void send_ahead(struct broker_conn *conn, struct broker_request *request, const void *body)
{
	note_sent(conn, request);
	write_request(conn, conn->stream.output, request, span_of(OWN_CLIENT_ID), body);
}

/* The requests of a login have the same fields in all versions. */
static void send_for_login(void *self, struct broker_request *request, const void *body)
{
	struct broker_conn *conn = self;
	struct reason why;

	conn->last_token_sent = clock_now();
	request->version = versions_choose(&conn->versions, request->key, request->version, &why);
	if (request->version < 0)
		broker_conn_abort(conn, why.text);
	else
		send_ahead(conn, request, body);
}

static void on_logged_in(void *self, msec lifetime)
{
	struct broker_conn *conn = self;

	sasl_client_end(&conn->sasl_client);
	set_state(conn, CONN_READY);
	conn->logged_in_at = clock_now();
	conn->login_expires = conn->renew_at = NEVER;
	if (lifetime > 0 && lifetime < NEVER / 2) {
		conn->login_expires = conn->last_token_sent + lifetime;
		conn->renew_at = conn->last_token_sent + lifetime / 4 * 3;
	}
	if (conn->owner.ready)
		conn->owner.ready(conn->owner.self);
}

static void on_login_failed(void *self, bool refused, const char *why)
{
	((struct broker_conn *)self)->refused = refused;
	broker_conn_abort(self, why);
}

static void log_in(struct broker_conn *conn)
{
	static const struct sasl_client_hooks hooks = {
	    .send = send_for_login, .succeeded = on_logged_in, .failed = on_login_failed};

	set_state(conn, CONN_LOGGING_IN);
	if (upstream_access(conn->upstream)->protocol & USES_SASL)
		sasl_client_start(&conn->sasl_client, conn->upstream, conn->address.host, &hooks,
		                  conn);
	else
		on_logged_in(conn, 0);
}

/* Moves the request's frame, the first that is unsent, to the stream. */
static bool move_frame(struct broker_conn *conn, struct broker_request *request, struct reason *why)
{
	int16_t version = version_for(conn, request, why);
	struct sink translated = {0};
	uint32_t prefix = 0;

	evbuffer_copyout(conn->unsent_frames, &prefix, sizeof(prefix));

	size_t len = be32toh(prefix);
	if (version < 0)
		return false;
	if (version == request->version) {
		evbuffer_remove_buffer(conn->unsent_frames, conn->stream.output,
		                       sizeof(prefix) + len);
		return true;
	}

	const uint8_t *bytes =
	    must(evbuffer_pullup(conn->unsent_frames, (ssize_t)(sizeof(prefix) + len)));
	bool ok = versions_translate((struct span){bytes + sizeof(prefix), len}, version,
	                             &translated, why);
	if (ok) {
		request->version = request->translated_to = version;
		output_length(conn->stream.output, translated.len);
		output_copy(conn->stream.output, sink_span(&translated));
		evbuffer_drain(conn->unsent_frames, sizeof(prefix) + len);
	}
	sink_free(&translated);
	return ok;
}

static void send_unsent(struct broker_conn *conn)
{
	while (conn->unsent && may_send(conn)) {
		struct broker_request *request = conn->unsent;
		struct reason why;

		if (!move_frame(conn, request, &why)) {
			broker_conn_abort(conn, why.text);
			return;
		}
		DL_DELETE(conn->unsent, request);
		note_sent(conn, request);
	}
	if (!conn->unsent || conn->in_flight || conn->state != CONN_READY)
		return;
	if (clock_now() > conn->logged_in_at + LOGIN_PAUSE)
		log_in(conn);
	else
		timer_set(&conn->timer, conn->logged_in_at + LOGIN_PAUSE + 1);
}

static void request_versions(struct broker_conn *conn, int16_t version);

static void on_versions(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct broker_conn *conn = CONTAINER_OF(request, struct broker_conn, versions_request);
	struct api_versions_response response;
	struct arena arena = {0};

	if (response_read(request->key, request->version, body, &arena, &response) &&
	    !response.error) {
		versions_read(&conn->versions, &response);
		brokers_learn_versions(upstream_brokers(conn->upstream), conn->broker,
		                       &conn->versions, response.features);
		log_in(conn);
	} else if (request->version > API_VERSIONS_LOWEST) {
		request_versions(conn, API_VERSIONS_LOWEST);
	} else {
		broker_conn_abort(conn,
		                  "it refuses ApiVersions 3; oncegate needs Kafka 2.8 or later");
	}
	arena_free(&arena);
}

static void request_versions(struct broker_conn *conn, int16_t version)
{
	struct api_versions_request body = {.software_name = span_of(PACKAGE_NAME),
	                                    .software_version = span_of(PACKAGE_VERSION)};

	conn->versions_request = (struct broker_request){
	    .key = API_VERSIONS, .version = version, .has_timeout = true, .answered = on_versions};
	send_ahead(conn, &conn->versions_request, &body);
}

/* A broker that is known to refuse the preferred version is spared that round trip. */
static int16_t first_version_to_ask_in(const struct broker_conn *conn)
{
	struct versions known;

	brokers_versions(upstream_brokers(conn->upstream), conn->broker, &known, NULL);
	return known.api[API_VERSIONS].max == API_VERSIONS_LOWEST ? API_VERSIONS_LOWEST
	                                                          : API_VERSIONS_PREFERRED;
}

static void open_stream(struct broker_conn *conn, struct transport transport)
{
	struct stream_limits limits = {.pool = POOL_ANSWERS,
	                               .max_frame = ANSWER_MAX_SIZE,
	                               .never_waits = !conn->owner.for_client};

	set_state(conn, CONN_AWAITING_VERSIONS);
	stream_init(&conn->stream, transport, limits);
	stream_attach(&conn->stream, conn->upstream->loop, &conn->timer);
	request_versions(conn, first_version_to_ask_in(conn));
}

static void on_tls_handshake(struct handshake *handshake, enum handshake_result result,
                             const char *why)
{
	struct broker_conn *conn = CONTAINER_OF(handshake, struct broker_conn, handshake);

	if (result == HANDSHAKE_DONE) {
		open_stream(conn, handshake->transport);
		return;
	}
	handshake->transport.ops->close(&handshake->transport);
	set_state(conn, CONN_DIALING);
	broker_conn_abort(conn,
	                  result == HANDSHAKE_FAILED
	                      ? why
	                      : "it hung up in the TLS handshake; if it does not speak TLS on that "
	                        "port, check security.protocol");
}

static void on_dialed(void *argument, int fd, const char *error)
{
	struct broker_conn *conn = argument;
	const struct upstream *upstream = conn->upstream;

	conn->dial = NULL;
	if (fd < 0) {
		broker_conn_abort(conn, error);
	} else if (!upstream_keys(upstream)->tls) {
		open_stream(conn, transport_plain(fd));
	} else {
		set_state(conn, CONN_TLS_HANDSHAKE);
		conn->handshake = (struct handshake){
		    .transport = transport_plain(fd),
		    .tls = upstream_keys(upstream)->tls,
		    .host = conn->address.host,
		    .verify_host = upstream_access(conn->upstream)->tls.verify_host,
		    .deadline = clock_now() + upstream_settings(upstream)->request_timeout,
		    .done = on_tls_handshake,
		};
		handshake_start(&conn->handshake, upstream->loop);
	}
}

static bool read_header(struct broker_conn *conn, struct cursor *in)
{
	const struct broker_request *request = conn->in_flight;

	if (request &&
	    response_header_read(in, request->key, request->version) == request->correlation_id &&
	    !in->error)
		return true;
	broker_conn_abort(conn, "it sent an answer that matches no request");
	return false;
}

/* `frame` is NULL if the answer has been spliced. */
static void deliver(struct broker_conn *conn, struct buffer *frame)
{
	struct cursor in = cursor_over(frame ? buffer_span(frame) : (struct span){0});
	struct broker_request *request = conn->in_flight;

	if (frame && !read_header(conn, &in))
		return;
	assert(request);
	DL_DELETE(conn->in_flight, request);
	conn->written_when_answered = conn->stream.written;
	if (conn->state == CONN_READY && !upstream_brokers(conn->upstream)->have_served)
		upstream_brokers(conn->upstream)->have_served = true;
	request->answered(request, frame, &in);
}

/* Follows STREAM_LARGE, and begins a splice if that is the route. */
static enum answer_route route_answer(struct broker_conn *conn, msec now)
{
	struct large_answer answer = {.body = stream_peek(&conn->stream)};

	if (!read_header(conn, &answer.body))
		return ANSWER_WAITS;

	enum answer_route route = conn->in_flight->route(conn->in_flight, &answer);
	if (answer.new_head.failed) {
		broker_conn_abort(conn, "out of memory");
		route = ANSWER_WAITS;
	} else if (route == ANSWER_SPLICED) {
		stream_hand_over(&conn->stream, conn->splice_target = answer.to,
		                 sink_span(&answer.new_head), answer.body.at, now);
	}
	sink_free(&answer.new_head);
	conn->paused = route == ANSWER_WAITS;
	return route;
}

static enum stream_status read_answer(struct broker_conn *conn, msec now, struct buffer **frame,
                                      struct reason *why)
{
	conn->stream.stops_at_large = conn->in_flight && conn->in_flight->route;
	while (!conn->splice_target) {
		enum stream_status status = stream_read(&conn->stream, now, frame, why);

		if (status != STREAM_LARGE)
			return status;
		if (route_answer(conn, now) == ANSWER_WAITS)
			return STREAM_WAIT;
		conn->stream.stops_at_large = false;
	}

	enum stream_status status =
	    splice_frame(&conn->stream, conn->splice_target, conn->upstream->loop, now, why);
	if (status == STREAM_FRAME)
		conn->splice_target = NULL;
	conn->paused = splice_is_behind(conn);
	return status;
}

static bool is_usable(const struct broker_conn *conn)
{
	return !conn->closed && !conn->failure;
}

/* A broker hangs up without a word on a request that is too large, or comes before a login. */
static void abort_after_hang_up(struct broker_conn *conn, const char *error)
{
	const struct stream *stream = &conn->stream;
	size_t unanswered = stream->written + stream_unsent(stream) - conn->written_when_answered;
	bool had_request = conn->state == CONN_READY && conn->in_flight;
	struct reason why;

	if (had_request && unanswered >= LARGE_REQUEST)
		fail(&why,
		     "%s with %zu bytes of requests unanswered; if that repeats, check its "
		     "socket.request.max.bytes",
		     error, unanswered);
	else if (had_request && !upstream_brokers(conn->upstream)->have_served &&
	         !(upstream_access(conn->upstream)->protocol & USES_SASL))
		fail(&why, "%s; if it wants SASL, set security.protocol", error);
	else
		fail(&why, "%s", error);
	broker_conn_abort(conn, why.text);
}

static void read_answers(struct broker_conn *conn, msec now)
{
	struct reason why;

	for (int i = 0; i < ANSWERS_PER_TURN && is_usable(conn) && !conn->paused; i++) {
		struct buffer *frame = NULL;
		enum stream_status status = read_answer(conn, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status != STREAM_FRAME) {
			(status == STREAM_END ? abort_after_hang_up : broker_conn_abort)(conn,
			                                                                 why.text);
			return;
		}
		deliver(conn, frame);
		buffer_unref(frame);
		if (clock_now() - now >= LOOP_TURN)
			return;
	}
}

/* On a narrow link, a large request can take longer to leave the socket than the timeout lasts. */
static void watch_backlog(struct broker_conn *conn, msec now)
{
	const struct stream *stream = &conn->stream;

	if (stream->written - conn->flushed < BACKLOG_MIN)
		return;
	if (now >= conn->looks_at) {
		size_t unacked = transport_unacked(&stream->transport);

		if (unacked < conn->unacked && conn->unacked >= BACKLOG_MIN)
			conn->waiting_since = now;
		conn->unacked = unacked;
		conn->flushed = unacked == 0 ? stream->written : conn->flushed;
		conn->looks_at = now + BACKLOG_POLL;
	}
	timer_set(&conn->timer, conn->looks_at);
}

/*
 * Writes count as life only while the socket is backed up. A write into an empty socket buffer
 * says nothing about the broker, and a client that keeps sending would hide a dead one for ever.
 */
static void check_timeout(struct broker_conn *conn, msec now)
{
	const struct stream *stream = &conn->stream;

	if (!conn->in_flight || !conn->in_flight->has_timeout || !stream->watching)
		return;
	if (stream_unsent(stream) > 0)
		conn->waiting_since = MAX(conn->waiting_since, stream->last_write);
	watch_backlog(conn, now);

	msec timeout = conn->in_flight->timeout
	                   ? conn->in_flight->timeout
	                   : upstream_settings(conn->upstream)->request_timeout;
	msec deadline = MAX(conn->waiting_since, stream->last_read) + timeout;
	if (now < deadline) {
		timer_set(&conn->timer, deadline);
		return;
	}
	if (conn->broker < 0)
		brokers_note_silence(upstream_brokers(conn->upstream), &conn->address);
	broker_conn_abort(conn, conn->in_flight->timeout ? "no answer in time"
	                                                 : "no answer within request.timeout");
}

static void report_failure(struct broker_conn *conn)
{
	struct address_text address = address_format(conn->address.host, conn->address.port);
	struct reason why;

	if (conn->broker >= 0)
		fail(&why, "broker %d at %s: %s", conn->broker, address.text, conn->failure);
	else
		fail(&why, "broker at %s: %s", address.text, conn->failure);
	leave_upstream(conn);
	conn->owner.failed(conn->owner.self, conn, why.text);
}

static void dial_broker(struct broker_conn *conn)
{
	struct upstream *upstream = conn->upstream;

	conn->greeting_due = conn->broker < 0 ? clock_now() + GREETING_WAIT : NEVER;
	timer_set(&conn->timer, conn->greeting_due);
	if (upstream->locked_out)
		broker_conn_abort(conn, "its user has to log in first");
	else if (brokers_address(upstream_brokers(upstream), conn->broker, &conn->address))
		conn->dial =
		    dial_start(upstream->loop, &conn->address,
		               upstream_settings(upstream)->request_timeout, on_dialed, conn);
	else
		broker_conn_abort(conn, "its address is not known");
}

/*
 * None of the owner's requests has been sent yet, so the owner need not know. Only a client is
 * spared a failure too, since the proxy's own requests report theirs and then try again.
 */
static void check_greeting(struct broker_conn *conn, msec now)
{
	bool hides_failure = conn->failure && conn->owner.for_client && conn->greeting_due != NEVER;

	if (broker_conn_has_greeted(conn) || conn->closed || (conn->failure && !hides_failure))
		return;
	if (!hides_failure && now < conn->greeting_due) {
		timer_set(&conn->timer, conn->greeting_due);
		return;
	}
	conn->greeting_due = NEVER;
	if (!brokers_note_silence(upstream_brokers(conn->upstream), &conn->address))
		return;
	free(conn->failure);
	conn->failure = NULL;
	close_socket(conn);
	if (conn->state != CONN_DIALING)
		set_state(conn, CONN_DIALING);
	conn->in_flight = NULL;
	dial_broker(conn);
}

static void step(void *argument)
{
	struct broker_conn *conn = argument;
	msec now = clock_now();

	assert(!conn->stepping && !conn->closed);
	conn->stepping = true;
	if (has_stream(conn))
		read_answers(conn, now);
	if (has_stream(conn) && is_usable(conn)) {
		send_unsent(conn);
		stream_flush(&conn->stream, now);
		if (conn->stream.write_error)
			abort_after_hang_up(conn, strerror(conn->stream.write_error));
		stream_want_input(&conn->stream, !conn->paused, now);
		check_timeout(conn, now);
	}
	check_greeting(conn, now);
	if (conn->closes_if_idle && is_idle(conn))
		broker_conn_abort(conn, "the proxy needs its descriptor");
	conn->closes_if_idle = false;
	if (conn->failure && !conn->closed)
		report_failure(conn);
	conn->stepping = false;
	if (!is_usable(conn))
		broker_conn_free(conn);
}

struct broker_conn *broker_conn_open(struct upstream *upstream, int32_t broker,
                                     struct broker_conn_owner owner)
{
	struct broker_conn *conn = xcalloc(1, sizeof(*conn));

	memory_count_connections(sizeof(*conn));
	DL_APPEND(upstream->conns, conn);
	conn->upstream = upstream;
	conn->owner = owner;
	conn->broker = broker;
	conn->unsent_frames = must(evbuffer_new());
	timer_init(&conn->timer, upstream->loop, step, conn);
	dial_broker(conn);
	return conn;
}
