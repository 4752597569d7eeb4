#include "proxy/session/home.h"

#include "proxy/base/log.h"
#include "proxy/config/fleet.h"
#include "proxy/session/relay.h"
#include "proxy/session/session.h"

#define WAIT_POLL ((msec)20)
#define ATTEMPT_PAUSE ((msec)100)
/* A dead home has a successor within this time after its session has timed out. */
#define SUCCESSION (3 * SECOND)
/* After this many session timeouts, the clients of a member that is cut off are served here. */
#define TIMEOUTS_UNTIL_ALONE 5
#define ALONE_LASTS (30 * SECOND)
#define ID_BITS 20

static const struct fleet_config *settings_of(const struct session *session)
{
	return &session_config(session)->fleet;
}

int home_shard(struct session *session)
{
	struct home_state *home = &session->home;
	struct client_key storage;

	if (!home->has_hash)
		home->shard_hash =
		    fleet_shard_hash(session_proxy(session)->fleet,
		                     session_client_key(session, (struct span){0}, &storage));
	home->has_hash = true;
	return term_table_shard(&session->worker->terms, home->shard_hash);
}

/* NULL if there is no map. */
static const struct shard_view *home_shard_view(struct session *session)
{
	int shard = home_shard(session);

	return shard == NO_SHARD ? NULL : &session->worker->terms.view->shards.items[shard];
}

/* NULL if the shard is here, or has no home. */
static const struct member_view *other_home(struct session *session)
{
	const struct shard_view *shard = home_shard_view(session);

	if (!shard || shard->role != SHARD_ELSEWHERE || shard->home == NO_MEMBER)
		return NULL;
	return &session->worker->terms.view->members.items[shard->home];
}

int64_t home_connection_id(const struct session *session)
{
	if (!session_proxy(session)->fleet)
		return session->id;
	return session->opened << ID_BITS | (session->id & ((1 << ID_BITS) - 1));
}

/* NULL if the session has not written. */
static const struct term *term_of(const struct session *session)
{
	const struct producer_source *source = session->produce.source;

	return source ? CONTAINER_OF(source->producer, struct producer_io, producer)->term : NULL;
}

bool home_has_shard(struct session *session)
{
	const struct shard_view *shard = home_shard_view(session);

	return shard && (shard->role == SHARD_HOME || shard->role == SHARD_DRAINING);
}

static bool is_served_here(struct session *session, msec now)
{
	return home_has_shard(session) || now < session->home.alone_until;
}

static bool must_leave_producer(struct session *session, msec now)
{
	const struct term *term = term_of(session);

	return term && (term->state >= TERM_MOVED || !is_served_here(session, now));
}

/* Every answer has left. Unless TCP shows that one has not arrived, no retry is to be expected. */
static void leave_producer(struct session *session, msec now)
{
	bool is_overdue = liveness_tcp_ack(session, now) == TCP_ACK_OVERDUE;

	producer_source_lose(session->produce.source, is_overdue ? CLOSE_BROKEN : CLOSE_ORDERLY,
	                     now);
	produce_end(session);
}

/* --- Waiting for a home --- */

static enum home_route serve_alone(struct session *session, enum degraded_reason degraded, msec now)
{
	log_warning(
	    "%s is served here, since its home cannot be %s; a retry through another instance "
	    "can be a duplicate",
	    session_format(session).text,
	    degraded == DEGRADED_PEER_UNREACHABLE ? "reached" : "found");
	counters_degraded(&session->worker->counters, degraded, now + DEGRADED_LASTS);
	session->home = (struct home_state){.alone_until = now + ALONE_LASTS};
	return HOME_IS_HERE;
}

static enum home_route wait_for_home(struct session *session, msec now)
{
	session->rests_until = now + WAIT_POLL;
	return HOME_IS_AWAITED;
}

/* Nobody would retry a write with acks=0, which so has nothing to lose by being written here. */
static enum home_route give_up_on(struct request *req, const struct member_view *member, msec now)
{
	struct session *session = req->session;
	msec since = fleet_note_attempt(session_proxy(session)->fleet, member->instance, true, now);

	if (request_has_no_acks(req) ||
	    now - since >= TIMEOUTS_UNTIL_ALONE * settings_of(session)->session_timeout)
		return serve_alone(session, DEGRADED_PEER_UNREACHABLE, now);
	counters_degraded(&session->worker->counters, DEGRADED_PEER_UNREACHABLE,
	                  now + DEGRADED_LASTS);
	request_fail(req, "its home %s %s",
	             address_format(member->address.host, member->address.port).text,
	             session->home.failing_since ? "cannot be reached" : "does not take it");
	session->takes_acks_0 = true;
	return HOME_IS_DONE;
}

static enum home_route go_to(struct request *req, const struct member_view *member, msec now)
{
	struct session *session = req->session;
	struct home_state *home = &session->home;
	msec since = home->failing_since
	                 ? MIN(home->failing_since, home->waiting_since)
	                 : MAX(home->waiting_since, session->worker->handover.view_at);

	if (home->next_attempt && now - since >= settings_of(session)->session_timeout + SUCCESSION)
		return give_up_on(req, member, now);
	if (now >= home->next_attempt) {
		forward_disconnect(session);
		relay_open(session, member);
	}
	return wait_for_home(session, now);
}

static enum home_route find_home(struct request *req, msec now)
{
	struct session *session = req->session;
	const struct member_view *member = other_home(session);
	const struct shard_view *shard = home_shard_view(session);

	if (member)
		return go_to(req, member, now);
	if ((!shard || shard->role == SHARD_ELSEWHERE) &&
	    (session->worker->draining || now - session->worker->handover.view_at >=
	                                      fleet_config_patience(settings_of(session))))
		return serve_alone(session, DEGRADED_FLEET_UNREACHABLE, now);
	return wait_for_home(session, now);
}

