#include "protocol/errors.h"
#include "protocol/message_set.h"
#include "proxy/core/fetch/fetch_op.h"
#include "tests/unit/support.h"

#define PARTITIONS 2
#define ONE_LETTER 27 /* as a message of format 0 */
#define LONG_WORD                                                                                  \
	"wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww" \
	"wwwwwwww"
#define END 100

/* A consumer of two partitions, and what the broker will answer it. */
static struct {
	struct fetch_partition wanted[PARTITIONS];
	struct fetch_topic topic;
	struct fetch_request request;
	struct fetch_op_setup setup;
	struct skip_offsets skip_offsets;
	struct fetch_op *fetch_op;
	const struct fetch_request *sent;
	struct arena arena;

	struct sink logs[PARTITIONS], records;
	struct fetched_partition results[PARTITIONS];
	struct aborted_transaction aborted[4];
	msec now;
} scene;

static void set_up(void)
{
	for (int i = 0; i < PARTITIONS; i++) {
		scene.wanted[i] = (struct fetch_partition){.index = i, .max_bytes = MIB};
		scene.results[i] = (struct fetched_partition){
		    .index = i,
		    .aborted.items = scene.aborted,
		    .preferred_replica = -1,
		};
	}
	scene.topic =
	    (struct fetch_topic){.name = LITERAL("t"), .partitions = {scene.wanted, PARTITIONS}};
	scene.request = (struct fetch_request){
	    .max_wait_ms = 500, .max_bytes = INT32_MAX, .topics = {&scene.topic, 1}};
	scene.setup = (struct fetch_op_setup){
	    .answer_limit = GIB, .inflate_limit = MIB, .skip_offsets = &scene.skip_offsets};
}

static void tear_down(void)
{
	skip_offsets_free(&scene.skip_offsets);
	arena_free(&scene.arena);
	sink_free(&scene.records);
	for (int i = 0; i < PARTITIONS; i++)
		sink_free(&scene.logs[i]);
}

TestSuite(fetch, .init = set_up, .fini = tear_down);

static void put(int partition, struct sink bytes)
{
	sink_put(&scene.logs[partition], bytes.data, bytes.len);
	scene.results[partition].high_watermark = END;
	scene.results[partition].last_stable_offset = END - 1;
	sink_free(&bytes);
}

static struct sink stored(const char *words, int64_t offset, int attributes, int64_t producer_id)
{
	struct sink batch = batch_of(words, SOME_TIME, attributes & BATCH_CODEC_MASK);

	store_int64(batch.data, offset);
	store_int16(batch.data + 21, (int16_t)attributes);
	batch_set_producer_seq(batch.data, batch.len, (struct producer_seq){producer_id});
	return batch;
}

static struct sink marker(int64_t offset, int64_t producer_id)
{
	return stored("marker", offset, BATCH_TRANSACTIONAL | BATCH_CONTROL, producer_id);
}

static void begin(int16_t version)
{
	scene.setup.version = version;
	scene.fetch_op = fetch_op_open(&scene.request, scene.setup, &scene.arena, scene.now);
	scene.sent = fetch_op_request(scene.fetch_op, scene.now);
}

/* Hands over what was put, and returns whether the consumer is answered. */
static bool respond(void)
{
	struct fetched_topic topic = {
	    .name = LITERAL("t"),
	    .partitions = {scene.results, PARTITIONS},
	};

	for (int i = 0; i < PARTITIONS; i++)
		scene.results[i].records = sink_span(&scene.logs[i]);
	scene.records.len = 0;

	bool done = fetch_op_digest(scene.fetch_op, &(struct fetch_response){.topics = {&topic, 1}},
	                            &scene.records, scene.now);
	for (int i = 0; i < PARTITIONS; i++)
		scene.logs[i].len = 0;
	scene.sent = fetch_op_request(scene.fetch_op, scene.now);
	return done;
}

static const struct fetched_partition *got(int partition)
{
	return &scene.fetch_op->answer.topics.items->partitions.items[partition];
}

