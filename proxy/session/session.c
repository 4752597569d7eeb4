#include "proxy/session/session.h"

#include <assert.h>
#include <stdio.h>
#include <sys/socket.h>
#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/session/dispatch.h"
#include "proxy/session/handlers/adoption.h"
#include "proxy/session/handlers/group.h"
#include "proxy/session/relay.h"
#include "proxy/session/stalls.h"

#define REQUESTS_PER_TURN 256
#define HEAVY_TURN ((msec)10)
#define REST_MAX ((msec)20)
#define REQUESTS_MAX 65536
#define UNSENT_MAX MIB
#define PAUSE_POLL ((msec)20)
#define LINGER SECOND

struct session_text session_format(const struct session *session)
{
	struct session_text out;

	snprintf(out.text, sizeof(out.text), "connection %lld from %.56s", (long long)session->id,
	         session->internal
	             ? "the proxy's own producer"
	             : address_format(ip_format(&session->peer.ip).text, session->peer.port).text);
	return out;
}

void session_wake(void *session)
{
	timer_fire_now(&((struct session *)session)->timer);
}

struct in6_addr session_local_ip(const struct session *session)
{
	struct sockaddr_in6 local = {0};

	if (session->hello.is_relayed)
		return session->hello.local_ip;
	getsockname(session->stream.transport.fd, (struct sockaddr *)&local,
	            &(socklen_t){sizeof(local)});
	return endpoint_of((struct sockaddr *)&local).ip;
}

struct span session_client_key(const struct session *session, struct span client_id,
                               struct client_key *storage)
{
	char principal[PRINCIPAL_MAX_LEN + 1];
	int len = snprintf(principal, sizeof(principal), "%s", session->principal->config->name);

	if (session->login.user)
		snprintf(principal + len, sizeof(principal) - (size_t)len, "%c%s", PASSTHROUGH_MARK,
		         session->login.user);
	client_id.len = MIN(client_id.len, CLIENT_ID_MAX_LEN);
	return client_key_make(storage, &session->peer.ip, principal, client_id);
}

bool session_join_tenant(struct session *session, struct span client_key)
{
	struct worker *home = proxy_home(session_proxy(session), client_key);

	if (home != session->worker) {
		session->destination = home;
		return false;
	}
	if (session->tenant)
		return true;
	session->tenant = tenant_get(home, client_key_principal(client_key));
	session->tenant->sessions++;
	if (session->login.password)
		tenant_unlock(session->tenant, &session->login, clock_now());
	return true;
}

static void set_state(struct session *session, enum session_state state)
{
	assert(state == session->state + 1);
	session->state = state;
}

void session_close(struct session *session)
{
	session->takes_acks_0 = false;
	if (session->state == SESSION_OPEN) {
		set_state(session, SESSION_CLOSING);
		session->close_by =
		    clock_now() + session_settings(session)->answer_timeout + LINGER;
	}
	session_wake(session);
}

void session_hang_up(struct session *session)
{
	session_close(session);
	session->takes_acks_0 = true;
}

static void remove_request(struct session *session, struct request *req, msec now)
{
	assert(session->request_count > 0);
	DL_DELETE(session->requests, req);
	session->request_count--;
	request_free(req, now);
}

static void drop_requests(struct session *session, msec now)
{
	forward_disconnect(session);
	while (session->requests)
		remove_request(session, session->requests, now);
}

static void detach_from_worker(struct session *session, msec now)
{
	liveness_end(session, now);
	drop_requests(session, now);
	produce_end(session);
	relay_end(session, now);
	assert(session->request_count == 0 && session->forwarder.count == 0);
	client_stats_leave(session);
	if (session->tenant)
		session->tenant->sessions--;
	session->tenant = NULL;
	stream_detach(&session->stream);
	timer_free(&session->timer);
	DL_DELETE(session->worker->sessions, session);
}