/*
 * Its client has given it up, and may have retried it on another connection. It has waited for a
 * home, or in its socket while this instance was frozen; or it would overtake requests that are
 * lost.
 */
static bool is_stale(const struct request *req, msec now)
{
	const struct session *session = req->session;

	if (fleet_has_stalled(session_proxy(session)->fleet, now))
		return session->peer_gone || transport_peer_closed(&session->stream.transport);
	return session->peer_gone &&
	       (session->home.waits_behind ||
	        (session->home.waiting_since && now - session->home.waiting_since >= SILENCE));
}

static void stop_waiting(struct home_state *home)
{
	home->waiting_since = home->next_attempt = home->failing_since = 0;
	home->waits_behind = false;
}

static void note_served(struct request *req)
{
	struct session *session = req->session;
	int shard = home_shard(session);

	stop_waiting(&session->home);
	if (req->header.key == API_PRODUCE && shard != NO_SHARD)
		fleet_count_write(session_proxy(session)->fleet, shard);
}

bool home_is_needed(const struct request *req)
{
	const struct session *session = req->session;
	const struct proxy *proxy = session_proxy(session);

	return session->relay || (proxy->fleet && req->header.key != API_VERSIONS &&
	                          (proxy->has_links || config_latest(proxy->config)->has_observed));
}

enum home_route home_route(struct request *req, msec now)
{
	struct session *session = req->session;

	if (!session_proxy(session)->fleet || session->internal || session->hello.is_relayed)
		return HOME_IS_HERE;
	if ((session->state != SESSION_OPEN || is_stale(req, now)) && !request_has_no_acks(req)) {
		req->unanswered = true;
		return HOME_IS_DONE;
	}
	if (relay_takes_requests(session->relay)) {
		note_served(req);
		relay_send(session->relay, req, now);
		return HOME_IS_DONE;
	}
	if (!session->relay && is_served_here(session, now) && !must_leave_producer(session, now)) {
		note_served(req);
		return HOME_IS_HERE;
	}
	session->home.waits_behind = session->requests || relay_owes_answers(session->relay);
	/* The open requests are answered first, and then home_step() leaves the producer. */
	if (session->requests)
		return HOME_IS_AWAITED;
	if (!session->home.waiting_since)
		session->home.waiting_since = now;
	return session->relay || session->produce.source ? wait_for_home(session, now)
	                                                 : find_home(req, now);
}

/* --- Changes --- */

static void wake(struct session *session)
{
	if (session->home.waiting_since)
		session->rests_until = 0;
	session_wake(session);
}

static void end_attempt(struct session *session, msec failing_since, msec now)
{
	session->home.failing_since = failing_since;
	session->home.next_attempt = now + ATTEMPT_PAUSE;
	wake(session);
}

void home_note_answer(struct session *session, const struct member_view *member, bool is_accepted,
                      msec now)
{
	if (is_accepted)
		fleet_note_attempt(session_proxy(session)->fleet, member->instance, false, now);
	end_attempt(session, 0, now);
}

void home_note_failure(struct session *session, const struct member_view *member, const char *why,
                       msec now)
{
	msec since = fleet_note_attempt(session_proxy(session)->fleet, member->instance, true, now);

	if (since == now)
		log_warning("cannot reach member %s of the fleet: %s",
		            address_format(member->address.host, member->address.port).text, why);
	end_attempt(session, since, now);
}

/*
 * The writes of a lost term may be stored, and their retries must come on a new connection to be
 * recognised at the next home.
 */
static bool is_of_lost_term(const struct session *session)
{
	const struct term *term = term_of(session);

	return term && term->state == TERM_LOST && (session->requests || session->hello.is_relayed);
}

static bool has_lost_shard(struct session *session)
{
	const struct shard_view *shard =
	    session->hello.is_relayed ? home_shard_view(session) : NULL;

	return shard && shard->role == SHARD_ELSEWHERE;
}

/* A relay to another member works without Kafka. A lost term answers its writes by itself. */
static void send_away_if_cut_off(struct session *session, msec now)
{
	if (session->relay || session->internal || session->hello.is_awaited ||
	    !fleet_is_cut_off(session_proxy(session)->fleet, now))
		return;
	for (struct request *req = session->requests; req; req = req->next)
		req->failed |= !req->answer && (req->forwarding || req->header.key != API_PRODUCE);
	if (session->state == SESSION_OPEN)
		session_hang_up(session);
}

void home_step(struct session *session, msec now)
{
	hello_step(session, now);
	send_away_if_cut_off(session, now);
	if (!session->parked && !session->peer_gone)
		stop_waiting(&session->home);
	if (session->state == SESSION_OPEN && (is_of_lost_term(session) || has_lost_shard(session)))
		session_hang_up(session);
	if (!session->hello.is_relayed && !session->requests && must_leave_producer(session, now))
		leave_producer(session, now);
}

void home_follow_view(struct session *session)
{
	struct home_state *home = &session->home;

	if (fleet_is_cut_off(session_proxy(session)->fleet, clock_now()))
		session_wake(session);
	if (!home->has_hash)
		return;

	const struct member_view *member = other_home(session);
	int64_t instance = session->relay ? relay_member(session->relay)->instance : 0;

	if (session->relay && !fleet_view_has_member(session->worker->terms.view, instance))
		relay_break(session->relay, "its home has left the fleet");
	else if (session->relay && (!member || member->instance != instance))
		relay_leave(session->relay);
	home->alone_until = home->next_attempt = home->failing_since = 0;
	wake(session);
}