static void fetch(int16_t version)
{
	begin(version);
	cr_assert(respond());
}

#define assert_got(partition, expected)                                                            \
	cr_assert_str_eq(words_in_set(got(partition)->records).text, expected)
#define first_sent() (scene.sent->topics.items->partitions.items)

Test(fetch, it_starts_mid_batch_in_every_codec_and_drops_a_fragment)
{
	scene.wanted[0].offset = 11;
	for (int i = 0; i < CODEC_COUNT * 4; i++) {
		put(0, stored("a b k=c", 10, i / 4, -1));
		put(0, stored("after-a-gap", 20, CODEC_NONE, -1));
		put(0, stored("cut", 21, CODEC_NONE, -1));
		scene.logs[0].len--;
		fetch((int16_t)(i % 4));
		assert_got(0, "11:b 12:k=c 20:after-a-gap");
		cr_assert_eq(records_magic(got(0)->records), i % 4 / 2);
	}
}

Test(fetch, segments_in_an_old_format_are_converted_too)
{
	scene.wanted[0].offset = 6;
	put(0, set_of("a b", 1, 5, CODEC_LZ4));
	put(0, set_of("c", 0, 7, CODEC_GZIP));
	fetch(0);
	assert_got(0, "6:b 7:c");
}

Test(fetch, a_brokers_timestamp_stays_one)
{
	struct set_reader reader;
	struct record record;

	put(0, stored("a", 0, BATCH_LOG_APPEND_TIME, -1));
	fetch(2);
	set_reader_open(&reader, got(0)->records, 0);
	cr_assert(set_reader_next(&reader, &record) && record.append_time);
}

Test(fetch, a_damaged_batch_gets_no_new_crc)
{
	for (int i = 0; i < PARTITIONS; i++) {
		if (i == 1)
			put(i, stored("sound", 0, CODEC_NONE, -1));
		put(i, stored("a", 1, CODEC_NONE, -1));
		scene.logs[i].data[scene.logs[i].len - 2] ^= 1;
	}
	fetch(1);
	cr_assert(got(0)->error == ERR_CORRUPT_MESSAGE && got(1)->error == ERR_NONE);
	assert_got(1, "0:sound");
}

Test(fetch, an_answer_ends_between_messages)
{
	scene.wanted[0].max_bytes = ONE_LETTER * 3 - 1;
	put(0, stored("a b c", 0, CODEC_NONE, -1));
	fetch(0);
	assert_got(0, "0:a 1:b");
}

Test(fetch, a_record_over_the_limit_is_cut_or_compressed_before_version_3)
{
	scene.wanted[0].max_bytes = scene.wanted[1].max_bytes = 100;
	scene.wanted[1].offset = 4;
	for (int16_t version = 0; version < 3; version++) {
		put(0, stored(LONG_WORD, 0, CODEC_NONE, -1));
		put(1, stored(LONG_WORD " b", 4, CODEC_ZSTD, -1));
		fetch(version);
		cr_assert_eq(got(0)->records.len, 100);
		assert_got(0, "!the data ends too early");
		assert_got(1, "4:" LONG_WORD);
	}
}

Test(fetch, in_version_3_only_the_first_may_pass_its_limit_and_the_other_is_next)
{
	scene.wanted[0].max_bytes = scene.wanted[1].max_bytes = 10;
	put(0, stored("a b", 0, CODEC_NONE, -1));
	put(1, stored("c", 0, CODEC_NONE, -1));
	begin(3);
	cr_assert_eq(first_sent()->index, 0);
	cr_assert(respond());
	assert_got(0, "0:a");
	assert_got(1, "");
	begin(3);
	cr_assert_eq(first_sent()->index, 1);
	cr_assert_eq(scene.sent->topics.count, 1);
}

