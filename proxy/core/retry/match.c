/*
 * Tries the rules on each record of a set, from the safest to the boldest: `unacknowledged`
 * (unacked.c), `content`, and `timestamp` (lost_answer.c). A record that matches takes the place of
 * its original in the history, and is not written.
 */
#include "proxy/core/retry/match.h"

#include "proxy/core/retry/key_history.h"
#include "proxy/core/retry/lost_answer.h"
#include "proxy/core/retry/unacked.h"

#define CONTENT_TOPIC_AGE_MAX SECOND

static struct finding find_by_timestamp(struct fingerprint_set *set,
                                        const struct fingerprint *entry, msec now)
{
	struct same_content original;
	enum verdict verdict = lost_answer_judge(set, entry, now, &original);

	if (verdict == VERDICT_RETRY &&
	    key_history_is_older(set, original.set, &original.set->entries[original.index]))
		return NO_FINDING;
	return verdict == VERDICT_NEW
	           ? NO_FINDING
	           : found(verdict, MATCH_TIMESTAMP, original.set, original.index);
}

/* A partition that is not written to never learns that its topic has been made again. */
static bool is_of_other_topic(const struct fingerprint_set *set,
                              const struct fingerprint_set *other)
{
	struct uuid id = other->partition->topic_id;

	return !uuid_is_zero(id) && !uuid_equal(id, set->partition->topic_id);
}

static struct finding find_by_content(const struct fingerprint_set *set,
                                      const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	while (same_content_next(&equals)) {
		if (!is_of_other_topic(set, equals.set))
			return found(VERDICT_RETRY, MATCH_CONTENT, equals.set, equals.index);
	}
	return NO_FINDING;
}

static struct finding find(struct fingerprint_set *set, const struct fingerprint *entry, msec now)
{
	struct finding finding = unacked_find(set, entry, now);

	if (finding.verdict == VERDICT_NEW && set->rules.match == MATCH_CONTENT)
		finding = find_by_content(set, entry);
	if (finding.verdict == VERDICT_NEW && lost_answer_is_possible(set))
		finding = find_by_timestamp(set, entry, now);
	/* A record that only the leader may have cannot stand for one that all replicas must have.
	 */
	return finding.set && finding.set->leader_only && !set->leader_only ? NO_FINDING : finding;
}

/*
 * Returns where the journal has an entry. A set is journalled only once it has settled, and until
 * then the journal has the entry in the set that it was moved from.
 */
static struct moved_from hand_over(struct fingerprint_set *from, int32_t index)
{
	if (from->settled)
		return (struct moved_from){from->serial, index};
	from->entries[index].flags &= (uint8_t)~ENTRY_MOVED;
	return from->moved_from ? from->moved_from[index] : (struct moved_from){0};
}

static void take_place(struct fingerprint_set *set, int32_t index, const struct finding *finding)
{
	struct fingerprint *entry = &set->entries[index];
	const struct fingerprint *original = &finding->set->entries[finding->index];

	entry->flags |= ENTRY_MOVED;
	if (!set->rules.observe) {
		entry->flags |= original->flags & (ENTRY_SUPERSEDED | ENTRY_REPEAT);
		if (!entry_is_unacked(finding->set, original))
			entry->flags |= ENTRY_SPENT;
		if (entry->timestamp == original->timestamp && set->answer != ANSWER_SUCCESS)
			entry->flags |= original->flags & ENTRY_DATED;
		if (entry->timestamp != original->timestamp && (original->flags & ENTRY_DATED) &&
		    finding->rule == MATCH_UNACKNOWLEDGED)
			set->history->replaced_timestamp =
			    MAX(set->history->replaced_timestamp, original->timestamp);
	}
	if (!set->moved_from)
		set->moved_from = xcalloc((size_t)set->count, sizeof(*set->moved_from));
	set->moved_from[index] = hand_over(finding->set, finding->index);
	fingerprints_drop_entry(finding->set, finding->index);
}

static void absorb(struct fingerprint_set *set, int32_t index, const struct finding *finding,
                   struct absorbed *counts)
{
	struct fingerprint *entry = &set->entries[index];
	int64_t offset = finding->set->entries[finding->index].offset;

