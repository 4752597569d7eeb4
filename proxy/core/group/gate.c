/* When the gate closes and opens, and what that means for members and fetches. */
#include "proxy/core/group/gate.h"

#include "protocol/errors.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

/* Kafka's default, for a member that joined before the proxy started. */
#define USUAL_SESSION_TIMEOUT (45 * SECOND)

enum withheld {
	WITHHELD_NONE,
	WITHHELD_REJOIN,
	WITHHELD_QUIET,
	WITHHELD_FETCH,
	WITHHELD_ABORT,
	WITHHELD_ID,
	WITHHELD_OFFSET,
	WITHHELD_DRAIN,
};

static const char *const withheld_texts[] = {
    [WITHHELD_REJOIN] = "no member has rejoined yet",
    [WITHHELD_QUIET] = "the app may still hold earlier records; waiting for rewind.quiet",
    [WITHHELD_FETCH] = "the app has not asked for all its partitions yet",
    [WITHHELD_ABORT] = "outputs from before the rewind are being aborted",
    [WITHHELD_ID] = "the link has not got its transactional ID yet",
    [WITHHELD_OFFSET] = "the group's committed offset is not settled yet",
    [WITHHELD_DRAIN] = "the proxy is stopping",
};

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_ops *io, void *self)
{
	*gate = (struct gate){config,
	                      answer_timeout,
	                      io,
	                      self,
	                      .generation = NO_GENERATION,
	                      .session_timeout = USUAL_SESSION_TIMEOUT,
	                      .drain_deadline = NEVER};
	if (config->commit == COMMIT_DELAY || config->commit == COMMIT_TRACE)
		gate->held_commits = held_commits_new(config);
}

void gate_free(struct gate *gate)
{
	held_commits_free(gate->held_commits);
	transaction_end_reservations(gate, false, 0);
	abort_check_reset(&gate->abort_check);
	assignment_free(&gate->assignment);
	while (gate->members.first)
		members_remove(&gate->members, gate->members.first);
}

static void shut(struct gate *gate, const char *why)
{
	if (gate->open)
		gate->io->report(gate->self, LOG_INFO, "the gate closes", why);
	abort_check_closing(gate);
	gate->open = gate->wrote_late = false;
	gate->closings++;
	gate->doomed = gate->in_transaction;
	gate->withheld_reported = 0;
	assignment_reset(&gate->assignment);
	gate->io->wake(gate->self);
}

static void shut_for_all(struct gate *gate, const char *why)
{
	shut(gate, why);
	for (struct member *member = gate->members.first; member; member = member->next)
		member->generation = NO_GENERATION;
}

void gate_close(struct gate *gate, const char *why)
{
	abort_check_forced_rewind(gate);
	shut_for_all(gate, why);
}

bool gate_may_commit_ahead(const struct gate *gate)
{
	return cadence_may_be_timer(&gate->cadence) || gate->ratio.broken;
}

/* --- Members --- */

static bool is_at_work(const struct gate *gate, const struct member *member)
{
	return member->generation == gate->generation && member->generation != NO_GENERATION;
}

bool gate_is_shared(const struct gate *gate)
{
	return gate->members.count - members_count_in(&gate->members, NO_GENERATION) > 1;
}

static void drop_member(struct gate *gate, struct member *member, const char *why, msec now)
{
	if (gate->held_commits)
		held_commits_forget(gate, member, false, now);
	else if (is_at_work(gate, member))
		shut_for_all(gate, why);
	assignment_assign(&gate->assignment, member, (struct span){0});
	members_remove(&gate->members, member);
	if (gate->members.first || gate->joining > 0)
		return;
	gate->doomed = gate->in_transaction;
	gate->io->wake(gate->self);
}

static struct member *hear(struct gate *gate, const struct member_ref *ref, msec now)
{
	if (gate->members.count >= MEMBERS_MAX && !members_find(&gate->members, ref->member))
		drop_member(gate, gate->members.first, "it has too many members", now);
	if (gate->broken)
		gate->io->report(gate->self, LOG_INFO, "the link is whole again",
		                 "its consumer has come");
	gate->broken = gate->vacated = false;
	gate->abort_check.wrote &= gate->outputs > 0;
	gate->heard_at = now;
	gate->io->wake(gate->self);
	return members_hear(&gate->members, ref, now);
}