Test(fetch, markers_alone_are_stepped_over_within_the_consumers_wait)
{
	scene.wanted[0].offset = 7;
	put(0, marker(7, 1));
	put(0, marker(8, 2));
	begin(3);
	scene.now += 200;
	cr_assert_not(respond());
	cr_assert(first_sent()->offset == 9 && scene.sent->max_wait_ms == 300);
	put(0, stored("a", 9, CODEC_NONE, -1));
	cr_assert(respond());
	assert_got(0, "9:a");
}

Test(fetch, the_next_fetch_goes_on_from_there_unless_the_log_was_cut_back)
{
	put(0, marker(0, 1));
	put(1, stored("a", 0, CODEC_NONE, -1));
	scene.results[1].high_watermark = 1;
	fetch(3);
	begin(3);
	cr_assert_eq(first_sent()->offset, 1);

	scene.results[0].error = ERR_OFFSET_OUT_OF_RANGE;
	cr_assert(respond());
	cr_assert_eq(got(0)->error, ERR_NONE);
	begin(3);
	cr_assert_eq(first_sent()->offset, 0);
	cr_assert(respond());
	cr_assert_eq(got(0)->error, ERR_OFFSET_OUT_OF_RANGE);
}

Test(fetch, after_a_pause_the_skipped_offsets_are_read_again_but_not_for_ever)
{
	static const int64_t resumed_at[] = {0, 0, 1};

	for (size_t i = 0; i < COUNT_OF(resumed_at); i++) {
		put(0, marker(0, 1));
		put(1, stored("a", 0, CODEC_NONE, -1));
		fetch(3);
		scene.now += 10 * SECOND;
		begin(3);
		cr_assert_eq(first_sent()->offset, resumed_at[i]);
	}
}

static void put_transactions(void)
{
	scene.setup.committed_only = true;
	scene.aborted[0] = (struct aborted_transaction){2, 5};
	scene.aborted[1] = (struct aborted_transaction){1, 0};
	scene.results[0].aborted.count = 2;
	put(0, stored("aborted", 0, BATCH_TRANSACTIONAL, 1));
	put(0, stored("a", 1, BATCH_TRANSACTIONAL, 2));
	put(0, marker(2, 1));
	put(0, stored("b", 3, BATCH_TRANSACTIONAL, 1));
	put(0, marker(4, 2));
	put(0, stored("aborted", 5, BATCH_TRANSACTIONAL, 2));
}

Test(fetch, read_committed_hides_aborted_records_and_the_unstable_end)
{
	put_transactions();
	fetch(2);
	cr_assert_eq(scene.sent->isolation, READ_COMMITTED);
	assert_got(0, "1:a 3:b");
	cr_assert_eq(got(0)->high_watermark, END - 1);
}

Test(fetch, a_current_consumer_gets_the_other_batches_untouched_and_no_session)
{
	scene.request.session_id = 9;
	put_transactions();
	fetch(12);
	cr_assert(scene.sent->session_id == 0 && scene.sent->session_epoch == NO_FETCH_SESSION);
	cr_assert_eq(got(0)->aborted.count, 0);

	struct cursor in = cursor_over(got(0)->records);
	cr_assert_str_eq(words_in(records_next(&in)).text, "a");
	cr_assert_str_eq(words_in(records_next(&in)).text, "b");
	cr_assert_eq(cursor_left(&in), 0);
}

Test(fetch, a_current_consumer_is_moved_on_by_an_empty_batch)
{
	struct batch batch;

	scene.setup.committed_only = true;
	scene.wanted[0].offset = 4;
	put(0, marker(4, 1));
	put(0, marker(6, 2));
	fetch(11);

	struct cursor in = cursor_over(got(0)->records);
	cr_assert(batch_read(&in, &batch) && batch_crc_ok(&batch));
	cr_assert(batch.count == 0 && batch.base_offset == 4 && batch_end_offset(&batch) == 7);
}

Test(fetch, a_consumer_of_version_4_is_spared_the_empty_batch)
{
	scene.setup.committed_only = true;
	put(0, marker(0, 1));
	begin(4);
	cr_assert_not(respond());
	cr_assert_eq(first_sent()->offset, 1);
}