	lost_answer_note_retry(set, finding->set, &finding->set->entries[finding->index]);
	set->newest_original = MAX(set->newest_original, finding->set->arrived);
	if (counts->count++ == 0)
		counts->first_offset = offset;
	if (!set->rules.observe) {
		set->absorbed++;
		entry->flags |= ENTRY_ABSORBED;
		entry->offset = finding->set->partition == set->partition ? offset : OFFSET_UNKNOWN;
	}
	if (finding->verdict == VERDICT_RETRY)
		take_place(set, index, finding);
	else if (!set->rules.observe)
		fingerprints_drop_entry(set, index);
}

static bool needs_lookups(const struct fingerprint_set *set)
{
	return set->decided > 0 || unacked_is_possible(set) || set->rules.match == MATCH_CONTENT ||
	       set->oldest_timestamp <= fingerprints_repeat_limit(set);
}

/*
 * A topic can be deleted and made again with no error to show it, so the cluster is asked before a
 * retry is absorbed. Under `content` repeats are too common for that, and a recent answer will do
 * once the connection has had one.
 */
static bool is_still_stored(struct fingerprint_set *set, const struct finding *finding)
{
	if (finding->verdict == VERDICT_NEW || set->topic_is_current)
		return true;
	if (finding->rule == MATCH_CONTENT)
		return set->history->topic_is_current(
		    set->history, &set->partition->tp,
		    MAX(set->arrived - CONTENT_TOPIC_AGE_MAX, set->conn->opened));
	set->topic_is_current =
	    set->history->topic_is_current(set->history, &set->partition->tp, set->arrived);
	return set->topic_is_current;
}

/*
 * Other partitions see a set only once it is judged in full. Under `content` their records can
 * match its entries, so it must not stop halfway with entries that it has taken over.
 */
static bool must_wait_whole(struct fingerprint_set *set, msec now)
{
	for (int32_t i = set->decided; set->rules.match == MATCH_CONTENT && i < set->count; i++) {
		struct finding finding = find(set, &set->entries[i], now);

		if (finding.verdict == VERDICT_WAIT || !is_still_stored(set, &finding))
			return true;
	}
	return false;
}

/* Whether a record that is to be written may be in the log already, from another connection. */
static bool may_be_repeat(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	if (unacked_has_equal(set, entry))
		return true;
	if (!(entry->flags & ENTRY_DATED) || entry->timestamp > fingerprints_repeat_limit(set))
		return false;
	/* The history keeps no entry for a record that its ID has absorbed. */
	if (set->has_ids)
		return true;
	while (same_content_next(&equals)) {
		if (equals.set->entries[equals.index].timestamp == entry->timestamp)
			return true;
	}
	return equals.seen == CANDIDATES_MAX ||
	       entry->timestamp <= set->partition->forgotten_timestamp;
}

static void note_if_repeat(const struct fingerprint_set *set, struct fingerprint *entry)
{
	if (!entry->key || !may_be_repeat(set, entry))
		return;
	entry->flags |= ENTRY_REPEAT;
	set->partition->has_repeats = true;
}

static bool look_up(struct fingerprint_set *set, msec now, struct absorbed absorbed[MATCH_LEVELS])
{
	history_index(set->history, now);
	set->partition->judging = set;
	if (must_wait_whole(set, now))
		return false;
	for (; set->decided < set->count; set->decided++) {
		struct fingerprint *entry = &set->entries[set->decided];
		struct finding finding = find(set, entry, now);

		if (finding.verdict == VERDICT_WAIT || !is_still_stored(set, &finding))
			return false;
		if (finding.verdict != VERDICT_NEW)
			absorb(set, set->decided, &finding, &absorbed[finding.rule]);
		else
			note_if_repeat(set, entry);
		key_history_note(set, entry);
		set->partition->last_spent =
		    entry->flags & ENTRY_ABSORBED ? entry->offset : OFFSET_UNKNOWN;
	}
	return true;
}

bool history_judge(struct fingerprint_set *set, msec now, struct absorbed absorbed[MATCH_LEVELS])
{
	if (set->judged)
		return true;
	if (!needs_lookups(set))
		key_history_forget(set->partition);
	else if (!look_up(set, now, absorbed))
		return false;
	if (set->partition->unacked_count == 0)
		set->partition->last_spent = OFFSET_UNKNOWN;
	lost_answer_note_set(set);
	fingerprints_publish(set);
	return true;
}
