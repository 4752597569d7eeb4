/* When the gate closes and opens, and what that means for members and fetches. */
#include "proxy/core/group/gate.h"

#include "protocol/errors.h"
#include "proxy/core/group/fallback.h"
#include "proxy/core/group/halves.h"
#include "proxy/core/group/holder.h"

/* Kafka's default, for a member that joined before the proxy started. */
#define USUAL_SESSION_TIMEOUT (45 * SECOND)

enum hold {
	HOLD_NONE,
	HOLD_REJOIN,
	HOLD_QUIET,
	HOLD_FETCH,
	HOLD_ABORT,
	HOLD_ID,
	HOLD_OFFSET,
	HOLD_DRAIN,
};

static const char *const hold_texts[] = {
    [HOLD_REJOIN] = "no member has rejoined yet",
    [HOLD_QUIET] = "the app may still hold earlier records; waiting for rewind.quiet",
    [HOLD_FETCH] = "the app has not asked for all its partitions yet",
    [HOLD_ABORT] = "outputs from before the rewind are being aborted",
    [HOLD_ID] = "the link has not got its transactional ID yet",
    [HOLD_OFFSET] = "the group's committed offset is not settled yet",
    [HOLD_DRAIN] = "the proxy is stopping",
};

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_io *io, void *self)
{
	*gate = (struct gate){config,
	                      answer_timeout,
	                      io,
	                      self,
	                      .generation = NO_GENERATION,
	                      .session_timeout = USUAL_SESSION_TIMEOUT,
	                      .drain_deadline = NEVER};
	if (config->commit == COMMIT_DELAY || config->commit == COMMIT_TRACE)
		gate->holder = holder_new(config);
}

void gate_free(struct gate *gate)
{
	holder_free(gate->holder);
	transaction_end_reservations(gate, false, 0);
	abort_check_reset(&gate->abort_check);
	inputs_free(&gate->inputs);
	while (gate->roster.members)
		roster_remove(&gate->roster, gate->roster.members);
}

static void shut(struct gate *gate, const char *why)
{
	if (gate->open)
		gate->io->report(gate->self, LOG_INFO, "the gate closes", why);
	abort_check_closing(gate);
	gate->open = gate->wrote_late = false;
	gate->closings++;
	gate->doomed = gate->in_transaction;
	gate->holds_reported = 0;
	inputs_reset(&gate->inputs);
	gate->io->wake(gate->self);
}

void gate_close(struct gate *gate, const char *why)
{
	shut(gate, why);
	for (struct member *member = gate->roster.members; member; member = member->next)
		member->generation = NO_GENERATION;
}

/* --- Members --- */

static bool is_at_work(const struct gate *gate, const struct member *member)
{
	return member->generation == gate->generation && member->generation != NO_GENERATION;
}

bool gate_is_shared(const struct gate *gate)
{
	return gate->roster.count - roster_count_in(&gate->roster, NO_GENERATION) > 1;
}

static void drop_member(struct gate *gate, struct member *member, const char *why, msec now)
{
	if (gate->holder)
		holder_forget(gate, member, false, now);
	else if (is_at_work(gate, member))
		gate_close(gate, why);
	inputs_assign(&gate->inputs, member, (struct span){0});
	roster_remove(&gate->roster, member);
	if (gate->roster.members || gate->joining > 0)
		return;
	gate->doomed = gate->in_transaction;
	gate->io->wake(gate->self);
}

static struct member *hear(struct gate *gate, const struct speaker *speaker, msec now)
{
	if (gate->roster.count >= MEMBERS_MAX && !roster_find(&gate->roster, speaker->member))
		drop_member(gate, gate->roster.members, "it has too many members", now);
	if (gate->broken)
		gate->io->report(gate->self, LOG_INFO, "the link is whole again",
		                 "its consumer has come");
	gate->broken = gate->vacated = false;
	gate->abort_check.wrote &= gate->outputs > 0;
	gate->heard_at = now;
	gate->io->wake(gate->self);
	return roster_hear(&gate->roster, speaker, now);
}

