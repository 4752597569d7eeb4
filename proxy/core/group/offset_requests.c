/* What a gate asks of the coordinator, one thing at a time. */
#include "protocol/api.h"
#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

#define ASK_AGAIN_SOON ((msec)20)
#define ASK_AGAIN ((msec)250)
/* A response that takes longer than this shows that the coordinator was out of reach. */
#define PROMPT_RESPONSE SECOND

static bool ask_for_member(struct gate *gate, msec now)
{
	const struct member *member = gate->members.first;

	while (member && member->generation != gate->generation)
		member = member->next;
	if (!gate->wants_confirmation || !gate->open || !member)
		return false;
	gate->confirming_since = now;
	gate->io->ask(gate->self, gate->asking = API_HEARTBEAT,
	              &(struct heartbeat_request){span_of(gate->config->section.name),
	                                          member->generation, member->id});
	return true;
}

static int16_t confirm_member(struct gate *gate, const struct heartbeat_response *response)
{
	if (!response)
		return ERR_COORDINATOR_NOT_AVAILABLE;
	gate->wants_confirmation = false;
	if (!response->error || response->error == ERR_REBALANCE_IN_PROGRESS)
		gate->confirmed_at = gate->confirming_since;
	else if (gate->asked_in == gate->closings)
		gate_close(gate, "the member has lost its place in the group");
	return ERR_NONE;
}

static void ask_for_offsets(struct gate *gate, bool may_release)
{
	struct span group = span_of(gate->config->section.name);
	struct offset_fetch_request offset_fetch = {group, .require_stable = true};
	struct offset_commit_request commit = {group, .retention_ms = -1};
	struct arena arena = {0};

	if (assignment_offset_fetch(&gate->assignment, &offset_fetch, &arena))
		gate->io->ask(gate->self, gate->asking = API_OFFSET_FETCH, &offset_fetch);
	else if (assignment_seeds(&gate->assignment, &commit, &arena) ||
	         (gate->releasing = may_release && held_commits_release(gate, &commit, &arena)))
		gate->io->ask(gate->self, gate->asking = API_OFFSET_COMMIT, &commit);
	arena_free(&arena);
}

/* A member's silence means a crash only if its heartbeats could have reached the coordinator. */
static msec probe_due(const struct gate *gate)
{
	if (!gate->open || !gate->members.first || !gate_may_commit_ahead(gate))
		return NEVER;
	return MAX(gate->members.first->heard_at, gate->sent_at) +
	       MAX(gate->session_timeout / 3, ASK_AGAIN);
}

/* An OffsetFetch for no partition. A Heartbeat would keep a dead member in its group. */
static void probe(struct gate *gate)
{
	gate->io->ask(gate->self, gate->asking = API_OFFSET_FETCH,
	              &(struct offset_fetch_request){.group = span_of(gate->config->section.name)});
}

bool gate_reached_coordinator(const struct gate *gate, msec since, msec now)
{
	bool is_overdue = gate->asking && now - gate->sent_at > PROMPT_RESPONSE;

	return gate->reached_at > since && gate->missed_at <= since && !is_overdue;
}

msec gate_send_request(struct gate *gate, bool may_release, msec now)
{
	if (gate->asking || now < gate->next_ask)
		return gate->asking ? NEVER : gate->next_ask;
	gate->asked_in = gate->closings;
	gate->checking = abort_check_ask(gate);
	if (!gate->checking && !ask_for_member(gate, now))
		ask_for_offsets(gate, may_release);
	if (!gate->asking && now >= probe_due(gate))
		probe(gate);
	if (!gate->asking)
		return probe_due(gate);
	gate->sent_at = now;
	return NEVER;
}

static int16_t take_answer(struct gate *gate, const void *response, msec now)
{
	if (gate->releasing)
		return held_commits_released(gate, response, now);
	if (gate->checking)
		return abort_check_answered(gate, response);
	if (gate->asking == API_HEARTBEAT)
		return confirm_member(gate, response);
	if (gate->asked_in != gate->closings)
		return ERR_NONE;
	if (gate->asking == API_OFFSET_FETCH)
		return assignment_learn(&gate->assignment, response);
	return assignment_seeded(&gate->assignment, response);
}

void gate_answered(struct gate *gate, const void *response, msec now)
{
	int16_t error = take_answer(gate, response, now);

	if (response && now - gate->sent_at <= PROMPT_RESPONSE)
		gate->reached_at = gate->sent_at;
	else
		gate->missed_at = now;
	if (error && error != ERR_UNSTABLE_OFFSET_COMMIT)
		gate->io->report(gate->self, gate->releasing ? LOG_WARNING : LOG_INFO,
		                 gate->releasing ? "a held commit is refused"
		                                 : "the committed offsets cannot be settled yet",
		                 error_name(error));
	if (error)
		gate->next_ask =
		    now + (error == ERR_UNSTABLE_OFFSET_COMMIT ? ASK_AGAIN_SOON : ASK_AGAIN);
	gate->asking = 0;
	gate->releasing = gate->checking = false;
	gate->io->wake(gate->self);
}
