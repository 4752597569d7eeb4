/*
 * This rule lets one stored record back a second success, so it needs a reason to believe that the
 * first never arrived. A reset, an unanswered request, an answer that TCP never confirmed and the
 * proxy's own death are reasons.
 *
 * An orderly close is none, and neither is silence: short-lived producers end that way all day, and
 * many share an address and a client.id. But a balancer that ends TCP makes every failure look so.
 * There the copy must also come as a retry does: soon, ahead of new records, and as a proper suffix
 * of what the old connection sent.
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
/* A client notices a close within this time. */
#define CLOSE_NOTICED ((msec)250)
/* A client waits at least this long before it retries. */
#define RETRY_BACKOFF_MIN ((msec)50)
/* Back pressure can hide the end of a retry that is longer than this. */
#define SUFFIX_SEARCH_MAX 4096

bool lost_answer_is_possible(const struct fingerprint_set *set)
{
	return set->rules.match >= MATCH_TIMESTAMP && !set->conn->is_rerun &&
	       set->oldest_timestamp <= fingerprints_repeat_limit(set);
}

/* --- The old connection --- */

static bool had_ended(const struct history_conn *old, const struct fingerprint_set *copy)
{
	return old->ended && old->ended_at <= copy->arrived + CLOSE_RACE;
}

static bool was_busy(const struct history_conn *old, const struct fingerprint_set *copy)
{
	return !had_ended(old, copy) && !history_conn_was_silent(old, copy->arrived);
}

/*
 * A copy that comes while the old connection is still at work is from another process, whatever
 * that connection does next. Only an answer that left after the copy came can still turn out to
 * have been lost.
 */
static bool came_meanwhile(const struct fingerprint_set *copy,
                           const struct fingerprint_set *original)
{
	return was_busy(original->conn, copy) && original->retired_at < copy->arrived;
}

/* An original that is answered only after the pause has a client that may still be waiting. */
static bool came_in_pause(const struct fingerprint_set *copy,
                          const struct fingerprint_set *original)
{
	const struct answer_pause *pause = &original->conn->pause;

	return original->retired && original->retired_at <= pause->began &&
	       copy->arrived - pause->began >= SILENCE && copy->arrived <= pause->ended;
}

static bool has_failed(const struct fingerprint_set *original, const struct fingerprint_set *copy,
                       msec now)
{
	struct history_conn *old = original->conn;

	if (!old->ended)
		return (old->pause.was_overdue && came_in_pause(copy, original)) ||
		       history_conn_tcp_ack(old, now) == TCP_ACK_OVERDUE;
	return old->close != CLOSE_ORDERLY && !history_conn_is_pooled(old, now);
}

/* Whether the copy should wait, since the original's connection may be about to fail. */
static bool may_fail_soon(const struct fingerprint_set *original,
                          const struct fingerprint_set *copy, msec now)
{
	struct history_conn *old = original->conn;

	if (old->ended)
		return false;
	if (original->answer == ANSWER_OPEN)
		return !was_busy(old, copy) || now - copy->arrived < SILENCE;
	if (!came_meanwhile(copy, original) &&
	    now - MAX(original->retired_at, copy->arrived) < SILENCE &&
	    history_conn_tcp_ack(old, now) == TCP_ACK_AWAITED)
		return true;
	return now - copy->arrived <= CLOSE_RACE;
}

/* --- The new connection --- */

static bool is_reconnect(const struct fingerprint_set *copy, const struct fingerprint_set *original)
{
	const struct history_conn *old = original->conn;
	msec opened = copy->conn->opened;

	if (old->last_request > opened)
		return false;
	return had_ended(old, copy)
	           ? opened - old->ended_at <= RECONNECT_MAX
	           : copy->arrived - old->last_answer >= SILENCE || came_in_pause(copy, original);
}

/* The newest timestamp that a record can have if it was first sent on the old connection. */
static int64_t last_timestamp_for(const struct history_conn *old,
                                  const struct fingerprint_set *copy)
{
	msec made = copy->conn_partition->began - RETRY_BACKOFF_MIN;

	if (old->ended && old->ended_at <= copy->conn->opened)
		made = MAX(old->ended_at, MIN(old->ended_at + CLOSE_NOTICED, made));
	return made + copy->conn->wall_offset;
}

/*
 * A record that the proxy has never seen can be a retry too, which has overtaken the copy. It is
 * then younger than the copy, and older than the end of the old connection. A write that has failed
 * unjudged may have been anything, such as the start of a job that runs again.
 */
static bool began_with_new_records(const struct fingerprint_set *copy,
                                   const struct fingerprint *entry, const struct history_conn *old)
{
	const struct conn_partition *sent = copy->conn_partition;

	if (sent->new_sets >= REQUESTS_IN_FLIGHT || sent->oldest_new <= entry->timestamp)
		return true;
	if (sent->repeats_end_of)
		return false;
	return copy->conn->has_unjudged || copy->oldest_new_before <= entry->timestamp ||
	       (sent->oldest_new != INT64_MAX &&
	        sent->oldest_new >= last_timestamp_for(old, copy)) ||
	       (!copy->conn->has_retried && copy->arrived - copy->conn->first_answer >= SILENCE);
}

static bool is_last_of(const struct fingerprint *entry, const struct conn_partition *sent)
{
	return has_same_content(entry, &sent->last) && entry->timestamp == sent->last.timestamp;
}

