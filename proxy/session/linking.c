#include "proxy/session/linking.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/config/groups.h"
#include "proxy/session/old_requests.h"

#define LEAVE_GROUP_VERSION 1
#define USE_CLASSIC                                                                                \
	"commit = transaction needs the classic group protocol; set group.protocol=classic"

const struct group_config *linking_group(struct exchange *exchange)
{
	const struct config *config = session_config(exchange->session);
	struct cursor in = exchange->body;
	struct span name;

	if (!config->has_links)
		return NULL;
	schema_read(&string_schema, api_dialect(exchange->header.key, exchange->header.version),
	            &in, NULL, &name);

	const struct group_config *group = group_named(config, name);
	if (group)
		exchange_decode(exchange);
	return group;
}

struct gate *linking_gate(struct exchange *exchange, const struct group_config *group)
{
	struct session *session = exchange->session;
	struct gate *gate =
	    exchange->failed ? NULL
	                     : gatehouse_get(&session->branch->gatehouse, group, &session->peer.ip);

	if (!gate && !exchange->failed)
		exchange_fail(exchange, "a thread has more than %d links", LINKS_PER_WORKER_MAX);
	return gate;
}

static void on_expelled(struct exchange *exchange, void *response)
{
	exchange_answer(exchange, exchange->state);
}

/* Clients forget their ID on error 22, and the rebalance would wait for it to time out. */
void linking_expel(struct exchange *exchange, struct span group, struct span member, void *response)
{
	exchange->state = response;
	forward_to_coordinator(exchange, group, API_LEAVE_GROUP, LEAVE_GROUP_VERSION,
	                       &(struct leave_group_request){group, member}, on_expelled);
}

static void end_join(struct exchange *exchange, msec now)
{
	exchange->cancel = NULL;
	gate_join_ends(exchange->state, now);
}

static bool begin_join(struct exchange *exchange, const struct group_config *group,
                       msec session_timeout)
{
	if (!(exchange->state = linking_gate(exchange, group)))
		return false;
	exchange->cancel = end_join;
	gate_join_begins(exchange->state, session_timeout);
	return true;
}

static void on_joined(struct exchange *exchange, void *answer)
{
	const struct join_group_response *response = answer;
	msec now = clock_now();

	if (!response->error)
		gate_joined(exchange->state,
		            &(struct speaker){response->member, exchange->header.client_id,
		                              response->generation},
		            now);
	end_join(exchange, now);
	exchange_answer(exchange, answer);
}

void linking_join(struct exchange *exchange)
{
	const struct group_config *group = linking_group(exchange);
	const struct join_group_request *request = exchange->decoded;

	if (!group) {
		old_join_group(exchange, NULL);
	} else if (request && !span_equal(request->protocol_type, span_of("consumer"))) {
		log_error("%s: group \"%s\" is refused: commit = transaction is only for consumers",
		          session_format(exchange->session).text, group->section.name);
		exchange_answer(exchange, &(struct join_group_response){
		                              .error = ERR_INCONSISTENT_GROUP_PROTOCOL,
		                              .generation = NO_GENERATION,
		                              .protocol = span_of("")});
	} else if (request && begin_join(exchange, group, request->session_timeout_ms)) {
		old_join_group(exchange, on_joined);
	}
}

static void on_synced(struct exchange *exchange, void *answer)
{
	const struct sync_group_request *request = exchange->decoded;
	const struct sync_group_response *response = answer;
	msec now = clock_now();

	if (!response->error)
		gate_synced(exchange->state,
		            &(struct speaker){request->member, exchange->header.client_id,
		                              request->generation},
		            response->assignment, now);
	end_join(exchange, now);
	exchange_answer(exchange, answer);
}

void linking_sync(struct exchange *exchange)
{
	const struct group_config *group = linking_group(exchange);

	if (!group)
		forward_as_is(exchange, NULL);
	else if (begin_join(exchange, group, 0))
		forward_as_is(exchange, on_synced);
}

void linking_heartbeat(struct exchange *exchange)
{

	static struct heartbeat_response rejoin = {.error = ERR_ILLEGAL_GENERATION};
	const struct group_config *group = linking_group(exchange);
	const struct heartbeat_request *request = exchange->decoded;
	struct gate *gate = group ? linking_gate(exchange, group) : NULL;

	if (gate && !gate_heartbeat(gate,
	                            &(struct speaker){request->member, exchange->header.client_id,
	                                              request->generation},
	                            clock_now()))
		linking_expel(exchange, request->group, request->member, &rejoin);
	else if (!exchange->failed)
		forward_as_is(exchange, NULL);
}

void linking_leave(struct exchange *exchange)
{
	const struct session *session = exchange->session;
	const struct group_config *group = linking_group(exchange);
	const struct leave_group_request *request = exchange->decoded;
	struct gate *gate =
	    request ? gatehouse_find(&session->branch->gatehouse, group, &session->peer.ip) : NULL;

	if (gate) {
		gate_left(gate, request->member);
		EACH(member, request->members)
			gate_left(gate, member->id);
	}
	if (!exchange->failed)
		forward_as_is(exchange, NULL);
}

void linking_consumer_heartbeat(struct exchange *exchange)
{
	const struct group_config *group = linking_group(exchange);

	if (!group) {
		forward_as_is(exchange, NULL);
	} else if (!exchange->failed) {
		log_error("%s: group \"%s\" is refused: " USE_CLASSIC,
		          session_format(exchange->session).text, group->section.name);
		exchange_answer(exchange, &(struct consumer_heartbeat_response){
		                              .error = ERR_INVALID_REQUEST,
		                              .error_message = span_of(USE_CLASSIC),
		                              .no_assignment = -1});
	}
}
