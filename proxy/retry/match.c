/*
 * Apps repeat records on purpose, so equal content alone proves nothing.
 *
 * The `unacknowledged` rules are safe by counting: each record in the log backs at most one
 * success. If a record that spends a credit was no retry, the real retry finds none and is written.
 *
 * The `timestamp` rule lets a record back a second success, in the belief that the first was lost
 * on its way. Each of its guards rules out one way in which an app makes equal records.
 */
#include "proxy/retry/match.h"

#include "proxy/retry/latest.h"

#define SILENCE SECOND
/* How many equal entries are looked at before a record counts as new. */
#define CANDIDATES_MAX 64

enum verdict {
	VERDICT_NEW,
	VERDICT_WAIT,
	VERDICT_RETRY,     /* it takes the place of the entry that was found */
	VERDICT_OVERTAKEN, /* the entry that was found is its retry, and stays */
};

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

static bool same_content(const struct entry *a, const struct entry *b)
{
	return a->content.low64 == b->content.low64 && a->content.high64 == b->content.high64;
}

/* On one connection, a client can retry only what it has been refused. */
static bool may_be_retry_of(const struct run *copy, const struct run *original)
{
	return copy->contact != original->contact || original->refused_at <= copy->arrived;
}

static struct finding find_credit(const struct run *run, const struct entry *entry)
{
	const struct slot *slot =
	    index_chain(&run->ledger->credits, credit_hash(run->track, entry));

	for (int seen = 0; slot && seen < CANDIDATES_MAX; slot = slot->next) {
		int32_t index = (int32_t)(slot - slot->run->credit_slots);
		const struct entry *credit = &slot->run->entries[index];

		if (slot->run->track != run->track || !same_content(credit, entry))
			continue;
		seen++;
		if (!may_be_retry_of(run, slot->run))
			continue;
		if (credit->offset == OFFSET_PENDING ||
		    (credit->timestamp == entry->timestamp && (credit->flags & ENTRY_DATED)) ||
		    !latest_supersedes(run, credit))
			return found(VERDICT_RETRY, MATCH_UNACKNOWLEDGED, slot->run, index);
	}
	return nothing;
}

/* Walks the remembered entries that have the content of `entry`, newest first. */
struct twins {
	const struct entry *entry;
	const struct slot *first, *at;
	struct run *run;
	int32_t index;
};

static struct twins twins_of(const struct run *run, const struct entry *entry)
{
	return (struct twins){entry, index_chain(&run->ledger->contents, entry->content.low64)};
}

static bool next_twin(struct twins *twins)
{
	while (twins->at != twins->first) {
		twins->at = (twins->at ? twins->at : twins->first)->prev;

		struct run *run = twins->at->run;
		int32_t index = (int32_t)(twins->at - run->content_slots);
		if (same_content(&run->entries[index], twins->entry)) {
			twins->run = run;
			twins->index = index;
			return true;
		}
	}
	return false;
}

static bool is_orphan(const struct run *run)
{
	return run->answer == ANSWER_NEVER && run->contact->ended;
}

/* No success can leave for an orphan, so dropping it in favour of its retry breaks no promise. */
static struct finding find_overtaker(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	for (int seen = 0; seen < CANDIDATES_MAX && next_twin(&twins); seen++) {
		if (twins.run->track == run->track && twins.run->contact->id > run->contact->id)
			return found(VERDICT_OVERTAKEN, MATCH_UNACKNOWLEDGED, twins.run,
			             twins.index);
	}
	return nothing;
}

/* Whether the client seems to have left the original's connection for that of the copy. */
static bool was_given_up(const struct contact *old, const struct run *copy)
{
	if (copy->contact->id <= old->id)
		return false;
	/* What was on its way over a connection that broke can arrive after the next one has
	 * opened. */
	if (old->broken)
		return true;
	return old->last_request <= copy->contact->opened &&
	       (old->ended || copy->arrived - old->last_request >= SILENCE);
}

static struct finding find_by_timestamp(const struct run *run, const struct entry *entry, msec now)
{
	struct twins twins = twins_of(run, entry);

	if (!next_twin(&twins))
		return nothing;

