/*
 * Apps repeat records on purpose, so equal content alone proves nothing.
 *
 * The `unacknowledged` rules are safe by counting: each record in the log backs at most one
 * success. If a record that spends a credit was no retry, the real retry finds none and is written.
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
	struct run *run;
	int32_t index;
};

static const struct finding nothing = {VERDICT_NEW};

static struct finding found(enum verdict verdict, enum match_level rule, struct run *run,
                            int32_t index)
{
	if (run->entries[index].offset == OFFSET_PENDING)
		verdict = VERDICT_WAIT;
	return (struct finding){verdict, rule, run, index};
}

/* On one connection, a client can retry only what it has been refused. */
static bool may_be_retry_of(const struct run *copy, const struct run *original)
{
	return copy->contact != original->contact || original->refused_at <= copy->arrived;
}

static struct entry *credit_in(const struct slot *slot)
{
	return &slot->run->entries[slot - slot->run->credit_slots];
}

/* The next credit with the entry's content, oldest first; `after` is NULL at the start. */
static const struct slot *next_credit(const struct run *run, const struct entry *entry,
                                      const struct slot *after)
{
	const struct slot *slot =
	    after ? after->next
	          : index_chain(&run->ledger->credits, credit_hash(run->track, entry));

	while (slot && (slot->run->track != run->track || !same_content(credit_in(slot), entry)))
		slot = slot->next;
	return slot;
}

/*
 * The credit's key has another value after it, which is unacknowledged too. A client that retries
 * sends that as well, so the records around this one must match the credits around that one.
 */
static enum verdict judge_series(const struct run *run, const struct entry *credit, msec now)
{
	const struct entry *next = NULL;

	if (run->answer == ANSWER_NEVER ||
	    (run->track->last_spent >= 0 && run->track->last_spent < credit->offset))
		return VERDICT_RETRY;
	if (run->decided + 1 < run->count)
		next = &run->entries[run->decided + 1];
	else if (run->follower)
		next = run->follower->entries;
	else
		return now - run->arrived < SILENCE ? VERDICT_WAIT : VERDICT_NEW;

	const struct slot *slot = next_credit(run, next, NULL);
	return slot && credit_in(slot)->offset > credit->offset ? VERDICT_RETRY : VERDICT_NEW;
}

static enum verdict judge_key(const struct run *run, const struct slot *slot, msec now)
{
	struct entry *credit = credit_in(slot);
	enum news news = latest_news(run, credit);
	enum verdict verdict = VERDICT_NEW;

	if (news != NEWS_ACKNOWLEDGED && credit->key && !key_check_is_done(run, slot->run))
		return VERDICT_WAIT;
	if (news != NEWS_ACKNOWLEDGED)
		verdict = news == NEWS_NONE ? VERDICT_RETRY : judge_series(run, credit, now);
	/* The copy will stand after the key's other values, so a further one must find it there. */
	if (verdict == VERDICT_NEW)
		credit->flags |= ENTRY_SUPERSEDED;
	return verdict;
}

static enum verdict judge_credit(const struct run *run, const struct entry *entry,
                                 const struct slot *slot, msec now)
{
	const struct entry *credit = credit_in(slot);
	bool same_time = credit->timestamp == entry->timestamp && (credit->flags & ENTRY_DATED);

	if (same_time && latest_is_older(run, slot->run, credit))
		return VERDICT_NEW;
	/* The timestamp rule has matched it once already, and that answer failed too. */
	if (credit->flags & ENTRY_SPENT)
		return same_time && run->rules.match >= MATCH_TIMESTAMP ? VERDICT_RETRY
		                                                        : VERDICT_NEW;
	if (credit->offset == OFFSET_PENDING || same_time || run->rules.match == MATCH_CONTENT)
		return VERDICT_RETRY;
	return judge_key(run, slot, now);
}

static struct finding find_credit(const struct run *run, const struct entry *entry, msec now)
{
	const struct slot *slot = NULL;

