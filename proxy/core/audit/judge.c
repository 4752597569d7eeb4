#include "proxy/core/audit/judge.h"

#include <assert.h>

#include "proxy/core/ids/id_extract.h"

struct hashes {
	uint64_t content, id;
	bool has_id;
};

void judge_init(struct judge *judge, const struct judge_rules *rules)
{
	size_t share = rules->memory / 16, rest = 14 * share;

	*judge = (struct judge){.rules = *rules};
	runs_init(&judge->runs, share, &judge->contents, &judge->findings);
	sightings_init(&judge->stamps, share);
	sightings_init(&judge->contents, rules->id.kind ? rest / 2 : rest);
	if (rules->id.kind)
		sightings_init(&judge->ids, rest / 2);
	judge->findings.horizon = judge->contents.capacity;
}

void judge_free(struct judge *judge)
{
	runs_free(&judge->runs);
	sightings_free(&judge->stamps);
	sightings_free(&judge->contents);
	sightings_free(&judge->ids);
}

static void close_run(struct judge *judge)
{
	if (judge->run.copies.count > 0)
		runs_add(&judge->runs, &judge->run);
	judge->run.copies.count = 0;
}

void judge_begin_batch(struct judge *judge, struct judged_partition *partition, int64_t producer_id)
{
	close_run(judge);
	/* A verdict needs the run's witnesses, so it comes well before the table forgets them. */
	runs_settle(&judge->runs, judge->findings.records - judge->findings.horizon / 2);
	judge->partition = partition;
	judge->first_offset = INT64_MAX;
	judge->producer = (uint16_t)(producer_id < 0 ? 0 : producer_id % UINT16_MAX + 1);
}

void judge_finish(struct judge *judge)
{
	close_run(judge);
	runs_settle(&judge->runs, INT64_MAX);
}

static uint64_t hash_of(struct span bytes, uint64_t seed)
{
	return XXH3_64bits_withSeed(bytes.data, bytes.len, bytes.data ? seed : ~seed);
}

static uint64_t content_of(const struct record *record, uint64_t seed)
{
	return record->content.data ? hash_of(record->content, seed)
	                            : hash_of(record->value, hash_of(record->key, seed));
}

/* Whether the timestamp is the producer's, so that a retry could have kept it. */
static bool is_dated(const struct record *record)
{
	return !record->append_time && record->timestamp >= 0;
}

static msec time_between(const struct sighting *a, const struct sighting *b)
{
	if (a->timestamp < 0 || b->timestamp < 0)
		return 0;
	return MAX(a->timestamp, b->timestamp) - MIN(a->timestamp, b->timestamp);
}

static struct copies one_copy(const struct sighting *copy, const struct sighting *original)
{
	return (struct copies){.partition = copy->partition,
	                       .offset = copy->offset,
	                       .last_offset = copy->offset,
	                       .original_partition = original->partition,
	                       .original_offset = original->offset,
	                       .count = 1,
	                       .timestamp = copy->timestamp};
}

/* --- Contents --- */

static uint64_t stamp_of(const struct sighting *content)
{
	int64_t stamp[] = {content->timestamp, content->partition};

	return XXH3_64bits_withSeed(stamp, sizeof(stamp), content->hash);
}

/* A retried batch can hold a heartbeat, whose last sighting is then not the original. */
static const struct sighting *find_same_stamp(struct judge *judge, const struct sighting *copy,
                                              const struct sighting *last)
{
	struct sighting displaced = *last, unused;

	if (last->timestamp == copy->timestamp && last->partition == copy->partition)
		return last;
	displaced.hash = stamp_of(last);
	sightings_add(&judge->stamps, &displaced, &unused);
	return sightings_find(&judge->stamps, stamp_of(copy));
}

/*
 * An app that sets timestamps itself keeps them when it replays a file. The end of that file is
 * recent enough for a retry, so all that repeats what came before a replay is part of it.
 */
static bool is_replay(struct judge *judge, const struct sighting *copy,
                      const struct sighting *original)
{
	struct judged_partition *partition = judge->partition;
	bool is_late = (copy->clock - original->clock) * SECOND > judge->rules.retry_window;

	if (is_late && original->offset >= partition->replayed_before)
		partition->replayed_before = copy->offset;
	return original->offset < partition->replayed_before ||
	       copy->producer != original->producer;
}

static enum copy_kind kind_of(struct judge *judge, const struct sighting *copy,
                              const struct sighting *last, const struct sighting *same_stamp)
{
	if (same_stamp)
		return is_replay(judge, copy, same_stamp) ? COPY_REPLAYED : COPY_RETRY;
	if (copy->is_recurring)
		return COPY_RECURRING;
	return time_between(copy, last) > judge->rules.retry_window ? COPY_REPLAYED
	                                                            : COPY_RESTAMPED;
}

