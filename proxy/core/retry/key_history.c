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
		*values = (struct last_values){.content = entry->content.low64,
		                               .position = position,
		                               .other_position = values->position};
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
	struct key_history *summary;

	HASH_FIND(hh, partition->keys, &key, sizeof(key), summary);
	return summary;
}

void key_history_forget(struct history_partition *partition)
{
	history_table_resize(partition->histories, HASH_TOTAL_HEAP_SIZE(partition->keys), 0);
	HASH_DESTROY(partition->keys, free);
	partition->keys_known = false;
}

static void note(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	struct key_history *summary = find(set->partition, entry->key);

	if (!summary || (entry->flags & ENTRY_GONE))
		return;
	last_values_add(entry_is_unacked(set, entry) ? &summary->unacked : &summary->others, entry);
	if (key_history_position(entry) >= summary->last.offset) {
		summary->last = *entry;
		summary->last.offset = key_history_position(entry);
		summary->last_conn = set->conn;
		summary->last_refused_at = set->refused_at;
	}
}

static void add_key(const struct fingerprint_set *set, const struct fingerprint *entry)
{
	if (!entry->key || !(entry_is_unacked(set, entry) || (entry->flags & ENTRY_REPEAT)) ||
	    find(set->partition, entry->key))
		return;

	struct history_partition *partition = set->partition;
	struct key_history *summary = xcalloc(1, sizeof(*summary));
	size_t before = HASH_TOTAL_HEAP_SIZE(partition->keys);

	summary->key = entry->key;
	HASH_ADD(hh, partition->keys, key, sizeof(summary->key), summary);
	history_table_resize(partition->histories, before, HASH_TOTAL_HEAP_SIZE(partition->keys));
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
	const struct key_history *summary =
	    entry->key && judging->partition->has_repeats ? look_up(judging, entry->key) : NULL;

	return summary && (summary->last.flags & ENTRY_REPEAT) &&
	       summary->last.offset > entry->offset &&
	       summary->last.timestamp <= entry->timestamp &&
	       summary->last.content.low64 != entry->content.low64 &&
	       (summary->last_conn != original->conn ||
	        original->conn == judging->history->before_restart);
}

/*
 * Whether the key ends with another value that the client may never send again: it has sent that
 * value just ahead of this copy, or the value is itself a retry that had to be written.
 */
static bool last_stays(const struct key_history *summary, const struct fingerprint_set *judging,
                       const struct fingerprint *unacked)
{
	bool came_just_before =
	    summary->last_conn == judging->conn && summary->last_refused_at > judging->arrived;

	return (came_just_before || (summary->last.flags & ENTRY_REPEAT)) &&
	       summary->last.offset > unacked->offset &&
	       summary->last.content.low64 != unacked->content.low64;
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

	const struct key_history *summary = look_up(judging, unacked->key);
	if (last_values_follow(&summary->others, unacked) || last_stays(summary, judging, unacked))
		return NEWER_ACKNOWLEDGED;
	return last_values_follow(&summary->unacked, unacked) ? NEWER_UNACKNOWLEDGED : NEWER_NONE;
}
