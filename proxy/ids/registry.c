#include "proxy/ids/registry.h"

#include <stdlib.h>
#include <utlist.h>

#include "proxy/base/memory.h"

#define CHAINS ((size_t)1 << 17)
#define PREFETCH_AHEAD 4

void registry_init(struct registry *registry, struct id_table table)
{
	*registry = (struct registry){.table = table,
	                              .seed = table.seed,
	                              .chains = xcalloc(CHAINS, sizeof(*registry->chains))};
	pthread_mutex_init(&registry->lock, NULL);
}

void registry_free(struct registry *registry)
{
	pthread_mutex_destroy(&registry->lock);
	free(registry->chains);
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

static struct claim **chain_of(const struct registry *registry, const struct claim *claim)
{
	return &registry->chains[claim->entry.id.high64 % CHAINS];
}

static const struct claim *rival_of(const struct registry *registry, const struct claim *claim)
{
	const struct claim *rival = *chain_of(registry, claim);

	while (rival && !XXH128_isEqual(rival->entry.id, claim->entry.id))
		rival = rival->next;
	return rival;
}

static bool is_blocked(const struct claims *claims)
{
	for (const struct claim *claim = claims->items; claim < claims->items + claims->count;
	     claim++) {
		const struct claim *rival = rival_of(claims->registry, claim);

		if (rival &&
		    !(rival->claims->produced && rival->claims->transaction == claims->transaction))
			return true;
	}
	return false;
}

static void prefetch(const struct claims *claims, int32_t index)
{
	if (index < claims->count)
		id_table_prefetch(&claims->registry->table, claims->items[index].entry.id);
}

static void stake(struct claims *claims, struct claim *claim, msec now)
{
	struct registry *registry = claims->registry;
	const struct claim *rival = rival_of(registry, claim);
	struct id_entry first = rival ? rival->entry : claim->entry;

	claim->is_repeat = rival || id_table_find(&registry->table, &first, claims->window, now);
	claims->counts.repeats += claim->is_repeat;
	claims->counts.differing += first.value != claim->entry.value;
	if (!claim->is_repeat) {
		claim->claims = claims;
		LL_PREPEND(*chain_of(registry, claim), claim);
	}
}

/* All or none, so that two parts can never wait for each other. */
bool claims_stake(struct claims *claims, bool may_wait, msec now)
{
	struct registry *registry = claims->registry;

	pthread_mutex_lock(&registry->lock);
	bool is_free = !may_wait || !is_blocked(claims);
	for (int32_t i = 0; is_free && i < claims->count; i++) {
		prefetch(claims, i + PREFETCH_AHEAD);
		stake(claims, &claims->items[i], now);
	}
	if (is_free) {
		registry->counts.repeats += claims->counts.repeats;
		registry->counts.differing += claims->counts.differing;
		registry->counts.missing += claims->counts.missing;
		registry->counts.bad_json += claims->counts.bad_json;
	}
	pthread_mutex_unlock(&registry->lock);
	return is_free;
}

void claims_produced(struct claims *claims)
{
	pthread_mutex_lock(&claims->registry->lock);
	claims->produced = true;
	pthread_mutex_unlock(&claims->registry->lock);
}

static void settle(struct registry *registry, struct claim *claim, bool stored, msec now)
{
	LL_DELETE(*chain_of(registry, claim), claim);
	registry->counts.stored += stored;
	if (stored)
		registry->counts.evicted += !id_table_put(&registry->table, &claim->entry,
		                                          now + claim->claims->window, now);
}

void claims_settle(struct claims *claims, bool stored, msec now)
{
	if (!claims)
		return;
	pthread_mutex_lock(&claims->registry->lock);
	for (int32_t i = 0; i < claims->count; i++) {
		if (stored)
			prefetch(claims, i + PREFETCH_AHEAD);
		if (claims->items[i].claims)
			settle(claims->registry, &claims->items[i], stored, now);
	}
	pthread_mutex_unlock(&claims->registry->lock);
	memory_refund(POOL_REQUESTS, claims_size(claims->capacity));
	free(claims);
}
