#include "proxy/session/handlers/consumer_heartbeat.h"

#include "protocol/errors.h"
#include "proxy/cluster/topic_names.h"
#include "proxy/core/group/epochs.h"
#include "proxy/session/handlers/group.h"

#define NAME_POLL ((msec)5)
/* Well below the time for which clients wait for a heartbeat's response. */
#define NAME_WAIT (3 * SECOND)
#define USE_CLASSIC                                                                                \
	"with commit = transaction, oncegate needs the classic protocol for this group; set "      \
	"group.protocol=classic"

/* A response that waits for the names of its topics. All of it is in the request's arena. */
struct pending_heartbeat {
	struct consumer_heartbeat_response response;
	owned_topic_list topics;
	struct epoch_response for_gate;
	msec deadline;
};

static bool keep(struct request *req, struct span *bytes)
{
	uint8_t *copy = bytes->data ? arena_alloc(&req->arena, bytes->len + 1, 1) : NULL;

	if (copy)
		bytes->data = memcpy(copy, bytes->data, bytes->len);
	return copy || !bytes->data;
}

static bool find_names(struct request *req, struct pending_heartbeat *pending)
{
	bool has_all = true;

	for (int32_t i = 0; i < pending->topics.count; i++) {
		const struct owned_topic *topic = &pending->topics.items[i];
		struct assigned_topic *assigned = &pending->for_gate.assignment.items[i];
		struct span name;

		if (assigned->name.data)
			continue;
		if (topic_names_find(&req->session->tenant->upstream, topic->id, &name) ==
		        NAME_KNOWN &&
		    keep(req, &name))
			*assigned = (struct assigned_topic){name, topic->partitions.items,
			                                    topic->partitions.count};
		else
			has_all = false;
	}
	return has_all;
}

static void tell_gate(struct request *req, const struct pending_heartbeat *pending)
{
	const struct consumer_heartbeat_request *request = req->decoded;
	const struct consumer_heartbeat_response *response = &pending->response;
	const struct group_config *group = request_group(req);
	/* A reload may have changed the section meanwhile. */
	struct gate *gate =
	    group && group->commit != COMMIT_TRANSACTION ? request_gate(req, group) : NULL;
	struct member_ref ref =
	    request_sender(req, response->member.len > 0 ? response->member : request->member,
	                   request->instance, response->epoch);

	if (gate)
		epochs_take_response(gate, &ref, &pending->for_gate, clock_now());
}

/*
 * The gate must know a partition before the member fetches it. After a close, the member asks for
 * its whole assignment again.
 */
static void answer_once_named(struct request *req)
{
	struct pending_heartbeat *pending = req->state;
	msec now = clock_now();

	if (find_names(req, pending)) {
		tell_gate(req, pending);
		if (!req->failed)
			request_answer(req, &pending->response);
	} else if (now < pending->deadline) {
		forward_later(req, now + NAME_POLL, answer_once_named);
	} else {
		request_fail(req, "no broker knows the name of a topic that it is assigned");
	}
}

static struct pending_heartbeat *pending_new(struct request *req,
                                             const struct consumer_heartbeat_response *response)
{
	const struct consumer_heartbeat_request *request = req->decoded;
	struct pending_heartbeat *pending = arena_alloc(&req->arena, 1, sizeof(*pending));

	if (!pending)
		return NULL;
	*pending =
	    (struct pending_heartbeat){.response = *response,
	                               .for_gate = {.has_joined = request->epoch == EPOCH_TO_JOIN,
	                                            .interval = response->interval_ms},
	                               .deadline = clock_now() + NAME_WAIT};
	if (!keep(req, &pending->response.error_message) || !keep(req, &pending->response.member) ||
	    !keep(req, &pending->response.assignment) ||
	    !consumer_assignment_read(response->assignment, &req->arena, &pending->topics) ||
	    !ARRAY_RESERVE(pending->for_gate.assignment, MAX(pending->topics.count, 1),
	                   &req->arena))
		return NULL;
	pending->for_gate.assignment.count = pending->topics.count;
	return pending;
}

static void on_response(struct request *req, void *decoded)
{
	struct consumer_heartbeat_response *response = decoded;

	if (response->error)
		request_answer(req, response);
	else if ((req->state = pending_new(req, response)))
		answer_once_named(req);
	else
		request_fail(req, "its assignment is malformed, or too large");
}

static void forward(struct request *req, struct gate *gate)
{
	forward_as_is(req, on_response);
}

static void leave(struct request *req, struct gate *gate)
{
	if (gate)
		gate_left(gate, ((const struct consumer_heartbeat_request *)req->decoded)->member,
		          clock_now());
	forward_as_is(req, NULL);
}

/* A static member that has been replaced must not rejoin, which would fence its successor. */
static void on_expelled(struct request *req, void *decoded)
{
	struct consumer_heartbeat_response *response = decoded;

	if (response->error != ERR_FENCED_INSTANCE_ID && !error_is_of_coordinator(response->error))
		*response = (struct consumer_heartbeat_response){
		    .error = ERR_FENCED_MEMBER_EPOCH,
		    .error_message = span_of("oncegate needs the member to read its inputs again")};
	request_answer(req, response);
}

/* Older coordinators let a member that they still know rejoin only after its session timeout. */
static void expel(struct request *req)
{
	struct consumer_heartbeat_request leaving =
	    *(struct consumer_heartbeat_request *)req->decoded;

	leaving.epoch = EPOCH_TO_LEAVE;
	forward_changed(req, req->header.version, &leaving, on_expelled);
}

static void heartbeat(struct request *req, struct gate *gate)
{
	const struct consumer_heartbeat_request *request = req->decoded;
	struct member_ref ref =
	    request_sender(req, request->member, request->instance, request->epoch);

	if (request->epoch <= EPOCH_TO_LEAVE)
		request_after_departure(req, gate, request->member, DEPARTURE_LEAVE, leave);
	else if (request->epoch == EPOCH_TO_JOIN)
		request_after_departure(req, gate, request->member, DEPARTURE_REJOIN, forward);
	else if (!epochs_heartbeat(gate, &ref, clock_now()))
		expel(req);
	else if (request->owned.count >= 0 && epochs_has_revoked(gate, request->member))
		request_after_departure(req, gate, request->member, DEPARTURE_REVOKE, forward);
	else
		forward(req, gate);
}

/*
 * A rewind makes a member leave and rejoin, which gives all the others new epochs. That would fail
 * the transactions that they are committing, and so make them rewind in turn.
 */
static void refuse(struct request *req)
{
	const struct consumer_heartbeat_request *request = req->decoded;

	log_error("%s: group \"%.*s\" is refused: " USE_CLASSIC, session_format(req->session).text,
	          SPAN_ARGS(request->group));
	request_answer(
	    req, &(struct consumer_heartbeat_response){.error = ERR_INVALID_REQUEST,
	                                               .error_message = span_of(USE_CLASSIC)});
}

void handle_consumer_heartbeat(struct request *req)
{
	const struct group_config *group = request_group(req);
	struct gate *gate;

	if (req->failed)
		return;
	if (!group)
		forward_as_is(req, NULL);
	else if (group->commit == COMMIT_TRANSACTION)
		refuse(req);
	else if ((gate = request_gate(req, group)))
		heartbeat(req, gate);
}