void session_free(struct session *session)
{
	msec now = clock_now();

	log_debug("%s is closed", session_format(session).text);
	if (session->tenant)
		gate_table_connection_closed(&session->tenant->gates, session->id);
	detach_from_worker(session, now);
	if (session->parked)
		request_free(session->parked, now);
	stream_close(&session->stream);
	memory_refund(POOL_ANSWERS, session->copied_unsent);
	fetch_end(session);
	sasl_server_end(session);
	login_end(session);
	hello_end(session);
	session_proxy(session)->connections -= !session->internal;
	memory_count_connections(-(ptrdiff_t)sizeof(*session));
	free(session);
}

/*
 * Requests that a peer sent before it left are still carried out, so that acks=0 loses nothing. A
 * produce op goes on without the session, so its request is dropped here. A forwarded request
 * stays, since it needs the session's broker connection.
 */
static void lose_peer(struct session *session, msec now)
{
	struct request *req, *next;

	if (session->peer_gone)
		return;
	session->peer_gone = true;
	liveness_end(session, now);
	DL_FOREACH_SAFE(session->requests, req, next) {
		if (req->op && req->forwarding) {
			produce_op_release(req->op, now);
			req->op = NULL;
			req->unanswered = true;
		} else if (req->op) {
			remove_request(session, req, now);
		} else {
			request_abandon_join(req, now);
		}
	}
}

static bool is_due(const struct request *req, msec now)
{
	return req->answer || req->failed ||
	       (!req->forwarding &&
	        (req->unanswered || (req->op && produce_op_is_due(req->op, now))));
}

void session_send(struct session *session, struct buffer *frame, bool answers_write, msec now)
{
	liveness_send_answer(session, frame, answers_write, now);
	session->copied_lately += frame->len < OUTPUT_COPIES_BELOW ? frame->len : 0;
	buffer_unref(frame);
}

static void charge_copies(struct session *session)
{
	size_t copied =
	    MIN(session->copied_unsent + session->copied_lately, stream_unsent(&session->stream));

	session->copied_lately = 0;
	if (copied == session->copied_unsent)
		return;
	memory_refund(POOL_ANSWERS, session->copied_unsent);
	memory_charge(POOL_ANSWERS, session->copied_unsent = copied);
}

static void send_answers(struct session *session, msec now)
{
	struct request *req;

	while ((req = session->requests) && is_due(req, now)) {
		if (req->op && !req->failed && !liveness_may_answer(session, now))
			break;
		if (req->op && !req->failed)
			adoption_answer(req, produce_op_conclude(req->op, now));
		if (req->failed) {
			drop_requests(session, now);
			break;
		}
		if (!req->unanswered && !session->peer_gone)
			session_send(session, buffer_ref(req->answer), req->op, now);
		remove_request(session, req, now);
		hello_tell_of_move(session, now);
	}
	if (!session->requests)
		hello_tell_of_move(session, now);
	stream_flush(&session->stream, now);
	charge_copies(session);
	if (session->stream.write_error)
		lose_peer(session, now);
}

bool session_is_behind(const struct session *session)
{
	size_t unsent = stream_unsent(&session->stream);

	return unsent > UNSENT_MAX || (unsent > 0 && memory_is_tight(POOL_ANSWERS));
}

static bool has_room(const struct session *session)
{
	return !session->parked && !session->blocking && !session->rests_until &&
	       session->request_count < REQUESTS_MAX && !session_is_behind(session) &&
	       !forward_is_full(session) && !produce_is_full(session) &&
	       !relay_is_full(session->relay);
}

static bool takes_requests(const struct session *session)
{
	return session->state == SESSION_OPEN || session->takes_acks_0;
}

static bool wants_requests(const struct session *session)
{
	return takes_requests(session) && has_room(session);
}

static bool may_resume(const struct session *session)
{
	return session->parked && !session->requests && !session->rests_until &&
	       takes_requests(session);
}

static void begin(struct session *session, struct request *req, msec now)
{
	assert(!session->parked || session->parked == req);
	session->parked = req;
	if (!dispatch_request(req, now))
		return;
	session->parked = NULL;
	produce_drop_prechecks(session);
	DL_APPEND(session->requests, req);
	session->request_count++;
}

