#include "proxy/core/retry/key_check.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a declared name */
#define EACH_SET(each, partition)                                                                  \
	for (struct fingerprint_set *each = (partition)->judged; each; each = each->partition_next)
#define EACH_ENTRY(each, set)                                                                      \
	for (struct fingerprint *each = (set)->entries; each < (set)->entries + (set)->count;      \
	     each++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct checked_key {
	uint64_t key;
	struct last_values others; /* what other writers have given it */
	UT_hash_handle hh;
};

/* Leads from a check's serial to its partition, for as long as that lasts. */
struct open_key_check {
	uint64_t serial;
	struct history_partition *partition;
	UT_hash_handle hh;
};

#define CHECK_SIZE (heap_size(sizeof(struct key_check)) + heap_size(sizeof(struct open_key_check)))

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
	size_t before = HASH_TOTAL_HEAP_SIZE(check->keys);

	checked->key = key;
	HASH_ADD(hh, check->keys, key, sizeof(checked->key), checked);
	memory_charge(POOL_REQUESTS, HASH_TOTAL_HEAP_SIZE(check->keys) - before);
}

static void note_value(struct key_check *check, const struct fingerprint *entry)
{
	struct checked_key *checked = entry->key ? find_key(check, entry->key) : NULL;

	if (checked)
		last_values_add(&checked->others, entry);
}

/* --- Known offsets --- */

static bool is_in_log_from(const struct fingerprint *entry, int64_t position)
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
		memory_charge(POOL_REQUESTS, more * sizeof(*check->known));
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

	struct fingerprint entry;

	fingerprint_make(&entry, record, check->seed ^ check->salt);
	entry.offset = record->offset;
	note_value(check, &entry);
}

/* A link's outputs have their own salt, so their keys cannot be compared with another client's. */
static void consult_partition(struct key_check *check, const struct history_partition *partition)
{
	EACH_SET(set, partition) {
		EACH_ENTRY(entry, set) {
			if (!is_in_log_from(entry, check->position) ||
			    (entry->key && set->salt != check->salt))
				continue;
			add_known(check, entry->offset);
			note_value(check, entry);
		}
	}
}

void key_check_consult(struct key_check *check, const struct history_table *histories)
{
	for (const struct history *history = histories->first; history; history = history->next) {
		const struct history_partition *partition = history_partition(history, &check->tp);

		if (partition &&
		    !(histories == check->histories && partition->open_check == check->serial))
			consult_partition(check, partition);
	}
	sort_known(check);
}

/* --- The beginning --- */

static bool needs_check(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	return entry->key && entry_is_unacked(set, entry) && !(entry->flags & ENTRY_SUPERSEDED);
}

/* The lowest unchecked offset that may have a new value for one of the set's keys. */
static int64_t first_unchecked(const struct fingerprint_set *set)
{
	int64_t first = INT64_MAX;

	for (int32_t i = 0; set->answer == ANSWER_NEVER && i < set->count; i++) {
		if (needs_check(set, &set->entries[i]) && is_in_log_from(&set->entries[i], 0))
			first = MIN(first, set->entries[i].offset + 1);
	}
	return MAX(first, set->checked_until);
}

static void add_set(struct key_check *check, struct fingerprint_set *set)
{
	int64_t first = first_unchecked(set);

	if (set->judged && first >= check->position && first != INT64_MAX &&
	    set->salt == check->salt)
		set->open_check = check->serial;
	EACH_ENTRY(entry, set) {
		if (is_in_log_from(entry, check->position))
			add_known(check, entry->offset);
		if (set->open_check == check->serial && needs_check(set, entry))
			add_key(check, entry->key);
	}
}

/* A record of this client that is stored during the check would look like another writer's. */
static bool is_writing(const struct history_partition *partition)
{
	EACH_SET(set, partition) {
		if (!set->settled)
			return true;
	}
	return false;
}

static void attach(struct history_partition *partition, uint64_t serial)
{
	struct open_key_check *open = xcalloc(1, sizeof(*open));

	open->serial = partition->open_check = serial;
	open->partition = partition;
	HASH_ADD(hh, partition->histories->open_checks, serial, sizeof(open->serial), open);
}

static void begin(const struct fingerprint_set *original)
{
	struct history_partition *partition = original->partition;
	struct history_table *histories = original->history->histories;
	struct key_check *check = xcalloc(1, sizeof(*check));

	*check = (struct key_check){.serial = ++histories->checks,
	                            .histories = histories,
	                            .seed = partition->seed,
	                            .salt = original->salt,
	                            .position = first_unchecked(original),
	                            .end = OFFSET_UNKNOWN,
	                            .tp = partition->tp};
	memory_charge(POOL_REQUESTS, CHECK_SIZE);
	EACH_SET(set, partition)
		add_set(check, set);
	/* A set that waits halfway has already taken over entries of the others. */
	if (partition->judging)
		add_set(check, partition->judging);
	sort_known(check);
	attach(partition, check->serial);
	histories->check_keys(original->history, check);
}

bool key_check_is_done(const struct fingerprint_set *copy, const struct fingerprint_set *original)
{
	if (!copy->history->histories->check_keys || original->last_check > copy->checks_before)
		return true;
	if (!copy->partition->open_check && !is_writing(copy->partition))
		begin(original);
	return false;
}

/* --- The end --- */

/* Unacked records below the result have an unknown record after them. */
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

/* An unacked record at or past the end has been cut from the log. */
static void apply(const struct key_check *check, struct fingerprint_set *set, int64_t unknown)
{
	EACH_ENTRY(entry, set) {
		const struct checked_key *checked =
		    needs_check(set, entry) ? find_key(check, entry->key) : NULL;

		if (checked && (entry->offset < unknown || entry->offset >= check->end ||
		                last_values_follow(&checked->others, entry)))
			entry->flags |= ENTRY_SUPERSEDED;
	}
	set->last_check = check->serial;
	set->checked_until = check->end;
}

static struct open_key_check *find_open(const struct history_table *histories, uint64_t serial)
{
	struct open_key_check *open;

	HASH_FIND(hh, histories->open_checks, &serial, sizeof(serial), open);
	return open;
}

void key_check_detach(struct history_partition *partition)
{
	struct open_key_check *open =
	    partition->open_check ? find_open(partition->histories, partition->open_check) : NULL;

	if (!open)
		return;
	HASH_DEL(partition->histories->open_checks, open);
	free(open);
	partition->open_check = 0;
}

void key_check_finish(struct key_check *check)
{
	const struct open_key_check *open = find_open(check->histories, check->serial);
	int64_t unknown = last_unknown(check);

	if (open) {
		EACH_SET(set, open->partition) {
			if (set->open_check == check->serial)
				apply(check, set, unknown);
		}
		key_check_detach(open->partition);
	}
	key_check_free(check);
}

void key_check_free(struct key_check *check)
{
	memory_refund(POOL_REQUESTS, CHECK_SIZE + check->known_capacity * sizeof(*check->known) +
	                                 HASH_TOTAL_HEAP_SIZE(check->keys));
	HASH_DESTROY(check->keys, free);
	free(check->known);
	free(check);
}
