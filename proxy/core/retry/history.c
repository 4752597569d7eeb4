#include "proxy/core/retry/history.h"

#include <assert.h>
#include <utlist.h>

#include "proxy/core/record/heap_size.h"
#include "proxy/core/retry/key_check.h"

#define RECONNECT_LASTS SECOND
#define INDEX_IDLE (10 * SECOND)
/* An entry is charged for its place in the indexes from the start, so that a lookup always fits. */
#define INDEXED_ENTRY_SIZE                                                                         \
	(sizeof(struct fingerprint) + sizeof(struct index_node) + 2 * sizeof(struct index_node *))

#define PARTITION_SIZE heap_size(sizeof(struct history_partition))

/* A set has up to three allocations: itself, and its nodes for each index. */
size_t fingerprints_size(int32_t count)
{
	return sizeof(struct fingerprint_set) + (size_t)count * INDEXED_ENTRY_SIZE +
	       3 * heap_size(0);
}

size_t fingerprints_request_size(const struct fingerprint_set *set)
{
	return fingerprints_size(set->count) + (set->partition->sets == 1 ? PARTITION_SIZE : 0) +
	       (set->conn_partition->sets == 1 ? CONN_PARTITION_SIZE : 0);
}

void history_table_resize(struct history_table *histories, size_t before, size_t after)
{
	histories->size = histories->size + after - before;
	if (after > before)
		memory_charge(POOL_TABLES, after - before);
	else if (after < before)
		memory_refund(POOL_TABLES, before - after);
}

void history_table_keep(struct history_table *histories, size_t size)
{
	memory_refund(POOL_REQUESTS, size);
	history_table_resize(histories, 0, size);
}

/* --- Partitions --- */

struct history_partition *history_partition(const struct history *history,
                                            const struct topic_partition *tp)
{
	struct history_partition *partition;

	HASH_FIND(hh, history->partitions, tp, topic_partition_size(tp), partition);
	return partition;
}

static struct history_partition *partition_hold(struct history *history,
                                                const struct topic_partition *tp)
{
	struct history_partition *partition = history_partition(history, tp);

	if (!partition) {
		size_t before = HASH_HEAP_SIZE(history->partitions);

		partition = xcalloc(1, sizeof(*partition));
		partition->histories = history->histories;
		partition->tp = *tp;
		partition->seed =
		    XXH3_64bits_withSeed(tp->topic, strlen(tp->topic), history->histories->seed);
		partition->salt = XXH3_64bits(tp, topic_partition_size(tp));
		partition->forgotten_offset = partition->last_spent = OFFSET_UNKNOWN;
		memory_charge(POOL_REQUESTS, PARTITION_SIZE);
		HASH_ADD(hh, history->partitions, tp, topic_partition_size(tp), partition);
		history_table_resize(history->histories, before,
		                     HASH_HEAP_SIZE(history->partitions));
	}
	partition->sets++;
	return partition;
}

static void partition_release(struct history *history, struct history_partition *partition)
{
	if (--partition->sets > 0)
		return;
	key_history_forget(partition);
	key_check_detach(partition);

	size_t before = HASH_HEAP_SIZE(history->partitions);
	HASH_DEL(history->partitions, partition);
	history_table_resize(history->histories, before, HASH_HEAP_SIZE(history->partitions));
	if (partition->is_kept)
		history_table_resize(history->histories, PARTITION_SIZE, 0);
	else
		memory_refund(POOL_REQUESTS, PARTITION_SIZE);
	free(partition);
}

/* --- The indexes --- */

static void index_unacked(struct fingerprint_set *set)
{
	set->unacked_nodes = xcalloc((size_t)set->count, sizeof(struct index_node));
	for (int32_t i = 0; i < set->count; i++) {
		set->unacked_nodes[i].set = set;
		if (entry_awaits_retry(set, &set->entries[i]))
			fingerprint_index_add(&set->history->unacked, &set->unacked_nodes[i],
			                      unacked_hash(set->partition, &set->entries[i]));
	}
}