void gate_join_begins(struct gate *gate, struct span member, msec session_timeout)
{
	struct member *joiner = members_find(&gate->members, member);

	if (joiner)
		joiner->awaits_coordinator = true;
	gate->joining++;
	gate->io->wake(gate->self);
	if (session_timeout > 0)
		gate->session_timeout = session_timeout;
}

void gate_join_ends(struct gate *gate, msec now)
{
	gate->joining--;
	gate->heard_at = now;
	gate->io->wake(gate->self);
}

void gate_joined(struct gate *gate, const struct member_ref *ref, msec now)
{
	struct member *member = hear(gate, ref, now);

	member->joined_generation = ref->generation;
	member->joined_until = now + gate->session_timeout;
}

/*
 * A client that rejoins inside poll holds no records then, but goes on from what it has prefetched.
 * With nothing to abort there is nothing to rewind, and refusing its next commit would only start
 * another rebalance, which would do the same to the other members.
 */
static bool may_carry_on(const struct gate *gate, const struct member *member, int32_t generation)
{
	return gate->config->rewind_quiet == 0 && gate->open && !gate_is_busy(gate) &&
	       member->generation != NO_GENERATION && member->generation == generation - 1;
}

/* Another instance may have had the app since, so the ID is taken anew before the app rewinds. */
static void begin_rewind(struct gate *gate, msec now)
{
	if (gate->open)
		abort_check_rebalance(gate, now);
	shut(gate, "the group has rebalanced");
	gate->has_id = gate->fenced = false;
}

void gate_synced(struct gate *gate, const struct member_ref *ref, struct span assignment, msec now)
{
	struct member *member = hear(gate, ref, now);

	fallback_check_member(gate);
	if (gate->held_commits)
		held_commits_forget(gate, member, true, now);
	if (!may_carry_on(gate, member, ref->generation))
		begin_rewind(gate, now);
	gate->abort_check.generation = ref->generation;
	gate->generation = member->generation = ref->generation;
	member->joined_until = 0;
	member->awaits_coordinator = false;
	gate->stirred_at = gate->synced_at = now;
	gate->wrote_unasked = false;
	/* Java may still have records that it prefetched when it last had the partition. */
	if (assignment_assign(&gate->assignment, member, assignment))
		gate->caught_up = false;
	if (gate->held_commits || gate->crowded ||
	    members_count_in(&gate->members, gate->generation) < 2)
		return;
	gate->crowded = true;
	gate->io->report(
	    gate->self, LOG_WARNING, "degraded to at-least-once",
	    "several members share this source address, and so one transaction; give each its own");
}

/* Where nothing is ever aborted, nothing speaks against taking a member as it comes. */
static void meet_stranger(struct gate *gate, struct member *member, int32_t generation, msec now)
{
	if (gate->config->commit != COMMIT_TRANSACTION) {
		member->generation = generation;
		held_commits_meet_stranger(gate, member, now);
	} else {
		gate_close(gate, "a member is in a generation that this proxy did not see begin");
	}
}

struct member *gate_hear(struct gate *gate, const struct member_ref *ref, msec now)
{
	bool is_new = !members_find(&gate->members, ref->member);
	struct member *member = hear(gate, ref, now);

	if (ref->generation == member->joined_generation && now < member->joined_until)
		return member;
	if (!gate->held_commits)
		abort_check_stranger(gate, ref->generation);
	if (is_new ||
	    (member->generation != NO_GENERATION && member->generation != ref->generation))
		meet_stranger(gate, member, ref->generation, now);
	fallback_check_member(gate);
	return member->generation != NO_GENERATION ? member : NULL;
}

bool gate_heartbeat(struct gate *gate, const struct member_ref *ref, msec now)
{
	const struct member *member = gate_hear(gate, ref, now);

	if (member && gate->held_commits)
		held_commits_heartbeat(gate, member, now);
	gate->abort_check.draining &= member != NULL;
	return member;
}

