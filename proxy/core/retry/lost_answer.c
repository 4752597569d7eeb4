/*
 * This rule lets one stored record back a second success, so it needs a reason to believe that the
 * first never arrived. A reset, an unanswered request, an answer that TCP never confirmed and the
 * proxy's own death are reasons.
 *
 * An orderly close is none, and neither is silence: short-lived producers end that way all day, and
 * many share an address and a client.id. But a balancer that ends TCP makes every failure look so.
 * There the copy must also come as a retry does: soon, ahead of new records, and as a proper suffix
 * of what the old connection carried.
 *
 * Whatever the reason, a copy that is known to come from another producer is no retry.
 */
#include "proxy/core/retry/lost_answer.h"

/* A close can be seen this much later than a request that followed it on another connection. */
#define CLOSE_RACE ((msec)10)
/* Longer than any client's default pause between attempts to connect. */
#define RECONNECT_MAX (15 * SECOND)
/* Clients that retry their open requests out of order have at most this many. */
#define REQUESTS_IN_FLIGHT 5
/* A client notices a close within the first time, and waits at least the second before it retries.
 */
#define CLOSE_NOTICED ((msec)250)
#define RETRY_BACKOFF_MIN ((msec)50)
/* Back pressure can hide the end of a retry that is longer than this. */
#define SUFFIX_SEARCH_MAX 4096

bool lost_answer_is_possible(const struct run *run)
{
	return run->rules.match >= MATCH_TIMESTAMP && !run->contact->is_rerun &&
	       run->oldest_timestamp <= run_doubted_timestamp(run);
}

/* --- The old connection --- */

static bool had_ended(const struct contact *old, const struct run *copy)
{
	return old->ended && old->ended_at <= copy->arrived + CLOSE_RACE;
}

static bool was_busy(const struct contact *old, const struct run *copy)
{
	return !had_ended(old, copy) && !contact_was_silent(old, copy->arrived);
}

/*
 * A twin from another process comes while the first is still at work, whatever that does next. Only
 * an answer that left after the copy came can still turn out to have been lost.
 */
static bool came_meanwhile(const struct run *copy, const struct run *original)
{
	return was_busy(original->contact, copy) && original->retired_at < copy->arrived;
}

static bool has_failed(struct contact *old, msec now)
{
	if (!old->ended)
		return contact_tcp_ack(old, now) == TCP_ACK_OVERDUE;
	return old->close != CLOSE_ORDERLY && !contact_is_pooled(old, now);
}

/* Whether it will soon show that the client has left the original's connection, if it has. */
static bool may_fail_soon(const struct run *original, const struct run *copy, msec now)
{
	struct contact *old = original->contact;

	if (old->ended)
		return false;
	if (original->answer == ANSWER_OPEN)
		return !was_busy(old, copy) || now - copy->arrived < SILENCE;
	if (!came_meanwhile(copy, original) &&
	    now - MAX(original->retired_at, copy->arrived) < SILENCE &&
	    contact_tcp_ack(old, now) == TCP_ACK_AWAITED)
		return true;
	return now - copy->arrived <= CLOSE_RACE;
}

/* --- The new connection --- */

static bool is_reconnect(const struct run *copy, const struct run *original)
{
	const struct contact *old = original->contact;
	msec opened = copy->contact->opened;

	if (old->last_request > opened)
		return false;
	return had_ended(old, copy) ? opened - old->ended_at <= RECONNECT_MAX
	                            : copy->arrived - old->last_answer >= SILENCE;
}

/* The newest timestamp that a record can have if it was first sent on the old connection. */
static int64_t last_timestamp_for(const struct contact *old, const struct run *copy)
{
	msec ended = old->ended ? MIN(old->ended_at, copy->contact->opened) : copy->contact->opened;
	msec made = MIN(ended + CLOSE_NOTICED, copy->carried->began - RETRY_BACKOFF_MIN);

	return MAX(ended, made) + copy->contact->wall_offset;
}

/*
 * A record that the proxy has never seen can be a retry too, which has overtaken the copy. It is
 * then younger than the copy, and older than the end of the old connection. */
static bool began_with_new_records(const struct run *copy, const struct entry *entry,
                                   const struct contact *old)
{
	const struct carried *carried = copy->carried;

	if (carried->new_runs >= REQUESTS_IN_FLIGHT || carried->oldest_new <= entry->timestamp)
		return true;
	if (carried->repeats_end_of)
		return false;
	return copy->oldest_new_before <= entry->timestamp ||
	       (carried->oldest_new != INT64_MAX &&
	        carried->oldest_new >= last_timestamp_for(old, copy)) ||
	       (!copy->contact->has_retried && copy->arrived - copy->contact->first_answer >= SILENCE);
}