	struct run *other = twins.run;
	int32_t index = twins.index;
	const struct entry *twin = &other->entries[index];
	bool repeated = next_twin(&twins);
	if (repeated || other->track != run->track || other->contact == run->contact ||
	    !(twin->flags & ENTRY_DATED) || twin->timestamp != entry->timestamp)
		return nothing;
	if (was_given_up(other->contact, run))
		return found(VERDICT_RETRY, MATCH_TIMESTAMP, other, index);

	/* If the client has closed the older connection, the news is right behind its last request.
	 */
	const struct contact *older =
	    other->contact->id < run->contact->id ? other->contact : run->contact;
	return !older->ended && now - run->arrived < SILENCE ? (struct finding){VERDICT_WAIT}
	                                                     : nothing;
}

static struct finding find_by_content(const struct run *run, const struct entry *entry)
{
	struct twins twins = twins_of(run, entry);

	return next_twin(&twins) ? found(VERDICT_RETRY, MATCH_CONTENT, twins.run, twins.index)
	                         : nothing;
}

static bool timestamps_in_doubt(const struct run *run)
{
	const struct track *track = run->track;
	int64_t elsewhere = track->newest_contact == run->contact->id ? track->runner_up_timestamp
	                                                              : track->newest_timestamp;

	return run->rules.match >= MATCH_TIMESTAMP &&
	       run->oldest_timestamp <= MIN(elsewhere, run->ledger->doubted_timestamp);
}

static struct finding find(const struct run *run, const struct entry *entry, msec now)
{
	struct finding finding = nothing;

	if (run->track->credits > 0)
		finding = find_credit(run, entry);
	if (finding.verdict == VERDICT_NEW && is_orphan(run))
		finding = find_overtaker(run, entry);
	if (finding.verdict == VERDICT_NEW && run->rules.match == MATCH_CONTENT)
		finding = find_by_content(run, entry);
	if (finding.verdict == VERDICT_NEW && timestamps_in_doubt(run))
		finding = find_by_timestamp(run, entry, now);
	return finding;
}

static void take_place(struct run *run, int32_t index, const struct finding *finding)
{
	struct entry *entry = &run->entries[index];
	const struct entry *original = &finding->run->entries[finding->index];

	entry->flags |= ENTRY_MOVED;
	if (!run->rules.observe) {
		entry->flags |= original->flags & ENTRY_SUPERSEDED;
		if (!entry_is_credit(finding->run, original))
			entry->flags |= ENTRY_SPENT;
		if (entry->timestamp == original->timestamp && run->answer != ANSWER_SUCCESS)
			entry->flags |= original->flags & ENTRY_DATED;
	}
	if (!run->sources)
		run->sources = xcalloc((size_t)run->count, sizeof(*run->sources));
	run->sources[index] = (struct source){finding->run->serial, finding->index};
	run_drop_entry(finding->run, finding->index);
}

static void absorb(struct run *run, int32_t index, const struct finding *finding,
                   struct absorbed *tally)
{
	struct entry *entry = &run->entries[index];
	int64_t offset = finding->run->entries[finding->index].offset;

	if (tally->count++ == 0)
		tally->first_offset = offset;
	if (!run->rules.observe) {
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
	return run->decided > 0 || run->track->credits > 0 || is_orphan(run) ||
	       run->rules.match == MATCH_CONTENT || timestamps_in_doubt(run);
}

bool ledger_judge(struct run *run, msec now, struct absorbed absorbed[MATCH_LEVELS])
{
	if (run->judged)
		return true;
	if (needs_lookups(run)) {
		ledger_index(run->ledger, now);
		for (; run->decided < run->count; run->decided++) {
			const struct entry *entry = &run->entries[run->decided];
			struct finding finding = find(run, entry, now);

			if (finding.verdict == VERDICT_WAIT)
				return false;
			if (finding.verdict != VERDICT_NEW)
				absorb(run, run->decided, &finding, &absorbed[finding.rule]);
			latest_note(run, entry);
		}
	}
	if (run->track->credits == 0)
		latest_forget(run->track);
	run_publish(run);
	return true;
}
