#include "protocol/message_set.h"
#include "proxy/core/audit/log_scan.h"
#include "proxy/core/audit/remedy.h"
#include "tests/unit/support.h"

#define T SOME_TIME
#define WHOLE_SECOND (SOME_TIME / SECOND * SECOND)

static struct judge judge;
static struct log_scan scans[2];
static const struct findings *const findings = &judge.findings;

static void start_with(size_t memory, struct id_source id)
{
	judge_free(&judge);
	judge_init(&judge, &(struct judge_rules){memory, 5 * MINUTE, id, 1});
	for (int32_t i = 0; i < 2; i++)
		scans[i] = (struct log_scan){&judge, {i}, MIB, .end = INT64_MAX};
}

static void start(void)
{
	start_with(MIB, (struct id_source){0});
}

static void stop(void)
{
	judge_free(&judge);
}

TestSuite(audit, .init = start, .fini = stop);

static void append(int partition, struct sink batch)
{
	store_int64(batch.data, scans[partition].offset);
	log_scan_take(&scans[partition], &(struct fetched_partition){.records = sink_span(&batch)});
	sink_free(&batch);
}

static void write_at(msec timestamp, const char *words)
{
	append(0, batch_of(words, timestamp, CODEC_NONE));
}

static void write_as(int64_t producer_id, const char *words)
{
	struct sink batch = batch_of(words, T, CODEC_NONE);

	batch_set_producer_seq(batch.data, batch.len, (struct producer_seq){producer_id});
	append(0, batch);
}

static void write_numbers(int partition, msec timestamp, int from, int count)
{
	struct batch_builder builder = {0};

	for (int number = from; number < from + count; number++)
		batch_builder_add_plain(&builder, timestamp, (struct span){0},
		                        (struct span){(const uint8_t *)&number, sizeof(number)});
	append(partition, batch_builder_finish(&builder, CODEC_NONE));
}

/* The copies must be `count` of that kind, and no others. */
static void expect_only(enum copy_kind kind, int64_t count)
{
	judge_finish(&judge);
	for (enum copy_kind each = COPY_RETRY; each <= COPY_RECURRING; each++)
		cr_assert_eq(findings_count(findings, each), each == kind ? count : 0,
		             "kind %d has %ld", each, (long)findings_count(findings, each));
}

static void expect_remedy(enum remedy_setting setting, enum remedy_obstacle obstacle)
{
	judge_finish(&judge);

	struct remedy remedy = remedy_for(findings, &judge.rules.id);
	cr_assert_eq(remedy.setting, setting);
	cr_assert_eq(remedy.obstacle, obstacle);
}

Test(audit, a_retry_that_is_batched_anew_is_one_run)
{
	write_at(T, "a b c d");
	write_at(T, "b");
	write_at(T, "c d e");

	expect_only(COPY_RETRY, 3);
	expect_remedy(REMEDY_TIMESTAMP, OBSTACLE_NONE);

	const struct tally *tally = &findings->tallies[COPY_RETRY];
	cr_assert_eq(tally->runs, 1);
	cr_assert_eq(tally->samples->offset, 4);
	cr_assert_eq(tally->samples->last_offset, 6);
	cr_assert_eq(tally->samples->original_offset, 1);
}

Test(audit, a_batch_can_be_retried_hundreds_of_times)
{
	write_at(T, "a");
	for (int i = 0; i <= 300; i++)
		write_at(T + 1, "b c");

	expect_only(COPY_RETRY, 600);
}

Test(audit, heartbeats_that_begin_within_a_millisecond_are_no_retries)
{
	for (int i = 0; i < 6; i++)
		write_at(T + i / 3, "k=beat j=beat");
	judge_finish(&judge);

	cr_assert_eq(findings_count(findings, COPY_RETRY), 0);
	cr_assert_eq(findings_repeats(findings), 10);
	expect_remedy(REMEDY_NONE, OBSTACLE_RECURRING);
}

Test(audit, heartbeats_with_a_fixed_timestamp_are_no_retries)
{
	for (int i = 0; i < 20; i++)
		write_at(T, "k=beat j=beat");

	expect_only(COPY_RECURRING, 38);
}

Test(audit, equal_records_in_one_batch_are_no_retries)
{
	write_at(T, "beat beat");
	write_at(T, "beat beat");

	expect_only(COPY_RECURRING, 3);
}