static void index_set(struct fingerprint_set *set)
{
	set->content_nodes = xcalloc((size_t)set->count, sizeof(struct index_node));
	for (int32_t i = 0; i < set->count; i++) {
		set->content_nodes[i].set = set;
		if (!(set->entries[i].flags & ENTRY_GONE))
			fingerprint_index_add(&set->history->contents, &set->content_nodes[i],
			                      set->entries[i].content.low64);
	}
	if (set->answer == ANSWER_NEVER)
		index_unacked(set);
}

static void unindex_entry(struct fingerprint_set *set, int32_t index)
{
	const struct fingerprint *entry = &set->entries[index];

	if (set->content_nodes)
		fingerprint_index_remove(&set->history->contents, &set->content_nodes[index],
		                         entry->content.low64);
	if (set->unacked_nodes)
		fingerprint_index_remove(&set->history->unacked, &set->unacked_nodes[index],
		                         unacked_hash(set->partition, entry));
}

static void free_nodes(struct fingerprint_set *set)
{
	free(set->content_nodes);
	free(set->unacked_nodes);
	set->content_nodes = set->unacked_nodes = NULL;
}

static void drop_indexes(struct history *history)
{
	for (struct fingerprint_set *set = history->sets; set != history->first_unindexed;
	     set = set->next)
		free_nodes(set);
	history->first_unindexed = history->sets;
	fingerprint_index_free(&history->contents);
	fingerprint_index_free(&history->unacked);
}

void history_index(struct history *history, msec now)
{
	history->last_lookup = now;
	if (history->entries >= history->contents.size * 4) {
		drop_indexes(history);
		fingerprint_index_init(&history->contents, history->entries / 2);
		fingerprint_index_init(&history->unacked, history->entries / 2);
	}
	for (; history->first_unindexed; history->first_unindexed = history->first_unindexed->next)
		index_set(history->first_unindexed);
}

/* Only the entries are charged for the indexes, which must therefore shrink with them. */
static bool index_is_oversized(const struct history *history)
{
	return history->contents.size > MAX(2 * history->entries, (size_t)INDEX_MIN_SIZE);
}

void history_tidy(struct history *history, msec now)
{
	if (history->contents.chains &&
	    (now - history->last_lookup > INDEX_IDLE || index_is_oversized(history)))
		drop_indexes(history);
}

/* --- Forgetting --- */

/* Adds or subtracts the set's unacknowledged records, and returns whether it has any. */
static bool count_unacked(struct fingerprint_set *set, int sign)
{
	size_t before = set->partition->unacked_count;

	for (int32_t i = 0; set->judged && set->answer == ANSWER_NEVER && i < set->count; i++) {
		if (entry_awaits_retry(set, &set->entries[i]))
			set->partition->unacked_count += (size_t)sign;
	}
	return set->partition->unacked_count != before;
}

static void unpublish(struct fingerprint_set *set)
{
	struct history *history = set->history;
	struct history_partition *partition = set->partition;

	if (count_unacked(set, -1))
		key_history_forget(partition);
	/* The entries are no longer in the CPU's cache, so they are read only if that is needed. */
	for (int32_t i = 0; (set->content_nodes || !set->keyless) && i < set->count; i++) {
		const struct fingerprint *entry = &set->entries[i];

		unindex_entry(set, i);
		if (entry->key && !(entry->flags & ENTRY_GONE) && !entry_is_unacked(set, entry))
			partition->forgotten_offset =
			    MAX(partition->forgotten_offset, key_history_position(entry));
	}
	if (!set->keyless && set->live > 0)
		partition->forgotten_timestamp =
		    MAX(partition->forgotten_timestamp, set->newest_timestamp);
	free_nodes(set);
	if (history->first_unindexed == set)
		history->first_unindexed = set->next;
	history->entries -= (size_t)set->count;
	DL_DELETE(history->sets, set);
	DL_DELETE2(partition->judged, set, partition_prev, partition_next);
}

