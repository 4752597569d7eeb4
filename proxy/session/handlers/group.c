#include "proxy/session/handlers/group.h"

#include "protocol/errors.h"
#include "proxy/config/groups.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/session/handlers/old_requests.h"

#define LEAVE_GROUP_VERSION 1
#define FIRST_WITH_STATIC_MEMBERS 3

struct span request_group_name(const struct request *req)
{
	struct cursor in = req->body;
	struct span name;

	schema_read(&string_schema, api_dialect(req->header.key, req->header.version), &in, NULL,
	            &name);
	return name;
}

const struct group_config *group_for(const struct session *session, struct span name)
{
	const struct gate *gate = gate_table_find(&session->tenant->gates, name, &session->peer.ip);

	return gate ? gate->config : group_named(session_config(session), name);
}

const struct group_config *request_group(struct request *req)
{
	if (!session_proxy(req->session)->has_links)
		return NULL;

	const struct group_config *group = group_for(req->session, request_group_name(req));
	if (group && !req->decoded)
		request_decode(req);
	return group;
}

struct gate *request_gate(struct request *req, const struct group_config *group)
{
	struct session *session = req->session;
	struct span name = request_group_name(req);

	if (!req->failed && !group_takes_name(group, name))
		request_fail(req, "its group.id matches [group %s], and has a NUL or over %d bytes",
		             group->section.name, GROUP_NAME_MAX);
	if (req->failed)
		return NULL;

	struct gate *gate = gate_table_get(&session->tenant->gates, group, name, &session->peer.ip);
	if (!gate)
		request_fail(req, "a thread has more than %d links", LINKS_PER_WORKER_MAX);
	return gate;
}

struct gate *consumer_next_gate(const struct request *req, const struct gate *gate)
{
	const struct session *session = req->session;
	struct gate *next = gate_table_next(&session->tenant->gates, gate, &session->peer.ip);

	while (next && !members_has_client(&next->members, req->header.client_id))
		next = gate_table_next(&session->tenant->gates, next, &session->peer.ip);
	return next;
}

struct gate *consumer_gate(const struct request *req, const struct group_config *group)
{
	EACH_CONSUMER_GATE(gate, req) {
		if (gate->config == group)
			return gate;
	}
	return NULL;
}

int consumer_count_gates(const struct request *req)
{
	int count = 0;

	EACH_CONSUMER_GATE(gate, req)
		count++;
	return count;
}

bool consumer_is_linked(const struct request *req)
{
	return consumer_next_gate(req, NULL);
}

static bool follows_open_sync(const struct request *req)
{
	for (const struct request *earlier = req->session->requests; earlier && earlier != req;
	     earlier = earlier->next) {
		if (earlier->header.key == API_SYNC_GROUP && earlier->forwarding)
			return true;
	}
	return false;
}

/*
 * Clients forget their ID on error 22, and the rebalance would wait for it to time out. But a
 * coordinator never answers the SyncGroup of a member that leaves meanwhile, and the LeaveGroup
 * takes another connection. So it must cross no SyncGroup, whether an earlier or a later one.
 */
void request_expel_member(struct request *req, struct span group, struct leaving_member member,
                          forward_then *then)
{
	if (follows_open_sync(req)) {
		then(req, NULL);
		return;
	}
	req->session->blocking = req;
	forward_to_coordinator(req, group, API_LEAVE_GROUP,
	                       member.instance.len > 0 ? FIRST_WITH_STATIC_MEMBERS
	                                               : LEAVE_GROUP_VERSION,
	                       &(struct leave_group_request){group, member.id, {&member, 1}}, then);
}

/* A static member that has been replaced must not rejoin, which would fence its successor. */
int16_t expelled_member_error(const struct leave_group_response *response)
{
	if (!response)
		return ERR_REBALANCE_IN_PROGRESS;
	EACH(member, response->members) {
		if (member->error == ERR_FENCED_INSTANCE_ID)
			return ERR_FENCED_INSTANCE_ID;
	}
	return ERR_ILLEGAL_GENERATION;
}

struct member_ref request_sender(const struct request *req, struct span member,
                                 struct span instance, int32_t generation)
{
	return (struct member_ref){.member = member,
	                           .client_id = req->header.client_id,
	                           .generation = generation,
	                           .instance = instance,
	                           .connection = req->session->id};
}

struct pending_departure {
	struct task task;
	struct gate *gate; /* while the task is open */
	struct request *req;
	void (*then)(struct request *req, struct gate *gate);
};

static void cancel_departure(struct request *req, msec now)
{
	struct pending_departure *pending = req->state;

	gate_cancel(pending->gate, &pending->task);
}

static void resume_after_departure(struct request *req)
{
	const struct pending_departure *pending = req->state;
	const struct group_config *group = request_group(req);
	struct gate *gate = group ? request_gate(req, group) : NULL;

	request_unblock(req);
	if (!req->failed)
		pending->then(req, gate);
}

/* The request resumes from the event loop, since it calls back into the gate. */
static void on_departed(struct task *task, int16_t error)
{
	struct request *req = CONTAINER_OF(task, struct pending_departure, task)->req;

	req->cancel = NULL;
	forward_later(req, clock_now(), resume_after_departure);
}

