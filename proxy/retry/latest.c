#include "proxy/retry/latest.h"

/* Of some records: the last, and the last with another content. */
struct recent {
	uint64_t content;
	int64_t position, other_position;
};

struct latest {
	uint64_t key;
	struct recent credits, others;
	UT_hash_handle hh;
};

static void recent_add(struct recent *recent, const struct entry *entry)
{
	int64_t position = latest_position(entry);

	if (entry->content.low64 == recent->content) {
		recent->position = MAX(recent->position, position);
	} else if (position >= recent->position) {
		*recent = (struct recent){entry->content.low64, position, recent->position};
	} else {
		recent->other_position = MAX(recent->other_position, position);
	}
}

static bool recent_follows(const struct recent *recent, const struct entry *credit)
{
	return credit->offset < (recent->content == credit->content.low64 ? recent->other_position
	                                                                  : recent->position);
}

static struct latest *find(const struct track *track, uint64_t key)
{
	struct latest *latest;

	HASH_FIND(hh, track->latest, &key, sizeof(key), latest);
	return latest;
}

void latest_forget(struct track *track)
{
	memory_refund(POOL_TABLES, HASH_COUNT(track->latest) * sizeof(struct latest));
	HASH_DESTROY(track->latest, free);
	track->latest_known = false;
}

void latest_note(const struct run *run, const struct entry *entry)
{
	struct latest *latest = find(run->track, entry->key);

	if (latest && !(entry->flags & ENTRY_GONE))
		recent_add(entry_is_credit(run, entry) ? &latest->credits : &latest->others, entry);
}

static void add_key(const struct run *run, const struct entry *entry)
{
	if (!entry->key || !entry_is_credit(run, entry) || find(run->track, entry->key))
		return;

	struct latest *latest = xcalloc(1, sizeof(*latest));
	latest->key = entry->key;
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

enum news latest_news(const struct run *judging, const struct entry *credit)
{
	struct track *track = judging->track;

	if (!credit->key)
		return NEWS_NONE;
	if ((credit->flags & ENTRY_SUPERSEDED) || credit->offset < 0 ||
	    credit->offset < track->forgotten_offset)
		return NEWS_ACKNOWLEDGED;
	if (!track->latest_known) {
		visit_track(judging, add_key);
		visit_track(judging, latest_note);
		track->latest_known = true;
	}

	const struct latest *latest = find(track, credit->key);
	if (recent_follows(&latest->others, credit))
		return NEWS_ACKNOWLEDGED;
	return recent_follows(&latest->credits, credit) ? NEWS_UNACKNOWLEDGED : NEWS_NONE;
}