static void unlist(struct fingerprint_set *set)
{
	struct history_table *histories = set->history->histories;

	if (set->answer == ANSWER_SUCCESS) {
		DL_DELETE2(histories->answered, set, lru_prev, lru_next);
		DL_DELETE2(set->conn->answered, set, conn_prev, conn_next);
		set->conn->answered_records -= (size_t)set->count;
	} else {
		DL_DELETE2(histories->unanswered, set, lru_prev, lru_next);
	}
	history_table_resize(histories, fingerprints_size(set->count), 0);
}

void fingerprints_discard(struct fingerprint_set *set)
{
	if (set->judged)
		unpublish(set);
	if (set->retired)
		unlist(set);
	else
		memory_refund(POOL_REQUESTS, fingerprints_size(set->count));
	history_conn_remove_set(set);
	partition_release(set->history, set->partition);
	history_conn_release(set->conn);
	free(set->moved_from);
	free(set);
}

static void drop_entry(struct fingerprint_set *set, int32_t index)
{
	struct fingerprint *entry = &set->entries[index];

	if (entry->flags & ENTRY_GONE)
		return;
	if (set->judged && entry_awaits_retry(set, entry))
		set->partition->unacked_count--;
	unindex_entry(set, index);
	assert(set->live > 0);
	entry->flags |= ENTRY_GONE;
	set->live--;
}

void fingerprints_drop_entry(struct fingerprint_set *set, int32_t index)
{
	drop_entry(set, index);
	if (set->retired && set->live == 0)
		fingerprints_discard(set);
}

static void drop_stored(struct fingerprint_set *set)
{
	for (int32_t i = 0; i < set->count; i++) {
		if (set->entries[i].offset != OFFSET_PENDING)
			drop_entry(set, i);
	}
}

/* The emptied sets stay until they expire. Records that were already absorbed are not written. */
void history_forget_stored(struct history *history, const struct topic_partition *tp)
{
	struct history_partition *partition = history_partition(history, tp);

	if (!partition)
		return;
	for (struct fingerprint_set *set = partition->judged; set; set = set->partition_next)
		drop_stored(set);
	if (partition->judging)
		drop_stored(partition->judging);
	key_history_forget(partition);
	partition->forgotten_offset = partition->last_spent = OFFSET_UNKNOWN;
}

static bool history_table_is_over(const struct history_table *histories)
{
	return histories->size > histories->fair_size &&
	       !memory_has_room(POOL_TABLES, memory_size(POOL_TABLES) / 8);
}

/* Returns how many records went for lack of room. */
static uint64_t tidy_list(struct history_table *histories, struct fingerprint_set *oldest, msec now)
{
	uint64_t evicted = 0;

	while (oldest &&
	       (now - oldest->retired_at > histories->window || history_table_is_over(histories))) {
		struct fingerprint_set *next = oldest->lru_next;
		struct history *history = oldest->history;

		if (now - oldest->retired_at <= histories->window)
			evicted += (uint64_t)oldest->live;
		fingerprints_discard(oldest);
		history_tidy(history, now);
		oldest = next;
	}
	return evicted;
}

/* Answered records are evicted first, since a retry of one is far less likely. */
void history_table_tidy(struct history_table *histories, msec now)
{
	histories->evicted_answered += tidy_list(histories, histories->answered, now);
	histories->evicted_unacked += tidy_list(histories, histories->unanswered, now);
}

void history_table_init(struct history_table *histories, const struct proxy_config *config,
                        uint64_t seed)
{
	*histories = (struct history_table){.window = config->retry_window,
	                                    .seed = seed,
	                                    .fair_size = memory_size(POOL_TABLES) / 2 /
	                                                 (size_t)MAX(config->threads, 1)};
}

void history_init(struct history *history, struct history_table *histories)
{
	*history = (struct history){.histories = histories};
	DL_APPEND(histories->first, history);
}

