#include "proxy/core/group/abort_check.h"

#include "protocol/api.h"
#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/core/group/gate_internal.h"

#define SAME_INSTANCE "; send the app's consumer and producer through one instance"
#define NO_LOG_STARTS "no broker has said whether their inputs can be read again"

static void doubt(struct gate *gate, const char *why)
{
	if (!gate->abort_check.doubt)
		gate->abort_check.doubt = why;
}

/* For a doubt that holds even when the app has another home. */
static void expect_loss(struct gate *gate, const char *why)
{
	gate->abort_check.expected_loss = why;
	doubt(gate, why);
}

static void forget_silent_member(struct abort_check *check)
{
	free((void *)check->silent.data);
	check->silent = (struct span){0};
}

void abort_check_transaction_ended(struct abort_check *check)
{
	assignment_free(&check->offsets);
	forget_silent_member(check);
	check->replay_checked = false;
}

void abort_check_reset(struct abort_check *check)
{
	abort_check_transaction_ended(check);
	assignment_free(&check->replay);
	free(check->log_starts.items);
	*check = (struct abort_check){.generation = check->generation};
}

/* --- Why the gate closes --- */

/*
 * Whether the member had missed a heartbeat by then. Clients send at least three in a session
 * timeout.
 */
static bool was_silent_at(const struct gate *gate, const struct member *member, msec then)
{
	return then - member->heard_at > gate->membership.session_timeout * 2 / 3;
}

/* A member is also silent while it waits for a rebalance, or cannot reach its coordinator. */
static bool has_crashed(const struct gate *gate, const struct member *member, msec now)
{
	return was_silent_at(gate, member, now) && !member->awaits_coordinator &&
	       gate_reached_coordinator(gate, member->heard_at, now);
}

/* The first commits of every app may be a timer's, so only a broken ratio counts here. */
void abort_check_forced_rewind(struct gate *gate)
{
	if (gate->ratio.broken)
		expect_loss(
		    gate,
		    "the app may commit ahead of its outputs; if so, use commit = trace or delay");
}

void abort_check_app_goes_on(struct gate *gate)
{
	if (cadence_may_be_timer(&gate->cadence))
		doubt(gate, "the app may commit on a timer; if so, use commit = trace or delay");
	abort_check_forced_rewind(gate);
}

/* A rebalance that only replaces a crashed member is no reason to keep the outputs. */
void abort_check_rebalance(struct gate *gate, msec now)
{
	for (const struct member *member = gate->members.first; member; member = member->next) {
		if (member->generation != NO_GENERATION && !has_crashed(gate, member, now))
			abort_check_app_goes_on(gate);
	}
}

/*
 * A silent member may be dead, or may have moved to a route that takes no transactional ID. Once it
 * is out of the group it can commit nothing more, and the offsets show whether it already has.
 */
void abort_check_silence(struct gate *gate, const struct member *member, msec now)
{
	struct abort_check *check = &gate->abort_check;

	if (gate->open && !has_crashed(gate, member, now))
		abort_check_app_goes_on(gate);
	if (was_silent_at(gate, member, gate->outputs.arrived_at)) {
		doubt(gate, "outputs kept coming while the member was silent" SAME_INSTANCE);
	} else if (gate->open && gate->txn.in_progress) {
		forget_silent_member(check);
		check->silent = (struct span){
		    memcpy(xcalloc(1, member->id.len + 1), member->id.data, member->id.len),
		    member->id.len};
	}
}

void abort_check_note_offsets(struct gate *gate)
{
	struct abort_check *check = &gate->abort_check;

	assignment_copy_highest(&check->offsets, &gate->assignment);
	EACH_INPUT(input, &check->replay)
		assignment_get(&check->offsets, span_of(input->tp.topic), input->tp.partition);
}

void abort_check_closing(struct gate *gate)
{
	if (gate->open)
		assignment_copy_uncommitted(&gate->abort_check.replay, &gate->assignment);
	if (gate->open && gate->txn.in_progress)
		abort_check_note_offsets(gate);
	/* One member may commit on a timer, and the other members' outputs would hide that. */
	if (gate->open && gate_is_shared(gate))
		doubt(gate, "several members share this source address; give each its own");
}

void abort_check_note_reset(struct gate *gate, const struct input *input)
{
	if (assignment_find(&gate->abort_check.replay, span_of(input->tp.topic),
	                    input->tp.partition))
		expect_loss(gate,
		            "their inputs cannot be read again: the app has reset its offset");
}

void abort_check_note_truncation(struct gate *gate)
{
	expect_loss(gate,
	            "their inputs cannot be read again: the log has been cut back or made again");
}

void abort_check_note_generation(struct gate *gate, int32_t generation)
{
	struct abort_check *check = &gate->abort_check;

	if (check->generation > 0 && generation > check->generation && gate_is_busy(gate))
		doubt(gate, "the member has joined its group by another route" SAME_INSTANCE);
	check->generation = MAX(check->generation, generation);
}

/* --- The coordinator --- */

