#include "proxy/core/ids/keys.h"

#include <stdlib.h>
#include <utlist.h>

#include "proxy/core/ids/registry.h"

#define CHAINS ((size_t)1 << 16)
/* A marker's value is the fingerprint of its key's last record, or this. */
#define LAST_UNKNOWN 0

void keys_init(struct keys *keys)
{
	keys->chains = xcalloc(CHAINS, sizeof(*keys->chains));
	recent_init(&keys->writers);
	recent_init(&keys->carried);
}

void keys_free(struct keys *keys)
{
	free(keys->chains);
	recent_free(&keys->writers);
	recent_free(&keys->carried);
}

/* --- Markers --- */

static uint32_t fingerprint(const struct claim *claim)
{
	uint32_t hash = (uint32_t)claim->entry.id.low64 ^ claim->entry.value;

	return hash == LAST_UNKNOWN ? ~hash : hash;
}

/* A topic has a marker of its own, which outlasts those of its keys. */
void keys_begin(struct claims *claims)
{
	uint32_t unused;

	claims->marked_until =
	    id_table_find_marker(&claims->registry->table, claims->topic, &unused);
}

static bool is_marked(const struct claim *claim, uint32_t *last, msec now)
{
	const struct claims *claims = claim->claims;

	return claims->marked_until > now &&
	       id_table_find_marker(&claims->registry->table, claim->key, last) > now;
}

/* The marker lasts as long as any ID that the key has had. */
static void mark(const struct claim *claim, uint32_t last, msec now)
{
	struct claims *claims = claim->claims;
	struct registry *registry = claims->registry;
	msec until = now + claims->window;

	if (claims->marked_until < until) {
		registry->counts.evicted +=
		    !id_table_put_marker(&registry->table, claims->topic, LAST_UNKNOWN, until, now);
		claims->marked_until = until;
	}
	registry->counts.evicted +=
	    !id_table_put_marker(&registry->table, claim->key, last, until, now);
}

/* --- Open writes of marked keys --- */

static struct claim **chain_of(const struct claim *claim)
{
	return &claim->claims->registry->keys.chains[(claim->key >> 32) % CHAINS];
}

static struct claim *latest_write(const struct claim *claim)
{
	struct claim *latest = *chain_of(claim);

	while (latest && latest->key != claim->key)
		latest = latest->next_for_key;
	return latest;
}

static void drop_latest(struct claim *claim)
{
	LL_DELETE2(*chain_of(claim), claim, next_for_key);
	claim->is_latest = false;
}

static bool keep_their_order(const struct claims *first, const struct claims *second)
{
	return first->queue == second->queue && first->transaction == second->transaction;
}

static void make_latest(struct claim *claim)
{
	struct claim *previous = latest_write(claim);

	/* A broker may have stored a batch from the journal long ago, before other writes. */
	claim->is_unordered = claim->claims->is_resent;
	if (previous) {
		previous->is_unordered |= !keep_their_order(previous->claims, claim->claims);
		claim->is_unordered |= previous->is_unordered;
		drop_latest(previous);
	}
	claim->is_latest = true;
	LL_PREPEND2(*chain_of(claim), claim, next_for_key);
}

static bool repeats_open_write(const struct claim *claim, const struct claim *latest)
{
	return !latest->is_unordered && claims_end_together(latest->claims, claim->claims) &&
	       fingerprint(latest) == fingerprint(claim);
}

/* --- Connections --- */

static bool may_predate_connection(const struct claims *claims, msec stored_at)
{
	return !claims->id_is_key && stored_at < claims->connected_at + SECOND;
}

/* A connection that is older than the window can repeat no ID from before its time. */
static bool tracks_writes(const struct claims *claims, msec now)
{
	return may_predate_connection(claims, now - claims->window);
}

static uint64_t pair_hash(const struct claim *claim)
{
	return XXH3_64bits_withSeed(&claim->entry.id, sizeof(claim->entry.id),
	                            (uint64_t)claim->claims->connection);
}

static void note_carried(const struct claim *claim, msec stored_at)
{
	const struct claims *claims = claim->claims;

	if (may_predate_connection(claims, stored_at))
		recent_put(&claims->registry->keys.carried, pair_hash(claim), claims->connection);
}

/* The connection has put a record before this one, which the log has after it. */
static bool follows_own_write(const struct claim *claim, msec stored_at)
{
	const struct claims *claims = claim->claims;
	const struct keys *keys = &claims->registry->keys;

	return may_predate_connection(claims, stored_at) &&
	       recent_has(&keys->writers, claim->key, claims->connection) &&
	       !recent_has(&keys->carried, pair_hash(claim), claims->connection);
}

/* --- The life of a claim --- */

void keys_prefetch(const struct claims *claims, const struct claim *claim, msec now)
{
	if (claim->key && claims->marked_until > now)
		id_table_prefetch_marker(&claims->registry->table, claim->key);
	if (claim->key && tracks_writes(claims, now))
		recent_prefetch(&claims->registry->keys.writers, claim->key);
}

bool keys_need_repeat(const struct claim *claim, msec stored_at, msec now)
{
	uint32_t last;

	if (!claim->key)
		return false;
	if (claim->claims->is_resent)
		return true;

	const struct claim *latest = latest_write(claim);
	if (latest)
		return !repeats_open_write(claim, latest);
	if (is_marked(claim, &last, now))
		return last != fingerprint(claim);
	return follows_own_write(claim, stored_at);
}

void keys_absorbed(const struct claim *claim, msec stored_at)
{
	if (claim->key)
		note_carried(claim, stored_at);
}

void keys_writing(struct claim *claim, msec now)
{
	const struct claims *claims = claim->claims;
	uint32_t last;

	if (!claim->key)
		return;
	if (tracks_writes(claims, now))
		recent_put(&claims->registry->keys.writers, claim->key, claims->connection);
	if (!claim->lacks_id)
		note_carried(claim, now);
	if (!claim->is_new || is_marked(claim, &last, now)) {
		mark(claim, LAST_UNKNOWN, now);
		make_latest(claim);
	}
}

/* A write that a later one follows in order leaves the marker to that one. */
void keys_settled(struct claim *claim, bool stored, msec now)
{
	if (!claim->is_latest && !claim->is_unordered)
		return;

	struct claim *latest = latest_write(claim);
	if (latest == claim)
		drop_latest(claim);
	else if (latest)
		latest->is_unordered = true;

	if (!stored || claim->is_unordered)
		mark(claim, LAST_UNKNOWN, now);
	else if (claim->is_new)
		id_table_remove_marker(&claim->claims->registry->table, claim->key);
	else
		mark(claim, fingerprint(claim), now);
}
