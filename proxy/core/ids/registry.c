#include "proxy/core/ids/registry.h"

#include <stdlib.h>
#include <utlist.h>

#include "proxy/base/memory.h"

#define CHAINS ((size_t)1 << 17)
#define PREFETCH_AHEAD 4
/* The value of an ID whose write failed. It makes no repeat, even if the clock is set back. */
#define NEVER_STORED 0

/* What is known of an earlier record with the same ID. */
struct original {
	bool is_known;   /* there was one, though it may have expired or failed */
	bool is_live;    /* it makes a repeat */
	bool is_claimed; /* it has not settled */
	msec stored_at;
	uint32_t value;
};

void registry_init(struct registry *registry, struct id_table table)
{
	*registry = (struct registry){.table = table,
	                              .seed = table.seed,
	                              .chains = xcalloc(CHAINS, sizeof(*registry->chains))};
	keys_init(&registry->keys);
	pthread_mutex_init(&registry->lock, NULL);
}

void registry_free(struct registry *registry)
{
	pthread_mutex_destroy(&registry->lock);
	free(registry->chains);
	keys_free(&registry->keys);
}

struct id_counts registry_counts(struct registry *registry)
{
	pthread_mutex_lock(&registry->lock);
	struct id_counts counts = registry->counts;
	pthread_mutex_unlock(&registry->lock);
	return counts;
}

static size_t claims_size(int32_t capacity)
{
	return sizeof(struct claims) + (size_t)capacity * sizeof(struct claim);
}

struct claims *claims_new(struct registry *registry, int32_t capacity, msec window)
{
	struct claims *claims = xcalloc(1, claims_size(capacity));

	claims->registry = registry;
	claims->window = window;
	claims->capacity = capacity;
	memory_charge(POOL_REQUESTS, claims_size(capacity));
	return claims;
}

static struct claim **chain_of(const struct registry *registry, XXH128_hash_t id)
{
	return &registry->chains[id.high64 % CHAINS];
}

static const struct claim *holder_of(const struct registry *registry, XXH128_hash_t id)
{
	const struct claim *holder = *chain_of(registry, id);

	while (holder && !XXH128_isEqual(holder->entry.id, id))
		holder = holder->next;
	return holder;
}

static bool is_blocked(const struct claims *claims)
{
	for (const struct claim *claim = claims->items; claim < claims->items + claims->count;
	     claim++) {
		const struct claim *rival =
		    claim->lacks_id ? NULL : holder_of(claims->registry, claim->entry.id);

		if (rival && !claims_end_together(rival->claims, claims))
			return true;
	}
	return false;
}

static void prefetch(const struct claims *claims, int32_t index)
{
	if (index < claims->count && !claims->items[index].lacks_id)
		id_table_prefetch(&claims->registry->table, claims->items[index].entry.id);
}

/* An ID that would outlast the window is from other settings, and counts as expired. */
static struct original find_original(const struct claims *claims, XXH128_hash_t id, msec now)
{
	const struct claim *rival = holder_of(claims->registry, id);
	struct id_entry entry = {id};

	if (rival)
		return (struct original){true, true, true, rival->claims->staked_at,
		                         rival->entry.value};

	msec expiry = id_table_find(&claims->registry->table, &entry);
	bool in_window = expiry > now && expiry <= now + claims->window + 2 * SECOND;
	return (struct original){.is_known = expiry > 0,
	                         .is_live = in_window && entry.value != NEVER_STORED,
	                         .stored_at = expiry - claims->window,
	                         .value = entry.value};
}

/* An ID that a value has too does not name the deletion. */
static bool shares_id_with_value(const struct claim *claim, msec now)
{
	return claim->is_tombstone && !claim->lacks_id &&
	       find_original(claim->claims, tombstone_id(claim->entry.id), now).is_known;
}

static void absorb(struct claim *claim, const struct original *original)
{
	claim->is_repeat = true;
	claim->claims->counts.repeats++;
	claim->claims->counts.differing += original->value != claim->entry.value;
	keys_absorbed(claim, original->stored_at);
}