/*
 * Outputs behind a closed gate may be those of a consumer elsewhere, until a member is heard after
 * them. A drain cannot wait for that, since it closes the connections of a member that was here.
 */
static bool lacks_member(const struct gate *gate)
{
	const struct abort_check *check = &gate->abort_check;

	return check->wrote && !check->draining;
}

static bool lacks_response(const struct abort_check *check)
{
	return check->silent.data || check->offsets.table;
}

static bool lacks_log_starts(const struct abort_check *check)
{
	return check->replay.table && !check->replay_checked;
}

bool abort_check_is_pending(const struct gate *gate)
{
	if (gate->abort_check.doubt || gate->txn.is_replaced)
		return false;
	if (lacks_member(gate))
		return gate->members.first || gate->membership.joining > 0;
	return lacks_response(&gate->abort_check) || lacks_log_starts(&gate->abort_check);
}

bool abort_check_send_request(struct gate *gate)
{
	struct abort_check *check = &gate->abort_check;
	struct span group = span_of(gate->config->section.name);
	struct offset_fetch_request offset_fetch = {.group = group, .require_stable = true};
	struct arena arena = {0};

	if (!gate_wants_abort(gate) || check->doubt || lacks_member(gate) || !lacks_response(check))
		return false;
	assignment_want_all(&check->offsets);
	if (check->silent.data)
		gate->ops->send_request(gate->self, gate->coordinator.key = API_LEAVE_GROUP,
		                        &(struct leave_group_request){group, check->silent});
	else if (assignment_offset_fetch(&check->offsets, &offset_fetch, &arena))
		gate->ops->send_request(gate->self, gate->coordinator.key = API_OFFSET_FETCH,
		                        &offset_fetch);
	arena_free(&arena);
	return true;
}

static int16_t take_leave(struct abort_check *check, const struct leave_group_response *response)
{
	if (response->error && response->error != ERR_UNKNOWN_MEMBER_ID)
		return response->error;
	forget_silent_member(check);
	return ERR_NONE;
}

static int16_t compare_offsets(struct gate *gate, const struct offset_fetch_response *response)
{
	struct assignment *offsets = &gate->abort_check.offsets;

	if (response->error)
		return response->error;
	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			const struct input *was =
			    assignment_find(offsets, topic->name, partition->index);
			struct input *replayed = assignment_find(&gate->abort_check.replay,
			                                         topic->name, partition->index);

			if (partition->error)
				return partition->error;
			if (replayed)
				replayed->committed = MAX(partition->offset, 0);
			/* Kafka deletes a group's offsets together with their topic. */
			if (replayed && partition->offset < 0)
				expect_loss(gate,
				            "their inputs cannot be read again: the topic or the "
				            "group's offset has been deleted");
			if (was && was->highest != NO_HIGHEST && partition->offset > was->highest)
				doubt(gate, "a commit has taken another route" SAME_INSTANCE);
		}
	}
	assignment_free(offsets);
	return ERR_NONE;
}

int16_t abort_check_take_response(struct gate *gate, const void *response)
{
	if (!response)
		return ERR_COORDINATOR_NOT_AVAILABLE;
	if (gate->coordinator.key == API_LEAVE_GROUP)
		return take_leave(&gate->abort_check, response);
	return compare_offsets(gate, response);
}

/* --- The inputs --- */

bool abort_check_list_log_starts(struct gate *gate)
{
	struct abort_check *check = &gate->abort_check;
	log_start_list *starts = &check->log_starts;

	if (!gate_wants_abort(gate) || check->doubt || lacks_member(gate) ||
	    lacks_response(check) || !lacks_log_starts(check))
		return false;
	starts->items = xcalloc(HASH_COUNT(check->replay.table), sizeof(*starts->items));
	EACH_INPUT(input, &check->replay)
		starts->items[starts->count++] = (struct log_start){.tp = &input->tp};
	return true;
}

void abort_check_take_log_starts(struct gate *gate, bool found)
{
	struct abort_check *check = &gate->abort_check;

	if (!found)
		doubt(gate, NO_LOG_STARTS);
	EACH(start, check->log_starts) {
		if (start->offset > CONTAINER_OF(start->tp, struct input, tp)->committed)
			expect_loss(gate,
			            "their inputs cannot be read again: the log now begins after "
			            "the committed offset");
	}
	free(check->log_starts.items);
	check->log_starts = (log_start_list){0};
	check->replay_checked = true;
}

const char *abort_check_doubt(const struct gate *gate)
{
	const struct abort_check *check = &gate->abort_check;

	/* The app goes on elsewhere, as after a crash of the proxy, when Kafka would abort. */
	if (gate->txn.is_replaced)
		return check->expected_loss;
	if (check->doubt)
		return check->doubt;
	if (lacks_member(gate))
		return "their consumer has not come back here" SAME_INSTANCE;
	if (lacks_response(check))
		return "the coordinator has not said whether their inputs are committed";
	return lacks_log_starts(check) ? NO_LOG_STARTS : NULL;
}
