#include "proxy/session/handlers/produce.h"

#include "proxy/base/log.h"
#include "proxy/cluster/topic_names.h"
#include "proxy/core/produce/validate.h"
#include "proxy/session/client_stats.h"
#include "proxy/session/handlers/adoption.h"
#include "proxy/session/handlers/old_requests.h"
#include "proxy/session/handlers/txn_backoff.h"
#include "proxy/session/session.h"

/* From here on, an answer can name brokers in its tagged fields, which decoding drops. */
#define FIRST_WITH_ADDRESSES 10
/* Each precheck decodes the frame from its start, so a frame gets only so many. */
#define PRECHECKS_PER_FRAME 16
#define NAME_POLL ((msec)5)
#define NOT_ADOPTED "the producer has its own producer ID and is not adopted"
#define TO_ADOPT "; set producer.adopt = true, and restart the app"

bool produce_is_full(const struct session *session)
{
	return (producers_are_full() && !session->internal) ||
	       (session->produce.source && producer_source_is_full(session->produce.source));
}

void produce_end(struct session *session)
{
	struct producer_source *source = session->produce.source;

	adoption_end(session);
	if (source && session_proxy(session)->fleet)
		producer_io_wake(source->producer);
	if (source)
		producer_source_close(source);
	free((void *)session->produce.client_id.data);
	session->produce.source = NULL;
	session->produce.client_id = (struct span){0};
}

/* A link's outputs are hashed with a salt, which is known only once the request is whole. */
void produce_precheck(struct session *session, msec now)
{
	struct produce_state *state = &session->produce;
	struct span start = stream_arriving(&session->stream);
	size_t frame_len = session->stream.large_len;

	if (!state->source || session->parked)
		return;
	if (!start.data || session_proxy(session)->has_links) {
		produce_drop_prechecks(session);
	} else if (start.len - state->prechecked > frame_len / PRECHECKS_PER_FRAME) {
		prechecks_advance(&state->source->prechecks,
		                  &(struct arrival){state->source->conn, start, frame_len, now});
		state->prechecked = start.len;
	}
}

void produce_drop_prechecks(struct session *session)
{
	if (session->produce.source)
		prechecks_drop(&session->produce.source->prechecks);
	session->produce.prechecked = 0;
}

static struct gate *gate_of_output(struct session *session, const char *client_id,
                                   const char *topic)
{
	if (!session_proxy(session)->has_links)
		return NULL;
	return gate_table_for_output(&session->tenant->gates, &session->peer.ip, session->listener,
	                             client_id, topic);
}

/* With acks=0 a flush does not wait, so an output could come after the commit that covers it. */
static struct gate *gate_for(void *owner, const char *topic, int16_t acks)
{
	struct session *session = owner;
	struct gate *gate =
	    gate_of_output(session, (const char *)session->produce.client_id.data, topic);

	if (!gate || acks != 0 || gate_holds_commits(gate))
		return gate;
	gate_io_note_bypass(gate, "outputs with acks=0 cannot join a transaction; use acks=1");
	return NULL;
}

static void warn_of_own_producer_id(const struct request *req,
                                    const struct produce_request *request)
{
	char *client_id = xspandup(req->header.client_id);
	struct topic_partition tp;

	EACH(topic, request->topics) {
		struct gate *gate = topic_partition_make(&tp, topic->name, 0)
		                        ? gate_of_output(req->session, client_id, tp.topic)
		                        : NULL;

		if (gate)
			gate_io_note_bypass(
			    gate, gate_holds_commits(gate) ? NOT_ADOPTED
			              ", so its outputs cannot be traced" TO_ADOPT
			                                   : NOT_ADOPTED
			              ", so its outputs cannot join a transaction" TO_ADOPT);
	}
	free(client_id);
}

/* The writes that the client has sent by the time it sees the close are still carried out. */
static void close_for_stale_metadata(void *owner)
{
	struct session *session = owner;

	if (session->state != SESSION_OPEN)
		return;
	log_info(
	    "closing %s, so that it refreshes its metadata: it writes with acks=0 to a partition "
	    "that does not exist or has no leader",
	    session_format(session).text);
	session_hang_up(session);
}

/*
 * Binds the session to its client.id's producer. Returns false if the request must wait or failed.
 */
