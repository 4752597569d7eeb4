#include "proxy/session/handlers/offsets.h"

#include "protocol/errors.h"
#include "proxy/core/group/manual.h"
#include "proxy/session/handlers/group.h"
#include "proxy/session/handlers/old_requests.h"

#define FIRST_WITH_GROUP_ERROR 2
#define FIRST_WITH_STABLE 7
#define UNSTABLE_RETRY ((msec)20)
/* How Java's AdminClient calls itself by default, and so kafka-consumer-groups.sh. */
#define ADMIN_CLIENT_PREFIX "adminclient-"

struct pending_commit {
	struct task task;
	struct request *req;
	struct gate *gate;
	struct offset_commit_response response;
};

static int16_t error_of(const struct commit_partition *partition, int16_t error)
{
	if (!error && partition->offset == OFFSET_OF_UNKNOWN_PARTITION)
		return ERR_UNKNOWN_TOPIC_OR_PARTITION;
	return error;
}

static void answer_commit(struct pending_commit *pending, int16_t error)
{
	const struct offset_commit_request *request = pending->task.commit;

	for (int32_t t = 0; t < request->topics.count; t++) {
		struct commit_result_topic *topic = &pending->response.topics.items[t];

		EACH(partition, request->topics.items[t].partitions)
			topic->partitions.items[topic->partitions.count++] = (struct commit_result){
			    .index = partition->index, .error = error_of(partition, error)};
	}
	request_unblock(pending->req);
	request_answer(pending->req, &pending->response);
}

static struct pending_commit *pending_commit_new(struct request *req,
                                                 struct offset_commit_request *request)
{
	struct arena *arena = &req->arena;
	struct pending_commit *pending = arena_alloc(arena, 1, sizeof(*pending));

	if (!pending || !ARRAY_RESERVE(pending->response.topics, request->topics.count, arena))
		return NULL;
	pending->task.commit = request;
	pending->task.connection = req->session->id;
	pending->req = req;
	EACH(topic, request->topics) {
		struct commit_result_topic *result =
		    &pending->response.topics.items[pending->response.topics.count++];

		result->name = topic->name;
		if (!ARRAY_RESERVE(result->partitions, topic->partitions.count, arena))
			return NULL;
	}
	request_charge(req);
	return pending;
}

static void refuse_commit(struct request *req, void *left)
{
	answer_commit(req->state, expelled_member_error(left));
}

static void on_decided(struct task *task, int16_t error)
{
	struct pending_commit *pending = CONTAINER_OF(task, struct pending_commit, task);
	const struct offset_commit_request *commit = task->commit;
	const struct member *member = members_find(&pending->gate->members, task->member);

	pending->req->cancel = NULL;
	/* Such a member is made to rejoin at its next heartbeat. */
	if (error == ERR_ILLEGAL_GENERATION && member && member->kind == MEMBER_EPOCHS)
		answer_commit(pending, ERR_STALE_MEMBER_EPOCH);
	else if (error == ERR_ILLEGAL_GENERATION && commit->generation >= 0)
		request_expel_member(pending->req, commit->group,
		                     (struct leaving_member){commit->member, commit->instance},
		                     refuse_commit);
	else
		answer_commit(pending, error);
}

static void cancel_commit(struct request *req, msec now)
{
	struct pending_commit *pending = req->state;

	gate_cancel(pending->gate, &pending->task);
}

static bool subscribes(const struct request *req, const struct group_config *group)
{
	const struct gate *gate = consumer_gate(req, group);

	return gate && members_has_subscriber(&gate->members, req->header.client_id);
}

static bool is_admin_tool(const struct request *req)
{
	struct span id = req->header.client_id, prefix = span_of(ADMIN_CLIENT_PREFIX);

	return span_equal((struct span){id.data, MIN(id.len, prefix.len)}, prefix);
}

/*
 * The other modes need to make an app rewind. A tool would be told of success and then exit, so
 * that its commit would never be released.
 */
static bool may_assign_by_hand(const struct request *req, const struct group_config *group)
{
	return group->commit == COMMIT_DELAY && !subscribes(req, group) && !is_admin_tool(req);
}