static void end_input(struct session *session, msec now)
{
	if (stream_mid_frame(&session->stream))
		log_info("%s was closed in the middle of a request", session_format(session).text);
	session->input_ended = true;
	lose_peer(session, now);
	session_close(session);
	session->close_by =
	    MIN(session->close_by, now + session_settings(session)->request_timeout);
}

/* One request can take long to decompress. The session then rests, so that others catch up. */
static bool turn_is_over(struct session *session, msec began)
{
	msec now = clock_now();

	if (now - began >= HEAVY_TURN)
		session->rests_until = now + MIN((now - began) / 2, REST_MAX);
	return now - began >= LOOP_TURN;
}

static void take_requests(struct session *session, msec now)
{
	if (now >= session->rests_until)
		session->rests_until = 0;
	if (may_resume(session))
		begin(session, session->parked, now);

	for (int i = 0; i < REQUESTS_PER_TURN && wants_requests(session); i++) {
		struct request *req = NULL;
		struct buffer *frame;
		struct reason why;
		enum stream_status status = stream_read(&session->stream, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status == STREAM_END) {
			end_input(session, now);
		} else if (status == STREAM_FRAME && session->hello.is_awaited) {
			hello_take(session, frame, now);
		} else if (status == STREAM_FRAME && (req = request_new(session, frame, &why))) {
			begin(session, req, now);
		} else {
			log_warning("closing %s: %s", session_format(session).text, why.text);
			session_close(session);
		}
		if (turn_is_over(session, now))
			return;
	}
}

static bool owes_nothing(const struct session *session)
{
	return !session->requests && stream_unsent(&session->stream) == 0 &&
	       (session->peer_gone || !relay_owes_answers(session->relay));
}

/* An app with an open transaction keeps its connections until it has committed. */
static void begin_drain(struct session *session, msec now)
{
	if (session->tenant && gate_table_awaits(&session->tenant->gates, &session->peer.ip)) {
		timer_set(&session->timer, now + DRAIN_POLL);
		return;
	}
	session_close(session);
	session->takes_acks_0 = !sasl_server_is_pending(session);
}

/* Outside a drain, a client that never reads must find its connection closed in the end. */
static bool has_more_acks_0(const struct session *session, msec now)
{
	bool has_read = session->stream.last_read == now;

	return session->takes_acks_0 &&
	       (!has_room(session) ||
	        (has_read && (session->worker->draining || session->stream.readable)));
}

static void close_if_listener_is_gone(struct session *session)
{
	if (session->state != SESSION_OPEN || session->parked ||
	    listener_current(session_config(session), session->listener))
		return;
	log_info("closing %s: a reload has removed or changed its listener \"%s\"",
	         session_format(session).text, session->listener->section.name);
	session_close(session);
	session->takes_acks_0 = !sasl_server_is_pending(session);
}

/* Returns false when the session is over. */
static bool wind_down(struct session *session, msec now)
{
	close_if_listener_is_gone(session);
	if (session->worker->draining && session->state == SESSION_OPEN && !session->parked &&
	    !session->internal)
		begin_drain(session, now);
	if (session->worker->draining && session->input_ended)
		session->close_by = MIN(session->close_by, now + LINGER);
	if (has_more_acks_0(session, now))
		session->close_by = MAX(session->close_by, now + LINGER);
	if (session->state == SESSION_CLOSING && owes_nothing(session)) {
		session->stream.transport.ops->finish(&session->stream.transport);
		set_state(session, SESSION_LINGERING);
		session->close_by = now + LINGER;
	}
	if (session->state == SESSION_LINGERING && !session->takes_acks_0 &&
	    (session->input_ended || !stream_discard(&session->stream)))
		return false;
	return session->state == SESSION_OPEN || now < session->close_by;
}

