#include "proxy/session/forward.h"

#include <assert.h>

#include "proxy/base/log.h"
#include "proxy/cluster/coordinator.h"
#include "proxy/routing/router.h"
#include "proxy/session/handlers/group.h"
#include "proxy/session/session.h"

#define FORWARDED_BYTES_MAX (8 * MIB)
#define FORWARDED_COUNT_MAX 1024
/* Above the five that clients keep open, and a broker takes one at a time anyway. */
#define FORWARDED_COUNT_IF_TIGHT 8
#define READER_POLL ((msec)10)
#define WAITING_ANSWERS_MAX MIB
#define RETRY_DELAY ((msec)100)
/* With routing = single, all of a client's records wait behind such a request. */
#define FIRST_ATTEMPT_TIMEOUT (2 * SECOND)

struct broker_answer {
	struct buffer *frame;
	struct cursor body;
	int16_t version;
};

struct forwarding {
	struct broker_request broker_request;
	struct request *req;
	forward_then *then;
	size_t weight; /* what it adds to the forwarder's `bytes` */

	/* After forward_later() or forward_keep_answer(). */
	void (*resume)(struct request *req);
	struct broker_answer kept;
	msec resume_at;

	/* After forward_to_coordinator(). */
	struct coordinator_request *coordinator_request;

	/* After forward_as_is() or forward_changed(). */
	struct buffer *frame;            /* as the broker gets it */
	struct broker_conn *broker_conn; /* NULL while it waits for a retry */
	bool is_routed;
	int attempts;
	msec give_up_at;
};

static bool any_broker_can_answer(int16_t key)
{
	return key == API_METADATA || key == API_FIND_COORDINATOR || key == API_DESCRIBE_CLUSTER;
}

void forward_cancel(struct request *req)
{
	struct forwarder *forwarder = &req->session->forwarder;
	struct forwarding *forwarding = req->forwarding;

	if (!forwarding)
		return;
	assert(forwarder->count > 0 && forwarder->bytes >= forwarding->weight);
	forwarder->bytes -= forwarding->weight;
	forwarder->count--;
	coordinator_request_cancel(forwarding->coordinator_request);
	buffer_unref(forwarding->frame);
	buffer_unref(forwarding->kept.frame);
	free(forwarding);
	req->forwarding = NULL;
}

static void decode_answer(struct request *req, struct broker_answer answer, forward_then *then)
{
	const struct api *api = api_find(req->header.key);
	struct cursor body = answer.body;
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, api->response->size));

	req->session->forwarder.answer = &answer;
	if (response_read(req->header.key, answer.version, &body, &arena, response))
		then(req, response);
	else
		request_fail(req, "the broker's %s answer is malformed: %s", api->name, body.error);
	req->session->forwarder.answer = NULL;
	arena_free(&arena);
}

/* An answer in another version than the client's must be translated. */
static forward_then *handler_of(const struct forwarding *forwarding)
{
	const struct request *req = forwarding->req;

	if (forwarding->then || req->unanswered ||
	    forwarding->broker_request.version == req->header.version)
		return forwarding->then;
	return request_answer;
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct forwarding done = *CONTAINER_OF(broker_request, struct forwarding, broker_request);
	forward_then *then = handler_of(&done);

	forward_cancel(done.req);
	if (then)
		decode_answer(done.req,
		              (struct broker_answer){frame, *body, done.broker_request.version},
		              then);
	else if (frame)
		request_answer_with(done.req, buffer_ref(frame));
	else
		done.req->unanswered = true;
	session_wake(done.req->session);
	forward_pace(done.req->session, false);
}

/* Whether a request before this one may yet be forwarded again, and so be answered after it. */
static bool may_be_overtaken(const struct request *req)
{
	for (const struct request *earlier = req->session->requests; earlier != req;
	     earlier = earlier->next) {
		if (earlier->forwarding)
			return true;
	}
	return false;
}

/*
 * An answer that needs no change stays in the broker's socket until it is the next that is owed,
 * and is then spliced. While memory is tight, one that must be rewritten stays there until the
 * client has taken all earlier ones.
 */
static enum answer_route route_answer(struct broker_request *broker_request,
                                      struct large_answer *answer)
{
	const struct forwarding *forwarding =
	    CONTAINER_OF(broker_request, struct forwarding, broker_request);
	const struct request *req = forwarding->req;
	struct session *session = req->session;

	if (req->unanswered || may_be_overtaken(req))
		return ANSWER_BUFFERED;
	if (!handler_of(forwarding)) {
		answer->to = &session->stream;
		return req == session->requests ? ANSWER_SPLICED : ANSWER_WAITS;
	}
	if (!memory_is_tight(POOL_ANSWERS) || session->peer_gone ||
	    transport_unacked(&session->stream.transport) == 0)
		return ANSWER_BUFFERED;
	timer_set(&session->timer, clock_now() + READER_POLL);
	return ANSWER_WAITS;
}

