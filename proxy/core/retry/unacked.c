/*
 * Apps repeat records on purpose, so equal content alone proves nothing. This rule is safe by
 * counting: each record in the log backs at most one success. If a record that takes the place of
 * an unacknowledged one was no retry, then the real retry finds no place left, and is written.
 */
#include "proxy/core/retry/unacked.h"

#include "proxy/core/retry/key_check.h"

/* How far a close can lag behind the last request on its connection. */
#define CLOSE_LAG ((msec)100)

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

/*
 * Returns the next unacknowledged record with the entry's content, oldest first. `after` is NULL at
 * the start.
 */
static const struct index_node *next_unacked(const struct fingerprint_set *set,
                                             const struct fingerprint *entry,
                                             const struct index_node *after)
{
	const struct index_node *node =
	    after ? after->next
	          : fingerprint_index_chain(&set->history->unacked,
	                                    unacked_hash(set->partition, entry));

	while (node && (node->set->partition != set->partition ||
	                !has_same_content(unacked_in(node), entry)))
		node = node->next;
	return node;
}

/*
 * The key has a later value, which is unacknowledged too. A client that retries sends that value
 * again as well. So this copy counts as a retry only if the record before or after it also matches
 * an unacknowledged record, in the same order.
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
	/*
	 * The copy is written after the key's other values, so a further retry must match the copy.
	 */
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
	return NO_FINDING;
}

static bool is_unanswered_closed(const struct fingerprint_set *set)
{
	return set->answer == ANSWER_NEVER && set->conn->ended;
}

/* A client that gives up a connection opens another, so a close can hide only once it has. */
static bool may_be_closed(const struct history_conn *conn)
{
	return conn->close_may_hide && conn->history->last_connect - conn->opened >= SILENCE;
}

/* Whether the set's connection may be about to close with this request unanswered. */
static bool close_may_follow(const struct fingerprint_set *set, msec now)
{
	const struct history_conn *conn = set->conn;

	return set->answer == ANSWER_OPEN && now - set->arrived < SILENCE &&
	       (may_be_closed(conn) || (set->is_late && now - conn->last_request < CLOSE_LAG));
}

/*
 * Finds the retry of an original that has arrived late. No success can leave on the original's
 * closed connection, so dropping the original breaks no promise.
 */
static struct finding find_overtaker(const struct fingerprint_set *set,
                                     const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	while (same_content_next(&equals)) {
		if (equals.set->partition == set->partition && equals.set->conn->id > set->conn->id)
			return found(is_unanswered_closed(set) ? VERDICT_OVERTAKEN : VERDICT_WAIT,
			             MATCH_UNACKNOWLEDGED, equals.set, equals.index);
	}
	return NO_FINDING;
}

/* Whether an equal record will count as unacknowledged if its connection turns out to be closed. */
static bool unacked_may_follow(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct same_content equals = same_content_of(set, entry);

	while (same_content_next(&equals)) {
		const struct fingerprint_set *other = equals.set;

		if (other->partition == set->partition && other->answer == ANSWER_OPEN &&
		    may_be_closed(other->conn) && other->conn->id < set->conn->id)
			return true;
	}
	return false;
}

/* A producer that the proxy holds back for long has hidden closes all the time, and no retries. */
static bool some_may_be_closed(const struct history *history)
{
	return history->hidden_closes > 0 &&
	       history->last_connect - history->hidden_opened >= SILENCE;
}

bool unacked_is_possible(const struct fingerprint_set *set)
{
	return set->partition->unacked_count > 0 || is_unanswered_closed(set) || set->is_late ||
	       some_may_be_closed(set->history);
}

struct finding unacked_find(const struct fingerprint_set *set, const struct fingerprint *entry,
                            msec now)
{
	struct finding finding = NO_FINDING;

	if (set->partition->unacked_count > 0)
		finding = find_unacked(set, entry, now);
	if (finding.verdict == VERDICT_NEW && some_may_be_closed(set->history) &&
	    unacked_may_follow(set, entry))
		finding.verdict = VERDICT_WAIT;
	if (finding.verdict == VERDICT_NEW &&
	    (is_unanswered_closed(set) || close_may_follow(set, now)))
		finding = find_overtaker(set, entry);
	return finding;
}

bool unacked_has_equal(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	return set->partition->unacked_count > 0 && next_unacked(set, entry, NULL);
}