static void refuse_non_member(struct pending_commit *pending, const struct group_config *group)
{
	const struct request *req = pending->req;

	/*
	 * A member that rejoins in the background has no generation either, and needs no log line.
	 */
	if (!subscribes(req, group))
		log_error(
		    "%s: a commit to group \"%.*s\" is refused, since it is not from a member: "
		    "%sreset offsets on the brokers directly",
		    session_format(req->session).text, SPAN_ARGS(pending->task.commit->group),
		    group->commit == COMMIT_DELAY
		        ? ""
		        : "unless its [group] section has commit = delay, the app must "
		          "subscribe, not assign partitions by hand; ");
	answer_commit(pending, ERR_ILLEGAL_GENERATION);
}

static bool names_its_topics(struct request *req)
{
	if (req->header.version > LAST_OFFSETS_WITH_NAMES)
		request_fail(req, "it sent %s v%d, which is not offered beside a [group]",
		             api_find(req->header.key)->name, req->header.version);
	return !req->failed;
}

/* The commit may end a link whose section has changed, and then goes by the new one. */
static const struct group_config *group_of_commit(struct request *req)
{
	const struct session *session = req->session;
	const struct gate *gate =
	    gate_table_find(&session->tenant->gates, request_group_name(req), &session->peer.ip);

	if (gate)
		gate_io_note_commit(gate->self);
	return request_group(req);
}

void handle_offset_commit(struct request *req)
{
	const struct group_config *group = group_of_commit(req);
	struct offset_commit_request *request = req->decoded;
	struct pending_commit *pending = group && request ? pending_commit_new(req, request) : NULL;

	if (!group) {
		old_offset_commit(req);
	} else if (!names_its_topics(req)) {
		return;
	} else if (!pending) {
		request_fail(req, "an OffsetCommit request names too many partitions");
	} else if (request->generation < 0 && !may_assign_by_hand(req, group)) {
		refuse_non_member(pending, group);
	} else if ((pending->gate = request_gate(req, group))) {
		pending->task.done = on_decided;
		req->state = pending;
		req->cancel = cancel_commit;
		req->session->blocking = req;
		gate_commit(pending->gate, &pending->task, req->header.client_id, clock_now());
	}
}

/* --- TxnOffsetCommit --- */

/*
 * librdkafka would retry an unknown partition until a topic of that name exists again, and then
 * commit the old topic's offset to it. So librdkafka is told of success, and the app gets the
 * error.
 */
static void on_txn_offsets_committed(struct request *req, void *decoded)
{
	const struct txn_offset_commit_request *request = req->decoded;
	struct offset_commit_response *response = decoded;
	struct gate_io *gate_io =
	    gate_table_find_id(&req->session->tenant->gates, request->transactional_id);

	EACH(topic, response->topics) {
		EACH(result, topic->partitions) {
			if (result->error == ERR_UNKNOWN_TOPIC_OR_PARTITION && gate_io &&
			    gate_io_partition_unknown(gate_io, topic->name, result->index))
				result->error = ERR_NONE;
		}
	}
	request_answer(req, response);
}

void handle_txn_offset_commit(struct request *req)
{
	if (!req->session->internal)
		forward_as_is(req, NULL);
	else if (request_decode(req))
		forward_as_is(req, on_txn_offsets_committed);
}

/* --- OffsetFetch --- */

static void request_stable_offsets(struct request *req);

static void note_unstable(int16_t *error, void *unstable)
{
	if (*error == ERR_UNSTABLE_OFFSET_COMMIT) {
		*(bool *)unstable = true;
		*error = ERR_COORDINATOR_LOAD_IN_PROGRESS;
	}
}

/* The oldest versions have no error for the group, and give it to each partition. */
static bool spread_error(struct request *req, struct offset_fetch_response *response)
{
	const struct offset_fetch_request *request = req->decoded;

	if (!ARRAY_RESERVE(response->topics, MAX(request->topics.count, 0), &req->arena))
		return false;
	EACH(requested, request->topics) {
		struct committed_topic *topic = &response->topics.items[response->topics.count++];

		topic->name = requested->name;
		if (!ARRAY_RESERVE(topic->partitions, requested->partitions.count, &req->arena))
			return false;
		EACH(index, requested->partitions)
			topic->partitions.items[topic->partitions.count++] =
			    (struct committed_partition){*index, OFFSET_NONE, -1, span_of(""),
			                                 response->error};
	}
	return true;
}

