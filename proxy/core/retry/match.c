/*
 * Apps repeat records on purpose, so equal content alone proves nothing.
 *
 * The `unacknowledged` rules are safe by counting: each record in the log backs at most one
 * success. If a record that spends an unacked record was no retry, the real retry finds none and is
 * written.
 *
 * The `timestamp` rule lets a record back a second success; lost_answer.c has its guards.
 */
#include "proxy/core/retry/match.h"

#include "proxy/core/retry/key_check.h"
#include "proxy/core/retry/lost_answer.h"

/* How far a close can lag behind the last request on its connection. */
#define CLOSE_LAG ((msec)100)

struct finding {
	enum verdict verdict;
	enum match_level rule;
	struct fingerprint_set *set;
	int32_t index;
};

static const struct finding nothing = {VERDICT_NEW};

static struct finding found(enum verdict verdict, enum match_level rule,
                            struct fingerprint_set *set, int32_t index)
{
	if (set->entries[index].offset == OFFSET_PENDING)
		verdict = VERDICT_WAIT;
	return (struct finding){verdict, rule, set, index};
}

/* On one connection, a client can retry only what it has been refused. */
static bool may_be_retry_of(const struct fingerprint_set *copy,
                            const struct fingerprint_set *original)
{
	return copy->conn != original->conn || original->refused_at <= copy->arrived;
}

static struct fingerprint *unacked_in(const struct index_node *node)
{
	return &node->set->entries[node - node->set->unacked_nodes];
}

/* The next unacked record with the entry's content, oldest first; `after` is NULL at the start. */
static const struct index_node *next_unacked(const struct fingerprint_set *set,
                                             const struct fingerprint *entry,
                                             const struct index_node *after)
{
	const struct index_node *node =
	    after ? after->next
	          : fingerprint_index_chain(&set->history->unacked_count,
	                                    unacked_hash(set->partition, entry));

	while (node && (node->set->partition != set->partition ||
	                !has_same_content(unacked_in(node), entry)))
		node = node->next;
	return node;
}

/*
 * The unacked record's key has another value after it, which is unacknowledged too. A client that
 * retries sends that as well, so the records around this one must match the unacked records around
 * that one.
 */
static enum verdict judge_series(const struct fingerprint_set *set,
                                 const struct fingerprint *unacked, msec now)
{
	const struct fingerprint *next = NULL;

	if (set->answer == ANSWER_NEVER ||
	    (set->partition->last_spent >= 0 && set->partition->last_spent < unacked->offset))
		return VERDICT_RETRY;
	if (set->decided + 1 < set->count)
		next = &set->entries[set->decided + 1];
	else if (set->follower)
		next = set->follower->entries;
	else
		return now - set->arrived < SILENCE ? VERDICT_WAIT : VERDICT_NEW;

	const struct index_node *node = next_unacked(set, next, NULL);
	return node && unacked_in(node)->offset > unacked->offset ? VERDICT_RETRY : VERDICT_NEW;
}

static enum verdict judge_key(const struct fingerprint_set *set, const struct index_node *node,
                              msec now)
{
	struct fingerprint *unacked = unacked_in(node);
	enum newer_value newer = key_history_newer(set, unacked);
	enum verdict verdict = VERDICT_NEW;

	if (newer != NEWER_ACKNOWLEDGED && unacked->key && !key_check_is_done(set, node->set))
		return VERDICT_WAIT;
	if (newer != NEWER_ACKNOWLEDGED)
		verdict = newer == NEWER_NONE ? VERDICT_RETRY : judge_series(set, unacked, now);
	/* The copy will stand after the key's other values, so a further one must find it there. */
	if (verdict == VERDICT_NEW)
		unacked->flags |= ENTRY_SUPERSEDED;
	return verdict;
}

/* An earlier retry has been written in place of this record, so a further one must match that. */
static bool was_written_again(const struct fingerprint_set *set, const struct fingerprint *entry,
                              const struct index_node *node)
{
	const struct index_node *later =
	    unacked_in(node)->flags & ENTRY_SUPERSEDED ? next_unacked(set, entry, node) : NULL;

	return later && unacked_in(later)->timestamp == entry->timestamp;
}

static enum verdict judge_unacked(const struct fingerprint_set *set,
                                  const struct fingerprint *entry, const struct index_node *node,
                                  msec now)
{
	struct fingerprint *unacked = unacked_in(node);
	bool same_time = unacked->timestamp == entry->timestamp && (unacked->flags & ENTRY_DATED);

	if (same_time && (key_history_is_older(set, node->set, unacked) ||
	                  was_written_again(set, entry, node))) {
		unacked->flags |= ENTRY_SUPERSEDED;
		return VERDICT_NEW;
	}
	/* The timestamp rule has matched it once already, and that answer failed too. */
	if (unacked->flags & ENTRY_SPENT)
		return same_time && set->rules.match >= MATCH_TIMESTAMP ? VERDICT_RETRY
		                                                        : VERDICT_NEW;
	if (unacked->offset == OFFSET_PENDING || same_time || set->rules.match == MATCH_CONTENT)
		return VERDICT_RETRY;
	return judge_key(set, node, now);
}

