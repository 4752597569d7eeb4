#include "proxy/core/ids/id_index.h"

#include <assert.h>
#include <stdlib.h>
#include <utlist.h>

#include "proxy/base/memory.h"

#define CHAINS ((size_t)1 << 17)
#define PREFETCH_AHEAD 4
/* The value of an ID whose write failed. It makes no repeat, even if the clock is set back. */
#define NEVER_STORED 0
/* An ID is stored within this time of its reservation, since no delivery.timeout is longer. */
#define SETTLING_MAX (12 * HOUR)

/* What is known of an earlier record with the same ID. */
struct original {
	bool is_known;    /* there was one, though it may have expired or failed */
	bool is_live;     /* it makes a repeat */
	bool is_reserved; /* it has not settled */
	msec stored_at;
	uint32_t value;
};

void id_index_init(struct id_index *id_index, struct id_table table)
{
	*id_index = (struct id_index){.table = table,
	                              .seed = table.seed,
	                              .chains = xcalloc(CHAINS, sizeof(*id_index->chains))};
	key_markers_init(&id_index->keys);
	log_progress_init(&id_index->progress);
	pthread_mutex_init(&id_index->lock, NULL);
}

void id_index_free(struct id_index *id_index)
{
	pthread_mutex_destroy(&id_index->lock);
	free(id_index->chains);
	key_markers_free(&id_index->keys);
	log_progress_free(&id_index->progress);
}

struct id_counts id_index_counts(struct id_index *id_index)
{
	pthread_mutex_lock(&id_index->lock);
	struct id_counts counts = id_index->counts;
	pthread_mutex_unlock(&id_index->lock);
	return counts;
}

void id_index_count_hidden(struct id_index *id_index, int64_t records)
{
	pthread_mutex_lock(&id_index->lock);
	id_index->counts.hidden += (uint64_t)records;
	pthread_mutex_unlock(&id_index->lock);
}

/*
 * A marker has a hash of the first topic ID, and outlasts all IDs of that name. If it has been
 * evicted it has the value 0, which no topic ID has.
 */
uint64_t id_index_topic_seed(struct id_index *id_index, uint64_t seed, struct uuid topic_id,
                             msec window, msec now)
{
	uint64_t own_seed = XXH3_64bits_withSeed(&topic_id, sizeof(topic_id), seed);
	uint32_t own = (uint32_t)own_seed | 1, first;
	msec needed = now + window + SETTLING_MAX;

	if (uuid_is_zero(topic_id))
		return seed;
	pthread_mutex_lock(&id_index->lock);

	msec expiry = id_table_find_marker(&id_index->table, ~seed, &first);
	if (expiry <= now)
		first = own;
	if (expiry < needed)
		id_index->counts.evicted +=
		    !id_table_put_marker(&id_index->table, ~seed, first, needed + MINUTE, now);
	pthread_mutex_unlock(&id_index->lock);
	return first == own ? seed : own_seed;
}

uint64_t id_index_source_seed(const struct id_index *id_index, const struct id_source *source)
{
	if (source->kind == ID_KEY)
		return id_index->seed;
	return XXH3_64bits_withSeed(source->name, strlen(source->name),
	                            id_index->seed + source->kind);
}

struct reservation reservation_of(const struct record *record, const struct id_source *source,
                                  uint64_t seed, struct id_counts *counts)
{
	struct reservation reservation = {.is_tombstone = !record->value.data};
	enum id_extracted extracted = id_extract(source, record, seed, &reservation.entry.id);

	reservation.lacks_id = extracted != ID_FOUND;
	if (reservation.is_tombstone) {
		reservation.entry.id = tombstone_id(reservation.entry.id);
		reservation.lacks_id |= source->kind != ID_HEADER;
	} else {
		counts->missing += extracted == ID_MISSING;
		counts->bad_json += extracted == ID_BAD_JSON;
	}
	reservation.entry.value = (uint32_t)XXH3_64bits(record->value.data, record->value.len);
	if (record->key.data)
		reservation.key = XXH3_64bits_withSeed(record->key.data, record->key.len, ~seed);
	return reservation;
}

