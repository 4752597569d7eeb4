#include "proxy/core/ids/id_table.h"

#include <assert.h>
#include <stdatomic.h>

#define MAGIC "oncegate msg ids"
#define PAGE_SIZE 4096
#define BUCKETS_PER_PAGE 8
#define SLOTS 15
#define FORMAT_1_SLOTS 21
/* At this many, an ID all but never finds both of its buckets full. */
#define USUAL_SLOTS 8
/* The top 32 bits of a marker's hash: "mark". */
#define MARKER_PREFIX UINT64_C(0x6d61726b)

/* A disk writes a bucket whole or not at all, so no crash can pair one ID with another's expiry. */
struct bucket {
	uint64_t high[SLOTS], low[SLOTS];
	uint64_t end[SLOTS];
	uint32_t value[SLOTS];
	uint32_t expiry[SLOTS];  /* in seconds; it is written last, and cleared first */
	uint32_t evicted_marker; /* the latest expiry of a marker that was evicted from here */
	uint8_t unused[28];
};

struct format_1_bucket {
	uint64_t high[FORMAT_1_SLOTS], low[FORMAT_1_SLOTS];
	uint32_t value[FORMAT_1_SLOTS], expiry[FORMAT_1_SLOTS];
	uint32_t evicted_marker;
	uint8_t unused[4];
};

struct id_page {
	struct bucket buckets[BUCKETS_PER_PAGE];
};

static_assert(sizeof(struct id_page) == PAGE_SIZE, "a bucket is a sector");
static_assert(sizeof(struct format_1_bucket) == sizeof(struct bucket), "in both formats");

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
	*table = (struct id_table){
	    .pages = (struct id_page *)image + 1,
	    .page_count = size / PAGE_SIZE - 1,
	    .seed = seed,
	};
}

/* Damage to the seed or to entries needs no check: it can hide an ID, but cannot invent one. */
enum id_image id_table_open(struct id_table *table, uint8_t *image, size_t size)
{
	struct cursor in = cursor_over((struct span){image, size});
	bool is_ours = span_equal(cursor_take(&in, strlen(MAGIC)), span_of(MAGIC));
	int32_t format = cursor_int32(&in);

	if (!is_ours || cursor_int32(&in) != ~format || format < 1)
		return ID_IMAGE_DAMAGED;
	if (format > ID_TABLE_FORMAT)
		return ID_IMAGE_TOO_NEW;
	if (cursor_int64(&in) != (int64_t)size || size < id_table_size(1))
		return ID_IMAGE_DAMAGED;
	*table = (struct id_table){
	    .pages = (struct id_page *)image + 1,
	    .page_count = size / PAGE_SIZE - 1,
	    .seed = (uint64_t)cursor_int64(&in),
	};
	return format == ID_TABLE_FORMAT ? ID_IMAGE_SOUND : ID_IMAGE_FORMAT_1;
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

msec id_table_find(const struct id_table *table, struct id_entry *entry)
{
	struct choices choices = choices_of(table, entry->id);

	for (size_t i = 0; i < COUNT_OF(choices.buckets); i++) {
		const struct bucket *bucket = choices.buckets[i];
		int slot = slot_of(bucket, entry->id);

		if (slot >= 0) {
			entry->value = le32toh(bucket->value[slot]);
			entry->end = (int64_t)le64toh(bucket->end[slot]);
			return expiry_of(bucket, slot);
		}
	}
	return 0;
}

static bool is_marker(const struct bucket *bucket, int slot)
{
	return le64toh(bucket->high[slot]) >> 32 == MARKER_PREFIX;
}

static msec evicted_marker_of(const struct bucket *bucket)
{
	return le32toh(bucket->evicted_marker) * SECOND;
}

static void record_evicted_marker(struct bucket *bucket, msec expiry)
{
	if (expiry > evicted_marker_of(bucket))
		bucket->evicted_marker = htole32((uint32_t)(expiry / SECOND));
}

struct candidate_slot {
	struct bucket *bucket;
	int slot; /* the ID's own, or else the one that expires first */
	bool is_own;
	int live;
};

static struct candidate_slot look_into(struct bucket *bucket, XXH128_hash_t id, msec now)
{
	int own = slot_of(bucket, id);
	struct candidate_slot candidate = {
	    .bucket = bucket, .slot = MAX(own, 0), .is_own = own >= 0};

