#include "proxy/core/audit/sightings.h"

#include <assert.h>
#include <sys/mman.h>

#define BUCKETS_PER_SIGHTING 2
#define SIZE_OF_EACH (sizeof(struct sighting) + BUCKETS_PER_SIGHTING * sizeof(uint32_t))
#define CAPACITY_MAX (UINT32_C(1) << 30)

/* Lookups land all over the table, and with small pages most of their time is address translation.
 */
static void *map_zeroes(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(must(pages == MAP_FAILED ? NULL : pages), size, MADV_HUGEPAGE);
	return pages;
}

void sightings_init(struct sightings *table, size_t memory)
{
	size_t capacity = MIN(memory / SIZE_OF_EACH, CAPACITY_MAX);

	assert(capacity > 0);

	struct sighting *ring = map_zeroes(capacity * SIZE_OF_EACH);
	*table = (struct sightings){
	    .ring = ring,
	    .buckets = (uint32_t *)(ring + capacity),
	    .capacity = (uint32_t)capacity,
	    .serial = 1,
	};
}

void sightings_free(struct sightings *table)
{
	if (table->ring)
		munmap(table->ring, table->capacity * SIZE_OF_EACH);
}

static uint32_t *bucket_of(const struct sightings *table, uint64_t hash)
{
	return &table->buckets[(hash >> 32) * table->capacity * BUCKETS_PER_SIGHTING >> 32];
}

/* The newest has the age 1. */
static struct sighting *sighting_aged(const struct sightings *table, uint32_t age)
{
	return &table->ring[table->slot - age + (age > table->slot ? table->capacity : 0)];
}

void sightings_prefetch_bucket(const struct sightings *table, uint64_t hash)
{
	__builtin_prefetch(bucket_of(table, hash));
}

void sightings_prefetch_chain(const struct sightings *table, uint64_t hash)
{
	uint32_t age = table->serial - *bucket_of(table, hash);

	if (age > table->count)
		return;
	__builtin_prefetch(&sighting_aged(table, age)->hash);
	__builtin_prefetch(&sighting_aged(table, age)->older);
}

/*
 * Nothing is unlinked when the ring overwrites it. A chain ends at the first serial that is too
 * old, or that is no older than the one before, as can happen once the serials have wrapped.
 */
static struct sighting *search(const struct sightings *table, uint64_t hash, uint32_t **link)
{
	*link = bucket_of(table, hash);
	for (uint32_t newer = 0, age;; newer = age) {
		age = table->serial - **link;
		if (age <= newer || age > table->count)
			return NULL;

		struct sighting *sighting = sighting_aged(table, age);
		if (sighting->hash == hash)
			return sighting;
		*link = &sighting->older;
	}
}

const struct sighting *sightings_find(const struct sightings *table, uint64_t hash)
{
	uint32_t *link;

	return search(table, hash, &link);
}

struct sighting *sightings_add(struct sightings *table, const struct sighting *sighting,
                               struct sighting *last)
{
	uint32_t *link, *bucket = bucket_of(table, sighting->hash);
	const struct sighting *found = search(table, sighting->hash, &link);
	struct sighting *added = &table->ring[table->slot];

	*last = found ? *found : (struct sighting){0};
	if (found)
		*link = found->older;
	*added = *sighting;
	added->older = *bucket;
	*bucket = table->serial++;
	table->slot = table->slot + 1 == table->capacity ? 0 : table->slot + 1;
	table->count += table->count < table->capacity;
	return added;
}