static size_t reservations_size(int32_t capacity)
{
	return sizeof(struct reservations) + (size_t)capacity * sizeof(struct reservation);
}

struct reservations *reservations_new(struct id_index *id_index, int32_t capacity, msec window)
{
	struct reservations *reservations = xcalloc(1, reservations_size(capacity));

	reservations->id_index = id_index;
	reservations->window = window;
	reservations->capacity = capacity;
	memory_charge(POOL_REQUESTS, reservations_size(capacity));
	return reservations;
}

static struct reservation **chain_of(const struct id_index *id_index, XXH128_hash_t id)
{
	return &id_index->chains[id.high64 % CHAINS];
}

static const struct reservation *find_reservation(const struct id_index *id_index, XXH128_hash_t id)
{
	const struct reservation *found = *chain_of(id_index, id);

	while (found && !XXH128_isEqual(found->entry.id, id))
		found = found->next;
	return found;
}

static bool is_blocked(const struct reservations *reservations)
{
	for (const struct reservation *reservation = reservations->items;
	     reservation < reservations->items + reservations->count; reservation++) {
		const struct reservation *rival =
		    reservation->lacks_id
		        ? NULL
		        : find_reservation(reservations->id_index, reservation->entry.id);

		if (rival && !reservations_end_together(rival->reservations, reservations))
			return true;
	}
	return false;
}

static void prefetch(const struct reservations *reservations, int32_t index)
{
	if (index < reservations->count && !reservations->items[index].lacks_id)
		id_table_prefetch(&reservations->id_index->table,
		                  reservations->items[index].entry.id);
}

/* An ID that would outlast the window is from other settings, and counts as expired. */
static struct original find_original(const struct reservations *reservations, XXH128_hash_t id,
                                     msec now)
{
	const struct reservation *rival = find_reservation(reservations->id_index, id);
	struct id_entry entry = {.id = id};

	if (rival)
		return (struct original){
		    .is_known = true,
		    .is_live = true,
		    .is_reserved = true,
		    .stored_at = rival->reservations->reserved_at,
		    .value = rival->entry.value,
		};

	msec expiry = id_table_find(&reservations->id_index->table, &entry);
	bool in_window = expiry > now && expiry <= now + reservations->window + 2 * SECOND;
	bool was_cut_off = !entry.end && expiry - reservations->window < reservations->read_until;
	return (struct original){
	    .is_known = expiry > 0,
	    .is_live = in_window && entry.value != NEVER_STORED && !was_cut_off,
	    .stored_at = expiry - reservations->window,
	    .value = entry.value,
	};
}

/* If a record with a value has the same ID, that ID does not identify the tombstone. */
static bool shares_id_with_value(const struct reservation *reservation, msec now)
{
	return reservation->is_tombstone && !reservation->lacks_id &&
	       find_original(reservation->reservations, tombstone_id(reservation->entry.id), now)
	           .is_known;
}

static void absorb(struct reservation *reservation, const struct original *original)
{
	reservation->is_repeat = true;
	reservation->reservations->counts.repeats++;
	reservation->reservations->counts.differing += original->value != reservation->entry.value;
	key_markers_absorbed(reservation, original->stored_at);
}

/* Where the ID is the key, a value counts as new: the key has no other ID that could follow it. */
static void reserve_for_write(struct reservation *reservation, const struct original *original,
                              msec now)
{
	struct reservations *reservations = reservation->reservations;

	reservation->is_new =
	    !reservation->lacks_id && (!original->is_known || reservations->id_is_key);
	reservation->is_chained = !reservation->lacks_id && !original->is_reserved;
	if (reservation->is_chained)
		LL_PREPEND(*chain_of(reservations->id_index, reservation->entry.id), reservation);
	reservations->counts.rewritten += original->is_live;
	key_markers_writing(reservation, now);
}