static struct finding find_unacked(const struct fingerprint_set *set,
                                   const struct fingerprint *entry, msec now)
{
	const struct index_node *node = NULL;

	for (int seen = 0; seen < CANDIDATES_MAX && (node = next_unacked(set, entry, node));
	     seen++) {
		enum verdict verdict = VERDICT_NEW;

		if (may_be_retry_of(set, node->set))
			verdict = judge_unacked(set, entry, node, now);
		if (verdict != VERDICT_NEW)
			return found(verdict,
			             unacked_in(node)->flags & ENTRY_SPENT ? MATCH_TIMESTAMP
			                                                   : MATCH_UNACKNOWLEDGED,
			             node->set, (int32_t)(node - node->set->unacked_nodes));
	}
	return nothing;
}

static bool is_unanswered_closed(const struct fingerprint_set *set)
{
	return set->answer == ANSWER_NEVER && set->conn->ended;
}

/* Whether the fingerprint set may be about to become an orphan. */
static bool close_may_follow(const struct fingerprint_set *set, msec now)
{
	const struct history_conn *conn = set->conn;

	return set->answer == ANSWER_OPEN && now - set->arrived < SILENCE &&
	       (conn->close_may_hide || (set->is_late && now - conn->last_request < CLOSE_LAG));
}

/* No success can leave for an orphan, so dropping it in favour of its retry breaks no promise. */
static struct finding find_overtaker(const struct fingerprint_set *set,
                                     const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	while (same_content_next(&equals)) {
		if (equals.set->partition == set->partition && equals.set->conn->id > set->conn->id)
			return found(is_unanswered_closed(set) ? VERDICT_OVERTAKEN : VERDICT_WAIT,
			             MATCH_UNACKNOWLEDGED, equals.set, equals.index);
	}
	return nothing;
}

/* Whether the record has a twin that becomes an unacked record if its connection turns out to be
 * closed. */
static bool unacked_may_follow(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	while (same_content_next(&equals)) {
		const struct fingerprint_set *other = equals.set;

		if (other->partition == set->partition && other->answer == ANSWER_OPEN &&
		    other->conn->close_may_hide && other->conn->id < set->conn->id)
			return true;
	}
	return false;
}

static struct finding find_by_timestamp(struct fingerprint_set *set,
                                        const struct fingerprint *entry, msec now)
{
	struct same_content original;
	enum verdict verdict = lost_answer_judge(set, entry, now, &original);

	if (verdict == VERDICT_RETRY &&
	    key_history_is_older(set, original.set, &original.set->entries[original.index]))
		return nothing;
	return verdict == VERDICT_NEW
	           ? nothing
	           : found(verdict, MATCH_TIMESTAMP, original.set, original.index);
}

static struct finding find_by_content(const struct fingerprint_set *set,
                                      const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	return same_content_next(&equals)
	           ? found(VERDICT_RETRY, MATCH_CONTENT, equals.set, equals.index)
	           : nothing;
}

static struct finding find(struct fingerprint_set *set, const struct fingerprint *entry, msec now)
{
	struct finding finding = nothing;

	if (set->partition->unacked_count > 0)
		finding = find_unacked(set, entry, now);
	if (finding.verdict == VERDICT_NEW && set->history->hidden_closes > 0 &&
	    unacked_may_follow(set, entry))
		finding.verdict = VERDICT_WAIT;
	if (finding.verdict == VERDICT_NEW &&
	    (is_unanswered_closed(set) || close_may_follow(set, now)))
		finding = find_overtaker(set, entry);
	if (finding.verdict == VERDICT_NEW && set->rules.match == MATCH_CONTENT)
		finding = find_by_content(set, entry);
	if (finding.verdict == VERDICT_NEW && lost_answer_is_possible(set))
		finding = find_by_timestamp(set, entry, now);
	return finding;
}

/* The journal has a fingerprint set only once it is settled. Until then, it knows an entry by where
 * it was. */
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
	return set->decided > 0 || set->partition->unacked_count > 0 || is_unanswered_closed(set) ||
	       set->is_late || set->history->hidden_closes > 0 ||
	       set->rules.match == MATCH_CONTENT ||
	       set->oldest_timestamp <= fingerprints_doubted_timestamp(set);
}

/*
 * Other partitions cannot see a fingerprint set until it is judged in full. Where their records can
 * match it, it must not stop halfway with entries that it has taken over.
 */
static bool must_wait_whole(struct fingerprint_set *set, msec now)
{
	for (int32_t i = set->decided; set->rules.match == MATCH_CONTENT && i < set->count; i++) {
		if (find(set, &set->entries[i], now).verdict == VERDICT_WAIT)
			return true;
	}
	return false;
}

/* Whether a record that is to be written may be in the log already, from another connection. */
static bool may_be_repeat(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	if (set->partition->unacked_count > 0 && next_unacked(set, entry, NULL))
		return true;
	if (!(entry->flags & ENTRY_DATED) || entry->timestamp > fingerprints_doubted_timestamp(set))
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

/* A topic can be deleted and made again with no error to show it. With `content` a repeat is no
 * rare event, and goes by what the writer knows. */
static bool is_still_stored(struct fingerprint_set *set, const struct finding *finding)
{
	if (finding->verdict == VERDICT_NEW || finding->rule == MATCH_CONTENT ||
	    set->topic_is_current)
		return true;
	set->topic_is_current =
	    set->history->topic_is_current(set->history, &set->partition->tp, set->arrived);
	return set->topic_is_current;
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
