#include "proxy/retry/latest.h"

/* Of a key's records that are no credits: the last, and the last with another content. */
struct latest {
	uint64_t key;
	uint64_t content;
	int64_t position, other_position;
	UT_hash_handle hh;
};

static struct latest *find(const struct track *track, uint64_t key)
{
	struct latest *latest;

	HASH_FIND(hh, track->latest, &key, sizeof(key), latest);
	return latest;
}

void latest_forget(struct track *track)
{
	struct latest *latest = track->latest, *next;

	HASH_CLEAR(hh, track->latest);
	for (; latest; latest = next) {
		next = latest->hh.next;
		memory_refund(POOL_TABLES, sizeof(*latest));
		free(latest);
	}
	track->latest_known = false;
}

void latest_note(const struct run *run, const struct entry *entry)
{
	if (!entry->key || (entry->flags & ENTRY_GONE) || entry_is_credit(run, entry))
		return;

	struct latest *latest = find(run->track, entry->key);
	int64_t position = latest_position(entry);
	if (!latest)
		return;
	if (entry->content.low64 == latest->content) {
		latest->position = MAX(latest->position, position);
	} else if (position >= latest->position) {
		latest->other_position = latest->position;
		latest->position = position;
		latest->content = entry->content.low64;
	} else {
		latest->other_position = MAX(latest->other_position, position);
	}
}

static void add_key(const struct run *run, const struct entry *entry)
{
	if (!entry->key || !entry_is_credit(run, entry) || find(run->track, entry->key))
		return;

	struct latest *latest = xcalloc(1, sizeof(*latest));
	*latest = (struct latest){.key = entry->key, .position = -1, .other_position = -1};
	memory_charge(POOL_TABLES, sizeof(*latest));
	HASH_ADD(hh, run->track->latest, key, sizeof(latest->key), latest);
}

static void visit_track(const struct run *judging,
                        void (*visit)(const struct run *, const struct entry *))
{
	for (const struct run *run = judging->ledger->runs; run; run = run->next) {
		for (int32_t i = 0; run->track == judging->track && i < run->count; i++)
			visit(run, &run->entries[i]);
	}
	for (int32_t i = 0; i < judging->decided; i++)
		visit(judging, &judging->entries[i]);
}

bool latest_supersedes(const struct run *judging, const struct entry *credit)
{
	struct track *track = judging->track;

	if (!credit->key)
		return false;
	if ((credit->flags & ENTRY_SUPERSEDED) || credit->offset < 0 ||
	    credit->offset < track->forgotten_offset)
		return true;
	if (!track->latest_known) {
		visit_track(judging, add_key);
		visit_track(judging, latest_note);
		track->latest_known = true;
	}

	const struct latest *latest = find(track, credit->key);
	return credit->offset < (latest->content == credit->content.low64 ? latest->other_position
	                                                                  : latest->position);
}