static void schedule_next_step(struct session *session, msec now)
{
	bool reading = wants_requests(session) ||
	               (session->state == SESSION_LINGERING && !session->takes_acks_0);
	const struct request *first = session->requests;

	stream_want_input(&session->stream, reading, now);
	liveness_note_reading(session, now);
	forward_pace(session, session_is_behind(session));
	if (!reading)
		timer_set(&session->timer,
		          session->rests_until ? session->rests_until : now + PAUSE_POLL);
	if (first && first->op && !first->forwarding && !session->liveness.probing)
		timer_set(&session->timer, first->op->deadline);
	if (session->state != SESSION_OPEN)
		timer_set(&session->timer, session->close_by);
}

static void step(void *argument);

/* False if the worker has stopped, and the session is gone. */
static bool attach_to_worker(struct session *session)
{
	struct worker *worker = session->worker;

	DL_APPEND(worker->sessions, session);
	timer_init(&session->timer, &worker->loop, step, session);
	stream_attach(&session->stream, &worker->loop, &session->timer);
	if (!worker->stopped)
		return true;
	session_free(session);
	return false;
}

/* A reload may have passed it by on its way. */
static void arrive(void *session)
{
	if (attach_to_worker(session))
		login_review(session);
}

static void move(struct session *session, msec now)
{
	assert(session->parked && !session->requests);
	assert(session->destination != session->worker);
	detach_from_worker(session, now);
	session->worker = session->destination;
	session->destination = NULL;
	loop_post(&session->worker->loop, arrive, session);
}

static void step(void *argument)
{
	struct session *session = argument;
	msec now = clock_now();

	if (liveness_finds_close(session))
		lose_peer(session, now);
	if (session_proxy(session)->fleet)
		home_step(session, now);
	take_requests(session, now);
	relay_step(session->relay, now);
	forward_retry(session, now);
	liveness_step(session, now);
	send_answers(session, now);
	if (may_resume(session)) {
		if (session->destination) {
			move(session, now);
			return;
		}
		session_wake(session);
	}
	produce_precheck(session, now);
	stalls_check(session, now);
	login_step(session, now);
	if (sasl_server_is_pending(session))
		sasl_server_step(session, now);
	if (wind_down(session, now))
		schedule_next_step(session, now);
	else
		session_free(session);
}

static struct session *session_new(struct worker *worker, int32_t broker,
                                   struct transport transport, struct stream_limits limits)
{
	struct session *session = xcalloc(1, sizeof(*session));

	memory_count_connections(sizeof(*session));
	session->worker = worker;
	session->broker = broker;
	stream_init(&session->stream, transport, limits);
	return session;
}

void session_accept(struct worker *worker, const struct accepted_socket *accepted,
                    struct transport transport)
{
	const struct proxy *proxy = worker->proxy;
	struct stream_limits limits = {
	    .pool = POOL_REQUESTS, .max_frame = (size_t)worker_settings(worker)->request_max_bytes};
	struct session *session = session_new(worker, accepted->broker, transport, limits);

	session->listener = accepted->listener;
	session->principal = proxy_principal(proxy, span_of(accepted->listener->principal_name));
	session->id = accepted->id;
	session->opened = accepted->time;
	session->peer = accepted->peer;
	if (listener_is_for_fleet(accepted->listener))
		hello_await(session);
	log_debug("%s is open", session_format(session).text);
	if (attach_to_worker(session))
		login_begin(session);
}

void session_accept_internal(struct tenant *tenant, int fd, int32_t broker)
{
	static const struct listener_config no_listener = {.index = -1};
	struct stream_limits limits = {
	    .pool = POOL_REQUESTS, .max_frame = INT32_MAX, .never_waits = true};
	struct session *session = session_new(tenant->worker, broker, transport_plain(fd), limits);

	session->internal = true;
	session->listener = &no_listener;
	session->principal = tenant->upstream.principal;
	session->tenant = tenant;
	tenant->sessions++;
	loop_post(&tenant->worker->loop, arrive, session);
}
