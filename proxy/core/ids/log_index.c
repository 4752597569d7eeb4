#include "proxy/core/ids/log_index.h"

#include <stdlib.h>

#define PREFETCH_AHEAD 4
/* Workers wait for the lock meanwhile. */
#define RECORDS_PER_LOCK 256
/* The place of a copy is looked for among this many later ones. */
#define LATER_COPIES_MAX 64

/* The kinds of entry that belong to one partition. */
enum kind {
	KIND_LAST_COPY,   /* by ID: its last record, with its batch's check as the value */
	KIND_COPY_BEFORE, /* by ID and offset: the record before that one, likewise */
	KIND_BATCH,       /* by check: the batch has repeats */
	KIND_REPEAT,      /* by check and offset: the record that it relies on */
	KIND_KEY_PASSED,  /* by key: its last record that consumers get without a new ID */
	KIND_KEY_RELIES,  /* by key: the earliest record that one of its repeats relies on */
	KIND_END,
	KIND_STABLE,
};

static XXH128_hash_t id_of(const struct indexed_partition *partition, enum kind kind,
                           uint64_t first, uint64_t second)
{
	uint64_t words[] = {htole64(first), htole64(second),
	                    htole64((uint64_t)kind << 32 | (uint32_t)partition->index)};
	XXH128_hash_t id = XXH3_128bits_withSeed(words, sizeof(words), partition->seed);

	return kind >= KIND_KEY_PASSED ? id_table_marker_id(id.low64) : id;
}

/* An entry stays true after it has expired. One that is not there has an `end` of 0. */
static struct id_entry find(const struct indexed_partition *partition, XXH128_hash_t id)
{
	struct id_entry entry = {.id = id};

	id_table_find(&partition->id_index->table, &entry);
	return entry;
}

static void put(struct id_index *id_index, struct id_entry entry, msec expiry, msec now)
{
	id_index->counts.evicted += !id_table_put(&id_index->table, &entry, expiry, now);
}

uint32_t batch_check(const struct batch *batch)
{
	uint32_t check = (uint32_t)XXH3_64bits_withSeed(
	    "", 0, (uint64_t)(uint32_t)batch->leader_epoch << 32 | batch->crc);

	return MAX(check, 1);
}

/* A reboot may leave IDs beyond the saved position, so that nothing would show their truncation. */
uint64_t log_index_seed(struct id_index *id_index, const struct topic_config *rules,
                        struct span topic, struct uuid topic_id, bool is_new, msec now)
{
	uint64_t hash = id_index_source_seed(id_index, &rules->id) + id_index->boot;

	hash = XXH3_64bits_withSeed(topic.data, topic.len, hash + (uint64_t)rules->id_window);
	hash = XXH3_64bits_withSeed(&topic_id, sizeof(topic_id), hash + (uint64_t)rules->id_filter);

	struct id_entry entry = {.id = id_table_marker_id(hash)};
	pthread_mutex_lock(&id_index->lock);
	msec expiry = id_table_find(&id_index->table, &entry);
	if (is_new || expiry == 0)
		entry.end = (int64_t)(random_seed() | 1);
	if (is_new || expiry < now + rules->id_window + MINUTE)
		put(id_index, entry, now + rules->id_window + 2 * MINUTE, now);
	pthread_mutex_unlock(&id_index->lock);
	return (uint64_t)entry.end;
}

/* --- Repeats --- */

/* One of the records with an ID. An `end` of 0 stands for none. */
struct copy {
	int64_t end;
	uint32_t batch;
	msec timestamp;
};

/* A transaction's record counts from its marker, since those in between were judged without it. */
static void note_passed(const struct indexed_partition *partition, const struct read_record *record,
                        int64_t end, msec now)
{
	if (!record->key)
		return;

	struct id_entry passed = find(partition, id_of(partition, KIND_KEY_PASSED, record->key, 0));
	passed.end = MAX(passed.end, MAX(end, record->marker));
	put(partition->id_index, passed, now + partition->rules->id_window, now);
}

/*
 * Retention takes a replay's first originals first, and consumers then get those repeats. The key
 * would end with an old value, unless they got its later repeats too.
 */
static int64_t earliest_relied_on(const struct indexed_partition *partition, uint64_t key,
                                  struct copy earlier, msec now)
{
	struct id_entry relies = {.id = id_of(partition, KIND_KEY_RELIES, key, 0)};