void request_after_departure(struct request *req, struct gate *gate, struct span member,
                             enum departure departure,
                             void (*then)(struct request *, struct gate *))
{
	struct pending_departure *pending =
	    gate_holds_commits(gate) ? arena_alloc(&req->arena, 1, sizeof(*pending)) : NULL;

	if (!pending) {
		then(req, gate);
		return;
	}
	*pending = (struct pending_departure){
	    .task = {.done = on_departed}, .gate = gate, .req = req, .then = then};
	req->state = pending;
	req->cancel = cancel_departure;
	req->session->blocking = req;
	held_commits_depart(gate, &pending->task, member, departure, clock_now());
}

static void end_join(struct request *req, msec now)
{
	if (req->state)
		gate_join_ends(req->state, now);
	req->cancel = NULL;
	req->state = NULL;
}

void request_abandon_join(struct request *req, msec now)
{
	if (req->cancel == end_join)
		end_join(req, now);
}

static void begin_join(struct request *req, struct gate *gate, struct span member,
                       msec session_timeout)
{
	req->state = NULL;
	if (req->session->peer_gone)
		return;
	req->state = gate;
	req->cancel = end_join;
	gate_join_begins(gate, member, session_timeout);
}

static void on_joined(struct request *req, void *decoded)
{
	const struct join_group_request *request = req->decoded;
	const struct join_group_response *response = decoded;
	struct member_ref ref =
	    request_sender(req, response->member, request->instance, response->generation);
	msec now = clock_now();

	if (req->state && !response->error)
		gate_joined(req->state, &ref, now);
	end_join(req, now);
	request_answer(req, decoded);
}

static void join(struct request *req, struct gate *gate)
{
	const struct join_group_request *request = req->decoded;

	if (gate)
		begin_join(req, gate, request->member, request->session_timeout_ms);
	old_join_group(req, gate ? on_joined : NULL);
}

void handle_join_group(struct request *req)
{
	struct gate *gate;
	const struct group_config *group = request_group(req);
	const struct join_group_request *request = req->decoded;

	if (!group) {
		old_join_group(req, NULL);
	} else if (request && !span_equal(request->protocol_type, span_of("consumer"))) {
		log_error("%s: group \"%.*s\" is refused: a [group] section is only for consumers",
		          session_format(req->session).text, SPAN_ARGS(request->group));
		request_answer(
		    req, &(struct join_group_response){.error = ERR_INCONSISTENT_GROUP_PROTOCOL,
		                                       .generation = NO_GENERATION,
		                                       .protocol = span_of("")});
	} else if (request && (gate = request_gate(req, group))) {
		request_after_departure(req, gate, request->member, DEPARTURE_REJOIN, join);
	}
}

static void on_synced(struct request *req, void *decoded)
{
	const struct sync_group_request *request = req->decoded;
	const struct sync_group_response *response = decoded;
	struct member_ref ref =
	    request_sender(req, request->member, request->instance, request->generation);
	msec now = clock_now();

	if (req->state && !response->error)
		gate_synced(req->state, &ref, response->assignment, now);
	end_join(req, now);
	request_answer(req, decoded);
}

void handle_sync_group(struct request *req)
{
	const struct group_config *group = request_group(req);
	struct gate *gate = group ? request_gate(req, group) : NULL;

	if (gate)
		begin_join(req, gate, ((const struct sync_group_request *)req->decoded)->member, 0);
	if (!req->failed)
		forward_as_is(req, gate ? on_synced : NULL);
}

static void refuse_heartbeat(struct request *req, void *left)
{
	request_unblock(req);
	request_answer(req, &(struct heartbeat_response){.error = expelled_member_error(left)});
}

static void heartbeat(struct request *req, struct gate *gate)
{
	const struct heartbeat_request *request = req->decoded;
	struct member_ref ref =
	    request_sender(req, request->member, request->instance, request->generation);

	if (gate_heartbeat(gate, &ref, clock_now()))
		forward_as_is(req, NULL);
	else
		request_expel_member(req, request->group,
		                     (struct leaving_member){request->member, request->instance},
		                     refuse_heartbeat);
}

void handle_heartbeat(struct request *req)
{
	const struct group_config *group = request_group(req);
	struct gate *gate = group ? request_gate(req, group) : NULL;

	if (gate)
		heartbeat(req, gate);
	else if (!req->failed)
		forward_as_is(req, NULL);
}

static void leave(struct request *req, struct gate *gate)
{
	const struct leave_group_request *request = req->decoded;
	msec now = clock_now();

	if (gate) {
		gate_left(gate, request->member, now);
		EACH(member, request->members)
			gate_left(gate, member->id, now);
	}
	forward_as_is(req, NULL);
}

void handle_leave_group(struct request *req)
{
	const struct session *session = req->session;
	const struct leave_group_request *request = request_group(req) ? req->decoded : NULL;
	struct gate *gate =
	    request ? gate_table_find(&session->tenant->gates, request->group, &session->peer.ip)
	            : NULL;

	if (gate)
		request_after_departure(req, gate,
		                        request->members.count > 0 ? request->members.items->id
		                                                   : request->member,
		                        DEPARTURE_LEAVE, leave);
	else if (!req->failed)
		forward_as_is(req, NULL);
}
