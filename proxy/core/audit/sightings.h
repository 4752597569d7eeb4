/*
 * Where each hash was last seen, among a fixed number of records. The oldest makes room for the
 * newest, so the memory is bounded and the audit can say exactly how far back it looked.
 */
#ifndef PROXY_CORE_AUDIT_SIGHTINGS_H
#define PROXY_CORE_AUDIT_SIGHTINGS_H

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

struct sighting {
	uint64_t hash;
	msec timestamp;
	int64_t offset;
	int32_t partition;
	union {
		uint32_t clock; /* of a content: its partition's latest timestamp, in seconds */
		uint32_t value; /* of a message ID: a hash of the record's value */
	};
	uint32_t older;        /* the table's own: the serial of the next sighting in its bucket */
	uint16_t producer;     /* a hash of the producer ID; 0 for none */
	uint8_t copies;        /* so far, this one included; it stops at its maximum */
	bool is_varied : 1;    /* it has had another timestamp or partition */
	bool is_recurring : 1; /* an app sends it over and over */
};

struct sightings {
	struct sighting *ring;
	uint32_t *buckets; /* the serial of each one's newest sighting */
	uint32_t capacity, count;
	uint32_t slot, serial; /* of the next sighting */
};

void sightings_init(struct sightings *table, size_t memory);
void sightings_free(struct sightings *table);

/* These load what a lookup of the hash will touch. The second reads what the first has loaded. */
void sightings_prefetch_bucket(const struct sightings *table, uint64_t hash);
void sightings_prefetch_chain(const struct sightings *table, uint64_t hash);

/* NULL if there is none. */
const struct sighting *sightings_find(const struct sightings *table, uint64_t hash);

/*
 * Returns the table's copy of `sighting`, which lasts until the next call. It takes the place of
 * the one with the same hash, which goes into `last`. If there was none, `last->copies` is 0.
 */
struct sighting *sightings_add(struct sightings *table, const struct sighting *sighting,
                               struct sighting *last);

#endif