	for (int slot = 0; slot < SLOTS && !candidate.is_own; slot++) {
		candidate.live += expiry_of(bucket, slot) > now;
		if (expiry_of(bucket, slot) < expiry_of(bucket, candidate.slot))
			candidate.slot = slot;
	}
	return candidate;
}

static bool is_better(struct candidate_slot a, struct candidate_slot b)
{
	if (a.is_own || b.is_own)
		return a.is_own;
	return a.live != b.live ? a.live < b.live
	                        : expiry_of(a.bucket, a.slot) <= expiry_of(b.bucket, b.slot);
}

/* Both buckets are full. The ID that expires first goes, and a marker only if there is no ID. */
static struct candidate_slot evict(struct choices choices, struct candidate_slot candidate)
{
	for (size_t i = 0; i < COUNT_OF(choices.buckets) * SLOTS; i++) {
		struct candidate_slot other = {
		    .bucket = choices.buckets[i / SLOTS],
		    .slot = (int)(i % SLOTS),
		    .live = SLOTS,
		};

		if (!is_marker(other.bucket, other.slot) &&
		    (is_marker(candidate.bucket, candidate.slot) || !is_better(candidate, other)))
			candidate = other;
	}
	if (is_marker(candidate.bucket, candidate.slot))
		record_evicted_marker(candidate.bucket,
		                      expiry_of(candidate.bucket, candidate.slot));
	return candidate;
}

static void fill(struct bucket *bucket, int slot, const struct id_entry *entry, msec expiry)
{
	atomic_signal_fence(memory_order_seq_cst);
	bucket->high[slot] = htole64(entry->id.high64);
	bucket->low[slot] = htole64(entry->id.low64);
	bucket->value[slot] = htole32(entry->value);
	bucket->end[slot] = htole64((uint64_t)entry->end);
	atomic_signal_fence(memory_order_seq_cst);
	bucket->expiry[slot] = htole32((uint32_t)howmany(expiry, SECOND));
}

bool id_table_put(struct id_table *table, const struct id_entry *entry, msec expiry, msec now)
{
	struct choices choices = choices_of(table, entry->id);
	struct candidate_slot first = look_into(choices.buckets[0], entry->id, now),
	                      second = look_into(choices.buckets[1], entry->id, now);
	struct candidate_slot candidate = is_better(first, second) ? first : second;

	if (candidate.live == SLOTS && expiry <= now)
		return true;
	if (candidate.live == SLOTS)
		candidate = evict(choices, candidate);
	atomic_signal_fence(memory_order_seq_cst);
	/* A kill must not find a marker gone while it is renewed. */
	if (!candidate.is_own)
		candidate.bucket->expiry[candidate.slot] = 0;
	fill(candidate.bucket, candidate.slot, entry, expiry);
	return candidate.live < SLOTS;
}

/* --- Markers --- */

XXH128_hash_t id_table_marker_id(uint64_t hash)
{
	return (XXH128_hash_t){.low64 = hash, .high64 = MARKER_PREFIX << 32 | hash >> 32};
}

void id_table_prefetch_marker(const struct id_table *table, uint64_t hash)
{
	id_table_prefetch(table, id_table_marker_id(hash));
}

msec id_table_find_marker(const struct id_table *table, uint64_t hash, uint32_t *value)
{
	struct id_entry marker = {.id = id_table_marker_id(hash)};
	struct choices choices = choices_of(table, marker.id);
	msec expiry = id_table_find(table, &marker);
	msec evicted =
	    MAX(evicted_marker_of(choices.buckets[0]), evicted_marker_of(choices.buckets[1]));

	*value = expiry >= evicted ? marker.value : 0;
	return MAX(expiry, evicted);
}

bool id_table_put_marker(struct id_table *table, uint64_t hash, uint32_t value, msec expiry,
                         msec now)
{
	struct id_entry marker = {.id = id_table_marker_id(hash)};
	msec before = id_table_find(table, &marker);

	marker.value = value;
	marker.end = 0;
	return id_table_put(table, &marker, MAX(before, expiry), now);
}

void id_table_remove_marker(struct id_table *table, uint64_t hash)
{
	struct choices choices = choices_of(table, id_table_marker_id(hash));

	for (size_t i = 0; i < COUNT_OF(choices.buckets); i++) {
		int slot = slot_of(choices.buckets[i], id_table_marker_id(hash));

		if (slot >= 0)
			choices.buckets[i]->expiry[slot] = 0;
	}
}

/* --- Resizing and migrating --- */

static struct bucket *bucket_at(const struct id_table *table, uint64_t index)
{
	return &table->pages[index / BUCKETS_PER_PAGE].buckets[index % BUCKETS_PER_PAGE];
}

/* These two return how many entries did not fit, and raise `evicted` to the bucket's. */
static uint64_t copy_bucket(struct id_table *to, const void *from, msec *evicted, msec now)
{
	const struct bucket *bucket = from;
	uint64_t lost = 0;

	for (int slot = 0; slot < SLOTS; slot++) {
		struct id_entry entry = {
		    .id = {.low64 = le64toh(bucket->low[slot]),
		           .high64 = le64toh(bucket->high[slot])},
		    .value = le32toh(bucket->value[slot]),
		    .end = (int64_t)le64toh(bucket->end[slot]),
		};

		if (expiry_of(bucket, slot) > 0)
			lost += !id_table_put(to, &entry, expiry_of(bucket, slot), now);
	}
	*evicted = MAX(*evicted, evicted_marker_of(bucket));
	return lost;
}

static uint64_t migrate_bucket(struct id_table *to, const void *from, msec *evicted, msec now)
{
	const struct format_1_bucket *bucket = from;
	uint64_t lost = 0;

	for (int slot = 0; slot < FORMAT_1_SLOTS; slot++) {
		struct id_entry entry = {
		    .id = {.low64 = le64toh(bucket->low[slot]),
		           .high64 = le64toh(bucket->high[slot])},
		    .value = le32toh(bucket->value[slot]),
		};

		if (bucket->expiry[slot])
			lost +=
			    !id_table_put(to, &entry, le32toh(bucket->expiry[slot]) * SECOND, now);
	}
	*evicted = MAX(*evicted, le32toh(bucket->evicted_marker) * SECOND);
	return lost;
}

static uint64_t copy_buckets(struct id_table *to, const struct id_table *from,
                             uint64_t (*copy)(struct id_table *, const void *, msec *, msec),
                             msec now)
{
	uint64_t lost = 0;
	msec evicted = 0;

	for (uint64_t i = 0; i < from->page_count * BUCKETS_PER_PAGE; i++)
		lost += copy(to, bucket_at(from, i), &evicted, now);
	/* An evicted marker could belong to any of the new buckets. */
	for (uint64_t i = 0; evicted > now && i < to->page_count * BUCKETS_PER_PAGE; i++)
		record_evicted_marker(bucket_at(to, i), evicted);
	return lost;
}

uint64_t id_table_copy(struct id_table *to, const struct id_table *from, msec now)
{
	return copy_buckets(to, from, copy_bucket, now);
}

uint64_t id_table_migrate(struct id_table *to, const struct id_table *format_1, msec now)
{
	return copy_buckets(to, format_1, migrate_bucket, now);
}