void gate_join_begins(struct gate *gate, msec session_timeout)
{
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

void gate_joined(struct gate *gate, const struct speaker *speaker, msec now)
{
	struct member *member = hear(gate, speaker, now);

	member->joined_generation = speaker->generation;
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

void gate_synced(struct gate *gate, const struct speaker *speaker, struct span assignment, msec now)
{
	struct member *member = hear(gate, speaker, now);

	fallback_check_member(gate);
	if (gate->holder)
		holder_forget(gate, member, true, now);
	if (!may_carry_on(gate, member, speaker->generation))
		begin_rewind(gate, now);
	gate->abort_check.generation = speaker->generation;
	gate->generation = member->generation = speaker->generation;
	member->joined_until = 0;
	gate->stirred_at = gate->synced_at = now;
	gate->wrote_unasked = false;
	/* Java may still have records that it prefetched when it last had the partition. */
	if (inputs_assign(&gate->inputs, member, assignment))
		gate->caught_up = false;
	if (gate->holder || gate->crowded || roster_count_in(&gate->roster, gate->generation) < 2)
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
		holder_meet_stranger(gate, member, now);
	} else {
		gate_close(gate, "a member is in a generation that this proxy did not see begin");
	}
}

struct member *gate_hear(struct gate *gate, const struct speaker *speaker, msec now)
{
	bool is_new = !roster_find(&gate->roster, speaker->member);
	struct member *member = hear(gate, speaker, now);

	if (speaker->generation == member->joined_generation && now < member->joined_until)
		return member;
	if (!gate->holder)
		abort_check_stranger(gate, speaker->generation);
	if (is_new ||
	    (member->generation != NO_GENERATION && member->generation != speaker->generation))
		meet_stranger(gate, member, speaker->generation, now);
	fallback_check_member(gate);
	return member->generation != NO_GENERATION ? member : NULL;
}

bool gate_heartbeat(struct gate *gate, const struct speaker *speaker, msec now)
{
	const struct member *member = gate_hear(gate, speaker, now);

	if (member && gate->holder)
		holder_heartbeat(gate, member, now);
	gate->abort_check.draining &= member != NULL;
	return member;
}

void gate_left(struct gate *gate, struct span member, msec now)
{
	struct member *leaving = roster_find(&gate->roster, member);

	if (!leaving)
		return;
	fallback_check_member(gate);
	gate->abort_check.wrote &= gate->outputs > 0 || !is_at_work(gate, leaving);
	if (is_at_work(gate, leaving))
		abort_check_app_goes_on(gate);
	drop_member(gate, leaving, "a member has left", now);
	gate->vacated = roster_count_in(&gate->roster, NO_GENERATION) == gate->roster.count;
}

static void expire_member(struct gate *gate, struct member *member, msec now)
{
	gate->broken |= gate->wrote_late && is_at_work(gate, member);
	if (!gate->holder && is_at_work(gate, member))
		abort_check_silence(gate, member);
	drop_member(gate, member, "a member has been silent for its session timeout", now);
}

static msec expire_members(struct gate *gate, msec now)
{
	while (gate->roster.members &&
	       now - gate->roster.members->heard_at >= gate->session_timeout)
		expire_member(gate, gate->roster.members, now);
	return gate->roster.members ? gate->roster.members->heard_at + gate->session_timeout
	                            : NEVER;
}

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now)
{
	struct input *input = inputs_find(&gate->inputs, topic, partition);

	if (!input || !input->owner)
		return;
	input_fetched(input, offset);
	if (!input_is_anchored(input))
		gate->io->wake(gate->self);
	/* A cooperative member keeps its position, and on an idle partition no commit comes to
	 * refuse. */
	else if (!gate->holder && !input->rewound && input->owner->generation != NO_GENERATION &&
	         now - gate->synced_at >= gate->session_timeout)
		gate_close(gate, "a partition is not read from its committed offset");
}

