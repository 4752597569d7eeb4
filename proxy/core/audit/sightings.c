#include "proxy/core/audit/sightings.h"

#include <assert.h>
#include <stdlib.h>

#define BUCKETS_PER_SIGHTING 2
#define CAPACITY_MAX (UINT32_C(1) << 30)

void sightings_init(struct sightings *table, size_t memory)
{
	size_t each = sizeof(*table->ring) + BUCKETS_PER_SIGHTING * sizeof(*table->buckets);
	size_t capacity = MIN(memory / each, CAPACITY_MAX);

	assert(capacity > 0);
	*table = (struct sightings){
	    .ring = xcalloc(capacity, sizeof(*table->ring)),
	    .buckets = xcalloc(capacity * BUCKETS_PER_SIGHTING, sizeof(*table->buckets)),
	    .capacity = (uint32_t)capacity,
	    .serial = 1,
	};
}

void sightings_free(struct sightings *table)
{
	free(table->ring);
	free(table->buckets);
}

static uint32_t *bucket_of(const struct sightings *table, uint64_t hash)
{
	return &table->buckets[(hash >> 32) * table->capacity * BUCKETS_PER_SIGHTING >> 32];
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

		struct sighting *sighting =
		    &table->ring[table->slot - age + (age > table->slot ? table->capacity : 0)];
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