	for (int seen = 0; seen < CANDIDATES_MAX && (slot = next_credit(run, entry, slot));
	     seen++) {
		enum verdict verdict = VERDICT_NEW;

		if (may_be_retry_of(run, slot->run))
			verdict = judge_credit(run, entry, slot, now);
		if (verdict != VERDICT_NEW)
			return found(verdict,
			             credit_in(slot)->flags & ENTRY_SPENT ? MATCH_TIMESTAMP
			                                                  : MATCH_UNACKNOWLEDGED,
			             slot->run, (int32_t)(slot - slot->run->credit_slots));
	}
	return nothing;
}

static bool is_orphan(const struct run *run)
{
	return run->answer == ANSWER_NEVER && run->contact->ended;
}

/* Whether the run may be about to become an orphan. */
static bool close_may_follow(const struct run *run, msec now)
{
	const struct contact *contact = run->contact;

	return run->answer == ANSWER_OPEN && now - run->arrived < SILENCE &&
	       (contact->close_may_hide ||
	        (run->belated && now - contact->last_request < CLOSE_LAG));
}

/* No success can leave for an orphan, so dropping it in favour of its retry breaks no promise. */
static struct finding find_overtaker(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	while (next_twin(&twins)) {
		if (twins.run->track == run->track && twins.run->contact->id > run->contact->id)
			return found(is_orphan(run) ? VERDICT_OVERTAKEN : VERDICT_WAIT,
			             MATCH_UNACKNOWLEDGED, twins.run, twins.index);
	}
	return nothing;
}

/* Whether the record has a twin that becomes a credit if its connection turns out to be closed. */
static bool credit_may_follow(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	while (next_twin(&twins)) {
		const struct run *other = twins.run;

		if (other->track == run->track && other->answer == ANSWER_OPEN &&
		    other->contact->close_may_hide && other->contact->id < run->contact->id)
			return true;
	}
	return false;
}

static struct finding find_by_timestamp(struct run *run, const struct entry *entry, msec now)
{
	struct twins original;
	enum verdict verdict = lost_answer_judge(run, entry, now, &original);

	if (verdict == VERDICT_RETRY &&
	    latest_is_older(run, original.run, &original.run->entries[original.index]))
		return nothing;
	return verdict == VERDICT_NEW
	           ? nothing
	           : found(verdict, MATCH_TIMESTAMP, original.run, original.index);
}

static struct finding find_by_content(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	return next_twin(&twins) ? found(VERDICT_RETRY, MATCH_CONTENT, twins.run, twins.index)
	                         : nothing;
}

static struct finding find(struct run *run, const struct entry *entry, msec now)
{
	struct finding finding = nothing;

	if (run->track->credits > 0)
		finding = find_credit(run, entry, now);
	if (finding.verdict == VERDICT_NEW && run->ledger->hidden_closes > 0 &&
	    credit_may_follow(run, entry))
		finding.verdict = VERDICT_WAIT;
	if (finding.verdict == VERDICT_NEW && (is_orphan(run) || close_may_follow(run, now)))
		finding = find_overtaker(run, entry);
	if (finding.verdict == VERDICT_NEW && run->rules.match == MATCH_CONTENT)
		finding = find_by_content(run, entry);
	if (finding.verdict == VERDICT_NEW && lost_answer_is_possible(run))
		finding = find_by_timestamp(run, entry, now);
	return finding;
}

/* The journal has a run only once it is settled. Until then, it knows an entry by where it was. */
static struct source hand_over(struct run *from, int32_t index)
{
	if (from->settled)
		return (struct source){from->serial, index};
	from->entries[index].flags &= (uint8_t)~ENTRY_MOVED;
	return from->sources ? from->sources[index] : (struct source){0};
}

static void take_place(struct run *run, int32_t index, const struct finding *finding)
{
	struct entry *entry = &run->entries[index];
	const struct entry *original = &finding->run->entries[finding->index];

	entry->flags |= ENTRY_MOVED;
	if (!run->rules.observe) {
		entry->flags |= original->flags & (ENTRY_SUPERSEDED | ENTRY_REPEAT);
		if (!entry_is_credit(finding->run, original))
			entry->flags |= ENTRY_SPENT;
		if (entry->timestamp == original->timestamp && run->answer != ANSWER_SUCCESS)
			entry->flags |= original->flags & ENTRY_DATED;
	}
	if (!run->sources)
		run->sources = xcalloc((size_t)run->count, sizeof(*run->sources));
	run->sources[index] = hand_over(finding->run, finding->index);
	run_drop_entry(finding->run, finding->index);
}