/*
 * Without a committed offset, or after an abandoned write, the gate has to see where an app that
 * assigns by hand begins.
 */
static void note_manual(const struct request *req, const struct group_config *group,
                        struct span name, const struct committed_topic *topic)
{
	struct session *session = req->session;
	struct gate_table *gates = &session->tenant->gates;
	struct member_ref ref = request_sender(req, span_of(""), span_of(""), NO_GENERATION);
	struct gate *gate = gate_table_find(gates, name, &session->peer.ip);
	bool has_abandoned =
	    !gate && gates->open_writes(gates, group, &session->peer.ip).abandoned_at;

	EACH(partition, topic->partitions) {
		if (!gate && !partition->error && (partition->offset < 0 || has_abandoned))
			gate = gate_table_get(gates, group, name, &session->peer.ip);
		if (gate && !partition->error)
			manual_offset_fetched(gate, &ref, topic->name, partition, clock_now());
	}
}

static void tell_gate(const struct request *req, struct span name, struct committed_topic *topic)
{
	const struct group_config *group = group_for(req->session, name);

	if (group && may_assign_by_hand(req, group))
		note_manual(req, group, name, topic);

	struct gate *gate = group ? consumer_gate(req, group) : NULL;
	EACH(partition, topic->partitions) {
		if (gate && !partition->error)
			gate_offset_fetched(gate, req->session->id, topic->name, partition);
	}
}

/* A response has either the topics of one group, or a list of groups. */
static void tell_gates(const struct request *req, struct offset_fetch_response *response)
{
	const struct offset_fetch_request *request = req->decoded;

	EACH(topic, response->topics) {
		if (!response->error)
			tell_gate(req, request->group, topic);
	}
	EACH(group, response->groups) {
		EACH(topic, group->topics) {
			if (!group->error)
				tell_gate(req, group->name, topic);
		}
	}
}

static void on_offsets(struct request *req, void *decoded)
{
	struct offset_fetch_response *response = decoded;
	msec now = clock_now();
	bool unstable = false;

	schema_visit_errors(&offset_fetch_response_schema, response, note_unstable, &unstable);
	if (unstable && now < req->began + session_config(req->session)->proxy.answer_timeout &&
	    !req->session->peer_gone) {
		forward_later(req, now + UNSTABLE_RETRY, request_stable_offsets);
		return;
	}
	/* Clients take this error as one to retry only if it is the group's. */
	if (unstable)
		response->error = ERR_COORDINATOR_LOAD_IN_PROGRESS;
	EACH(group, response->groups)
		group->error =
		    (int16_t)(unstable ? ERR_COORDINATOR_LOAD_IN_PROGRESS : group->error);
	tell_gates(req, response);
	if (response->error && req->header.version < FIRST_WITH_GROUP_ERROR &&
	    !spread_error(req, response))
		request_fail(req, "an OffsetFetch request names too many partitions");
	else
		(req->header.version == 0 ? old_offsets_answer : request_answer)(req, response);
}

static void request_stable_offsets(struct request *req)
{
	struct offset_fetch_request *request = req->decoded;
	int16_t version = req->header.version;

	request->require_stable = true;
	if (version == 0)
		forward_to_coordinator(req, request->group, API_OFFSET_FETCH, FIRST_WITH_STABLE,
		                       request, on_offsets);
	else
		forward_changed(req, (int16_t)MAX(version, FIRST_WITH_STABLE), request, on_offsets);
}

static bool names_linked_group(const struct session *session,
                               const struct offset_fetch_request *request)
{
	EACH(group, request->groups) {
		if (group_for(session, group->name))
			return true;
	}
	return request->group.data && group_for(session, request->group);
}

void handle_offset_fetch(struct request *req)
{
	bool has_links = session_proxy(req->session)->has_links;

	if (has_links && !request_decode(req))
		return;
	if (!has_links || !names_linked_group(req->session, req->decoded))
		old_offset_fetch(req);
	else if (names_its_topics(req))
		request_stable_offsets(req);
}
