#include "proxy/session/handlers/linking.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/config/groups.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/session/handlers/old_requests.h"

#define LEAVE_GROUP_VERSION 1
#define USE_CLASSIC "oncegate needs the classic protocol for this group; set group.protocol=classic"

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
	struct gate *gate = exchange->failed
	                        ? NULL
	                        : gate_table_get(&session->branch->gates, group, &session->peer.ip);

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

struct departure {
	struct task task;
	struct gate *gate; /* while the task is open */
	const struct group_config *group;
	struct exchange *exchange;
	void (*then)(struct exchange *exchange, struct gate *gate);
};

static void withdraw(struct exchange *exchange, msec now)
{
	struct departure *departure = exchange->state;

	gate_cancel(departure->gate, &departure->task);
}

static void go_ahead(struct exchange *exchange)
{
	const struct departure *departure = exchange->state;
	struct gate *gate = linking_gate(exchange, departure->group);

	exchange->session->blocking = NULL;
	if (gate)
		departure->then(exchange, gate);
}

/* Going on from here would call back into the gate. */
static void on_departed(struct task *task, int16_t error)
{
	struct exchange *exchange = CONTAINER_OF(task, struct departure, task)->exchange;

	exchange->cancel = NULL;
	forward_later(exchange, clock_now(), go_ahead);
}

/* Held commits must reach the coordinator before the request that ends the member's right to make
 * them. */
static void after_departure(struct exchange *exchange, struct gate *gate, struct span member,
                            void (*then)(struct exchange *, struct gate *))
{
	struct departure *departure =
	    gate->held_commits ? arena_alloc(&exchange->arena, 1, sizeof(*departure)) : NULL;

	if (!departure) {
		then(exchange, gate);
		return;
	}
	*departure = (struct departure){{.done = on_departed}, gate, gate->config, exchange, then};
	exchange->state = departure;
	exchange->cancel = withdraw;
	exchange->session->blocking = exchange;
	held_commits_depart(gate, &departure->task, member, exchange->header.key == API_LEAVE_GROUP,
	                    clock_now());
}

static void end_join(struct exchange *exchange, msec now)
{
	exchange->cancel = NULL;
	gate_join_ends(exchange->state, now);
}

static void begin_join(struct exchange *exchange, struct gate *gate, msec session_timeout)
{
	exchange->state = gate;
	exchange->cancel = end_join;
	gate_join_begins(gate, session_timeout);
}

static void on_joined(struct exchange *exchange, void *answer)
{
	const struct join_group_response *response = answer;
	msec now = clock_now();

	if (!response->error)
		gate_joined(exchange->state,
		            &(struct member_ref){response->member, exchange->header.client_id,
		                                 response->generation},
		            now);
	end_join(exchange, now);
	exchange_answer(exchange, answer);
}

static void join(struct exchange *exchange, struct gate *gate)
{
	begin_join(exchange, gate,
	           ((const struct join_group_request *)exchange->decoded)->session_timeout_ms);
	old_join_group(exchange, on_joined);
}

void linking_join(struct exchange *exchange)
{
	struct gate *gate;
	const struct group_config *group = linking_group(exchange);
	const struct join_group_request *request = exchange->decoded;

	if (!group) {
		old_join_group(exchange, NULL);
	} else if (request && !span_equal(request->protocol_type, span_of("consumer"))) {
		log_error("%s: group \"%s\" is refused: a [group] section is only for consumers",
		          session_format(exchange->session).text, group->section.name);
		exchange_answer(exchange, &(struct join_group_response){
		                              .error = ERR_INCONSISTENT_GROUP_PROTOCOL,
		                              .generation = NO_GENERATION,
		                              .protocol = span_of("")});
	} else if (request && (gate = linking_gate(exchange, group))) {
		after_departure(exchange, gate, request->member, join);
	}
}

static void on_synced(struct exchange *exchange, void *answer)
{
	const struct sync_group_request *request = exchange->decoded;
	const struct sync_group_response *response = answer;
	msec now = clock_now();

	if (!response->error)
		gate_synced(exchange->state,
		            &(struct member_ref){request->member, exchange->header.client_id,
		                                 request->generation},
		            response->assignment, now);
	end_join(exchange, now);
	exchange_answer(exchange, answer);
}

void linking_sync(struct exchange *exchange)
{
	const struct group_config *group = linking_group(exchange);
	struct gate *gate = group ? linking_gate(exchange, group) : NULL;

	if (gate)
		begin_join(exchange, gate, 0);
	if (!exchange->failed)
		forward_as_is(exchange, gate ? on_synced : NULL);
}

void linking_heartbeat(struct exchange *exchange)
{

	static struct heartbeat_response rejoin = {.error = ERR_ILLEGAL_GENERATION};
	const struct group_config *group = linking_group(exchange);
	const struct heartbeat_request *request = exchange->decoded;
	struct gate *gate = group ? linking_gate(exchange, group) : NULL;

	if (gate &&
	    !gate_heartbeat(gate,
	                    &(struct member_ref){request->member, exchange->header.client_id,
	                                         request->generation},
	                    clock_now()))
		linking_expel(exchange, request->group, request->member, &rejoin);
	else if (!exchange->failed)
		forward_as_is(exchange, NULL);
}

static void leave(struct exchange *exchange, struct gate *gate)
{
	const struct leave_group_request *request = exchange->decoded;
	msec now = clock_now();

	gate_left(gate, request->member, now);
	EACH(member, request->members)
		gate_left(gate, member->id, now);
	forward_as_is(exchange, NULL);
}

void linking_leave(struct exchange *exchange)
{
	const struct session *session = exchange->session;
	const struct group_config *group = linking_group(exchange);
	const struct leave_group_request *request = exchange->decoded;
	struct gate *gate =
	    request ? gate_table_find(&session->branch->gates, group, &session->peer.ip) : NULL;

	if (gate)
		after_departure(exchange, gate,
		                request->members.count > 0 ? request->members.items->id
		                                           : request->member,
		                leave);
	else if (!exchange->failed)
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