static void absorb(struct run *run, int32_t index, const struct finding *finding,
                   struct absorbed *tally)
{
	struct entry *entry = &run->entries[index];
	int64_t offset = finding->run->entries[finding->index].offset;

	lost_answer_note_retry(run, finding->run, &finding->run->entries[finding->index]);
	run->newest_original = MAX(run->newest_original, finding->run->arrived);
	if (tally->count++ == 0)
		tally->first_offset = offset;
	if (!run->rules.observe) {
		run->absorbed++;
		entry->flags |= ENTRY_ABSORBED;
		entry->offset = finding->run->track == run->track ? offset : OFFSET_UNKNOWN;
	}
	if (finding->verdict == VERDICT_RETRY)
		take_place(run, index, finding);
	else if (!run->rules.observe)
		run_drop_entry(run, index);
}

static bool needs_lookups(const struct run *run)
{
	return run->decided > 0 || run->track->credits > 0 || is_orphan(run) || run->belated ||
	       run->ledger->hidden_closes > 0 || run->rules.match == MATCH_CONTENT ||
	       run->oldest_timestamp <= run_doubted_timestamp(run);
}

/*
 * Other partitions cannot see a run until it is judged in full. Where their records can match it,
 * it must not stop halfway with entries that it has taken over.
 */
static bool must_wait_whole(struct run *run, msec now)
{
	for (int32_t i = run->decided; run->rules.match == MATCH_CONTENT && i < run->count; i++) {
		if (find(run, &run->entries[i], now).verdict == VERDICT_WAIT)
			return true;
	}
	return false;
}

/* Whether a record that is to be written may be in the log already, from another connection. */
static bool may_be_repeat(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	if (!(entry->flags & ENTRY_DATED) || entry->timestamp > run_doubted_timestamp(run))
		return false;
	/* The ledger keeps no entry for a record that its ID has absorbed. */
	if (run->has_ids)
		return true;
	while (next_twin(&twins)) {
		if (twins.run->entries[twins.index].timestamp == entry->timestamp)
			return true;
	}
	return twins.seen == CANDIDATES_MAX || entry->timestamp <= run->track->forgotten_timestamp;
}

static void note_if_repeat(const struct run *run, struct entry *entry)
{
	if (!entry->key || !may_be_repeat(run, entry))
		return;
	entry->flags |= ENTRY_REPEAT;
	run->track->has_repeats = true;
}

/* A topic can be deleted and made again with no error to show it. With `content` a repeat is no
 * rare event, and goes by what the writer knows. */
static bool is_still_stored(struct run *run, const struct finding *finding)
{
	if (finding->verdict == VERDICT_NEW || finding->rule == MATCH_CONTENT ||
	    run->topic_is_current)
		return true;
	run->topic_is_current =
	    run->ledger->topic_is_current(run->ledger, &run->track->tp, run->arrived);
	return run->topic_is_current;
}

static bool look_up(struct run *run, msec now, struct absorbed absorbed[MATCH_LEVELS])
{
	ledger_index(run->ledger, now);
	run->track->judging = run;
	if (must_wait_whole(run, now))
		return false;
	for (; run->decided < run->count; run->decided++) {
		struct entry *entry = &run->entries[run->decided];
		struct finding finding = find(run, entry, now);

		if (finding.verdict == VERDICT_WAIT || !is_still_stored(run, &finding))
			return false;
		if (finding.verdict != VERDICT_NEW)
			absorb(run, run->decided, &finding, &absorbed[finding.rule]);
		else
			note_if_repeat(run, entry);
		latest_note(run, entry);
		run->track->last_spent =
		    entry->flags & ENTRY_ABSORBED ? entry->offset : OFFSET_UNKNOWN;
	}
	return true;
}

bool ledger_judge(struct run *run, msec now, struct absorbed absorbed[MATCH_LEVELS])
{
	if (run->judged)
		return true;
	if (!needs_lookups(run))
		latest_forget(run->track);
	else if (!look_up(run, now, absorbed))
		return false;
	if (run->track->credits == 0)
		run->track->last_spent = OFFSET_UNKNOWN;
	lost_answer_note_run(run);
	run_publish(run);
	return true;
}