static bool bind_producer(struct request *req, msec now)
{
	struct session *session = req->session;
	struct span client_id = req->header.client_id;
	struct client_key storage;

	if (session->produce.source && span_equal(session->produce.client_id, client_id))
		return true;

	struct span name = session_client_key(session, client_id, &storage);
	if (!session_join_tenant(session, name) || (session->produce.source && session->requests))
		return false;
	produce_end(session);
	if (!producer_table_has_room(&session->tenant->producers, name)) {
		request_fail(req, "too many clients have open writes; see memory.limit");
		return false;
	}
	struct producer_source_setup setup = {
	    .listener = session->listener,
	    .id = home_connection_id(session),
	    .opened = session->opened,
	    .wake = session_wake,
	    .owner = session,
	    .gate_for = gate_for,
	    .tcp_ack = liveness_tcp_ack,
	    .correlation = session->correlation.seen,
	    .has_stale_metadata = close_for_stale_metadata,
	    .client = session->stats.info ? client_info_ref(session->stats.info) : NULL,
	};
	session->produce.source = producer_source_open(
	    producer_table_get(&session->tenant->producers, name), &setup, now);
	session->produce.client_id = (struct span){(uint8_t *)xspandup(client_id), client_id.len};
	return true;
}

static bool has_own_producer_id(const struct produce_request *request)
{
	EACH(topic, request->topics) {
		EACH(partition, topic->partitions) {
			if (records_have_producer_id(partition->records))
				return true;
		}
	}
	return false;
}

static void warn_of_unused_ids(struct session *session, const struct produce_request *request)
{
	struct topic_partition tp;

	EACH(topic, request->topics) {
		const struct topic_config *rules =
		    topic_partition_make(&tp, topic->name, 0)
		        ? config_topic(session_config(session), tp.topic)
		        : NULL;

		if (!rules || (!rules->id.kind && !rules->id_header))
			continue;
		if (!request->transactional_id.data)
			counters_degraded(&session->worker->counters, DEGRADED_IDS_BYPASSED,
			                  clock_now() + DEGRADED_LASTS);
		if (!session->produce.warned_of_ids)
			log_warning(
			    "%s: message IDs are neither checked nor stamped in %s, since %s",
			    session_format(session).text, tp.topic,
			    request->transactional_id.data ? "the producer has transactions"
			                                   : NOT_ADOPTED TO_ADOPT);
		session->produce.warned_of_ids = true;
	}
}

msec produce_oldest_passthrough(const struct worker *worker, const struct in6_addr *ip)
{
	msec oldest = NEVER;

	for (const struct session *session = worker->sessions; session; session = session->next) {
		if (!session->produce.passes_through || !IN6_ARE_ADDR_EQUAL(&session->peer.ip, ip))
			continue;
		for (const struct request *open = session->requests; open; open = open->next) {
			if (open->header.key == API_PRODUCE && open->forwarding)
				oldest = MIN(oldest, open->began);
		}
	}
	return oldest;
}

static void note_passing(struct request *req, const struct produce_request *request)
{
	struct session *session = req->session;

	if (session_proxy(session)->has_links && !session->internal)
		warn_of_own_producer_id(req, request);
	if (!session->internal)
		warn_of_unused_ids(session, request);
	if (!session->produce.passes_through && !session->internal)
		log_info("%s (\"%.*s\") has its own producer ID, and passes through",
		         session_format(session).text, SPAN_ARGS(req->header.client_id));
	session->produce.passes_through = true;
	client_stats_note_passing_through(req, request);
}

static void pass_through(struct request *req, struct produce_request *request)
{
	int16_t version = req->header.version;

	note_passing(req, request);
	if (req->session->internal) {
		txn_backoff_produce(req);
		return;
	}
	if (request->acks != 0) {
		old_request_forward_then(req,
		                         version < FIRST_WITH_ADDRESSES ? NULL : request_answer);
		return;
	}
	/* Only an answer tells when the broker connection can close after the client has left. */
	request->acks = ACKS_ALL;
	req->unanswered = true;
	forward_changed(req, (int16_t)MAX(version, api_find(API_PRODUCE)->modern_since), request,
	                NULL);
}

/* A session that rests keeps its unread input, so it does not rest when that memory is wanted. */
static void rest_after_refusal(struct session *session, msec now)
{
	msec until = session->produce.source->rests_until;

	if (until > now && (!stream_mid_frame(&session->stream) ||
	                    memory_has_room(POOL_REQUESTS, memory_size(POOL_REQUESTS) / 4)))
		session->rests_until = until;
}

