/* A gate's own requests to the group's coordinator, one at a time. */
#include <assert.h>

#include "protocol/api.h"
#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

#define RETRY_SOON ((msec)20)
#define RETRY_LATER ((msec)250)
/* A response that takes longer than this shows that the coordinator was out of reach. */
#define PROMPT_RESPONSE SECOND

static bool request_confirmation(struct gate *gate, msec now)
{
	const struct member *member = gate->members.first;

	while (member && member->generation != gate->membership.generation)
		member = member->next;
	if (!gate->coordinator.wants_confirmation || !gate->open || !member)
		return false;
	gate->coordinator.confirming_since = now;
	gate->ops->send_request(gate->self, gate->coordinator.key = API_HEARTBEAT,
	                        &(struct heartbeat_request){span_of(gate->config->section.name),
	                                                    member->generation, member->id});
	return true;
}

static int16_t confirm_member(struct gate *gate, const struct heartbeat_response *response)
{
	if (!response)
		return ERR_COORDINATOR_NOT_AVAILABLE;
	gate->coordinator.wants_confirmation = false;
	if (!response->error || response->error == ERR_REBALANCE_IN_PROGRESS)
		gate->coordinator.confirmed_at = gate->coordinator.confirming_since;
	else if (gate->coordinator.closings == gate->closings)
		gate_close(gate, "the member has lost its place in the group");
	return ERR_NONE;
}

static void request_offsets(struct gate *gate, bool may_release)
{
	struct span group = span_of(gate->config->section.name);
	struct offset_fetch_request offset_fetch = {.group = group, .require_stable = true};
	struct offset_commit_request commit = {.group = group, .retention_ms = -1};
	struct arena arena = {0};

	if (assignment_offset_fetch(&gate->assignment, &offset_fetch, &arena))
		gate->ops->send_request(gate->self, gate->coordinator.key = API_OFFSET_FETCH,
		                        &offset_fetch);
	else if (assignment_initial_commit(&gate->assignment, &commit, &arena) ||
	         (gate->coordinator.releasing =
	              may_release && held_commits_release(gate, &commit, &arena)))
		gate->ops->send_request(gate->self, gate->coordinator.key = API_OFFSET_COMMIT,
		                        &commit);
	arena_free(&arena);
}

/* A member's silence means a crash only if its heartbeats could have reached the coordinator. */
static msec probe_due(const struct gate *gate)
{
	if (!gate->open || !gate->members.first || !gate_may_commit_ahead(gate))
		return NEVER;
	return MAX(gate->members.first->heard_at, gate->coordinator.sent_at) +
	       MAX(gate->membership.session_timeout / 3, RETRY_LATER);
}

/* An OffsetFetch for no partition. A Heartbeat would keep a dead member in its group. */
static void probe(struct gate *gate)
{
	gate->ops->send_request(
	    gate->self, gate->coordinator.key = API_OFFSET_FETCH,
	    &(struct offset_fetch_request){.group = span_of(gate->config->section.name)});
}

bool gate_reached_coordinator(const struct gate *gate, msec since, msec now)
{
	bool is_overdue =
	    gate->coordinator.key && now - gate->coordinator.sent_at > PROMPT_RESPONSE;

	return gate->coordinator.reached_at > since && gate->coordinator.missed_at <= since &&
	       !is_overdue;
}

msec gate_send_request(struct gate *gate, bool may_release, msec now)
{
	if (gate->coordinator.key || now < gate->coordinator.retry_at)
		return gate->coordinator.key ? NEVER : gate->coordinator.retry_at;
	gate->coordinator.closings = gate->closings;
	gate->coordinator.checking = abort_check_send_request(gate);
	if (!gate->coordinator.checking && !request_confirmation(gate, now))
		request_offsets(gate, may_release);
	if (!gate->coordinator.key && now >= probe_due(gate))
		probe(gate);
	if (!gate->coordinator.key)
		return probe_due(gate);
	gate->coordinator.sent_at = now;
	return NEVER;
}

static int16_t take_response(struct gate *gate, const void *response, msec now)
{
	if (gate->coordinator.releasing)
		return held_commits_released(gate, response, now);
	if (gate->coordinator.checking)
		return abort_check_take_response(gate, response);
	if (gate->coordinator.key == API_HEARTBEAT)
		return confirm_member(gate, response);
	if (gate->coordinator.closings != gate->closings)
		return ERR_NONE;
	if (gate->coordinator.key == API_OFFSET_FETCH)
		return assignment_learn(&gate->assignment, response);
	return assignment_initial_committed(&gate->assignment, response);
}

void gate_take_response(struct gate *gate, const void *response, msec now)
{
	assert(gate->coordinator.key);

	int16_t error = take_response(gate, response, now);

	if (response && now - gate->coordinator.sent_at <= PROMPT_RESPONSE)
		gate->coordinator.reached_at = gate->coordinator.sent_at;
	else
		gate->coordinator.missed_at = now;
	if (error && error != ERR_UNSTABLE_OFFSET_COMMIT && error != ERR_STALE_MEMBER_EPOCH)
		gate->ops->report(gate->self, gate->coordinator.releasing ? LOG_WARNING : LOG_INFO,
		                  gate->coordinator.releasing
		                      ? "a held commit is refused"
		                      : "the committed offsets cannot be settled yet",
		                  error_name(error));
	if (error)
		gate->coordinator.retry_at =
		    now + (error == ERR_UNSTABLE_OFFSET_COMMIT ? RETRY_SOON : RETRY_LATER);
	gate->coordinator.key = 0;
	gate->coordinator.releasing = gate->coordinator.checking = false;
	gate->ops->wake(gate->self);
}