static bool is_last_of(const struct entry *entry, const struct carried *carried)
{
	return same_content(entry, &carried->last) && entry->timestamp == carried->last.timestamp;
}

/* Looks through the copy, and through what its connection has queued behind it. */
static bool reaches_end_of(const struct run *copy, const struct carried *old)
{
	int searched = 0;

	for (const struct run *run = copy; run; run = run->follower) {
		for (int32_t i = 0; run->contact == copy->contact && i < run->count; i++) {
			if (++searched > SUFFIX_SEARCH_MAX || is_last_of(&run->entries[i], old))
				return true;
		}
	}
	return false;
}

/* A client that had several requests open sends them all again without waiting for an answer. */
static enum verdict judge_suffix(struct run *copy, const struct run *original, msec now)
{
	if (copy->carried->repeats_end_of == original->contact->id ||
	    reaches_end_of(copy, original->carried)) {
		copy->carried->repeats_end_of = original->contact->id;
		return VERDICT_RETRY;
	}
	if (now - copy->arrived < SILENCE)
		return VERDICT_WAIT;
	copy->contact->is_rerun = true;
	return VERDICT_NEW;
}

/* --- Verdicts --- */

static enum verdict judge_copy(struct run *copy, const struct entry *entry,
                               const struct run *original, msec now)
{
	struct contact *old = original->contact;

	if (contact_is_other_producer(copy->contact, old))
		return VERDICT_NEW;
	if (may_fail_soon(original, copy, now))
		return VERDICT_WAIT;
	if (original->answer == ANSWER_OPEN)
		return VERDICT_NEW;
	if (has_failed(old, now))
		return came_meanwhile(copy, original) ? VERDICT_NEW : VERDICT_RETRY;
	if (was_busy(old, copy) || contact_is_pooled(old, now) || !is_reconnect(copy, original) ||
	    began_with_new_records(copy, entry, old))
		return VERDICT_NEW;
	return judge_suffix(copy, original, now);
}

/* The run may be a late original, whose connection then closes right behind it. */
static enum verdict judge_older(const struct run *run, msec now)
{
	return !run->contact->ended && !contact_is_pooled(run->contact, now) &&
	               now - run->arrived < SILENCE
	           ? VERDICT_WAIT
	           : VERDICT_NEW;
}

static bool has_same_time(const struct twins *twin, const struct run *run)
{
	const struct entry *entry = &twin->run->entries[twin->index];

	return twin->run->track == run->track && twin->run->contact != run->contact &&
	       (entry->flags & ENTRY_DATED) && entry->timestamp == twin->entry->timestamp;
}

/* Whether the twin is among the first records of a connection that is not known to have failed. */
static bool marks_rerun(const struct twins *twin, const struct run *copy, msec now)
{
	const struct run *original = twin->run;

	if (original->contact->id > copy->contact->id)
		return false;
	if (original->contact == copy->ledger->before_restart)
		return original->entries[twin->index].flags & ENTRY_FIRST;
	return original->is_first && original->answer == ANSWER_SUCCESS &&
	       !may_fail_soon(original, copy, now) && !has_failed(original->contact, now);
}

enum verdict lost_answer_judge(struct run *run, const struct entry *entry, msec now,
                               struct twins *original)
{
	struct twins twins = twins_of(run, entry);
	bool is_copy = false;

	while (next_twin(&twins) && !run->contact->is_rerun) {
		*original = twins;
		is_copy = has_same_time(&twins, run);
		run->contact->is_rerun = is_copy && marks_rerun(&twins, run, now);
	}
	/* Content that the client repeats says nothing, neither of a retry nor of a new record. */
	run->has_copies |= is_copy || twins.seen > 1;
	if (twins.seen > 1 || run->contact->is_rerun)
		return VERDICT_NEW;
	if (!is_copy) {
		if (entry->flags & ENTRY_DATED)
			run->carried->oldest_new = MIN(run->carried->oldest_new, entry->timestamp);
		return VERDICT_NEW;
	}
	if (run->contact->id <= original->run->contact->id)
		return judge_older(run, now);
	return judge_copy(run, entry, original->run, now);
}

void lost_answer_note_retry(struct run *run, const struct run *original, const struct entry *entry)
{
	run->has_copies |= original->contact != run->contact || original->has_copies;
	contact_note_retry(original->contact);
	if (original->contact == run->contact)
		return;
	run->contact->has_retried = true;
	if (original->carried && original->track == run->track &&
	    is_last_of(entry, original->carried))
		run->carried->repeats_end_of = original->contact->id;
}

void lost_answer_note_run(struct run *run)
{
	if (run->has_copies)
		return;
	run->carried->new_runs++;
	run->carried->oldest_new = MIN(run->carried->oldest_new, run->oldest_timestamp);
}