static void on_coordinator_request_done(void *owner, void *response, const char *why)
{
	struct request *req = owner;
	forward_then *then = req->forwarding->then;

	forward_cancel(req);
	if (response)
		then(req, response);
	else
		request_fail(req, "its %s request reached no coordinator: %s",
		             api_find(req->header.key)->name, why);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct session *session = self;
	struct forwarder *forwarder = &session->forwarder;
	msec now = clock_now();

	if (broker_conn == forwarder->own_conn)
		forwarder->own_conn = NULL;
	else
		forwarder->spare_conn = NULL;
	for (struct request *req = session->requests; req; req = req->next) {
		struct forwarding *forwarding = req->forwarding;

		if (!forwarding || forwarding->broker_conn != broker_conn)
			continue;
		forwarding->broker_conn = NULL;
		if (!any_broker_can_answer(forwarding->broker_request.key) ||
		    now >= forwarding->give_up_at) {
			request_fail(req, "its %s request failed: %s",
			             api_find(forwarding->broker_request.key)->name, why);
			continue;
		}
		log_debug("%s: asking another broker: %s", session_format(session).text, why);
		forwarder->retry_at = forwarding->attempts > 1 ? now + RETRY_DELAY : now;
		session_wake(session);
	}
}

static struct broker_conn *choose_conn(struct session *session, const struct forwarding *forwarding)
{
	struct forwarder *forwarder = &session->forwarder;
	struct upstream *upstream = &session->tenant->upstream;
	struct broker_conn_owner owner = {
	    .failed = on_conn_failed, .self = session, .for_client = true};
	bool avoids_own = session->broker != ANY_BROKER &&
	                  (forwarding->attempts > 0 ||
	                   !brokers_is_live(upstream_brokers(upstream), session->broker));
	bool elsewhere = any_broker_can_answer(forwarding->broker_request.key) &&
	                 (avoids_own || session_is_single(session));
	struct broker_conn **broker_conn =
	    elsewhere ? &forwarder->spare_conn : &forwarder->own_conn;
	int32_t broker = elsewhere ? ANY_BROKER : session->broker;

	if (!*broker_conn)
		*broker_conn = broker_conn_open(
		    upstream,
		    broker == ANY_BROKER && forwarding->attempts > 1 ? ANY_ADDRESS : broker, owner);
	return *broker_conn;
}

static struct forwarding *forwarding_of(struct broker_request *broker_request)
{
	return CONTAINER_OF(broker_request, struct forwarding, broker_request);
}

static void on_routing_failed(void *self, struct broker_request *broker_request, const char *why)
{
	request_fail(forwarding_of(broker_request)->req, "its %s request failed: %s",
	             api_find(broker_request->key)->name, why);
}

/* A gate tells by the watermark whether a log has been cut back. */
static bool takes_old_watermarks(struct broker_request *broker_request)
{
	return !consumer_is_linked(forwarding_of(broker_request)->req);
}

static bool is_followed(struct broker_request *broker_request)
{
	return forwarding_of(broker_request)->req->next;
}

static void route(struct session *session, struct forwarding *forwarding)
{
	struct forwarder *forwarder = &session->forwarder;
	struct router_owner owner = {on_routing_failed, takes_old_watermarks, is_followed, session};

	if (!forwarder->router)
		forwarder->router = router_new(&session->tenant->upstream, owner);
	forwarding->is_routed = true;
	router_enqueue(forwarder->router, &forwarding->broker_request, forwarding->frame);
}

static void attempt(struct session *session, struct forwarding *forwarding)
{
	assert(forwarding->frame && !forwarding->broker_conn);
	forwarding->broker_request.timeout =
	    session_is_single(session) && forwarding->attempts == 0 ? FIRST_ATTEMPT_TIMEOUT : 0;
	forwarding->broker_conn = choose_conn(session, forwarding);
	forwarding->attempts++;
	output_frame(broker_conn_enqueue(forwarding->broker_conn, &forwarding->broker_request),
	             forwarding->frame);
}

static struct forwarding *forwarding_new(struct request *req, size_t len, forward_then *then)
{
	struct forwarder *forwarder = &req->session->forwarder;
	struct forwarding *forwarding = xcalloc(1, sizeof(*forwarding));

	*forwarding =
	    (struct forwarding){.req = req, .then = then, .weight = len + req->arena.size};
	forwarder->bytes += forwarding->weight;
	forwarder->count++;
	request_charge(req);
	return req->forwarding = forwarding;
}

/* Takes over the reference on `frame`. */
static void start(struct request *req, int16_t version, struct buffer *frame, forward_then *then)
{
	const struct request_header *header = &req->header;
	struct forwarding *forwarding = forwarding_new(req, frame->len, then);

	forwarding->broker_request = (struct broker_request){
	    .key = header->key,
	    .version = version,
	    .correlation_id = header->correlation_id,
	    .has_timeout = any_broker_can_answer(header->key),
	    .negotiates = frame != req->frame,
	    .answered = on_answer,
	    .route = route_answer,
	};
	forwarding->frame = frame;
	forwarding->give_up_at = clock_now() + session_settings(req->session)->answer_timeout;
	if (session_is_single(req->session) && api_find(header->key)->route != TO_ANY_BROKER)
		route(req->session, forwarding);
	else
		attempt(req->session, forwarding);
	if (req->next)
		session_wake(
		    req->session); /* a later request's answer must stop waiting for this one */
}

