#include "proxy/core/retry/latest.h"

struct latest {
	uint64_t key;
	struct last_values credits, others;
	struct entry last;                  /* a copy, with its position for an offset */
	const struct contact *last_contact; /* only to compare */
	UT_hash_handle hh;
};

void last_values_add(struct last_values *values, const struct entry *entry)
{
	int64_t position = latest_position(entry);

	if (entry->content.low64 == values->content) {
		values->position = MAX(values->position, position);
	} else if (position >= values->position) {
		*values = (struct last_values){entry->content.low64, position, values->position};
	} else {
		values->other_position = MAX(values->other_position, position);
	}
}

bool last_values_follow(const struct last_values *values, const struct entry *credit)
{
	return credit->offset < (values->content == credit->content.low64 ? values->other_position
	                                                                  : values->position);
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

static void note(const struct run *run, const struct entry *entry)
{
	struct latest *latest = find(run->track, entry->key);

	if (!latest || (entry->flags & ENTRY_GONE))
		return;
	last_values_add(entry_is_credit(run, entry) ? &latest->credits : &latest->others, entry);
	if (latest_position(entry) >= latest->last.offset) {
		latest->last = *entry;
		latest->last.offset = latest_position(entry);
		latest->last_contact = run->contact;
	}
}

static void add_key(const struct run *run, const struct entry *entry)
{
	if (!entry->key || !(entry_is_credit(run, entry) || (entry->flags & ENTRY_REPEAT)) ||
	    find(run->track, entry->key))
		return;

	struct latest *latest = xcalloc(1, sizeof(*latest));
	latest->key = entry->key;
	memory_charge(POOL_TABLES, sizeof(*latest));
	HASH_ADD(hh, run->track->latest, key, sizeof(latest->key), latest);
}

void latest_note(const struct run *run, const struct entry *entry)
{
	if (run->track->latest_known && (entry->flags & ENTRY_REPEAT))
		add_key(run, entry);
	note(run, entry);
}

static void visit_track(const struct run *judging,
                        void (*visit)(const struct run *, const struct entry *))
{
	for (const struct run *run = judging->track->judged; run; run = run->track_next) {
		for (int32_t i = 0; i < run->count; i++)
			visit(run, &run->entries[i]);
	}
	for (int32_t i = 0; i < judging->decided; i++)
		visit(judging, &judging->entries[i]);
}

static const struct latest *look_up(const struct run *judging, uint64_t key)
{
	if (!judging->track->latest_known) {
		visit_track(judging, add_key);
		visit_track(judging, note);
		judging->track->latest_known = true;
	}
	return find(judging->track, key);
}

bool latest_is_older(const struct run *judging, const struct run *original,
                     const struct entry *entry)
{
	const struct latest *latest =
	    entry->key && judging->track->has_repeats ? look_up(judging, entry->key) : NULL;

	return latest && (latest->last.flags & ENTRY_REPEAT) &&
	       latest->last.offset > entry->offset && latest->last.timestamp <= entry->timestamp &&
	       latest->last.content.low64 != entry->content.low64 &&
	       (latest->last_contact != original->contact ||
	        original->contact == judging->ledger->before_restart);
}

enum news latest_news(const struct run *judging, const struct entry *credit)
{
	struct track *track = judging->track;

	if (!credit->key)
		return NEWS_NONE;
	if ((credit->flags & ENTRY_SUPERSEDED) || credit->offset < 0 ||
	    credit->offset < track->forgotten_offset)
		return NEWS_ACKNOWLEDGED;

	const struct latest *latest = look_up(judging, credit->key);
	if (last_values_follow(&latest->others, credit))
		return NEWS_ACKNOWLEDGED;
	return last_values_follow(&latest->credits, credit) ? NEWS_UNACKNOWLEDGED : NEWS_NONE;
}
