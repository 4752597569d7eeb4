/* What a gate asks of the coordinator, one thing at a time: offsets, first positions and releases.
 */
#include "protocol/api.h"
#include "protocol/errors.h"
#include "proxy/group/halves.h"
#include "proxy/group/holder.h"

#define ASK_AGAIN_SOON ((msec)20)
#define ASK_AGAIN ((msec)250)

msec gate_ask(struct gate *gate, bool may_release, msec now)
{
	struct span group = span_of(gate->config->section.name);
	struct offset_fetch_request question = {group, .require_stable = true};
	struct offset_commit_request commit = {group, .retention_ms = -1};
	struct arena arena = {0};

	if (gate->asking || now < gate->next_ask)
		return gate->asking ? NEVER : gate->next_ask;
	gate->asked_in = gate->closings;
	if (inputs_question(&gate->inputs, &question, &arena))
		gate->io->ask(gate->self, gate->asking = API_OFFSET_FETCH, &question);
	else if (inputs_seeds(&gate->inputs, &commit, &arena) ||
	         (gate->releasing = may_release && holder_release(gate, &commit, &arena)))
		gate->io->ask(gate->self, gate->asking = API_OFFSET_COMMIT, &commit);
	arena_free(&arena);
	return NEVER;
}

void gate_answered(struct gate *gate, const void *response, msec now)
{
	int16_t error = ERR_NONE;

	if (gate->releasing)
		error = holder_released(gate, response, now);
	else if (gate->asked_in == gate->closings && gate->asking == API_OFFSET_FETCH)
		error = inputs_learn(&gate->inputs, response);
	else if (gate->asked_in == gate->closings)
		error = inputs_seeded(&gate->inputs, response);
	if (error && error != ERR_UNSTABLE_OFFSET_COMMIT)
		gate->io->report(gate->self, gate->releasing ? LOG_WARNING : LOG_INFO,
		                 gate->releasing ? "a held commit is refused"
		                                 : "the committed offsets cannot be settled yet",
		                 error_name(error));
	if (error)
		gate->next_ask =
		    now + (error == ERR_UNSTABLE_OFFSET_COMMIT ? ASK_AGAIN_SOON : ASK_AGAIN);
	gate->asking = 0;
	gate->releasing = false;
	gate->io->wake(gate->self);
}
