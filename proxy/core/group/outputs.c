/* Whether an output joins the link's transaction, waits, or is written plainly. */
#include "proxy/core/group/gate.h"

/* No app can move to another instance, rewind and write again in less time than this. */
#define SHORTEST_MOVE ((msec)50)

uint64_t gate_output_arrived(struct gate *gate)
{
	gate->outputs++;
	gate->wrote_unasked |= !gate->open;
	gate->abort_check.wrote |= !gate->open;
	if (gate->config->commit != COMMIT_TRANSACTION)
		return 0;
	return gate->salt ^
	       XXH3_64bits(gate->config->section.name, strlen(gate->config->section.name));
}

/* The app may have been waiting in a flush until now, with records in hand. */
void gate_output_settled(struct gate *gate, msec now)
{
	gate->outputs--;
	gate->stirred_at = now;
	gate->io->wake(gate->self);
}

/*
 * An output whose message ID is in the open transaction is absorbed, and so never finds out that
 * another instance has aborted that transaction. A member that is still in its generation shows
 * that none has.
 */
static bool may_rely_on_reservations(struct gate *gate, msec arrived)
{
	if (!gate->reservations || arrived - gate->produced_at < SHORTEST_MOVE ||
	    arrived <= gate->confirmed_at)
		return true;
	gate->wants_confirmation = gate->open;
	gate->doomed |= !gate->open && gate->in_transaction;
	gate->io->wake(gate->self);
	return false;
}

static enum output_route admit_with_consumer(struct gate *gate, msec arrived)
{
	if (gate->open && gate->poisoned)
		return ROUTE_PLAINLY;
	if (!may_rely_on_reservations(gate, arrived))
		return ROUTE_LATER;
	gate->output_arrived_at = MAX(gate->output_arrived_at, arrived);
	return ROUTE_TO_TRANSACTION;
}

/* An output may have waited long behind others, with its app in a flush and so silent. */
enum output_route gate_route_output(struct gate *gate, msec arrived, msec now)
{
	if (gate->held_commits || gate->fallback || gate->fenced)
		return ROUTE_PLAINLY;
	if (gate->joining > 0 ||
	    (!gate->vacated && arrived - gate->heard_at < gate->session_timeout))
		return admit_with_consumer(gate, arrived);
	if (!gate->broken && !gate->vacated && now - arrived < CONSUMER_WAIT)
		return ROUTE_LATER;
	if (!gate->broken)
		gate->io->report(gate->self, LOG_WARNING,
		                 "the link is broken, and outputs are written plainly",
		                 "no member of the group is here from this address; its consumer "
		                 "must subscribe through this proxy too");
	gate->broken = true;
	return ROUTE_PLAINLY;
}