void gate_left(struct gate *gate, struct span member, msec now)
{
	struct member *leaving = members_find(&gate->members, member);

	if (!leaving)
		return;
	fallback_check_member(gate);
	gate->abort_check.wrote &= gate->outputs > 0 || !is_at_work(gate, leaving);
	if (is_at_work(gate, leaving))
		abort_check_app_goes_on(gate);
	drop_member(gate, leaving, "a member has left", now);
	gate->vacated = members_count_in(&gate->members, NO_GENERATION) == gate->members.count;
}

static void expire_member(struct gate *gate, struct member *member, msec now)
{
	gate->broken |= gate->wrote_late && is_at_work(gate, member);
	if (!gate->held_commits && is_at_work(gate, member))
		abort_check_silence(gate, member, now);
	drop_member(gate, member, "a member has been silent for its session timeout", now);
}

static msec expire_members(struct gate *gate, msec now)
{
	while (gate->members.first && now - gate->members.first->heard_at >= gate->session_timeout)
		expire_member(gate, gate->members.first, now);
	return gate->members.first ? gate->members.first->heard_at + gate->session_timeout : NEVER;
}

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	if (!input || !input->owner)
		return;
	input_fetched(input, offset);
	if (!input_is_anchored(input))
		gate->io->wake(gate->self);
	/* A cooperative member keeps its position, and on an idle partition no commit comes to
	 * refuse. */
	else if (!gate->held_commits && !input->rewound &&
	         input->owner->generation != NO_GENERATION &&
	         now - gate->synced_at >= gate->session_timeout)
		gate_close(gate, "a partition is not read from its committed offset");
}

static enum withheld reason_to_stay_closed(struct gate *gate, msec now)
{
	if (gate->wrote_unasked && gate->config->rewind_quiet == 0)
		gate_close(gate, "the app holds records from before it rejoined");
	if (gate->generation == NO_GENERATION ||
	    members_count_in(&gate->members, gate->generation) == 0)
		return WITHHELD_REJOIN;
	if (gate->outputs > 0 || gate->tasks || now - gate->stirred_at < gate->config->rewind_quiet)
		return WITHHELD_QUIET;
	/* Java 0.10 keeps what it has prefetched. New records would give it more for the next
	 * round. */
	if (!assignment_all_fetched(&gate->assignment, gate->generation) &&
	    now - gate->synced_at < gate->session_timeout)
		return WITHHELD_FETCH;
	gate->doomed = gate->in_transaction;
	gate->io->wake(gate->self);
	if (gate_is_busy(gate))
		return WITHHELD_ABORT;
	return gate->has_id ? WITHHELD_NONE : WITHHELD_ID;
}

static enum withheld reason_to_withhold(struct gate *gate, const struct input *input, msec now)
{
	if (gate->drain_deadline != NEVER)
		return WITHHELD_DRAIN;
	if (!input_is_anchored(input))
		return WITHHELD_OFFSET;
	return gate->open ? WITHHELD_NONE : reason_to_stay_closed(gate, now);
}

void gate_change_salt(struct gate *gate, msec now)
{
	gate->salt = XXH3_64bits_withSeed(&now, sizeof(now), gate->salt ^ gate->closings);
}

/* The app holds no records now. If it had broken its ratio, it has to prove itself from the start.
 */
static void restart_ratio(struct gate *gate)
{
	if (gate->ratio.broken) {
		gate->ratio = (struct output_ratio){0};
		gate->cadence.flush_commits = 0;
	}
	gate->ratio.outputs = 0;
}

static void open_up(struct gate *gate, msec now)
{
	restart_ratio(gate);
	gate->open = true;
	gate->wrote_late = false;
	gate_change_salt(gate, now);
	abort_check_reset(&gate->abort_check);
	gate->io->report(gate->self, LOG_INFO, "the gate opens", "the app has rejoined");
	fallback_check_opening(gate, now);
}