size_t history_unacked(const struct history *history)
{
	size_t unacked_count = 0;

	for (const struct history_partition *partition = history->partitions; partition;
	     partition = partition->hh.next)
		unacked_count += partition->unacked_count;
	return unacked_count;
}

void history_free(struct history *history)
{
	struct fingerprint_set *set, *next;

	drop_indexes(history);
	DL_FOREACH_SAFE(history->sets, set, next)
		fingerprints_discard(set);
	if (history->before_restart)
		history_conn_release(history->before_restart);
	assert(!history->partitions);
	DL_DELETE(history->histories->first, history);
}

/* --- The life of a fingerprint set --- */

struct fingerprint_set *fingerprints_new(struct history *history, struct history_conn *conn,
                                         const struct topic_partition *tp, int32_t count, msec now)
{
	struct fingerprint_set *set =
	    xmalloc(sizeof(*set) + (size_t)count * sizeof(struct fingerprint));

	*set = (struct fingerprint_set){.history = history,
	                                .partition = partition_hold(history, tp),
	                                .conn = conn ? conn : history_conn_before_restart(history),
	                                .count = count,
	                                .live = count,
	                                .arrived = now,
	                                .refused_at = NEVER,
	                                .oldest_timestamp = INT64_MAX};
	set->conn->references++;
	memory_charge(POOL_REQUESTS, fingerprints_size(count));
	return set;
}

void fingerprints_record(struct fingerprint_set *set, int32_t index, const struct record *record,
                         uint64_t salt)
{
	set->salt = salt;
	set->keyless = (index == 0 || set->keyless) && !record->key.data;
	fingerprint_make(&set->entries[index], record, set->partition->seed ^ salt);
}

/* No clock gives such a timestamp. */
static int64_t timestamp_for(int64_t producer_id)
{
	return INT64_MIN + producer_id;
}

void fingerprints_add_sequence(struct fingerprint_set *set, struct producer_seq seq)
{
	uint64_t words[] = {htole64((uint64_t)seq.producer_id),
	                    htole64((uint64_t)(uint16_t)seq.epoch << 32 | (uint32_t)seq.sequence)};
	XXH128_hash_t salt = XXH3_128bits_withSeed(words, sizeof(words), set->partition->salt);

	for (int32_t i = 0; i < set->count; i++) {
		set->entries[i].content.low64 ^= salt.low64;
		set->entries[i].content.high64 ^= salt.high64;
		set->entries[i].timestamp = timestamp_for(seq.producer_id);
	}
}

bool history_had_producer_id(const struct history *history, const struct topic_partition *tp,
                             int64_t producer_id)
{
	const struct history_partition *partition = history_partition(history, tp);

	for (const struct fingerprint_set *set = partition ? partition->judged : NULL;
	     set && set->conn == history->before_restart; set = set->partition_next) {
		if (set->entries->timestamp == timestamp_for(producer_id))
			return true;
	}
	return false;
}

/* A timestamp tells two records apart only if it is fine, and not one that the app made up. */
static void mark_dated(struct fingerprint_set *set, msec wall)
{
	struct history_conn *conn = set->conn;
	int64_t oldest = INT64_MAX, newest = 0;

	for (int32_t i = 0; i < set->count; i++) {
		int64_t timestamp = set->entries[i].timestamp;

		if (timestamp > wall - CLOCK_TOLERANCE && timestamp < wall + CLOCK_TOLERANCE) {
			set->entries[i].flags |= ENTRY_DATED;
			oldest = MIN(oldest, timestamp);
			newest = MAX(newest, timestamp);
			conn->has_fine_timestamps =
			    conn->has_fine_timestamps || timestamp % SECOND != 0;
		}
	}
	set->oldest_timestamp = oldest;
	set->newest_timestamp = newest;
	for (int32_t i = 0; i < set->count && !conn->has_fine_timestamps; i++)
		set->entries[i].flags = 0;
}

