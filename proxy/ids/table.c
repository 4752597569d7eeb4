#include "proxy/ids/table.h"

#include <assert.h>
#include <stdatomic.h>

#define MAGIC "oncegate msg ids"
#define PAGE_SIZE 4096
#define BUCKETS_PER_PAGE 8
#define SLOTS 21
/* At this many, an ID all but never finds both of its buckets full. */
#define USUAL_SLOTS 12

/* A disk writes a bucket whole or not at all, so no crash can pair one ID with another's expiry. */
struct bucket {
	uint64_t high[SLOTS], low[SLOTS];
	uint32_t value[SLOTS];
	uint32_t expiry[SLOTS]; /* in seconds; it is written last, and cleared first */
	uint8_t unused[8];
};

struct id_page {
	struct bucket buckets[BUCKETS_PER_PAGE];
};

static_assert(sizeof(struct id_page) == PAGE_SIZE, "a bucket is a sector");

struct choices {
	struct bucket *buckets[2];
};

size_t id_table_size(uint64_t capacity)
{
	return (1 + howmany(capacity, (uint64_t)BUCKETS_PER_PAGE * USUAL_SLOTS)) * PAGE_SIZE;
}

void id_table_create(struct id_table *table, uint8_t *image, size_t size, uint64_t seed)
{
	uint8_t *at = mempcpy(image, MAGIC, strlen(MAGIC));

	store_int32(at, ID_TABLE_FORMAT);
	store_int32(at + 4, ~ID_TABLE_FORMAT);
	store_int64(at + 8, (int64_t)size);
	store_int64(at + 16, (int64_t)seed);
	*table = (struct id_table){(struct id_page *)image + 1, size / PAGE_SIZE - 1, seed};
}

/* Damage to the seed or to entries needs no check: it can hide an ID, but cannot invent one. */
enum id_image id_table_open(struct id_table *table, uint8_t *image, size_t size)
{
	struct cursor in = cursor_over((struct span){image, size});
	bool is_ours = span_equal(cursor_take(&in, strlen(MAGIC)), span_of(MAGIC));
	int32_t format = cursor_int32(&in);

	if (!is_ours || cursor_int32(&in) != ~format)
		return ID_IMAGE_DAMAGED;
	if (format > ID_TABLE_FORMAT)
		return ID_IMAGE_TOO_NEW;
	if (cursor_int64(&in) != (int64_t)size || size < id_table_size(1))
		return ID_IMAGE_DAMAGED;
	*table = (struct id_table){(struct id_page *)image + 1, size / PAGE_SIZE - 1,
	                           (uint64_t)cursor_int64(&in)};
	return ID_IMAGE_SOUND;
}

/* Both are in one page, so an ID costs one page fault at most. */
static struct choices choices_of(const struct id_table *table, XXH128_hash_t id)
{
	struct bucket *buckets = table->pages[id.low64 % table->page_count].buckets;
	uint64_t first = id.high64 % BUCKETS_PER_PAGE;

	return (struct choices){
	    {&buckets[first],
	     &buckets[first ^ (1 + id.high64 / BUCKETS_PER_PAGE % (BUCKETS_PER_PAGE - 1))]}};
}

void id_table_prefetch(const struct id_table *table, XXH128_hash_t id)
{
	struct choices choices = choices_of(table, id);

	for (size_t i = 0; i < COUNT_OF(choices.buckets); i++) {
		for (size_t at = 0; at < sizeof(struct bucket); at += 64)
			__builtin_prefetch((const uint8_t *)choices.buckets[i] + at);
	}
}

static int slot_of(const struct bucket *bucket, XXH128_hash_t id)
{
	for (int slot = 0; slot < SLOTS; slot++) {
		if (bucket->high[slot] == htole64(id.high64) &&
		    bucket->low[slot] == htole64(id.low64))
			return slot;
	}
	return -1;
}

static msec expiry_of(const struct bucket *bucket, int slot)
{
	return le32toh(bucket->expiry[slot]) * SECOND;
}

bool id_table_find(const struct id_table *table, struct id_entry *entry, msec window, msec now)
{
	struct choices choices = choices_of(table, entry->id);

	for (size_t i = 0; i < COUNT_OF(choices.buckets); i++) {
		const struct bucket *bucket = choices.buckets[i];
		int slot = slot_of(bucket, entry->id);

		if (slot >= 0 && expiry_of(bucket, slot) > now &&
		    expiry_of(bucket, slot) <= now + window + 2 * SECOND) {
			entry->value = le32toh(bucket->value[slot]);
			return true;
		}
	}
	return false;
}

struct place_in_bucket {
	struct bucket *bucket;
	int slot; /* the ID's own, or else the one that expires first */
	bool is_own;
	int live;
};

static struct place_in_bucket look_into(struct bucket *bucket, XXH128_hash_t id, msec now)
{
	int own = slot_of(bucket, id);
	struct place_in_bucket place = {bucket, MAX(own, 0), own >= 0};

	for (int slot = 0; slot < SLOTS && !place.is_own; slot++) {
		place.live += expiry_of(bucket, slot) > now;
		if (expiry_of(bucket, slot) < expiry_of(bucket, place.slot))
			place.slot = slot;
	}
	return place;
}

static bool is_better(struct place_in_bucket a, struct place_in_bucket b)
{
	if (a.is_own || b.is_own)
		return a.is_own;
	return a.live != b.live ? a.live < b.live
	                        : expiry_of(a.bucket, a.slot) <= expiry_of(b.bucket, b.slot);
}

bool id_table_put(struct id_table *table, const struct id_entry *entry, msec expiry, msec now)
{
	struct choices choices = choices_of(table, entry->id);
	struct place_in_bucket first = look_into(choices.buckets[0], entry->id, now),
	                       second = look_into(choices.buckets[1], entry->id, now);
	struct place_in_bucket place = is_better(first, second) ? first : second;
	struct bucket *bucket = place.bucket;

	bucket->expiry[place.slot] = 0;
	atomic_signal_fence(memory_order_seq_cst);
	bucket->high[place.slot] = htole64(entry->id.high64);
	bucket->low[place.slot] = htole64(entry->id.low64);
	bucket->value[place.slot] = htole32(entry->value);
	atomic_signal_fence(memory_order_seq_cst);
	bucket->expiry[place.slot] = htole32((uint32_t)howmany(expiry, SECOND));
	return place.live < SLOTS;
}

uint64_t id_table_copy(struct id_table *to, const struct id_table *from, msec now)
{
	uint64_t lost = 0;

	for (uint64_t i = 0; i < from->page_count * BUCKETS_PER_PAGE; i++) {
		const struct bucket *bucket =
		    &from->pages[i / BUCKETS_PER_PAGE].buckets[i % BUCKETS_PER_PAGE];

		for (int slot = 0; slot < SLOTS; slot++) {
			struct id_entry entry = {
			    {le64toh(bucket->low[slot]), le64toh(bucket->high[slot])},
			    le32toh(bucket->value[slot])};

			if (expiry_of(bucket, slot) > now)
				lost += !id_table_put(to, &entry, expiry_of(bucket, slot), now);
		}
	}
	return lost;
}