Test(audit, a_heartbeat_within_a_retry_counts_with_it)
{
	write_at(T, "beat a b");
	write_at(T + 1, "beat c");
	write_at(T, "beat a b");
	judge_finish(&judge);

	cr_assert_eq(findings_count(findings, COPY_RETRY), 3);
	cr_assert_eq(findings_repeats(findings), 1);
}

Test(audit, a_new_timestamp_or_partition_makes_a_repeat)
{
	write_at(T, "a b c d e");
	write_at(T + 100, "d");
	append(1, batch_of("e", T, CODEC_NONE));

	expect_only(COPY_RESTAMPED, 2);
	expect_remedy(REMEDY_CONTENT, OBSTACLE_NONE);
}

Test(audit, a_file_that_is_sent_twice_needs_an_id)
{
	write_at(T, "a b c");
	write_at(T + 100, "a b c");

	expect_only(COPY_RESTAMPED, 3);
	expect_remedy(REMEDY_NONE, OBSTACLE_REPLAYED);
}

Test(audit, a_replay_with_its_own_timestamps_is_no_retry_to_its_very_end)
{
	for (int i = 0; i < 40; i++)
		write_numbers(0, T + i % 20 * MINUTE, i % 20, 1);

	expect_only(COPY_REPLAYED, 20);
	cr_assert_eq(findings->lookalikes, 20);
}

Test(audit, a_copy_from_another_producer_is_no_retry)
{
	write_as(0, "a b");
	write_as(1, "a b");

	expect_only(COPY_REPLAYED, 2);
	cr_assert_eq(findings->without_producer_id, 0);
}

Test(audit, whole_seconds_cannot_show_a_retry)
{
	write_at(WHOLE_SECOND, "a b c");
	write_at(WHOLE_SECOND, "c");

	expect_only(COPY_SAME_SECOND, 1);
}

Test(audit, whole_seconds_are_noticed_beside_a_fine_clock)
{
	for (int i = 0; i < 3; i++) {
		write_numbers(0, T + i, 100 * i, 50);
		write_numbers(0, WHOLE_SECOND + i * SECOND, 1000 + i, 1);
	}
	write_numbers(0, WHOLE_SECOND + 2 * SECOND, 1002, 1);

	expect_only(COPY_SAME_SECOND, 1);
}

Test(audit, a_fine_clock_may_hit_a_whole_second)
{
	write_at(WHOLE_SECOND, "a b c");
	write_at(WHOLE_SECOND, "a b c");
	write_at(T, "d");

	expect_only(COPY_RETRY, 3);
}

Test(audit, a_null_key_is_not_an_empty_one_in_the_old_formats)
{
	const char *const sets[] = {"a k=b", "=a k=b"};

	for (int i = 0; i < 2; i++) {
		struct sink set = set_of(sets[i], 0, scans->offset, i ? CODEC_GZIP : CODEC_NONE);

		log_scan_take(scans, &(struct fetched_partition){.records = sink_span(&set)});
		sink_free(&set);
	}

	expect_only(COPY_RESTAMPED, 1);
	cr_assert_eq(findings->undated, 4);
}

Test(audit, formats_may_change_within_an_answer_that_ends_in_a_cut_batch)
{
	struct sink answer = set_of("a b", 1, 0, CODEC_SNAPPY);

	for (int64_t offset = 2; offset <= 12; offset += 5) {
		struct sink batch = batch_of("c d", T, CODEC_ZSTD);

		store_int64(batch.data, offset);
		sink_put(&answer, batch.data, batch.len - (offset == 12));
		sink_free(&batch);
	}
	scans->offset = 1;
	log_scan_take(scans, &(struct fetched_partition){.records = sink_span(&answer)});
	sink_free(&answer);

	expect_only(COPY_RETRY, 2);
	cr_assert_eq(findings->records, 5);
	cr_assert_eq(findings->compacted, 3);
	cr_assert_eq(scans->offset, 9);
}

Test(audit, a_broken_batch_is_named_and_passed)
{
	struct sink broken = batch_of("b c", T, CODEC_NONE);

	broken.data[broken.len - 2] ^= 1;
	write_at(T, "a");
	append(0, broken);
	write_at(T, "d");

	cr_assert_not_null(scans->complaint);
	cr_assert_eq(scans->complaint_offset, 1);
	cr_assert_eq(findings->records, 2);
	cr_assert_eq(findings->compacted, 0);
}

