#include "proxy/core/ids/key_markers.h"

#include <assert.h>
#include <stdlib.h>
#include <utlist.h>

#include "proxy/core/ids/id_index.h"

#define CHAINS ((size_t)1 << 16)
/* A marker's value is the record_hash() of its key's last record, or this. */
#define LAST_UNKNOWN 0

void key_markers_init(struct key_markers *keys)
{
	keys->chains = xcalloc(CHAINS, sizeof(*keys->chains));
	recent_cache_init(&keys->writers);
	recent_cache_init(&keys->sent_ids);
}

void key_markers_free(struct key_markers *keys)
{
	free(keys->chains);
	recent_cache_free(&keys->writers);
	recent_cache_free(&keys->sent_ids);
}

/* --- Markers --- */

static uint32_t record_hash(const struct reservation *reservation)
{
	uint32_t hash = (uint32_t)reservation->entry.id.low64 ^ reservation->entry.value;

	return hash == LAST_UNKNOWN ? ~hash : hash;
}

/* A topic has a marker of its own, which outlasts those of its keys. */
void key_markers_begin(struct reservations *reservations)
{
	uint32_t unused;

	reservations->markers_until =
	    id_table_find_marker(&reservations->id_index->table, reservations->topic, &unused);
}

static bool has_marker(const struct reservation *reservation, uint32_t *last, msec now)
{
	const struct reservations *reservations = reservation->reservations;

	return reservations->markers_until > now &&
	       id_table_find_marker(&reservations->id_index->table, reservation->key, last) > now;
}

/* The marker lasts as long as any ID that the key has had. */
static void put_marker(const struct reservation *reservation, uint32_t last, msec now)
{
	struct reservations *reservations = reservation->reservations;
	struct id_index *id_index = reservations->id_index;
	msec until = now + reservations->window;

	if (reservations->markers_until < until) {
		id_index->counts.evicted += !id_table_put_marker(
		    &id_index->table, reservations->topic, LAST_UNKNOWN, until, now);
		reservations->markers_until = until;
	}
	id_index->counts.evicted +=
	    !id_table_put_marker(&id_index->table, reservation->key, last, until, now);
}

/* --- Unsettled writes of keys with markers --- */

static struct reservation **chain_of(const struct reservation *reservation)
{
	return &reservation->reservations->id_index->keys.chains[(reservation->key >> 32) % CHAINS];
}

static struct reservation *latest_write(const struct reservation *reservation)
{
	struct reservation *latest = *chain_of(reservation);

	while (latest && latest->key != reservation->key)
		latest = latest->next_for_key;
	return latest;
}

static void drop_latest(struct reservation *reservation)
{
	assert(reservation->is_latest);
	LL_DELETE2(*chain_of(reservation), reservation, next_for_key);
	reservation->is_latest = false;
}

static bool keep_their_order(const struct reservations *first, const struct reservations *second)
{
	return first->queue == second->queue && first->transaction == second->transaction;
}

static void make_latest(struct reservation *reservation)
{
	struct reservation *previous = latest_write(reservation);

	/* A broker may have stored a batch from the journal long ago, before other writes. */
	reservation->is_unordered = reservation->reservations->is_resent;
	if (previous) {
		previous->is_unordered |=
		    !keep_their_order(previous->reservations, reservation->reservations);
		reservation->is_unordered |= previous->is_unordered;
		drop_latest(previous);
	}
	reservation->is_latest = true;
	LL_PREPEND2(*chain_of(reservation), reservation, next_for_key);
}

static bool repeats_open_write(const struct reservation *reservation,
                               const struct reservation *latest)
{
	return !latest->is_unordered &&
	       reservations_end_together(latest->reservations, reservation->reservations) &&
	       record_hash(latest) == record_hash(reservation);
}

/* --- Connections --- */

static bool may_predate_connection(const struct reservations *reservations, msec stored_at)
{
	return !reservations->id_is_key && stored_at < reservations->connected_at + SECOND;
}

/* A connection that is older than the window can repeat no ID from before its time. */
static bool tracks_writes(const struct reservations *reservations, msec now)
{
	return may_predate_connection(reservations, now - reservations->window);
}

