#include "proxy/session/session.h"

#include <stdio.h>
#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/session/admission.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/producing.h"
#include "proxy/session/inventory.h"

#define REQUESTS_PER_TURN 256
#define HEAVY_TURN ((msec)10)
#define REST_MAX ((msec)20)
#define EXCHANGES_MAX 65536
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

static const struct proxy_config *settings(const struct session *session)
{
	return &session->worker->crew->config->proxy;
}

struct span session_client_key(const struct session *session, struct span client_id,
                               struct client_key *storage)
{
	char principal[PRINCIPAL_MAX_LEN + 1];
	int len = snprintf(principal, sizeof(principal), "%s", session->principal->config->name);

	if (session->user)
		snprintf(principal + len, sizeof(principal) - (size_t)len, "%c%s", PASSTHROUGH_MARK,
		         session->user);
	client_id.len = MIN(client_id.len, CLIENT_ID_MAX_LEN);
	return client_key_make(storage, &session->peer.ip, principal, client_id);
}

bool session_is_home(struct session *session, struct span client_key)
{
	struct worker *home = crew_home(session->worker->crew, client_key);

	if (home != session->worker) {
		session->destination = home;
		return false;
	}
	if (session->branch)
		return true;
	session->branch = branch_get(home, client_key_principal(client_key));
	session->branch->sessions++;
	if (session->password)
		branch_unlock(session->branch, session->password, session->logged_in_at);
	return true;
}

void session_close(struct session *session)
{
	session->salvaging = false;
	if (session->state == SESSION_OPEN) {
		session->state = SESSION_CLOSING;
		session->close_by = clock_now() + settings(session)->answer_timeout + LINGER;
	}
	session_wake(session);
}

static void remove_exchange(struct session *session, struct exchange *exchange, msec now)
{
	DL_DELETE(session->exchanges, exchange);
	session->exchange_count--;
	exchange_free(exchange, now);
}

static void drop_exchanges(struct session *session, msec now)
{
	forward_hang_up(session);
	while (session->exchanges)
		remove_exchange(session, session->exchanges, now);
}

static void leave_worker(struct session *session, msec now)
{
	peer_end(session, now);
	drop_exchanges(session, now);
	producing_end(session, now);
	inventory_leave(session);
	if (session->branch)
		session->branch->sessions--;
	session->branch = NULL;
	stream_detach(&session->stream);
	timer_free(&session->timer);
	DL_DELETE(session->worker->sessions, session);
}

void session_free(struct session *session)
{
	msec now = clock_now();

	log_debug("%s is closed", session_format(session).text);
	leave_worker(session, now);
	if (session->held)
		exchange_free(session->held, now);
	stream_close(&session->stream);
	memory_refund(POOL_ANSWERS, session->copied_unsent);
	skip_offsets_free(&session->skip_offsets);
	admission_end(session);
	free(session->user);
	free_secret(session->password);
	session->worker->crew->connections -= !session->internal;
	free(session);
}

/*
 * Requests that a peer sent before it left are still carried out, so that acks=0 loses nothing.
 * The sender needs no session for that, but a forwarded request needs its broker connection.
 */
static void lose_peer(struct session *session, msec now)
{
	struct exchange *exchange, *next;

	if (session->peer_gone)
		return;
	session->peer_gone = true;
	peer_end(session, now);
	DL_FOREACH_SAFE(session->exchanges, exchange, next) {
		if (exchange->op)
			remove_exchange(session, exchange, now);
	}
}

static bool is_due(const struct exchange *exchange, msec now)
{
	return exchange->answer || exchange->failed ||
	       (exchange->unanswered && !exchange->forwarding) ||
	       (exchange->op && produce_op_is_due(exchange->op, now));
}

static void charge_copies(struct session *session, size_t copied)
{
	copied = MIN(copied, stream_unsent(&session->stream));
	if (copied == session->copied_unsent)
		return;
	memory_refund(POOL_ANSWERS, session->copied_unsent);
	memory_charge(POOL_ANSWERS, session->copied_unsent = copied);
}

