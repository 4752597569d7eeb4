#include "proxy/core/group/epochs.h"

#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

/* The session timeout is the brokers' setting. Their default is this many intervals. */
#define INTERVALS_PER_SESSION 9

static struct member *mark(struct gate *gate, struct span id)
{
	struct member *member = members_find(&gate->members, id);

	member->kind = MEMBER_EPOCHS;
	gate->membership.has_epochs = true;
	return member;
}

bool epochs_heartbeat(struct gate *gate, const struct member_ref *ref, msec now)
{
	bool stays = gate_heartbeat(gate, ref, now);

	mark(gate, ref->member);
	return stays;
}

void epochs_forget_assignment(struct gate *gate, struct member *member)
{
	if (member->kind != MEMBER_EPOCHS)
		return;
	assignment_assign(&gate->assignment, member, (struct span){0});
	member->has_synced = false;
}

/* The member has given up all that it had, and reads from the committed offsets again. */
static struct member *join(struct gate *gate, const struct member_ref *ref, msec now)
{
	gate_joined(gate, ref, now);

	struct member *member = mark(gate, ref->member);
	member->joined_until = 0;
	member->has_past |= member->has_synced;
	member->generation = ref->generation;
	held_commits_forget(gate, member, true, now);
	epochs_forget_assignment(gate, member);
	gate_close_keeping_members(gate, "a member has joined");
	gate->membership.synced_at = now;
	return member;
}

static void give(struct gate *gate, const struct member *member, struct input *input, msec now)
{
	if (input->owner != member) {
		input_hand_over(input, member);
		input->assigned_in = member->generation;
		gate->membership.synced_at = now;
	}
	input->is_revoked = false;
}

static void assign(struct gate *gate, struct member *member, const struct epoch_response *response,
                   msec now)
{
	/* What it has committed so far may be for partitions that it no longer has. */
	if (!member->has_synced)
		held_commits_forget(gate, member, true, now);
	member->has_synced = true;
	EACH_INPUT(input, &gate->assignment)
		input->is_revoked |= input->owner == member;
	EACH(topic, response->assignment) {
		for (int32_t i = 0; i < topic->count; i++) {
			struct input *input =
			    assignment_get(&gate->assignment, topic->name, topic->partitions[i]);

			if (input)
				give(gate, member, input, now);
		}
	}
}

void epochs_take_response(struct gate *gate, const struct member_ref *ref,
                          const struct epoch_response *response, msec now)
{
	struct member *member =
	    response->has_joined ? join(gate, ref, now) : members_find(&gate->members, ref->member);

	gate->membership.session_timeout =
	    MAX(USUAL_SESSION_TIMEOUT, response->interval * INTERVALS_PER_SESSION);
	/* A member that has to rejoin is told so at its next heartbeat. */
	if (!member || member->generation == NO_GENERATION || ref->generation < member->generation)
		return;
	member->generation = ref->generation;
	if (response->assignment.count >= 0)
		assign(gate, member, response, now);
	gate->ops->wake(gate->self);
}

bool epochs_has_revoked(const struct gate *gate, struct span member)
{
	EACH_INPUT(input, &gate->assignment) {
		if (input->is_revoked && span_equal(input->owner->id, member))
			return true;
	}
	return false;
}

void epochs_end_revocation(struct gate *gate, const struct member *member, msec now)
{
	EACH_INPUT(input, &gate->assignment) {
		if (!input->is_revoked || input->owner != member)
			continue;
		held_commits_forget_input(gate->held_commits, input, now);
		input_hand_over(input, NULL);
	}
}

bool epochs_is_stray(const struct member *member, const struct input *input, int32_t epoch)
{
	return member->kind == MEMBER_EPOCHS && member->has_synced &&
	       (!input || input->owner != member || epoch < input->assigned_in);
}