	if (!key || partition->rules->id.kind == ID_KEY)
		return earlier.end;
	if (id_table_find(&partition->id_index->table, &relies) > now && relies.end <= earlier.end)
		return relies.end;
	relies.end = earlier.end;
	put(partition->id_index, relies, earlier.timestamp + partition->rules->id_window, now);
	return relies.end;
}

/* A key that has had a tombstone since the earlier copy needs the later one, as in a replay. */
static bool may_hide(const struct indexed_partition *partition, uint64_t key, struct copy earlier,
                     struct copy later)
{
	return llabs(later.timestamp - earlier.timestamp) <= partition->rules->id_window &&
	       (!key ||
	        find(partition, id_of(partition, KIND_KEY_PASSED, key, 0)).end <= earlier.end);
}

/* `record` is one of the two. A repeat is judged again if a nearer copy commits before it. */
static void judge_copy(const struct indexed_partition *partition, const struct read_record *record,
                       struct copy earlier, struct copy later, msec now)
{
	struct id_entry repeat =
	    find(partition, id_of(partition, KIND_REPEAT, later.batch, (uint64_t)later.end));
	msec expiry = now + partition->rules->id_window;

	if (!may_hide(partition, record->key, earlier, later)) {
		if (!repeat.end)
			note_passed(partition, record, later.end, now);
		return;
	}
	repeat.end = earliest_relied_on(partition, record->key, earlier, now);
	put(partition->id_index, repeat, expiry, now);
	put(partition->id_index,
	    (struct id_entry){.id = id_of(partition, KIND_BATCH, later.batch, 0), .end = 1}, expiry,
	    now);
}

static XXH128_hash_t last_copy_id(const struct indexed_partition *partition, XXH128_hash_t id)
{
	return id_of(partition, KIND_LAST_COPY, id.low64, id.high64);
}

static XXH128_hash_t copy_before_id(const struct indexed_partition *partition, XXH128_hash_t id,
                                    struct copy later)
{
	return id_of(partition, KIND_COPY_BEFORE, id.low64, id.high64 ^ (uint64_t)later.end);
}

static struct copy find_copy(const struct indexed_partition *partition, XXH128_hash_t id)
{
	struct id_entry entry = {.id = id};
	msec expiry = id_table_find(&partition->id_index->table, &entry);

	return (struct copy){entry.end, entry.value, expiry - partition->rules->id_window};
}

static void put_copy(const struct indexed_partition *partition, XXH128_hash_t id, struct copy copy,
                     msec now)
{
	put(partition->id_index, (struct id_entry){id, copy.batch, copy.end},
	    copy.timestamp + partition->rules->id_window, now);
}

/*
 * The copies of an ID form a list, from the last one back. A transaction's records come at its
 * commit, and so can belong anywhere in it. A copy is linked in last, so that after a kill it is
 * judged again.
 */
static void add_copy(const struct indexed_partition *partition, const struct read_record *record,
                     msec now)
{
	msec window = partition->rules->id_window;
	XXH128_hash_t id = record->entry.id, link = last_copy_id(partition, id);
	struct copy earlier = find_copy(partition, link), later = {0};
	struct copy own = {record->entry.end, record->batch,
	                   howmany(record->timestamp + window, SECOND) * SECOND - window};

	for (int left = LATER_COPIES_MAX; earlier.end > own.end && left > 0; left--) {
		later = earlier;
		link = copy_before_id(partition, id, later);
		earlier = find_copy(partition, link);
	}
	if (earlier.end >= own.end)
		return;
	if (earlier.end) {
		judge_copy(partition, record, earlier, own, now);
		put_copy(partition, copy_before_id(partition, id, own), earlier, now);
	}
	if (later.end)
		judge_copy(partition, record, own, later, now);
	put_copy(partition, link, own, now);
}

/* --- IDs --- */

/* Returns whether no other record of the log has had the ID. */
static bool add_id(const struct indexed_partition *partition, const struct read_record *record,
                   msec now)
{
	struct id_entry known = {.id = record->entry.id};
	msec expiry = id_table_find(&partition->id_index->table, &known);

	put(partition->id_index, record->entry,
	    MAX(expiry, record->stored_at + partition->rules->id_window), now);
	return expiry == 0 || !known.end || known.end == record->entry.end;
}