static enum hold reason_to_stay_closed(struct gate *gate, msec now)
{
	if (gate->wrote_unasked && gate->config->rewind_quiet == 0)
		gate_close(gate, "the app holds records from before it rejoined");
	if (gate->generation == NO_GENERATION ||
	    roster_count_in(&gate->roster, gate->generation) == 0)
		return HOLD_REJOIN;
	if (gate->outputs > 0 || gate->tasks || now - gate->stirred_at < gate->config->rewind_quiet)
		return HOLD_QUIET;
	/* Java 0.10 keeps what it has prefetched. New records would give it more for the next
	 * round. */
	if (!inputs_all_fetched(&gate->inputs, gate->generation) &&
	    now - gate->synced_at < gate->session_timeout)
		return HOLD_FETCH;
	gate->doomed = gate->in_transaction;
	gate->io->wake(gate->self);
	if (gate_is_busy(gate))
		return HOLD_ABORT;
	return gate->has_id ? HOLD_NONE : HOLD_ID;
}

static enum hold reason_to_hold(struct gate *gate, const struct input *input, msec now)
{
	if (gate->drain_deadline != NEVER)
		return HOLD_DRAIN;
	if (!input_is_anchored(input))
		return HOLD_OFFSET;
	return gate->open ? HOLD_NONE : reason_to_stay_closed(gate, now);
}

void gate_change_salt(struct gate *gate, msec now)
{
	gate->salt = XXH3_64bits_withSeed(&now, sizeof(now), gate->salt ^ gate->closings);
}

static void open_up(struct gate *gate, msec now)
{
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
	const struct input *input = inputs_find(&gate->inputs, topic, partition);

	if (closings != gate->closings)
		return false;
	if (gate->fallback && gate->drain_deadline != NEVER)
		return false;
	if (gate->holder)
		return !input || !input->owner || input_is_anchored(input);
	/* Nothing is aborted here, and the instance that has the member decides on its commits. */
	if (gate->fenced && gate->heard_at <= gate->fenced_at)
		return true;
	/* Not knowing a member's partitions is one more reason why it has to rejoin. */
	if (!input || !input->owner)
		return gate->open || roster_count_in(&gate->roster, NO_GENERATION) == 0;

	enum hold hold = reason_to_hold(gate, input, now);
	if (hold && !(gate->holds_reported & 1U << hold))
		gate->io->report(gate->self, LOG_INFO, "records are held", hold_texts[hold]);
	gate->holds_reported |= 1U << hold;
	if (!hold && !gate->open)
		open_up(gate, now);
	return !hold;
}

void gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end)
{
	struct input *input = inputs_find(&gate->inputs, topic, partition);

	gate->caught_up = false;
	if (input)
		input->delivered = end;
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
	       !gate->roster.members && gate->joining == 0;
}

/* The next process would abort outputs that a timer's commit has already covered. */
static msec outputs_end_at(const struct gate *gate)
{
	bool may_lag = gate->fallback == FALLBACK_TIMER || cadence_may_be_timer(&gate->cadence);

	return may_lag ? MIN(gate->stirred_at + gate->config->rewind_quiet, gate->drain_deadline)
	               : 0;
}

bool gate_awaits_app(const struct gate *gate, msec now)
{
	return gate->open || gate->in_transaction || (gate->fallback && now < outputs_end_at(gate));
}

static msec close_for_drain(struct gate *gate, msec now)
{
	if (gate->drain_deadline == NEVER || !gate->open || gate_is_busy(gate) || gate->tasks)
		return NEVER;
	if (now < outputs_end_at(gate))
		return outputs_end_at(gate);
	gate_close(gate, "the proxy is stopping");
	gate->abort_check.draining = true;
	return NEVER;
}

msec gate_step(struct gate *gate, msec now)
{
	msec members_due = expire_members(gate, now);

	fallback_step(gate, now);
	if (gate->holder)
		transaction_write_leftovers(gate, now);

	msec tasks_due = gate->holder ? holder_step(gate, now) : transaction_step(gate, now);
	msec drain_due = close_for_drain(gate, now);
	return MIN(members_due, MIN(tasks_due, drain_due));
}
