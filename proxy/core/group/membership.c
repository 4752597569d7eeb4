/* Follows the link's members through the group protocol, in either mode. */
#include <assert.h>

#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/manual.h"

bool gate_member_is_active(const struct gate *gate, const struct member *member)
{
	return member->generation == gate->membership.generation &&
	       member->generation != NO_GENERATION;
}

bool gate_is_shared(const struct gate *gate)
{
	return gate->members.count - members_count_in(&gate->members, NO_GENERATION) > 1;
}

static void drop_member(struct gate *gate, struct member *member, const char *why, msec now)
{
	gate->mode->member_gone(gate, member, why, now);
	assignment_assign(&gate->assignment, member, (struct span){0});
	members_remove(&gate->members, member);
	if (gate->members.first || gate->membership.joining > 0)
		return;
	gate->txn.must_end = gate->txn.in_progress;
	gate->ops->wake(gate->self);
}

void gate_drop_members(struct gate *gate, const char *why, msec now)
{
	while (gate->members.first)
		drop_member(gate, gate->members.first, why, now);
}

/* A consumer whose join the gate has missed can look like one that assigns by hand, at first. */
static void drop_manual_double(struct gate *gate, const struct member_ref *ref, msec now)
{
	struct member *manual = manual_find(gate, ref->client_id);

	if (manual && !span_equal(manual->id, ref->member))
		drop_member(gate, manual, "it has subscribed", now);
}

struct member *gate_note_member(struct gate *gate, const struct member_ref *ref, msec now)
{
	drop_manual_double(gate, ref, now);
	if (gate->members.count >= MEMBERS_MAX && !members_find(&gate->members, ref->member))
		drop_member(gate, gate->members.first, "it has too many members", now);
	if (gate->membership.consumer_missing)
		gate->ops->report(gate->self, LOG_INFO, "the link is whole again",
		                  "its consumer has come");
	gate->membership.consumer_missing = gate->membership.all_left = false;
	gate->abort_check.wrote &= gate->outputs.pending > 0;
	gate->membership.heard_at = now;
	gate->ops->wake(gate->self);
	return members_hear(&gate->members, ref, now);
}

void gate_join_begins(struct gate *gate, struct span member, msec session_timeout)
{
	struct member *joiner = members_find(&gate->members, member);

	if (joiner)
		joiner->awaits_coordinator = true;
	gate->membership.joining++;
	gate->membership.told_to_rejoin = false;
	gate->ops->wake(gate->self);
	if (session_timeout > 0)
		gate->membership.session_timeout = session_timeout;
}

void gate_join_ends(struct gate *gate, msec now)
{
	assert(gate->membership.joining > 0);
	gate->membership.joining--;
	gate->membership.heard_at = now;
	gate->ops->wake(gate->self);
}

/*
 * A static member that restarts gets a new ID, and the coordinator drops the old one without a
 * rebalance. The old process has sent no LeaveGroup, whether it crashed or not.
 */
static void drop_predecessors(struct gate *gate, const struct member *member, msec now)
{
	for (struct member *old; (old = members_find_predecessor(&gate->members, member));) {
		if (gate->open)
			abort_check_rebalance(gate, now);
		drop_member(gate, old, "a static member has restarted", now);
	}
}

void gate_joined(struct gate *gate, const struct member_ref *ref, msec now)
{
	struct member *member = gate_note_member(gate, ref, now);

	drop_predecessors(gate, member, now);
	member->joined_generation = ref->generation;
	member->joined_until = now + gate->membership.session_timeout;
}

/*
 * A client that rejoins inside poll holds no records then, but goes on from what it has prefetched.
 * With nothing to abort there is nothing to rewind, and refusing its next commit would only start
 * another rebalance, which would do the same to the other members.
 */
static bool may_stay_open(const struct gate *gate, const struct member *member, int32_t generation)
{
	return gate->config->rewind_quiet == 0 && gate->open && !gate_is_busy(gate) &&
	       member->generation != NO_GENERATION && member->generation == generation - 1;
}