static void give_answers(struct session *session, msec now)
{
	size_t copied = session->copied_unsent;
	struct exchange *exchange;

	while ((exchange = session->exchanges) && is_due(exchange, now)) {
		if (exchange->op && !peer_is_confirmed(session, now))
			break;
		if (exchange->op)
			exchange_answer(exchange, produce_op_conclude(exchange->op, now));
		if (exchange->failed) {
			drop_exchanges(session, now);
			break;
		}
		if (!exchange->unanswered && !session->peer_gone) {
			peer_answer(session, exchange, now);
			copied +=
			    exchange->answer->len < OUTPUT_COPIES_BELOW ? exchange->answer->len : 0;
		}
		remove_exchange(session, exchange, now);
	}
	stream_flush(&session->stream, now);
	charge_copies(session, copied);
	if (session->stream.write_error)
		lose_peer(session, now);
}

static bool is_behind(const struct session *session)
{
	return stream_unsent(&session->stream) > UNSENT_MAX ||
	       (session->copied_unsent > 0 && !memory_has_room(POOL_ANSWERS, 0));
}

static bool has_room(const struct session *session)
{
	return !session->held && !session->blocking && !session->rests_until &&
	       session->exchange_count < EXCHANGES_MAX && !is_behind(session) &&
	       !forward_is_full(session) &&
	       !(session->source && producer_source_is_full(session->source));
}

static bool is_listening(const struct session *session)
{
	return session->state == SESSION_OPEN || session->salvaging;
}

static bool wants_requests(const struct session *session)
{
	return is_listening(session) && has_room(session);
}

static bool may_resume(const struct session *session)
{
	return session->held && !session->exchanges && is_listening(session);
}

static void begin(struct session *session, struct exchange *exchange, msec now)
{
	session->held = exchange;
	if (!exchange_begin(exchange, now))
		return;
	session->held = NULL;
	DL_APPEND(session->exchanges, exchange);
	session->exchange_count++;
}

static void end_input(struct session *session, msec now)
{
	if (stream_mid_frame(&session->stream))
		log_info("%s was closed in the middle of a request", session_format(session).text);
	session->input_ended = true;
	lose_peer(session, now);
	session_close(session);
	session->close_by = MIN(session->close_by, now + settings(session)->request_timeout);
}

/* One request can take long to decompress, and the others then need more than one turn. */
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
		begin(session, session->held, now);

	for (int i = 0; i < REQUESTS_PER_TURN && wants_requests(session); i++) {
		struct exchange *exchange = NULL;
		struct buffer *frame;
		struct reason why;
		enum stream_status status = stream_read(&session->stream, now, &frame, &why);

		if (status == STREAM_WAIT)
			return;
		if (status == STREAM_END) {
			end_input(session, now);
		} else if (status == STREAM_FRAME &&
		           (exchange = exchange_new(session, frame, &why))) {
			begin(session, exchange, now);
		} else {
			log_warning("closing %s: %s", session_format(session).text, why.text);
			session_close(session);
		}
		if (turn_is_over(session, now))
			return;
	}
}

/* A stalled peer does no harm until others wait for the memory that it holds. */
static void evict_if_hoarding(struct session *session, msec now)
{
	const struct stream *stream = &session->stream;
	msec patience = settings(session)->request_timeout;
	bool owes_request = stream_mid_frame(stream), owed_answers = stream_unsent(stream) > 0;
	const char *why = NULL;

	if (owes_request && now - stream->last_read > patience &&
	    memory_contended(POOL_REQUESTS, now))
		why = "it has stopped in the middle of a request";
	if (owed_answers && now - stream->last_write > patience &&
	    (memory_contended(POOL_ANSWERS, now) ||
	     (session->copied_unsent > 0 && !memory_has_room(POOL_ANSWERS, 0))))
		why = "it does not read its answers";
	if (why) {
		log_warning("closing %s: memory is short and %s", session_format(session).text,
		            why);
		session_close(session);
		session->close_by = now;
	} else if (owes_request || owed_answers) {
		timer_set(&session->timer, now + SECOND);
	}
}

static bool owes_nothing(const struct session *session)
{
	return !session->exchanges && stream_unsent(&session->stream) == 0;
}

/* An app with an open transaction keeps its connections until it has committed. */
static void begin_drain(struct session *session, msec now)
{
	if (session->branch && gate_table_awaits(&session->branch->gates, &session->peer.ip)) {
		timer_set(&session->timer, now + DRAIN_POLL);
		return;
	}
	session_close(session);
	session->salvaging = !session->admission;
}