bool gate_delivers(struct gate *gate, struct span topic, int32_t partition, uint64_t closings,
                   msec now)
{
	const struct input *input = assignment_find(&gate->assignment, topic, partition);

	if (closings != gate->closings)
		return false;
	if (gate->fallback && gate->drain_deadline != NEVER)
		return false;
	if (gate->held_commits)
		return !input || !input->owner || input_is_anchored(input);
	/* Nothing is aborted here, and the instance that has the member decides on its commits. */
	if (gate->fenced && gate->heard_at <= gate->fenced_at)
		return true;
	/* Not knowing a member's partitions is one more reason why it has to rejoin. */
	if (!input || !input->owner)
		return gate->open || members_count_in(&gate->members, NO_GENERATION) == 0;

	enum withheld withheld = reason_to_withhold(gate, input, now);
	if (withheld && !(gate->withheld_reported & 1U << withheld))
		gate->io->report(gate->self, LOG_INFO, "records are held",
		                 withheld_texts[withheld]);
	gate->withheld_reported |= 1U << withheld;
	if (!withheld && !gate->open)
		open_up(gate, now);
	return !withheld;
}

void gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end)
{
	struct input *input = assignment_find(&gate->assignment, topic, partition);

	gate->caught_up = false;
	if (input)
		input->delivered = end;
}

void gate_note_gaps(struct gate *gate, struct span topic, const struct fetched_partition *fetched)
{
	struct input *input = assignment_find(&gate->assignment, topic, fetched->index);

	if (input && input->owner && gate->open)
		offset_gaps_scan(&input->gaps, fetched, input->position);
}

/* --- Steps and the end --- */

void gate_drain(struct gate *gate, msec deadline)
{
	gate->drain_deadline = deadline;
	gate->io->wake(gate->self);
}

bool gate_is_busy(const struct gate *gate)
{
	return gate->in_transaction || gate->outputs > 0 ||
	       (gate->operation != OPERATION_NONE && gate->operation != OPERATION_TAKE_ID);
}

bool gate_is_unused(const struct gate *gate)
{
	return !gate_is_busy(gate) && gate->operation == OPERATION_NONE && !gate->tasks &&
	       !gate->members.first && gate->joining == 0;
}

/* The next process would abort outputs that a timer's commit has already covered. */
static msec outputs_end_at(const struct gate *gate)
{
	msec quiet_at = gate->stirred_at + gate->config->rewind_quiet;

	if (gate->fallback != FALLBACK_TIMER && !gate_may_commit_ahead(gate))
		return 0;
	/* With held commits, commit.delay is how long the work behind the last real commit may
	 * take. */
	if (gate->fallback && gate->cadence.committed_at)
		quiet_at = MAX(quiet_at, gate->cadence.committed_at + gate->config->delay);
	return MIN(quiet_at, gate->drain_deadline);
}

/*
 * Under a backlog, an app that commits ahead always holds committed inputs, and is never quiet. So
 * a drain makes it rewind, and waits as long as the gate would before it opened again.
 */
static bool awaits_rewind(const struct gate *gate, msec now)
{
	bool has_rejoined = members_count_in(&gate->members, gate->generation) > 0;

	if (!gate->ratio.broken || gate->fallback || now >= gate->drain_deadline)
		return false;
	return (!has_rejoined && !gate->vacated) || gate->joining > 0 || gate->outputs > 0 ||
	       now < outputs_end_at(gate);
}

bool gate_awaits_app(const struct gate *gate, msec now)
{
	return gate->open || gate->in_transaction ||
	       (gate->fallback && now < outputs_end_at(gate)) || awaits_rewind(gate, now);
}

static msec close_for_drain(struct gate *gate, msec now)
{
	if (gate->drain_deadline == NEVER || !gate->open || gate_is_busy(gate) || gate->tasks)
		return NEVER;
	if (!gate->ratio.broken && now < outputs_end_at(gate))
		return outputs_end_at(gate);
	gate_close(gate, "the proxy is stopping");
	gate->abort_check.draining = true;
	return NEVER;
}

msec gate_step(struct gate *gate, msec now)
{
	msec members_due = expire_members(gate, now);

	fallback_step(gate, now);
	if (gate->held_commits)
		transaction_write_leftovers(gate, now);

	msec tasks_due =
	    gate->held_commits ? held_commits_step(gate, now) : transaction_step(gate, now);
	msec drain_due = close_for_drain(gate, now);
	return MIN(members_due, MIN(tasks_due, drain_due));
}
