#include "proxy/core/retry/key_check.h"

#include <utlist.h>

#define EACH_RUN(each, track)                                                                      \
	for (struct run *each = (track)->judged; each; each = each->track_next) /* NOLINT */
#define EACH_ENTRY(each, run)                                                                      \
	for (struct entry *each = (run)->entries; each < (run)->entries + (run)->count;            \
	     each++) /* NOLINT */

struct checked_key {
	uint64_t key;
	struct last_values others; /* what other writers have given it */
	UT_hash_handle hh;
};

static struct checked_key *find_key(const struct key_check *check, uint64_t key)
{
	struct checked_key *found;

	HASH_FIND(hh, check->keys, &key, sizeof(key), found);
	return found;
}

static void add_key(struct key_check *check, uint64_t key)
{
	if (find_key(check, key))
		return;

	struct checked_key *checked = xcalloc(1, sizeof(*checked));
	checked->key = key;
	memory_charge(POOL_TABLES, sizeof(*checked));
	HASH_ADD(hh, check->keys, key, sizeof(checked->key), checked);
}

static void note_value(struct key_check *check, const struct entry *entry)
{
	struct checked_key *checked = entry->key ? find_key(check, entry->key) : NULL;

	if (checked)
		last_values_add(&checked->others, entry);
}

/* --- Known offsets --- */

static bool is_in_log_from(const struct entry *entry, int64_t position)
{
	return !(entry->flags & ENTRY_GONE) && entry->offset >= position &&
	       entry->offset != OFFSET_PENDING;
}

static void add_known(struct key_check *check, int64_t offset)
{
	if (check->known_count > check->next_known &&
	    check->known[check->known_count - 1].to == offset) {
		check->known[check->known_count - 1].to++;
		return;
	}
	if (check->known_count == check->known_capacity) {
		size_t more = MAX(check->known_capacity, 8);

		check->known_capacity += more;
		check->known =
		    must(reallocarray(check->known, check->known_capacity, sizeof(*check->known)));
		memory_charge(POOL_TABLES, more * sizeof(*check->known));
	}
	check->known[check->known_count++] = (struct offset_range){offset, offset + 1};
}

static int by_start(const void *a, const void *b)
{
	int64_t first = ((const struct offset_range *)a)->from,
	        second = ((const struct offset_range *)b)->from;

	return (first > second) - (first < second);
}

static void sort_known(struct key_check *check)
{
	if (check->known)
		qsort(check->known + check->next_known, check->known_count - check->next_known,
		      sizeof(*check->known), by_start);
}

void key_check_pass(struct key_check *check, int64_t offset)
{
	check->position = MAX(check->position, offset);
	for (; check->next_known < check->known_count &&
	       check->known[check->next_known].from <= check->position;
	     check->next_known++)
		check->position = MAX(check->position, check->known[check->next_known].to);
}

int64_t key_check_next(struct key_check *check)
{
	key_check_pass(check, check->position);
	return MIN(check->position, check->end);
}

void key_check_record(struct key_check *check, const struct record *record)
{
	key_check_pass(check, record->offset);
	if (record->offset < check->position)
		return;
	check->position++;
	if (!record->key.data)
		return;

	struct entry entry = entry_of(record, check->seed ^ check->salt);
	entry.offset = record->offset;
	note_value(check, &entry);
}

/* A link's outputs have their own salt, so their keys cannot be compared with another client's. */
static void consult_track(struct key_check *check, const struct track *track)
{
	EACH_RUN(run, track)
	{
		EACH_ENTRY(entry, run)
		{
			if (!is_in_log_from(entry, check->position) ||
			    (entry->key && run->salt != check->salt))
				continue;
			add_known(check, entry->offset);
			note_value(check, entry);
		}
	}
}

void key_check_consult(struct key_check *check, const struct shelf *shelf)
{
	for (const struct ledger *ledger = shelf->ledgers; ledger; ledger = ledger->next) {
		const struct track *track = ledger_track(ledger, &check->tp);

		if (track && !(shelf == check->shelf && track->open_check == check->serial))
			consult_track(check, track);
	}
	sort_known(check);
}

/* --- The beginning --- */