void fingerprints_open(struct fingerprint_set *set, struct retry_rules rules, int16_t acks,
                       msec wall)
{
	struct history *history = set->history;

	set->rules = rules;
	set->conn->wall_offset = wall - set->arrived;
	set->checks_before = history->histories->checks;
	set->predecessor = set->partition->last_queued;
	if (set->predecessor)
		set->predecessor->follower = set;
	set->partition->last_queued = set;
	if (acks == 0)
		set->answer = ANSWER_SUCCESS;
	else
		mark_dated(set, wall);
	history_conn_add_set(set);
	history->newest_timestamp = MAX(history->newest_timestamp, set->newest_timestamp);
	if (set->arrived - history->last_connect < RECONNECT_LASTS)
		history->reconnect_timestamp = history->newest_timestamp;
}

static void note_timestamps(struct history_partition *partition, const struct fingerprint_set *set)
{
	if (set->conn->id == partition->newest_conn) {
		partition->newest_timestamp =
		    MAX(partition->newest_timestamp, set->newest_timestamp);
	} else if (set->newest_timestamp > partition->newest_timestamp) {
		partition->other_conn_timestamp = partition->newest_timestamp;
		partition->newest_timestamp = set->newest_timestamp;
		partition->newest_conn = set->conn->id;
	} else {
		partition->other_conn_timestamp =
		    MAX(partition->other_conn_timestamp, set->newest_timestamp);
	}
}

int64_t fingerprints_repeat_limit(const struct fingerprint_set *set)
{
	const struct history_partition *partition = set->partition;
	int64_t elsewhere = partition->newest_conn == set->conn->id
	                        ? partition->other_conn_timestamp
	                        : partition->newest_timestamp;

	return MIN(elsewhere, set->history->reconnect_timestamp);
}

/* A set that fails can leave ahead of its turn. */
static void unqueue(struct fingerprint_set *set)
{
	if (set->predecessor)
		set->predecessor->follower = set->follower;
	if (set->follower)
		set->follower->predecessor = set->predecessor;
	if (set->partition->last_queued == set)
		set->partition->last_queued = set->predecessor;
	set->predecessor = set->follower = NULL;
}

void fingerprints_publish(struct fingerprint_set *set)
{
	struct history *history = set->history;

	assert(!set->judged);
	set->judged = true;
	if (set->partition->judging == set)
		set->partition->judging = NULL;
	unqueue(set);
	set->decided = set->count;
	DL_APPEND(history->sets, set);
	DL_APPEND2(set->partition->judged, set, partition_prev, partition_next);
	if (!history->first_unindexed)
		history->first_unindexed = set;
	history->entries += (size_t)set->count;
	history->newest_timestamp = MAX(history->newest_timestamp, set->newest_timestamp);
	note_timestamps(set->partition, set);
	/* Only the entries say whether a fingerprint set from the journal has repeats. */
	set->partition->has_repeats |= set->conn == history->before_restart;
	count_unacked(set, +1);
}

void fingerprints_skip_entry(struct fingerprint_set *set, int32_t index)
{
	drop_entry(set, index);
	set->absorbed++;
	set->entries[index].flags |= ENTRY_ABSORBED;
	set->entries[index].offset = OFFSET_UNKNOWN;
}

struct fingerprint_set *fingerprints_copy_pending(const struct fingerprint_set *set, int32_t from,
                                                  int32_t count)
{
	struct fingerprint_set *copy =
	    fingerprints_new(set->history, set->conn, &set->partition->tp, count, set->arrived);

	copy->answer = set->answer;
	copy->salt = set->salt;
	copy->leader_only = set->leader_only;
	copy->refused_at = set->refused_at;
	copy->newest_timestamp = set->newest_timestamp;
	for (int32_t i = 0; i < count; from++) {
		if (set->entries[from].offset != OFFSET_PENDING)
			continue;
		copy->entries[i] = set->entries[from];
		copy->entries[i++].flags &= (uint8_t)~ENTRY_MOVED;
	}
	history_conn_add_slice(copy, set);
	fingerprints_publish(copy);
	return copy;
}