static void reserve(struct reservations *reservations, struct reservation *reservation, msec now)
{
	struct original original = {0};

	assert(!reservation->reservations);
	reservation->reservations = reservations;
	reservation->lacks_id |= shares_id_with_value(reservation, now);
	if (!reservation->lacks_id)
		original = find_original(reservations, reservation->entry.id, now);
	if (original.is_live && !key_markers_need_repeat(reservation, original.stored_at, now))
		absorb(reservation, &original);
	else
		reserve_for_write(reservation, &original, now);
}

static void reserve_all(struct reservations *reservations, msec now)
{
	struct id_counts *total = &reservations->id_index->counts;

	reservations->reserved_at = now;
	key_markers_begin(reservations);
	for (int32_t i = 0; i < reservations->count; i++) {
		prefetch(reservations, i + PREFETCH_AHEAD);
		if (i + PREFETCH_AHEAD < reservations->count)
			key_markers_prefetch(reservations, &reservations->items[i + PREFETCH_AHEAD],
			                     now);
		reserve(reservations, &reservations->items[i], now);
	}
	total->repeats += reservations->counts.repeats;
	total->differing += reservations->counts.differing;
	total->missing += reservations->counts.missing;
	total->bad_json += reservations->counts.bad_json;
	total->unchecked += reservations->counts.unchecked;
	total->rewritten += reservations->counts.rewritten;
}

/* All or none, so that two record sets can never wait for each other. */
bool reservations_take(struct reservations *reservations, bool may_wait, msec now)
{
	struct id_index *id_index = reservations->id_index;

	assert(reservations->count <= reservations->capacity);
	pthread_mutex_lock(&id_index->lock);
	bool is_free = !may_wait || !is_blocked(reservations);
	if (is_free)
		reserve_all(reservations, now);
	pthread_mutex_unlock(&id_index->lock);
	return is_free;
}

void reservations_produced(struct reservations *reservations)
{
	pthread_mutex_lock(&reservations->id_index->lock);
	reservations->produced = true;
	pthread_mutex_unlock(&reservations->id_index->lock);
}

/* Later records of the key may be stored before this one comes again, so it is not new then. */
static void remember_failure(struct id_index *id_index, XXH128_hash_t id, msec now)
{
	struct id_entry entry = {.id = id, .value = NEVER_STORED};

	if (id_table_find(&id_index->table, &entry) == 0)
		id_table_put(&id_index->table, &entry, now - SECOND, now);
}

/* The follower may have read the record before its answer has come. */
static void remember_stored(struct reservations *reservations, struct id_entry entry, msec now)
{
	struct id_index *id_index = reservations->id_index;
	struct id_entry read = {.id = entry.id};

	if (reservations->follows_log && id_table_find(&id_index->table, &read) > now)
		entry.end = read.end;
	id_index->counts.stored++;
	id_index->counts.evicted +=
	    !id_table_put(&id_index->table, &entry, now + reservations->window, now);
}

static void settle(struct reservations *reservations, struct reservation *reservation, bool stored,
                   msec now)
{
	struct id_index *id_index = reservations->id_index;

	assert(!reservation->is_chained || !reservation->lacks_id);
	key_markers_settled(reservation, stored, now);
	assert(!reservation->is_latest);
	if (reservation->is_chained)
		LL_DELETE(*chain_of(id_index, reservation->entry.id), reservation);
	if (reservation->lacks_id)
		return;
	if (stored)
		remember_stored(reservations, reservation->entry, now);
	else if (reservation->key)
		remember_failure(id_index, reservation->entry.id, now);
}

void reservations_settle(struct reservations *reservations, bool stored, msec now)
{
	if (!reservations)
		return;
	now = MAX(now, reservations->reserved_at); /* a gate that is being freed passes no time */
	pthread_mutex_lock(&reservations->id_index->lock);
	for (int32_t i = 0; i < reservations->count; i++) {
		prefetch(reservations, i + PREFETCH_AHEAD);
		if (!reservations->items[i].is_repeat)
			settle(reservations, &reservations->items[i], stored, now);
	}
	pthread_mutex_unlock(&reservations->id_index->lock);
	memory_refund(POOL_REQUESTS, reservations_size(reservations->capacity));
	free(reservations);
}