/* Another instance may have had the app since, so the ID is taken anew before the app rewinds. */
static void begin_rewind(struct gate *gate, msec now)
{
	if (gate->open)
		abort_check_rebalance(gate, now);
	gate_close_keeping_members(gate, "the group has rebalanced");
	gate->txn.has_id = gate->txn.fenced = false;
}

void gate_synced(struct gate *gate, const struct member_ref *ref, struct span assignment, msec now)
{
	struct member *member = gate_note_member(gate, ref, now);

	fallback_check_member(gate);
	if (!may_stay_open(gate, member, ref->generation))
		begin_rewind(gate, now);
	gate->abort_check.generation = ref->generation;
	gate->membership.generation = member->generation = ref->generation;
	member->joined_until = 0;
	member->awaits_coordinator = false;
	member->has_past |= member->has_synced;
	member->has_synced = true;
	gate->active_at = gate->membership.synced_at = now;
	gate->outputs.came_while_closed = false;
	/* Java may still have records that it prefetched when it last had the partition. */
	if (assignment_assign(&gate->assignment, member, assignment))
		gate->outputs.caught_up = false;
	gate->mode->member_synced(gate, member, now);
}

struct member *gate_hear(struct gate *gate, const struct member_ref *ref, msec now)
{
	bool is_new = !members_find(&gate->members, ref->member);
	struct member *member = gate_note_member(gate, ref, now);

	if (ref->generation == member->joined_generation && now < member->joined_until)
		return member;
	/* The request has crossed the response with the next epoch, or that was lost. */
	if (member->kind == MEMBER_EPOCHS && ref->generation < member->generation)
		return member;

	bool missed_sync = is_new || (member->generation != NO_GENERATION &&
	                              member->generation != ref->generation);
	member->has_past |= missed_sync;
	gate->membership.has_fetched &= !missed_sync;
	gate->mode->member_heard(gate, member, ref->generation, missed_sync, now);
	fallback_check_member(gate);
	return member->generation != NO_GENERATION ? member : NULL;
}

bool gate_heartbeat(struct gate *gate, const struct member_ref *ref, msec now)
{
	const struct member *member = gate_hear(gate, ref, now);

	gate->mode->heartbeat(gate, member, now);
	gate->membership.told_to_rejoin |= !member;
	return member;
}

void gate_left(struct gate *gate, struct span member, msec now)
{
	struct member *leaving = members_find(&gate->members, member);

	if (!leaving)
		return;
	fallback_check_member(gate);
	gate->abort_check.wrote &=
	    gate->outputs.pending > 0 || !gate_member_is_active(gate, leaving);
	if (gate_member_is_active(gate, leaving))
		abort_check_app_goes_on(gate);
	drop_member(gate, leaving, "a member has left", now);
	gate->membership.all_left =
	    members_count_in(&gate->members, NO_GENERATION) == gate->members.count;
}

static void expire_member(struct gate *gate, struct member *member, msec now)
{
	if (gate_member_is_active(gate, member)) {
		gate->membership.consumer_missing |= gate->outputs.came_late;
		gate->mode->member_silent(gate, member, now);
	}
	drop_member(gate, member, "a member has been silent for its session timeout", now);
}

static msec expires_at(const struct gate *gate, const struct member *member)
{
	return member->heard_at + (member->kind == MEMBER_MANUAL
	                               ? gate->config->delay + MANUAL_SILENCE
	                               : gate->membership.session_timeout);
}

msec gate_expire_members(struct gate *gate, msec now)
{
	msec due = NEVER;

	for (struct member *member = gate->members.first, *next; member; member = next) {
		next = member->next;
		if (now >= expires_at(gate, member))
			expire_member(gate, member, now);
		else
			due = MIN(due, expires_at(gate, member));
	}
	return due;
}