static bool needs_check(const struct run *run, const struct entry *entry)
{
	return entry->key && entry_is_credit(run, entry) && !(entry->flags & ENTRY_SUPERSEDED);
}

/* The lowest offset that may hold a new value for one of its credits, and is not checked yet. */
static int64_t first_unchecked(const struct run *run)
{
	int64_t first = INT64_MAX;

	for (int32_t i = 0; run->answer == ANSWER_NEVER && i < run->count; i++) {
		if (needs_check(run, &run->entries[i]) && is_in_log_from(&run->entries[i], 0))
			first = MIN(first, run->entries[i].offset + 1);
	}
	return MAX(first, run->checked_until);
}

static void add_run(struct key_check *check, struct run *run)
{
	int64_t first = first_unchecked(run);

	if (first >= check->position && first != INT64_MAX && run->salt == check->salt)
		run->open_check = check->serial;
	EACH_ENTRY(entry, run)
	{
		if (is_in_log_from(entry, check->position))
			add_known(check, entry->offset);
		if (run->open_check == check->serial && needs_check(run, entry))
			add_key(check, entry->key);
	}
}

/* A record of this client that is stored during the check would look like another writer's. */
static bool is_writing(const struct track *track)
{
	EACH_RUN(run, track)
	{
		if (!run->settled)
			return true;
	}
	return false;
}

static void begin(const struct run *original)
{
	struct track *track = original->track;
	struct shelf *shelf = original->ledger->shelf;
	struct key_check *check = xcalloc(1, sizeof(*check));

	*check = (struct key_check){.serial = ++shelf->checks,
	                            .shelf = shelf,
	                            .seed = track->seed,
	                            .salt = original->salt,
	                            .position = first_unchecked(original),
	                            .end = OFFSET_UNKNOWN,
	                            .tp = track->tp};
	memory_charge(POOL_TABLES, sizeof(*check));
	EACH_RUN(run, track)
	add_run(check, run);
	sort_known(check);
	track->open_check = check->serial;
	DL_APPEND2(shelf->checked, track, check_prev, check_next);
	shelf->check_keys(original->ledger, check);
}

bool key_check_is_done(const struct run *copy, const struct run *original)
{
	if (!copy->ledger->shelf->check_keys || original->last_check > copy->checks_before)
		return true;
	if (!copy->track->open_check && !is_writing(copy->track))
		begin(original);
	return false;
}

/* --- The end --- */

/* Credits below the result have an unknown record after them. */
static int64_t last_unknown(struct key_check *check)
{
	int64_t last = OFFSET_UNKNOWN;

	if (check->end < 0)
		return INT64_MAX;
	while (key_check_next(check) < check->end) {
		bool has_more = check->next_known < check->known_count;

		check->position =
		    has_more ? MIN(check->known[check->next_known].from, check->end) : check->end;
		last = check->position - 1;
	}
	return last;
}

/* A credit at or past the end has been cut from the log. */
static void apply(const struct key_check *check, struct run *run, int64_t unknown)
{
	EACH_ENTRY(entry, run)
	{
		const struct checked_key *checked =
		    needs_check(run, entry) ? find_key(check, entry->key) : NULL;

		if (checked && (entry->offset < unknown || entry->offset >= check->end ||
		                last_values_follow(&checked->others, entry)))
			entry->flags |= ENTRY_SUPERSEDED;
	}
	run->last_check = check->serial;
	run->checked_until = check->end;
}

void key_check_finish(struct key_check *check)
{
	struct shelf *shelf = check->shelf;
	int64_t unknown = last_unknown(check);
	struct track *track;

	LL_SEARCH_SCALAR2(shelf->checked, track, open_check, check->serial, check_next);
	if (track) {
		EACH_RUN(run, track)
		{
			if (run->open_check == check->serial)
				apply(check, run, unknown);
		}
		track->open_check = 0;
		DL_DELETE2(shelf->checked, track, check_prev, check_next);
	}
	key_check_free(check);
}

void key_check_free(struct key_check *check)
{
	memory_refund(POOL_TABLES, sizeof(*check) + check->known_capacity * sizeof(*check->known) +
	                               HASH_COUNT(check->keys) * sizeof(*check->keys));
	HASH_DESTROY(check->keys, free);
	free(check->known);
	free(check);
}