/* Returns false when the session is over. */
static bool wind_down(struct session *session, msec now)
{
	if (session->worker->draining && session->state == SESSION_OPEN && !session->held &&
	    !session->internal)
		begin_drain(session, now);
	if (session->worker->draining && session->input_ended)
		session->close_by = MIN(session->close_by, now + LINGER);
	if (session->salvaging && (session->stream.last_read == now || !has_room(session)))
		session->close_by = MAX(session->close_by, now + LINGER);
	if (session->state == SESSION_CLOSING && owes_nothing(session)) {
		session->stream.transport.ops->finish(&session->stream.transport);
		session->state = SESSION_LINGERING;
		session->close_by = now + LINGER;
	}
	if (session->state == SESSION_LINGERING && !session->salvaging &&
	    (session->input_ended || !stream_discard(&session->stream)))
		return false;
	return session->state == SESSION_OPEN || now < session->close_by;
}

/*
 * Waiting requests can hide the end of the input. So can the lack of a turn of the loop, since a
 * retry is absorbed at once: its success would spend the credit on a client that has left.
 */
static void look_for_close(struct session *session, msec now)
{
	struct producer_source *source = session->source;

	if (!source || session->peer_gone)
		return;
	if ((!session->stream.watching || session->stream.readable || source->has_absorbed ||
	     session->peer_watch.probing) &&
	    transport_peer_closed(&session->stream.transport))
		lose_peer(session, now);
	source->has_absorbed = false;
}

static void plan(struct session *session, msec now)
{
	bool reading =
	    wants_requests(session) || (session->state == SESSION_LINGERING && !session->salvaging);
	const struct exchange *first = session->exchanges;

	stream_want_input(&session->stream, reading, now);
	peer_note_reading(session, now);
	forward_pace(session, is_behind(session));
	if (!reading)
		timer_set(&session->timer,
		          session->rests_until ? session->rests_until : now + PAUSE_POLL);
	if (first && first->op && !session->peer_watch.probing)
		timer_set(&session->timer, first->op->deadline);
	if (session->state != SESSION_OPEN)
		timer_set(&session->timer, session->close_by);
}

static void step(void *argument);

static void arrive(void *argument)
{
	struct session *session = argument;
	struct worker *worker = session->worker;

	DL_APPEND(worker->sessions, session);
	timer_init(&session->timer, &worker->loop, step, session);
	stream_attach(&session->stream, &worker->loop, &session->timer);
	if (worker->stopped)
		session_free(session);
}

static void move(struct session *session, msec now)
{
	leave_worker(session, now);
	session->worker = session->destination;
	session->destination = NULL;
	loop_post(&session->worker->loop, arrive, session);
}

static void step(void *argument)
{
	struct session *session = argument;
	msec now = clock_now();

	look_for_close(session, now);
	take_requests(session, now);
	forward_retry(session, now);
	peer_watch(session, now);
	give_answers(session, now);
	if (may_resume(session)) {
		if (session->destination) {
			move(session, now);
			return;
		}
		session_wake(session);
	}
	evict_if_hoarding(session, now);
	if (session->admission)
		admission_watch(session, now);
	if (wind_down(session, now))
		plan(session, now);
	else
		session_free(session);
}

static struct session *session_new(struct worker *worker, int32_t broker,
                                   struct transport transport, struct stream_limits limits)
{
	struct session *session = xcalloc(1, sizeof(*session));

	session->worker = worker;
	session->broker = broker;
	stream_init(&session->stream, transport, limits);
	return session;
}

void session_accept(struct worker *worker, const struct arrival *arrival,
                    struct transport transport)
{
	const struct crew *crew = worker->crew;
	struct session *session = session_new(
	    worker, arrival->broker, transport,
	    (struct stream_limits){POOL_REQUESTS, (size_t)crew->config->proxy.request_max_bytes});

	session->listener = arrival->listener;
	session->principal = &crew->principals.items[arrival->listener->principal];
	session->id = arrival->id;
	session->opened = arrival->time;
	session->peer = arrival->peer;
	if (arrival->listener->protocol & USES_SASL)
		admission_begin(session);
	log_debug("%s is open", session_format(session).text);
	arrive(session);
}

void session_accept_own(struct branch *branch, int fd, int32_t broker)
{
	static const struct listener_config no_listener;
	struct session *session =
	    session_new(branch->worker, broker, transport_plain(fd),
	                (struct stream_limits){POOL_REQUESTS, INT32_MAX, .never_waits = true});

	session->internal = true;
	session->listener = &no_listener;
	session->principal = branch->upstream.principal;
	session->branch = branch;
	branch->sessions++;
	loop_post(&branch->worker->loop, arrive, session);
}
