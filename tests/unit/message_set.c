#include "protocol/message_set.h"

#include "protocol/errors.h"
#include "proxy/core/fetch/record_filter.h"
#include "proxy/core/produce/validate.h"
#include "tests/unit/fixture.h"

/*
 * As kafka-python 2.0.2 builds "k=v w": format 0 with lz4's wrong checksum, and format 1 in xerial.
 */
#define FOREIGN_LZ4                                                                                \
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x4b\xfd\xa6\x58\xa2\x00\x03\xff\xff"         \
	"\xff\xff\x00\x00\x00\x3d\x04\x22\x4d\x18\x60\x40\x1a\x2e\x00\x00\x00\x16\x00\x01"         \
	"\x00\x51\x10\x1f\xec\xd7\x0a\x0f\x00\x71\x01\x6b\x00\x00\x00\x01\x76\x0c\x00\xf0"         \
	"\x07\x00\x00\x01\x00\x00\x00\x0f\xa5\x0b\x8f\x63\x00\x00\xff\xff\xff\xff\x00\x00"         \
	"\x00\x01\x77\x00\x00\x00\x00"
#define FOREIGN_SNAPPY                                                                             \
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x63\x7f\x11\x39\x27\x01\x02\x00\x00"         \
	"\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff\x00\x00\x00\x4d\x82\x53\x4e\x41\x50\x50"         \
	"\x59\x00\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x39\x47\x00\x00\x19\x01\x38"         \
	"\x18\xe4\x25\x59\x84\x01\x00\x00\x00\x01\x8b\xcf\xe5\x68\x7b\x01\x09\x00\x6b\x01"         \
	"\x05\x00\x76\x0d\x23\x01\x1b\x10\x17\x5a\x15\x7f\x45\x01\x09\x38\x01\x8b\xcf\xe5"         \
	"\x68\x7c\xff\xff\xff\xff\x00\x00\x00\x01\x77"

#define RECORDS_MAX 20

TestSuite(sets, .init = fixture_start, .fini = fixture_stop);

Test(sets, another_librarys_wrappers_are_read)
{
	struct sink out = {0};

	cr_assert_str_eq(words_in_set(LITERAL(FOREIGN_LZ4)).text, "0:k=v 1:w");
	cr_assert_str_eq(words_in_set(LITERAL(FOREIGN_SNAPPY)).text, "-1:k=v 0:w");
	cr_assert_eq(
	    codec_inflate(CODEC_LZ4,
	                  (struct span){(uint8_t *)FOREIGN_LZ4 + 26, sizeof(FOREIGN_LZ4) - 27}, MIB,
	                  &out),
	    INFLATE_CORRUPT, "the fixture's checksum should be wrong");
	sink_free(&out);
}

Test(sets, inner_offsets_are_absolute_in_format_0_and_relative_in_1)
{
	for (int8_t magic = 0; magic <= 1; magic++) {
		struct sink set = set_of("a b", magic, 40, CODEC_GZIP);

		cr_assert_str_eq(words_in_set(sink_span(&set)).text, "40:a 41:b");
		sink_free(&set);
	}
}

static void assert_wrapper_refused(struct sink inner, enum codec codec, const char *expected)
{
	struct sink set = {0};

	wrap(sink_span(&inner), 1, 0, codec, &set);
	cr_assert_str_eq(words_in_set(sink_span(&set)).text, expected);
	sink_free(&inner);
	sink_free(&set);
}

Test(sets, what_a_broker_refuses_in_a_wrapper_is_refused)
{
	struct sink damaged = set_of("a", 1, 0, CODEC_NONE);

	damaged.data[damaged.len - 1] ^= 1;
	assert_wrapper_refused(damaged, CODEC_GZIP, "!a message's CRC is wrong");
	assert_wrapper_refused(set_of("a", 1, 0, CODEC_GZIP), CODEC_GZIP,
	                       "!a compressed message holds another");
	assert_wrapper_refused(set_of("a", 0, 0, CODEC_NONE), CODEC_GZIP,
	                       "!a compressed message holds one of another format");
	assert_wrapper_refused((struct sink){0}, CODEC_GZIP, "!a compressed message is empty");
	assert_wrapper_refused(set_of("a", 1, 0, CODEC_NONE), CODEC_ZSTD,
	                       "!a compressed message cannot be decompressed");
}

Test(sets, damage_is_noticed_or_only_moves_offsets)
{
	struct random random = {.seed = 4};

	for (int i = 0; i < 2000; i++) {
		struct sink set = set_of("one two=2", (int8_t)(i % 2), 0, i / 2 % CODEC_ZSTD);

		set.data[random_below(&random, (int)set.len)] ^=
		    (uint8_t)random_between(&random, 1, 255);
		struct words words = words_in_set(sink_span(&set));
		cr_assert(strchr(words.text, '!') ||
		              (strstr(words.text, ":one ") && strstr(words.text, ":two=2")),
		          "%s", words.text);
		sink_free(&set);
	}
}

static struct span random_bytes(struct random *random)
{
	static const uint8_t source[600] = "\0\xff some bytes, and then zeros";
	int len = random_between(random, -1, random_percent(random, 50) ? 1 : 500);

	return len < 0 ? (struct span){0}
	               : (struct span){source + random_below(random, 30), (size_t)len};
}

static struct sink encode(const struct record *records, int count, int8_t magic, enum codec codec)
{
	struct sink plain = {0}, wrapped = {0};

	for (int i = 0; i < count; i++)
		message_write(magic, &records[i], &plain);
	if (codec == CODEC_NONE)
		return plain;
	wrap(sink_span(&plain), magic, 0, codec, &wrapped);
	sink_free(&plain);
	return wrapped;
}