Test(audit, an_id_is_advised_only_while_it_names_an_event)
{
	start_with(MIB, (struct id_source){ID_HEADER, "id"});
	write_at(T, "k=a@1 k=b@2 k=none");
	write_at(T + 2 * HOUR, "k=a@1");
	expect_remedy(REMEDY_MESSAGE_ID, OBSTACLE_NONE);
	cr_assert_eq(remedy_for(findings, &judge.rules.id).id_window, 5 * HOUR);
	cr_assert_eq(findings->without_id, 1);

	for (int i = 0; i < COPIES_MAX; i++)
		write_at(T + 3 * HOUR + i, "k=a@1");
	expect_remedy(REMEDY_NONE, OBSTACLE_RECURRING_ID);

	write_at(T, "k=other@2");
	expect_remedy(REMEDY_NONE, OBSTACLE_CHANGED_IDS);
}

Test(audit, nothing_that_drops_is_advised_beside_tombstones)
{
	start_with(MIB, (struct id_source){ID_KEY, ""});
	write_at(T, "k=a j=b k=~");
	write_at(T + 1, "k=a");

	expect_remedy(REMEDY_NONE, OBSTACLE_COMPACTED);
	cr_assert_eq(findings_count(findings, COPY_OF_ID), 1);
}

/* The tables and the queue of runs are small, so they wrap many times. */
Test(audit, seeded_retries_are_counted_exactly_in_little_memory)
{
	for (uint64_t seed = 1; seed <= 20; seed++) {
		struct random random = {seed};
		int retries = 0, next = 0;

		start_with(16 * KIB, (struct id_source){0});
		for (msec now = T; next < 5000; now += random_between(&random, 1, 50)) {
			int count = random_between(&random, 1, 30), to = random_below(&random, 2);
			int again =
			    random_percent(&random, 30) ? random_between(&random, 1, count) : 0;

			write_numbers(to, now, next, count);
			append(random_below(&random, 2), batch_of("beat", now, CODEC_NONE));
			if (again > 0)
				write_numbers(to, now, next + count - again, again);
			next += count;
			retries += again;
		}
		judge_finish(&judge);
		cr_assert_lt(findings->horizon, 500);
		cr_assert_eq(findings_count(findings, COPY_RETRY), retries, "seed %d", (int)seed);
	}
}

Test(audit, sightings_reach_back_exactly_their_capacity_also_when_serials_wrap)
{
	struct random random = {1};
	struct sightings table;
	int64_t seen_at[200] = {0};

	sightings_init(&table, 4 * KIB);
	table.serial = UINT32_MAX - 1000;
	for (int64_t now = 1; now < 5000; now++) {
		int which = random_below(&random, COUNT_OF(seen_at));
		struct sighting last,
		    sighting = {XXH3_64bits(&which, sizeof(which)), .offset = now};
		bool is_known = seen_at[which] > 0 && now - seen_at[which] <= table.capacity;

		sightings_add(&table, &sighting, &last);
		cr_assert_eq(last.offset, is_known ? seen_at[which] : 0);
		seen_at[which] = now;
	}
	sightings_free(&table);
}

Test(audit, the_timeline_keeps_each_count_in_its_column_as_it_widens)
{
	struct random random = {1};
	struct timeline timeline = {0};
	msec times[40];

	timeline_add(&timeline, SERIES_RETRIES, 0, 1);
	timeline_add(&timeline, SERIES_RETRIES, INT64_MAX, 1);
	for (size_t i = 0; i < COUNT_OF(times); i++) {
		times[i] = T + random_between(&random, -100, 100) * ((msec)1 << i / 2);
		timeline_add(&timeline, SERIES_RETRIES, times[i], 1);
	}
	for (int column = 0; column < timeline_columns(&timeline); column++) {
		msec from = timeline_column_start(&timeline, column);
		int64_t count = 0;

		for (size_t i = 0; i < COUNT_OF(times); i++)
			count += times[i] >= from && times[i] < from + timeline.width;
		cr_assert_eq(timeline.counts[SERIES_RETRIES][column], count);
	}
	cr_assert_lt(timeline.width, HOUR + 1);
}