/* If a record with a value has the same ID, that ID does not identify the tombstone. */
static bool lacks_id(const struct indexed_partition *partition, const struct read_record *record)
{
	return record->lacks_id ||
	       (record->is_tombstone && find(partition, tombstone_id(record->entry.id)).end);
}

static void add_record(const struct indexed_partition *partition, struct reservations *topic,
                       const struct read_record *record, msec now)
{
	struct reservation marked = {.key = record->key, .reservations = topic};

	if (!lacks_id(partition, record))
		marked.is_new = add_id(partition, record, now) || topic->id_is_key;
	key_markers_read(&marked, now);
	if (!partition->rules->id_filter)
		return;
	if (record->lacks_id || record->is_tombstone)
		note_passed(partition, record, record->entry.end, now);
	else
		add_copy(partition, record, now);
}

static void prefetch(const struct indexed_partition *partition, const struct read_record *record)
{
	id_table_prefetch(&partition->id_index->table, record->entry.id);
	if (partition->rules->id_filter)
		id_table_prefetch(&partition->id_index->table,
		                  last_copy_id(partition, record->entry.id));
}

void log_index_add(const struct indexed_partition *partition, const struct read_record *records,
                   size_t count, msec now)
{
	struct reservations topic = {.id_index = partition->id_index,
	                             .window = partition->rules->id_window,
	                             .topic = partition->seed,
	                             .id_is_key = partition->rules->id.kind == ID_KEY};

	for (size_t from = 0; from < count; from += RECORDS_PER_LOCK) {
		pthread_mutex_lock(&partition->id_index->lock);
		key_markers_begin(&topic);
		partition->id_index->counts.read += MIN(RECORDS_PER_LOCK, count - from);
		for (size_t i = from; i < MIN(from + RECORDS_PER_LOCK, count); i++) {
			if (i + PREFETCH_AHEAD < count)
				prefetch(partition, &records[i + PREFETCH_AHEAD]);
			add_record(partition, &topic, &records[i], now);
		}
		pthread_mutex_unlock(&partition->id_index->lock);
	}
}

/* --- Positions --- */

static XXH128_hash_t position_id(const struct indexed_partition *partition, enum kind kind)
{
	return id_of(partition, kind, 0, 0);
}

/* A kill between the two leaves an earlier `stable`, from which reading may always go on. */
void log_index_save(const struct indexed_partition *partition, const struct read_position *position,
                    msec now)
{
	struct id_index *id_index = partition->id_index;
	msec expiry = position->current_at - SECOND + partition->rules->id_window;

	pthread_mutex_lock(&id_index->lock);
	put(id_index,
	    (struct id_entry){position_id(partition, KIND_END), position->batch, position->end},
	    expiry, now);
	put(id_index, (struct id_entry){position_id(partition, KIND_STABLE), 0, position->stable},
	    expiry, now);
	pthread_mutex_unlock(&id_index->lock);
}

bool log_index_load(const struct indexed_partition *partition, struct read_position *position,
                    msec now)
{
	struct id_entry end = {.id = position_id(partition, KIND_END)};
	struct id_entry stable = {.id = position_id(partition, KIND_STABLE)};

	pthread_mutex_lock(&partition->id_index->lock);
	msec expiry = MIN(id_table_find(&partition->id_index->table, &end),
	                  id_table_find(&partition->id_index->table, &stable));
	pthread_mutex_unlock(&partition->id_index->lock);
	*position = (struct read_position){end.end, end.value, stable.end,
	                                   expiry - partition->rules->id_window};
	return expiry > now;
}

/* --- For the filter --- */

static int64_t find_end(const struct indexed_partition *partition, XXH128_hash_t id)
{
	pthread_mutex_lock(&partition->id_index->lock);
	int64_t end = find(partition, id).end;
	pthread_mutex_unlock(&partition->id_index->lock);
	return end;
}

bool log_index_has_repeats(const struct indexed_partition *partition, const struct batch *batch)
{
	return find_end(partition, id_of(partition, KIND_BATCH, batch_check(batch), 0));
}

bool log_index_is_repeat(const struct indexed_partition *partition, const struct batch *batch,
                         int64_t offset, int64_t log_start)
{
	int64_t original_end = find_end(
	    partition, id_of(partition, KIND_REPEAT, batch_check(batch), (uint64_t)offset + 1));

	return log_start >= 0 && original_end > log_start;
}