static void open_op(struct request *req, const struct produce_request *request, msec now)
{
	struct session *session = req->session;
	struct produce_op *op =
	    produce_op_open(session->produce.source, request, req->frame, now, clock_wall());

	client_stats_note_write(req);
	producer_source_note_correlation_id(session->produce.source, req->header.correlation_id);
	producer_io_wake(session->produce.source->producer);
	rest_after_refusal(session, now);
	buffer_unref(req->frame);
	req->frame = NULL;
	req->header.client_id = (struct span){0};
	req->unanswered = request->acks == 0 || session->peer_gone;
	if (req->unanswered)
		produce_op_release(op, now);
	else
		req->op = op;
}

static bool within_caps(struct request *req, const struct produce_request *request)
{
	size_t entries = 0;

	EACH(topic, request->topics)
		entries += (size_t)MAX(topic->partitions.count, 1);
	if (entries > PARTITIONS_PER_REQUEST_MAX)
		request_fail(req, "a Produce request names more than %d partitions",
		             PARTITIONS_PER_REQUEST_MAX);
	else if (req->header.client_id.len > CLIENT_ID_MAX_LEN)
		request_fail(req, "its client.id is longer than %d bytes", CLIENT_ID_MAX_LEN);
	return !req->failed;
}

/* The request is then both forwarded and a produce op, if it has partitions of both kinds. */
static bool adopt(struct request *req, struct produce_request *request, struct arena *arena,
                  msec now)
{
	struct divided_request divided;

	if (!adoption_divide(req, request, &divided, arena, now))
		return req->failed;
	if (divided.adopted.topics.count == 0) {
		pass_through(req, request);
		return true;
	}
	if (divided.passed.topics.count > 0) {
		note_passing(req, &divided.passed);
		forward_changed(req, req->header.version, &divided.passed, adoption_keep_answer);
	}
	if (!req->failed)
		open_op(req, &divided.adopted, now);
	return true;
}

static bool take(struct request *req, struct produce_request *request, struct arena *arena,
                 msec now)
{
	bool has_own_id = has_own_producer_id(request);
	bool passes_through = has_own_id && !adoption_is_possible(req, request);
	enum home_route route =
	    passes_through || home_is_needed(req) ? HOME_IS_HERE : home_route(req, now);

	if (route != HOME_IS_HERE)
		return route == HOME_IS_DONE;
	if (late_links_note_write(req, request))
		return false;
	client_stats_note_produce(req->session, request);
	gate_table_note_write(&req->session->tenant->gates, &req->session->peer.ip,
	                      req->header.client_id, request);
	if (req->session->state != SESSION_OPEN && request->acks != 0) {
		req->unanswered = true;
	} else if (passes_through) {
		pass_through(req, request);
	} else if (within_caps(req, request)) {
		if (!bind_producer(req, now))
			return req->failed;
		if (has_own_id)
			return adopt(req, request, arena, now);
		open_op(req, request, now);
	}
	return true;
}

/* A topic whose ID the cluster does not know is left without a name. False if that is not known
 * yet. */
static bool find_names(struct session *session, struct produce_request *request,
                       struct arena *arena)
{
	bool is_pending = false;

	EACH(topic, request->topics) {
		struct span name = {0};

		is_pending |=
		    topic_names_find(&session->tenant->upstream, topic->id, &name) == NAME_PENDING;

		uint8_t *copy = name.data ? arena_alloc(arena, name.len, 1) : NULL;
		if (copy)
			topic->name = (struct span){memcpy(copy, name.data, name.len), name.len};
	}
	return !is_pending;
}

static bool awaits_names(struct request *req, struct produce_request *request, struct arena *arena,
                         msec now)
{
	struct session *session = req->session;

	if (req->header.version <= LAST_PRODUCE_WITH_NAMES || find_names(session, request, arena) ||
	    (has_own_producer_id(request) && !adoption_needs_names(req, request)))
		return false;
	req->first_parked = req->first_parked ? req->first_parked : now;
	session->rests_until = now + NAME_POLL;
	return now - req->first_parked < session_settings(session)->answer_timeout;
}

bool handle_produce(struct request *req, msec now)
{
	struct produce_request request;
	struct cursor in = req->body;
	struct arena arena = {0};
	bool begun = true;

	if (request_read(API_PRODUCE, req->header.version, &in, &arena, &request))
		begun =
		    !awaits_names(req, &request, &arena, now) && take(req, &request, &arena, now);
	else
		request_malformed(req, &in);
	arena_free(&arena);
	return begun;
}