static void assert_same(struct span a, struct span b)
{
	cr_assert(span_equal(a, b) && !a.data == !b.data);
}

static void check_fetched(const struct payload *stored, int8_t format, const struct record *sent,
                          int count, bool dated)
{
	struct fetched_partition from = {.records = {stored->bytes, stored->len}};
	struct record_filter filter = {.format = format, .room = MIB, .inflate_limit = MIB};
	struct set_reader reader;
	struct record record;
	struct sink out = {0};

	cr_assert_eq(record_filter_run(&filter, &from, &out), ERR_NONE);
	cr_assert_eq(records_magic(sink_span(&out)), format);
	set_reader_open(&reader, sink_span(&out), 0);
	for (int i = 0; i < count; i++) {
		cr_assert(set_reader_next(&reader, &record));
		cr_assert_eq(record.offset, i);
		cr_assert_eq(record.timestamp, format == 0 ? NO_TIMESTAMP
		                               : dated     ? sent[i].timestamp
		                                           : fixture.now);
		assert_same(record.key, sent[i].key);
		assert_same(record.value, sent[i].value);
	}
	cr_assert(!set_reader_next(&reader, &record) && !reader.in.error);
	sink_free(&out);
}

/* The offsets that are sent are nonsense, as some clients' are. */
Test(sets, records_round_trip_through_every_format_and_codec)
{
	struct random random = {.seed = 5};

	for (int round = 0; round < 400; round++) {
		struct validation validation = {
		    .history = &fixture.producer.history, .wall = fixture.now, .batch_limit = MIB};
		int count = random_between(&random, 1, RECORDS_MAX);
		enum codec codec = round / 4 % CODEC_ZSTD;
		struct record records[RECORDS_MAX];
		struct record_set record_set = {0};
		struct fingerprint_set *fingerprints = NULL;

		for (int i = 0; i < count; i++)
			records[i] = (struct record){
			    .offset = random_below(&random, 9),
			    .timestamp = (int64_t)(random_next(&random) >> 1),
			    .key = random_bytes(&random),
			    .value = random_bytes(&random),
			};
		struct sink set = encode(records, count, (int8_t)(round % 2), codec);
		cr_assert_eq(
		    validate_records(&validation, sink_span(&set), &record_set, &fingerprints),
		    ERR_NONE);
		cr_assert_eq(record_set.attributes, codec);
		check_fetched(&record_set.payload, (int8_t)(round / 2 % 2), records, count,
		              round % 2);
		payload_unref(&record_set.payload);
		fingerprints_discard(fingerprints);
		sink_free(&set);
	}
}

Test(sets, a_retry_is_recognised_in_both_formats)
{
	for (fixture.format = 0; fixture.format <= 1; fixture.format++) {
		write_unanswered(fixture.format ? "c d" : "a b");
		wait_for(SECOND);
		cr_assert_eq(write_and_reply(fixture.format ? "c d" : "a b").base_offset,
		             fixture.format ? 2 : 0);
	}
	assert_log("a b c d");
}

Test(sets, only_format_1_has_a_timestamp_that_tells_of_a_lost_answer)
{
	for (fixture.format = 0; fixture.format <= 1; fixture.format++) {
		write_and_reply(fixture.format ? "b" : "a");
		reconnect();
		write_and_reply(fixture.format ? "b" : "a");
	}
	assert_log("a a b");
}

static void settle_with_limit(int32_t most_records)
{
	step();
	while (fixture.in_flight[0])
		answer(fixture.in_flight[0]->inflight.count > most_records ||
		               strchr(fixture.last.words.text, '#')
		           ? ERR_MESSAGE_TOO_LARGE
		           : ERR_NONE);
}

Test(sets, a_set_that_outgrows_the_limit_goes_in_slices_ahead_of_later_ones)
{
	fixture.format = 0;
	struct produce_op *first = produce("a b c d e f g"), *second = produce("h");

	settle_with_limit(2);
	assert_log("a b c d e f g h");
	cr_assert_eq(reply(first).base_offset, 0);
	cr_assert_eq(reply(second).base_offset, 7);
	cr_assert_eq(fixture.failures, 0);
}

Test(sets, a_split_write_with_other_records_between_has_no_offset)
{
	fixture.format = 1;
	struct produce_op *op = produce("a b");

	answer(ERR_MESSAGE_TOO_LARGE);
	answer(ERR_NONE);
	fixture.log_end[0]++;
	answer(ERR_NONE);

	struct produced_partition result = reply(op);
	cr_assert(result.error == ERR_NONE && result.base_offset == -1);
}

Test(sets, a_message_that_fits_no_slice_ends_the_set_and_leaves_credits)
{
	fixture.format = 0;
	struct produce_op *op = enqueue("a b # c");

	settle_with_limit(4);
	cr_assert_eq(reply(op).error, ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(fixture.failures, 1);
	assert_log("a b");
	write_and_reply("a b c");
	assert_log("a b c");
}

Test(sets, a_lone_message_and_a_batch_are_never_split)
{
	struct produce_op *batch = enqueue("a b");

	fixture.format = 0;
	struct produce_op *lone = enqueue("c");
	settle_with_limit(0);
	cr_assert_eq(reply(batch).error, ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(reply(lone).error, ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(fixture.requests, 3); /* merged, and then each alone */
}

Test(sets, a_crash_between_slices_gives_credit_only_for_what_was_sent)
{
	fixture.format = 0;
	struct produce_op *op = produce("a b c d");

	answer(ERR_MESSAGE_TOO_LARGE);
	assert_sent("a b", 0, 0);
	produce_op_release(op, fixture.now);
	restart();
	write_and_reply("a b c d");
	assert_log("a b c d");
}