/* Where the ID is the key, a value counts as new: the key has no other ID that could follow it. */
static void admit(struct claim *claim, const struct original *original, msec now)
{
	struct claims *claims = claim->claims;

	claim->is_new = !claim->lacks_id && (!original->is_known || claims->id_is_key);
	claim->holds_id = !claim->lacks_id && !original->is_claimed;
	if (claim->holds_id)
		LL_PREPEND(*chain_of(claims->registry, claim->entry.id), claim);
	claims->counts.rewritten += original->is_live;
	keys_writing(claim, now);
}

static void stake(struct claims *claims, struct claim *claim, msec now)
{
	struct original original = {0};

	claim->claims = claims;
	claim->lacks_id |= shares_id_with_value(claim, now);
	if (!claim->lacks_id)
		original = find_original(claims, claim->entry.id, now);
	if (original.is_live && !keys_need_repeat(claim, original.stored_at, now))
		absorb(claim, &original);
	else
		admit(claim, &original, now);
}

static void stake_all(struct claims *claims, msec now)
{
	struct id_counts *total = &claims->registry->counts;

	claims->staked_at = now;
	keys_begin(claims);
	for (int32_t i = 0; i < claims->count; i++) {
		prefetch(claims, i + PREFETCH_AHEAD);
		if (i + PREFETCH_AHEAD < claims->count)
			keys_prefetch(claims, &claims->items[i + PREFETCH_AHEAD], now);
		stake(claims, &claims->items[i], now);
	}
	total->repeats += claims->counts.repeats;
	total->differing += claims->counts.differing;
	total->missing += claims->counts.missing;
	total->bad_json += claims->counts.bad_json;
	total->rewritten += claims->counts.rewritten;
}

/* All or none, so that two record sets can never wait for each other. */
bool claims_stake(struct claims *claims, bool may_wait, msec now)
{
	struct registry *registry = claims->registry;

	pthread_mutex_lock(&registry->lock);
	bool is_free = !may_wait || !is_blocked(claims);
	if (is_free)
		stake_all(claims, now);
	pthread_mutex_unlock(&registry->lock);
	return is_free;
}

void claims_produced(struct claims *claims)
{
	pthread_mutex_lock(&claims->registry->lock);
	claims->produced = true;
	pthread_mutex_unlock(&claims->registry->lock);
}

/* Later records of the key may be stored before this one comes again, so it is not new then. */
static void remember_failure(struct registry *registry, XXH128_hash_t id, msec now)
{
	struct id_entry entry = {id, NEVER_STORED};

	if (id_table_find(&registry->table, &entry) == 0)
		id_table_put(&registry->table, &entry, now - SECOND, now);
}

static void settle(struct claims *claims, struct claim *claim, bool stored, msec now)
{
	struct registry *registry = claims->registry;

	keys_settled(claim, stored, now);
	if (claim->holds_id)
		LL_DELETE(*chain_of(registry, claim->entry.id), claim);
	if (claim->lacks_id)
		return;
	if (stored) {
		registry->counts.stored++;
		registry->counts.evicted +=
		    !id_table_put(&registry->table, &claim->entry, now + claims->window, now);
	} else if (claim->key) {
		remember_failure(registry, claim->entry.id, now);
	}
}

void claims_settle(struct claims *claims, bool stored, msec now)
{
	if (!claims)
		return;
	now = MAX(now, claims->staked_at); /* a gate that is freed has no time to give */
	pthread_mutex_lock(&claims->registry->lock);
	for (int32_t i = 0; i < claims->count; i++) {
		prefetch(claims, i + PREFETCH_AHEAD);
		if (!claims->items[i].is_repeat)
			settle(claims, &claims->items[i], stored, now);
	}
	pthread_mutex_unlock(&claims->registry->lock);
	memory_refund(POOL_REQUESTS, claims_size(claims->capacity));
	free(claims);
}