int32_t fingerprints_drop_pending(struct fingerprint_set *set, int32_t from, int32_t count)
{
	for (; count > 0; from++) {
		if (set->entries[from].offset == OFFSET_PENDING) {
			drop_entry(set, from);
			count--;
		}
	}
	key_history_forget(set->partition);
	return from;
}

void fingerprints_stored(struct fingerprint_set *set, int64_t base_offset)
{
	bool wrote = false;

	for (int32_t i = 0; i < set->count; i++) {
		if (set->entries[i].offset != OFFSET_PENDING)
			continue;
		set->entries[i].offset = base_offset < 0 ? OFFSET_UNKNOWN : base_offset++;
		wrote = true;
	}
	set->settled = true;
	if (wrote && (set->answer == ANSWER_NEVER || set->partition->has_repeats))
		key_history_forget(set->partition);
}

/* The entries that the set took over from earlier ones are in the log, so they stay known. */
void fingerprints_failed(struct fingerprint_set *set)
{
	struct history_partition *partition = set->partition;

	if (!set->keyless)
		partition->forgotten_timestamp =
		    MAX(partition->forgotten_timestamp, set->newest_timestamp);
	for (int32_t i = 0; i < set->count; i++) {
		if (set->entries[i].offset == OFFSET_PENDING)
			drop_entry(set, i);
	}
	set->conn->has_unjudged |= !set->judged;
	if (!set->judged)
		fingerprints_publish(set);
	set->settled = true;
	key_history_forget(set->partition);
}

int64_t fingerprints_base_offset(const struct fingerprint_set *set)
{
	int64_t base = set->entries[0].offset;

	for (int32_t i = 1; i < set->count && base >= 0; i++) {
		if (set->entries[i].offset != wrapping_add(base, i))
			return OFFSET_UNKNOWN;
	}
	return base;
}

void fingerprints_answered(struct fingerprint_set *set, enum answer_state answer, bool error_left,
                           msec now)
{
	if (set->answer != ANSWER_OPEN)
		return;
	set->answer = answer;
	history_conn_note_answer(set, error_left, now);
	if (answer == ANSWER_SUCCESS)
		return;
	if (error_left)
		set->refused_at = now;
	if (count_unacked(set, +1))
		key_history_forget(set->partition);
	if (set->content_nodes)
		index_unacked(set);
}

static void trim_conn(struct history_conn *conn)
{
	size_t kept = conn->answered_records;
	struct fingerprint_set *set, *next;

	DL_FOREACH_SAFE2(conn->answered, set, next, conn_next) {
		kept -= (size_t)set->count;
		if (kept < ANSWERED_PER_CONN)
			return;
		fingerprints_discard(set);
	}
}

static void keep(struct fingerprint_set *set)
{
	size_t size = fingerprints_size(set->count);

	if (!set->partition->is_kept)
		size += PARTITION_SIZE;
	set->partition->is_kept = true;
	if (set->conn_partition && !set->conn_partition->is_kept) {
		size += CONN_PARTITION_SIZE;
		set->conn_partition->is_kept = true;
	}
	history_table_keep(set->history->histories, size);
}

void fingerprints_retire(struct fingerprint_set *set, msec now)
{
	struct history_table *histories = set->history->histories;
	struct history_conn *conn = set->conn;

	assert(set->settled && set->answer != ANSWER_OPEN);
	if (set->live == 0) {
		fingerprints_discard(set);
		return;
	}
	set->retired = true;
	set->retired_at = now;
	free(set->moved_from);
	set->moved_from = NULL;
	keep(set);
	if (set->answer == ANSWER_SUCCESS) {
		DL_APPEND2(histories->answered, set, lru_prev, lru_next);
		DL_APPEND2(conn->answered, set, conn_prev, conn_next);
		conn->answered_records += (size_t)set->count;
	} else {
		DL_APPEND2(histories->unanswered, set, lru_prev, lru_next);
	}
	if (conn != set->history->before_restart)
		trim_conn(conn);
	history_table_tidy(histories, now);
}
