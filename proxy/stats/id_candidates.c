#include "proxy/stats/id_candidates.h"

#include <stdio.h>

#include "proxy/core/ids/id_extract.h"

#define KEY "key"
#define HEADER "header:"
#define INFLATED_MAX (4 * MIB)
#define RECORDS_PER_BATCH_MAX 2048
/* From this many distinct IDs on, it is enough to read far fewer batches. */
#define DISTINCT_IDS_AMPLE 10000
#define AMPLE_SHIFT 4

bool id_candidates_want_batch(struct id_candidates *candidates, unsigned shift)
{
	if (!candidates->has_begun)
		return true;
	if (candidates->count > 0 && candidates->items->distinct >= DISTINCT_IDS_AMPLE)
		shift += AMPLE_SHIFT;
	if (candidates->count == 0 || ++candidates->skipped >> shift == 0)
		return false;
	candidates->skipped = 0;
	return true;
}

static void add(struct id_candidates *candidates, const char *prefix, struct span name)
{
	struct id_candidate candidate = {0};
	size_t len = (size_t)snprintf(candidate.source, sizeof(candidate.source), "%s%.*s", prefix,
	                              SPAN_ARGS(name));

	for (int32_t i = 0; i < candidates->count; i++) {
		if (strcmp(candidates->items[i].source, candidate.source) == 0)
			return;
	}
	if (candidates->count < ID_CANDIDATES_MAX && len < sizeof(candidate.source) &&
	    len == strlen(prefix) + name.len)
		candidates->items[candidates->count++] = candidate;
}

static void begin(struct id_candidates *candidates, const struct record *record, const char *stamp)
{
	struct cursor in = cursor_over(record->headers);

	if (record->key.len > 0)
		add(candidates, KEY, span_of(""));
	for (int64_t left = cursor_varint(&in); left > 0 && !in.error; left--) {
		struct span name = cursor_nullable(&in, cursor_varint(&in));

		if (cursor_nullable(&in, cursor_varint(&in)).len > 0 && name.len > 0 &&
		    !(stamp && span_equal(name, span_of(stamp))))
			add(candidates, HEADER, name);
	}
}

/* The same ID on the same key and value is a repeat, which is what an ID is there to find. */
static bool stays_unique(struct id_candidate *candidate, const struct record *record,
                         uint32_t content, struct sample_table *samples, uint64_t seed)
{
	struct id_source source = {ID_KEY};
	XXH128_hash_t id;

	if (strcmp(candidate->source, KEY) != 0)
		source = (struct id_source){ID_HEADER, candidate->source + strlen(HEADER)};
	seed = XXH3_64bits_withSeed(candidate->source, strlen(candidate->source), seed);
	if (id_extract(&source, record, seed, &id) != ID_FOUND)
		return false;

	struct sample *sample = sample_table_take(samples, id.low64);
	if (sample->count > 0)
		return sample->value == content;
	sample->count = 1;
	sample->value = content;
	candidate->distinct++;
	return true;
}

static void compare(struct id_candidates *candidates, const struct record *record,
                    struct sample_table *samples, uint64_t seed)
{
	uint64_t key = XXH3_64bits(record->key.data, record->key.len);
	uint32_t content =
	    (uint32_t)XXH3_64bits_withSeed(record->value.data, record->value.len, key);
	int32_t kept = 0;

	for (int32_t i = 0; i < candidates->count; i++) {
		if (stays_unique(&candidates->items[i], record, content, samples, seed))
			candidates->items[kept++] = candidates->items[i];
	}
	candidates->count = kept;
}

void id_candidates_read(struct id_candidates *candidates, const struct batch *batch,
                        const char *stamp, struct sample_table *samples, uint64_t seed)
{
	struct batch_reader reader;
	struct record record;
	bool is_open = batch_reader_open(&reader, batch, INFLATED_MAX) == INFLATED;

	for (int i = 0; is_open && i < RECORDS_PER_BATCH_MAX && batch_reader_next(&reader, &record);
	     i++) {
		if (i == 0 && !candidates->has_begun)
			begin(candidates, &record, stamp);
		if (candidates->count == 0)
			break;
		compare(candidates, &record, samples, seed);
	}
	candidates->has_begun = true;
	batch_reader_close(&reader);
}