static uint64_t pair_hash(const struct reservation *reservation)
{
	return XXH3_64bits_withSeed(&reservation->entry.id, sizeof(reservation->entry.id),
	                            (uint64_t)reservation->reservations->connection);
}

static void remember_sent(const struct reservation *reservation, msec stored_at)
{
	const struct reservations *reservations = reservation->reservations;

	if (may_predate_connection(reservations, stored_at))
		recent_cache_put(&reservations->id_index->keys.sent_ids, pair_hash(reservation),
		                 reservations->connection);
}

/*
 * Whether this connection has written the key, but did not send this ID itself. The log then has
 * that write after the original, although the app sent it first.
 */
static bool follows_own_write(const struct reservation *reservation, msec stored_at)
{
	const struct reservations *reservations = reservation->reservations;
	const struct key_markers *keys = &reservations->id_index->keys;

	return may_predate_connection(reservations, stored_at) &&
	       recent_cache_has(&keys->writers, reservation->key, reservations->connection) &&
	       !recent_cache_has(&keys->sent_ids, pair_hash(reservation), reservations->connection);
}

/* --- The life of a reservation --- */

void key_markers_prefetch(const struct reservations *reservations,
                          const struct reservation *reservation, msec now)
{
	if (reservation->key && reservations->markers_until > now)
		id_table_prefetch_marker(&reservations->id_index->table, reservation->key);
	if (reservation->key && tracks_writes(reservations, now))
		recent_cache_prefetch(&reservations->id_index->keys.writers, reservation->key);
}

bool key_markers_need_repeat(const struct reservation *reservation, msec stored_at, msec now)
{
	uint32_t last;

	if (!reservation->key)
		return false;
	if (reservation->reservations->is_resent)
		return true;

	const struct reservation *latest = latest_write(reservation);
	if (latest)
		return !repeats_open_write(reservation, latest);
	if (has_marker(reservation, &last, now))
		return last != record_hash(reservation);
	return follows_own_write(reservation, stored_at);
}

void key_markers_absorbed(const struct reservation *reservation, msec stored_at)
{
	if (reservation->key)
		remember_sent(reservation, stored_at);
}

void key_markers_writing(struct reservation *reservation, msec now)
{
	const struct reservations *reservations = reservation->reservations;
	uint32_t last;

	if (!reservation->key)
		return;
	if (tracks_writes(reservations, now))
		recent_cache_put(&reservations->id_index->keys.writers, reservation->key,
		                 reservations->connection);
	if (!reservation->lacks_id)
		remember_sent(reservation, now);
	if (!reservation->is_new || has_marker(reservation, &last, now)) {
		put_marker(reservation, LAST_UNKNOWN, now);
		make_latest(reservation);
	}
}

/* A write that a later one follows in order leaves the marker to that one. */
void key_markers_settled(struct reservation *reservation, bool stored, msec now)
{
	if (!reservation->is_latest && !reservation->is_unordered)
		return;

	struct reservation *latest = latest_write(reservation);
	if (latest == reservation)
		drop_latest(reservation);
	else if (latest)
		latest->is_unordered = true;

	if (!stored || reservation->is_unordered)
		put_marker(reservation, LAST_UNKNOWN, now);
	else if (reservation->is_new)
		id_table_remove_marker(&reservation->reservations->id_index->table,
		                       reservation->key);
	else
		put_marker(reservation, record_hash(reservation), now);
}

/*
 * The follower lags behind this instance's own writes, and so cannot know a key's last record. For
 * the same reason it removes only the markers that it has put itself, which have an `end`.
 */
void key_markers_read(const struct reservation *reservation, msec now)
{
	struct reservations *reservations = reservation->reservations;
	struct id_table *table = &reservations->id_index->table;
	struct id_entry marker = {.id = id_table_marker_id(reservation->key)};

	if (!reservation->key || (reservation->is_new && reservations->markers_until <= now))
		return;

	bool is_marked = id_table_find(table, &marker) > now;
	bool is_own = is_marked && !marker.end;
	if (is_own || !reservation->is_new)
		put_marker(reservation, LAST_UNKNOWN, now);
	else if (is_marked)
		id_table_remove_marker(table, reservation->key);
	if (!is_own && !reservation->is_new)
		id_table_put(table, &(struct id_entry){marker.id, LAST_UNKNOWN, 1},
		             now + reservations->window, now);
}