/* Looks through the copy, and through what its connection has queued behind it. */
static bool reaches_end_of(const struct fingerprint_set *copy, const struct conn_partition *old)
{
	int searched = 0;

	for (const struct fingerprint_set *set = copy; set; set = set->follower) {
		for (int32_t i = 0; set->conn == copy->conn && i < set->count; i++) {
			if (++searched > SUFFIX_SEARCH_MAX || is_last_of(&set->entries[i], old))
				return true;
		}
	}
	return false;
}

/* A client that had several requests open sends them all again without waiting for an answer. */
static enum verdict judge_suffix(struct fingerprint_set *copy,
                                 const struct fingerprint_set *original, msec now)
{
	if (copy->conn_partition->repeats_end_of == original->conn->id ||
	    reaches_end_of(copy, original->conn_partition)) {
		copy->conn_partition->repeats_end_of = original->conn->id;
		return VERDICT_RETRY;
	}
	if (now - copy->arrived < SILENCE)
		return VERDICT_WAIT;
	copy->conn->is_rerun = true;
	return VERDICT_NEW;
}

/* --- Verdicts --- */

static enum verdict judge_copy(struct fingerprint_set *copy, const struct fingerprint *entry,
                               struct fingerprint_set *original, msec now)
{
	struct history_conn *old = original->conn;

	if (history_conn_is_other_producer(copy->conn, old))
		return VERDICT_NEW;
	if (may_fail_soon(original, copy, now))
		return VERDICT_WAIT;
	if (original->answer == ANSWER_OPEN)
		return VERDICT_NEW;
	if (has_failed(original, copy, now))
		return came_meanwhile(copy, original) ? VERDICT_NEW : VERDICT_RETRY;
	/* The copy can fail and come again, when the old connection has closed. */
	copy->conn->is_rerun = was_busy(old, copy);
	original->has_twin |= !had_ended(old, copy) && !is_reconnect(copy, original);
	if (copy->conn->is_rerun || original->has_twin || history_conn_is_pooled(old, now) ||
	    !is_reconnect(copy, original) || began_with_new_records(copy, entry, old))
		return VERDICT_NEW;
	return judge_suffix(copy, original, now);
}

/* The fingerprint set may be a late original, whose connection then closes right behind it. */
static enum verdict judge_older(const struct fingerprint_set *set, msec now)
{
	return !set->conn->ended && !history_conn_is_pooled(set->conn, now) &&
	               now - set->arrived < SILENCE
	           ? VERDICT_WAIT
	           : VERDICT_NEW;
}

static bool has_same_time(const struct same_content *equal, const struct fingerprint_set *set)
{
	const struct fingerprint *entry = &equal->set->entries[equal->index];

	return equal->set->partition == set->partition && equal->set->conn != set->conn &&
	       (entry->flags & ENTRY_DATED) && entry->timestamp == equal->entry->timestamp;
}

/* Whether the equal record is among the first of a connection that is not known to have failed. */
static bool marks_rerun(const struct same_content *equal, const struct fingerprint_set *copy,
                        msec now)
{
	const struct fingerprint_set *original = equal->set;

	if (original->conn->id > copy->conn->id)
		return false;
	if (original->conn == copy->history->before_restart)
		return original->entries[equal->index].flags & ENTRY_FIRST;
	return original->is_first && original->answer == ANSWER_SUCCESS &&
	       !may_fail_soon(original, copy, now) && !has_failed(original, copy, now);
}

enum verdict lost_answer_judge(struct fingerprint_set *set, const struct fingerprint *entry,
                               msec now, struct same_content *original)
{
	struct same_content equals = same_content_of(set, entry);
	bool is_copy = false;

	while (same_content_next(&equals) && !set->conn->is_rerun) {
		*original = equals;
		is_copy = has_same_time(&equals, set);
		set->conn->is_rerun = is_copy && marks_rerun(&equals, set, now);
	}
	/*
	 * Content that the client repeats anyway, such as a heartbeat, shows neither a retry nor a
	 * new record.
	 */
	set->has_copies |= is_copy || equals.seen > 1;
	if (equals.seen > 1 || set->conn->is_rerun)
		return VERDICT_NEW;
	if (!is_copy) {
		if (entry->flags & ENTRY_DATED)
			set->conn_partition->oldest_new =
			    MIN(set->conn_partition->oldest_new, entry->timestamp);
		return VERDICT_NEW;
	}
	if (set->conn->id <= original->set->conn->id)
		return judge_older(set, now);
	return judge_copy(set, entry, original->set, now);
}

void lost_answer_note_retry(struct fingerprint_set *set, const struct fingerprint_set *original,
                            const struct fingerprint *entry)
{
	set->has_copies |= original->conn != set->conn || original->has_copies;
	history_conn_note_retry(original->conn);
	if (original->conn == set->conn)
		return;
	set->conn->has_retried = true;
	if (original->conn_partition && original->partition == set->partition &&
	    is_last_of(entry, original->conn_partition))
		set->conn_partition->repeats_end_of = original->conn->id;
}

void lost_answer_note_set(struct fingerprint_set *set)
{
	if (set->has_copies)
		return;
	set->conn_partition->new_sets++;
	set->conn_partition->oldest_new =
	    MIN(set->conn_partition->oldest_new, set->oldest_timestamp);
}
