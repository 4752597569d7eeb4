/* Whether an output joins the link's transaction, waits, or is written plainly. */
#include <assert.h>

#include "proxy/core/group/gate_internal.h"

/* No app can move to another instance, rewind and write again in less time than this. */
#define SHORTEST_MOVE ((msec)50)
/* An app with a timer can commit before it writes, so its first output gets this long. */
#define FIRST_OUTPUT_WAIT (10 * SECOND)

void gate_change_salt(struct gate *gate, msec now)
{
	gate->outputs.salt =
	    XXH3_64bits_withSeed(&now, sizeof(now), gate->outputs.salt ^ gate->closings);
}

uint64_t gate_output_arrived(struct gate *gate)
{
	gate->outputs.pending++;
	gate->outputs.have_come = true;
	gate->outputs.came_while_closed |= !gate->open;
	gate->abort_check.wrote |= !gate->open;
	if (gate->config->commit != COMMIT_TRANSACTION)
		return 0;
	return gate->outputs.salt ^
	       XXH3_64bits(gate->config->section.name, strlen(gate->config->section.name));
}

/* The app may have been blocked in a flush until now, so rewind.quiet starts again. */
void gate_output_settled(struct gate *gate, msec now)
{
	assert(gate->outputs.pending > 0);
	gate->outputs.pending--;
	gate->active_at = now;
	gate->ops->wake(gate->self);
}

void gate_expect_outputs(struct gate *gate, const struct offset_commit_request *commit, msec now)
{
	if (gate->outputs.have_come || gate->outputs.expected_since)
		return;
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			const struct input *input =
			    assignment_find(&gate->assignment, topic->name, partition->index);

			if (input && input->known && input->delivered >= 0 &&
			    partition->offset > input->committed)
				gate->outputs.expected_since = now;
		}
	}
}

/* With commit = delay and neither key, every write counts, and the app need not make any. */
bool gate_lacks_outputs(const struct gate *gate, msec now)
{
	const struct group_config *config = gate->config;
	msec wait =
	    config->commit == COMMIT_TRANSACTION ? 0 : MIN(config->delay, FIRST_OUTPUT_WAIT);

	return (config->outputs.count > 0 || config->producer_client_id) &&
	       !gate->outputs.have_come && gate->outputs.expected_since &&
	       now - gate->outputs.expected_since >= wait;
}

/*
 * An output whose message ID is in the open transaction is absorbed, and so never finds out that
 * another instance has aborted that transaction. A member that is still in its generation shows
 * that none has.
 */
static bool may_rely_on_reservations(struct gate *gate, msec arrived)
{
	if (!gate->txn.reservations || arrived - gate->outputs.produced_at < SHORTEST_MOVE ||
	    arrived <= gate->coordinator.confirmed_at)
		return true;
	gate->coordinator.wants_confirmation = gate->open;
	gate->txn.must_end |= !gate->open && gate->txn.in_progress;
	gate->ops->wake(gate->self);
	return false;
}

static enum output_route route_with_consumer(struct gate *gate, msec arrived)
{
	if (gate->open && gate->txn.output_refused)
		return ROUTE_PLAINLY;
	if (!may_rely_on_reservations(gate, arrived))
		return ROUTE_LATER;
	gate->outputs.arrived_at = MAX(gate->outputs.arrived_at, arrived);
	return ROUTE_TO_TRANSACTION;
}

/*
 * The member's session is checked against the output's arrival. The output may have been queued for
 * long, while the app was blocked in a flush and sent no heartbeats.
 */
enum output_route txn_route_output(struct gate *gate, msec arrived, msec now)
{
	if (gate->fallback.reason || gate->txn.fenced)
		return ROUTE_PLAINLY;
	if (gate->membership.joining > 0 ||
	    (!gate->membership.all_left &&
	     arrived - gate->membership.heard_at < gate->membership.session_timeout))
		return route_with_consumer(gate, arrived);
	if (!gate->membership.consumer_missing && !gate->membership.all_left &&
	    now - arrived < CONSUMER_WAIT)
		return ROUTE_LATER;
	if (!gate->membership.consumer_missing)
		gate->ops->report(gate->self, LOG_WARNING,
		                  "the link is broken, and outputs are written plainly",
		                  "no member of the group is here from this address; its consumer "
		                  "must subscribe through this proxy too");
	gate->membership.consumer_missing = true;
	return ROUTE_PLAINLY;
}

enum output_route gate_route_output(struct gate *gate, msec arrived, msec now)
{
	return gate->mode->route_output(gate, arrived, now);
}
