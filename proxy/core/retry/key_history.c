#include "proxy/core/retry/key_history.h"

struct key_history {
	uint64_t key;
	struct last_values unacked, others;
	struct fingerprint last;              /* a copy, with its position for an offset */
	const struct history_conn *last_conn; /* only to compare */
	msec last_refused_at;
	UT_hash_handle hh;
};

void last_values_add(struct last_values *values, const struct fingerprint *entry)
{
	int64_t position = key_history_position(entry);

	if (entry->content.low64 == values->content) {
		values->position = MAX(values->position, position);
	} else if (position >= values->position) {
		*values = (struct last_values){entry->content.low64, position, values->position};
	} else {
		values->other_position = MAX(values->other_position, position);
	}
}

bool last_values_follow(const struct last_values *values, const struct fingerprint *unacked)
{
	return unacked->offset < (values->content == unacked->content.low64 ? values->other_position
	                                                                    : values->position);
}

static struct key_history *find(const struct history_partition *partition, uint64_t key)
{
	struct key_history *latest;

	HASH_FIND(hh, partition->latest, &key, sizeof(key), latest);
	return latest;
}

void key_history_forget(struct history_partition *partition)
{
	memory_refund(POOL_TABLES, HASH_COUNT(partition->latest) * sizeof(struct key_history));
	HASH_DESTROY(partition->latest, free);
	partition->keys_known = false;
}

static void note(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct key_history *latest = find(set->partition, entry->key);

	if (!latest || (entry->flags & ENTRY_GONE))
		return;
	last_values_add(entry_is_unacked(set, entry) ? &latest->unacked : &latest->others, entry);
	if (key_history_position(entry) >= latest->last.offset) {
		latest->last = *entry;
		latest->last.offset = key_history_position(entry);
		latest->last_conn = set->conn;
		latest->last_refused_at = set->refused_at;
	}
}

static void add_key(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	if (!entry->key || !(entry_is_unacked(set, entry) || (entry->flags & ENTRY_REPEAT)) ||
	    find(set->partition, entry->key))
		return;

	struct key_history *latest = xcalloc(1, sizeof(*latest));
	latest->key = entry->key;
	memory_charge(POOL_TABLES, sizeof(*latest));
	HASH_ADD(hh, set->partition->latest, key, sizeof(latest->key), latest);
}

void key_history_note(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	if (set->partition->keys_known && (entry->flags & ENTRY_REPEAT))
		add_key(set, entry);
	note(set, entry);
}

static void visit_partition(const struct fingerprint_set *judging,
                            void (*visit)(const struct fingerprint_set *,
                                          const struct fingerprint *))
{
	for (const struct fingerprint_set *set = judging->partition->judged; set;
	     set = set->partition_next) {
		for (int32_t i = 0; i < set->count; i++)
			visit(set, &set->entries[i]);
	}
	for (int32_t i = 0; i < judging->decided; i++)
		visit(judging, &judging->entries[i]);
}

static const struct key_history *look_up(const struct fingerprint_set *judging, uint64_t key)
{
	if (!judging->partition->keys_known) {
		visit_partition(judging, add_key);
		visit_partition(judging, note);
		judging->partition->keys_known = true;
	}
	return find(judging->partition, key);
}

bool key_history_is_older(const struct fingerprint_set *judging,
                          const struct fingerprint_set *original, const struct fingerprint *entry)
{
	const struct key_history *latest =
	    entry->key && judging->partition->has_repeats ? look_up(judging, entry->key) : NULL;

	return latest && (latest->last.flags & ENTRY_REPEAT) &&
	       latest->last.offset > entry->offset && latest->last.timestamp <= entry->timestamp &&
	       latest->last.content.low64 != entry->content.low64 &&
	       (latest->last_conn != original->conn ||
	        original->conn == judging->history->before_restart);
}

/*
 * Whether the key ends with another value that the client may never send again: it has sent that
 * value just ahead of this copy, or the value is itself a retry that had to be written.
 */
static bool last_stays(const struct key_history *latest, const struct fingerprint_set *judging,
                       const struct fingerprint *unacked)
{
	bool came_just_before =
	    latest->last_conn == judging->conn && latest->last_refused_at > judging->arrived;

	return (came_just_before || (latest->last.flags & ENTRY_REPEAT)) &&
	       latest->last.offset > unacked->offset &&
	       latest->last.content.low64 != unacked->content.low64;
}

enum newer_value key_history_newer(const struct fingerprint_set *judging,
                                   const struct fingerprint *unacked)
{
	struct history_partition *partition = judging->partition;

	if (!unacked->key)
		return NEWER_NONE;
	if ((unacked->flags & ENTRY_SUPERSEDED) || unacked->offset < 0 ||
	    unacked->offset < partition->forgotten_offset)
		return NEWER_ACKNOWLEDGED;

	const struct key_history *latest = look_up(judging, unacked->key);
	if (last_values_follow(&latest->others, unacked) || last_stays(latest, judging, unacked))
		return NEWER_ACKNOWLEDGED;
	return last_values_follow(&latest->unacked, unacked) ? NEWER_UNACKNOWLEDGED : NEWER_NONE;
}
