#include "proxy/session/handlers/committing.h"

#include "protocol/errors.h"
#include "proxy/config/groups.h"
#include "proxy/session/handlers/linking.h"
#include "proxy/session/handlers/old_requests.h"

#define FIRST_WITH_GROUP_ERROR 2
#define FIRST_WITH_STABLE 7
#define UNSTABLE_RETRY ((msec)20)

struct committing {
	struct task task;
	struct exchange *exchange;
	struct gate *gate;
	struct offset_commit_response response;
};

/* Gives every partition of the request the same answer. */
static void fill_response(struct committing *committing, int16_t error)
{
	const struct offset_commit_request *request = committing->task.commit;

	for (int32_t t = 0; t < request->topics.count; t++) {
		struct commit_result_topic *topic = &committing->response.topics.items[t];

		EACH(partition, request->topics.items[t].partitions)
			topic->partitions.items[topic->partitions.count++] =
			    (struct commit_result){partition->index, error};
	}
}

static struct committing *committing_new(struct exchange *exchange,
                                         struct offset_commit_request *request)
{
	struct arena *arena = &exchange->arena;
	struct committing *committing = arena_alloc(arena, 1, sizeof(*committing));

	if (!committing ||
	    !ARRAY_RESERVE(committing->response.topics, request->topics.count, arena))
		return NULL;
	committing->task.commit = request;
	committing->exchange = exchange;
	EACH(topic, request->topics) {
		struct commit_result_topic *result =
		    &committing->response.topics.items[committing->response.topics.count++];

		result->name = topic->name;
		if (!ARRAY_RESERVE(result->partitions, topic->partitions.count, arena))
			return NULL;
	}
	exchange_charge(exchange);
	return committing;
}

static void on_decided(struct task *task, int16_t error)
{
	struct committing *committing = CONTAINER_OF(task, struct committing, task);
	struct exchange *exchange = committing->exchange;

	exchange->cancel = NULL;
	fill_response(committing, error);
	if (error == ERR_ILLEGAL_GENERATION)
		linking_expel(exchange, task->commit->group, task->commit->member,
		              &committing->response);
	else
		exchange_answer(exchange, &committing->response);
}

static void withdraw(struct exchange *exchange, msec now)
{
	struct committing *committing = exchange->state;

	gate_cancel(committing->gate, &committing->task);
}

/* Without a generation the coordinator fences nobody, and nothing can make the app rewind. */
static void refuse_outsider(struct committing *committing, const struct group_config *group)
{
	const struct exchange *exchange = committing->exchange;
	const struct session *session = exchange->session;
	const struct gate *gate =
	    gate_table_find(&session->branch->gates, group, &session->peer.ip);

	/* A member has no generation either, while it rejoins in the background. */
	if (!gate || !members_has_client(&gate->members, exchange->header.client_id))
		log_error(
		    "%s: a commit to group \"%s\" is refused, since it is not from a member: with "
		    "its [group] section the app must subscribe, not assign partitions by hand; "
		    "reset offsets on the brokers directly",
		    session_format(session).text, group->section.name);
	fill_response(committing, ERR_ILLEGAL_GENERATION);
	exchange_answer(committing->exchange, &committing->response);
}

void committing_commit(struct exchange *exchange)
{
	const struct group_config *group = linking_group(exchange);
	struct offset_commit_request *request = exchange->decoded;
	struct committing *committing = request ? committing_new(exchange, request) : NULL;

	if (!group) {
		old_offset_commit(exchange);
	} else if (!committing) {
		exchange_fail(exchange, "an OffsetCommit request names too many partitions");
	} else if (request->generation < 0) {
		refuse_outsider(committing, group);
	} else if ((committing->gate = linking_gate(exchange, group))) {
		committing->task.done = on_decided;
		exchange->state = committing;
		exchange->cancel = withdraw;
		exchange->session->blocking = exchange;
		gate_commit(committing->gate, &committing->task, exchange->header.client_id,
		            clock_now());
	}
}

/* --- OffsetFetch --- */

static void ask_for_stable(struct exchange *exchange);

static void note_unstable(int16_t *error, void *unstable)
{
	if (*error == ERR_UNSTABLE_OFFSET_COMMIT) {
		*(bool *)unstable = true;
		*error = ERR_COORDINATOR_LOAD_IN_PROGRESS;
	}
}

/* The oldest versions have no error for the group, and give it to each partition. */
static bool spread_error(struct exchange *exchange, struct offset_fetch_response *response)
{
	const struct offset_fetch_request *request = exchange->decoded;

	if (!ARRAY_RESERVE(response->topics, MAX(request->topics.count, 0), &exchange->arena))
		return false;
	EACH(asked, request->topics) {
		struct committed_topic *topic = &response->topics.items[response->topics.count++];

		topic->name = asked->name;
		if (!ARRAY_RESERVE(topic->partitions, asked->partitions.count, &exchange->arena))
			return false;
		EACH(index, asked->partitions)
			topic->partitions.items[topic->partitions.count++] =
			    (struct committed_partition){*index, OFFSET_NONE, -1, span_of(""),
			                                 response->error};
	}
	return true;
}

static void on_offsets(struct exchange *exchange, void *answer)
{
	struct offset_fetch_response *response = answer;
	msec now = clock_now();
	bool unstable = false;

	schema_visit_errors(&offset_fetch_response_schema, response, note_unstable, &unstable);
	if (unstable &&
	    now < exchange->began + session_config(exchange->session)->proxy.answer_timeout &&
	    !exchange->session->peer_gone) {
		forward_later(exchange, now + UNSTABLE_RETRY, ask_for_stable);
		return;
	}
	/* Clients take this error as one to retry only if it is the group's. */
	if (unstable)
		response->error = ERR_COORDINATOR_LOAD_IN_PROGRESS;
	EACH(group, response->groups)
		group->error =
		    (int16_t)(unstable ? ERR_COORDINATOR_LOAD_IN_PROGRESS : group->error);
	if (response->error && exchange->header.version < FIRST_WITH_GROUP_ERROR &&
	    !spread_error(exchange, response))
		exchange_fail(exchange, "an OffsetFetch request names too many partitions");
	else
		(exchange->header.version == 0 ? old_offsets_answer : exchange_answer)(exchange,
		                                                                       response);
}

static void ask_for_stable(struct exchange *exchange)
{
	struct offset_fetch_request *request = exchange->decoded;
	int16_t version = exchange->header.version;

	request->require_stable = true;
	if (version == 0)
		forward_to_coordinator(exchange, request->group, API_OFFSET_FETCH,
		                       FIRST_WITH_STABLE, request, on_offsets);
	else
		forward_changed(exchange, (int16_t)MAX(version, FIRST_WITH_STABLE), request,
		                on_offsets);
}

static bool names_linked_group(const struct config *config,
                               const struct offset_fetch_request *request)
{
	EACH(group, request->groups) {
		if (group_named(config, group->name))
			return true;
	}
	return request->group.data && group_named(config, request->group);
}

void committing_fetch(struct exchange *exchange)
{
	const struct config *config = session_config(exchange->session);

	if (config->has_links && !exchange_decode(exchange))
		return;
	if (config->has_links && names_linked_group(config, exchange->decoded))
		ask_for_stable(exchange);
	else
		old_offset_fetch(exchange);
}