/*
 * A request that would be retried on other brokers is decoded first. A broker hangs up on a
 * malformed one, which would then be tried on every broker in turn.
 */
void forward_as_is(struct request *req, forward_then *then)
{
	if (!any_broker_can_answer(req->header.key) || request_decode(req))
		start(req, req->header.version, buffer_ref(req->frame), then);
}

void forward_changed(struct request *req, int16_t version, const void *request, forward_then *then)
{
	struct request_header header = req->header;
	struct sink out = {0};

	header.version = version;
	request_write(&header, request, &out, NULL);
	struct buffer *frame = buffer_adopt(POOL_REQUESTS, &out);
	if (frame)
		start(req, version, frame, then);
	else
		request_fail(req, "out of memory for a request");
}

void forward_to_coordinator(struct request *req, struct span group, int16_t key, int16_t version,
                            const void *request, forward_then *then)
{
	struct request_header header = {
	    .key = key, .version = version, .client_id = req->header.client_id};

	forwarding_new(req, req->frame->len, then)->coordinator_request =
	    coordinator_request_start(&req->session->tenant->upstream, group, &header, request,
	                              on_coordinator_request_done, req);
}

static void retry_by(struct session *session, msec when)
{
	struct forwarder *forwarder = &session->forwarder;

	forwarder->retry_at = forwarder->retry_at ? MIN(forwarder->retry_at, when) : when;
	session_wake(session);
}

void forward_later(struct request *req, msec when, void (*resume)(struct request *req))
{
	struct forwarding *forwarding = forwarding_new(req, 0, NULL);

	forwarding->resume = resume;
	forwarding->resume_at = when;
	retry_by(req->session, when);
}

void forward_keep_answer(struct request *req, msec when, forward_then *then)
{
	forward_later(req, when, NULL);
	req->forwarding->then = then;
	req->forwarding->kept = *req->session->forwarder.answer;
	buffer_ref(req->forwarding->kept.frame);
}

void forward_pass_answer(struct request *req)
{
	request_answer_with(req, buffer_ref(req->session->forwarder.answer->frame));
}

void forward_resume_now(struct request *req)
{
	if (req->forwarding && req->forwarding->resume_at)
		retry_by(req->session, req->forwarding->resume_at = clock_now());
}

static void resume(struct request *req)
{
	struct forwarding done = *req->forwarding;

	req->forwarding->kept.frame = NULL;
	forward_cancel(req);
	if (done.resume)
		done.resume(req);
	else
		decode_answer(req, done.kept, done.then);
	buffer_unref(done.kept.frame);
}

static void retry_one(struct request *req, msec now)
{
	struct forwarding *forwarding = req->forwarding;

	if (now < forwarding->resume_at) {
		retry_by(req->session, forwarding->resume_at);
	} else if (forwarding->resume_at) {
		resume(req);
	} else if (forwarding->frame && !forwarding->broker_conn && !forwarding->is_routed) {
		attempt(req->session, forwarding);
	}
}

void forward_retry(struct session *session, msec now)
{
	struct forwarder *forwarder = &session->forwarder;

	if (forwarder->retry_at == 0)
		return;
	if (now < forwarder->retry_at) {
		timer_set(&session->timer, forwarder->retry_at);
		return;
	}
	forwarder->retry_at = 0;
	for (struct request *req = session->requests; req; req = req->next) {
		if (req->forwarding && !req->failed)
			retry_one(req, now);
	}
}

bool forward_is_full(const struct session *session)
{
	const struct forwarder *forwarder = &session->forwarder;

	return forwarder->count >= FORWARDED_COUNT_MAX ||
	       (forwarder->count >= FORWARDED_COUNT_IF_TIGHT && memory_is_tight(POOL_REQUESTS)) ||
	       forwarder->bytes > MIN(FORWARDED_BYTES_MAX, memory_size(POOL_REQUESTS) / 8) ||
	       session->answer_bytes > WAITING_ANSWERS_MAX;
}

void forward_pace(struct session *session, bool client_is_behind)
{
	struct forwarder *forwarder = &session->forwarder;
	const struct request *first = session->requests;
	const struct broker_conn *needed =
	    first && first->forwarding ? first->forwarding->broker_conn : NULL;
	bool crowded = session->answer_bytes > WAITING_ANSWERS_MAX;

	broker_conn_pause(forwarder->own_conn,
	                  client_is_behind || (crowded && forwarder->own_conn != needed));
	broker_conn_pause(forwarder->spare_conn,
	                  client_is_behind || (crowded && forwarder->spare_conn != needed));
	router_pause(forwarder->router, client_is_behind);
}

void forward_disconnect(struct session *session)
{
	struct forwarder *forwarder = &session->forwarder;

	broker_conn_close(forwarder->own_conn);
	broker_conn_close(forwarder->spare_conn);
	router_free(forwarder->router);
	forwarder->own_conn = forwarder->spare_conn = NULL;
	forwarder->router = NULL;
}