static void extend_run(struct judge *judge, const struct sighting *copy,
                       const struct sighting *last, const struct sighting *same_stamp)
{
	enum copy_kind kind = kind_of(judge, copy, last, same_stamp);
	struct run *run = &judge->run;

	if (run->kind != kind || run->has_same_timestamps != (same_stamp != NULL))
		close_run(judge);
	if (run->copies.count++ == 0)
		*run = (struct run){.copies = one_copy(copy, same_stamp ? same_stamp : last),
		                    .kind = kind,
		                    .position = judge->findings.records,
		                    .has_same_timestamps = same_stamp != NULL,
		                    .has_producer_id = copy->producer != 0};
	run->copies.last_offset = copy->offset;
	run->has_fine_timestamp |= copy->timestamp % SECOND != 0;
	if (!runs_accept_witness(kind, copy))
		return;
	if (!run->has_witness)
		run->witnesses[0] = copy->hash;
	run->witnesses[1] = copy->hash;
	run->has_witness = true;
}

static void judge_content(struct judge *judge, const struct record *record,
                          const struct sighting *sighting)
{
	struct sighting last, *copy = sightings_add(&judge->contents, sighting, &last);

	if (last.copies == 0) {
		close_run(judge);
		return;
	}

	const struct sighting *same_stamp =
	    is_dated(record) ? find_same_stamp(judge, copy, &last) : NULL;
	/* No library puts a record and its retry in one batch. */
	bool shares_batch = last.partition == copy->partition && last.offset >= judge->first_offset;

	copy->copies = (uint8_t)MIN(last.copies + 1, UINT8_MAX);
	copy->is_varied = last.is_varied || same_stamp != &last;
	copy->is_recurring =
	    last.is_recurring || shares_batch || (copy->is_varied && copy->copies > COPIES_MAX);
	extend_run(judge, copy, &last, same_stamp);
}

/* --- Message IDs --- */

static void judge_id(struct judge *judge, const struct record *record, struct sighting sighting)
{
	struct findings *findings = &judge->findings;
	struct sighting last;

	sighting.value = (uint32_t)hash_of(record->value, judge->rules.seed);

	struct sighting *added = sightings_add(&judge->ids, &sighting, &last);
	if (last.copies == 0)
		return;

	struct copies copy = one_copy(&sighting, &last);
	added->copies = (uint8_t)MIN(last.copies + 1, UINT8_MAX);
	findings_add(findings, COPY_OF_ID, &copy);
	findings->has_recurring_id |= added->copies > COPIES_MAX;
	findings->changed_ids += last.value != sighting.value;
	findings->longest_id_gap = MAX(findings->longest_id_gap, time_between(&sighting, &last));
}

/* --- Records --- */

static void count_timestamp(struct findings *findings, const struct record *record)
{
	timeline_cover(&findings->timeline, record->timestamp);
	if (!is_dated(record)) {
		++*(record->append_time ? &findings->append_times : &findings->undated);
	} else if (record->timestamp % SECOND == 0) {
		findings->ticks += record->timestamp > findings->last_tick;
		findings->last_tick = MAX(findings->last_tick, record->timestamp);
		findings->whole_seconds++;
	}
}

static struct hashes hashes_of(struct judge *judge, const struct record *record)
{
	struct hashes hashes = {.content = content_of(record, judge->rules.seed)};
	XXH128_hash_t id;

	sightings_prefetch_bucket(&judge->contents, hashes.content);
	/* A tombstone has the key of the record that it deletes, and is no repeat of that. */
	if (!judge->rules.id.kind || !record->value.data)
		return hashes;
	if (id_extract(&judge->rules.id, record, judge->rules.seed, &id) != ID_FOUND) {
		judge->findings.without_id++;
		return hashes;
	}
	sightings_prefetch_bucket(&judge->ids, id.low64);
	return (struct hashes){hashes.content, id.low64, true};
}

static void judge_record(struct judge *judge, const struct record *record,
                         const struct hashes *hashes)
{
	struct judged_partition *partition = judge->partition;
	struct findings *findings = &judge->findings;
	int64_t seconds = record->timestamp / SECOND;

	findings->records++;
	findings->without_producer_id += judge->producer == 0;
	findings->tombstones += !record->value.data;
	count_timestamp(findings, record);
	judge->first_offset = MIN(judge->first_offset, record->offset);
	if (seconds > partition->clock && seconds <= UINT32_MAX)
		partition->clock = (uint32_t)seconds;

	struct sighting sighting = {.hash = hashes->content,
	                            .timestamp = record->timestamp,
	                            .offset = record->offset,
	                            .partition = partition->index,
	                            .clock = partition->clock,
	                            .producer = judge->producer,
	                            .copies = 1};
	judge_content(judge, record, &sighting);
	sighting.hash = hashes->id;
	if (hashes->has_id)
		judge_id(judge, record, sighting);
}

void judge_records(struct judge *judge, const struct record *records, int count)
{
	struct hashes hashes[JUDGE_AT_ONCE];

	assert(count <= JUDGE_AT_ONCE);
	for (int i = 0; i < count; i++)
		hashes[i] = hashes_of(judge, &records[i]);
	for (int i = 0; i < count; i++) {
		sightings_prefetch_chain(&judge->contents, hashes[i].content);
		if (hashes[i].has_id)
			sightings_prefetch_chain(&judge->ids, hashes[i].id);
	}
	for (int i = 0; i < count; i++)
		judge_record(judge, &records[i], &hashes[i]);
}
