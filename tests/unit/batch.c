#include <snappy-c.h>

#include "tests/unit/support.h"

/* As kafka-python 2.0.2 builds it: the key "k", the value "v", a header "h" with a null value. */
#define FOREIGN_BATCH                                                                              \
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x3d\x00\x00\x00\x00\x02\x24\x7a\xa9"         \
	"\x76\x00\x00\x00\x00\x00\x00\x00\x00\x01\x8b\xcf\xe5\x68\x7b\x00\x00\x01\x8b\xcf"         \
	"\xe5\x68\x7b\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00"         \
	"\x01\x16\x00\x00\x00\x02\x6b\x02\x76\x02\x02\x68\x01"

static struct sink random_text(struct random *random, int len)
{
	struct sink text = {0};

	for (int i = 0; i < len; i++)
		sink_int8(&text, (int8_t)random_between(random, 'a', 'd'));
	return text;
}

static const char *read_all(struct span bytes)
{
	struct cursor in = cursor_over(bytes);
	struct batch_reader reader;
	struct record record;
	struct batch batch;

	if (!batch_read(&in, &batch))
		return in.error;
	if (batch_reader_open(&reader, &batch, MIB) != INFLATED)
		cursor_fail(&reader.in, "cannot inflate");
	while (batch_reader_next(&reader, &record))
		continue;
	batch_reader_close(&reader);
	return reader.in.error;
}

Test(batch, another_librarys_batch_is_read_and_rebuilt_alike)
{
	struct cursor in = cursor_over(LITERAL(FOREIGN_BATCH));
	struct batch_builder builder = {0};
	struct batch_reader reader;
	struct record record;
	struct batch batch;

	cr_assert(batch_read(&in, &batch) && batch_crc_ok(&batch));
	cr_assert_eq(batch_reader_open(&reader, &batch, MIB), INFLATED);
	cr_assert(batch_reader_next(&reader, &record));
	assert_span(record.key, LITERAL("k"));
	assert_span(record.value, LITERAL("v"));
	cr_assert_eq(record.timestamp, SOME_TIME);

	batch_builder_add(&builder, record.timestamp, record.content);
	struct sink again = batch_builder_finish(&builder, CODEC_NONE);
	store_int32(again.data + 12, 0); /* the leader epoch, which brokers overwrite */
	assert_span(sink_span(&again), LITERAL(FOREIGN_BATCH));
	sink_free(&again);
}

Test(batch, a_stamp_changes_the_crc_and_nothing_else)
{
	struct sink bytes = batch_of("a k=b", SOME_TIME, CODEC_LZ4);
	struct cursor in = cursor_over(sink_span(&bytes));
	struct batch batch;

	batch_set_producer_seq(bytes.data, bytes.len, (struct producer_seq){7, 2, 40});
	cr_assert(batch_read(&in, &batch));
	cr_assert(batch.seq.producer_id == 7 && batch.seq.epoch == 2 && batch.seq.sequence == 40);
	cr_assert_str_eq(words_in(sink_span(&bytes)).text, "a k=b");
	bytes.data[bytes.len - 1] ^= 1;
	cr_assert_not(batch_crc_ok(&batch));
	sink_free(&bytes);
}

Test(batch, a_large_batch_is_stamped_without_a_pass_and_stays_as_sound_as_it_was)
{
	struct random random = {.seed = 3};

	for (int i = 0; i < 40; i++) {
		struct sink word =
		    random_text(&random, random_between(&random, CRC32C_PASS_MAX, 200000));
		struct producer_seq seq = {(int64_t)(random_next(&random) >> 1), (int16_t)i, i};
		bool is_corrupt = i % 2;
		struct batch batch;

		sink_int8(&word, 0);
		struct sink bytes = batch_of((char *)word.data, SOME_TIME, CODEC_NONE);
		struct cursor in = cursor_over(sink_span(&bytes));

		bytes.data[random_between(&random, BATCH_HEADER_SIZE, (int)bytes.len - 1)] ^=
		    is_corrupt;
		batch_set_producer_seq(bytes.data, bytes.len, seq);
		cr_assert(batch_read(&in, &batch) && batch.seq.producer_id == seq.producer_id);
		cr_assert_eq(batch_crc_ok(&batch), !is_corrupt);
		sink_free(&bytes);
		sink_free(&word);
	}
}

Test(crc32c, a_join_equals_a_pass_over_both_parts)
{
	struct random random = {.seed = 4};
	struct sink text = random_text(&random, 3 * CRC32C_PASS_MAX);

	cr_assert_eq(crc32c_add(0, LITERAL("123456789")), 0xe3069283);
	for (int i = 0; i < 200; i++) {
		size_t cut = i == 0 ? 0 : (size_t)random_between(&random, 1, (int)text.len);
		struct span first = {text.data, cut}, rest = {text.data + cut, text.len - cut};

		cr_assert_eq(crc32c_join(crc32c_add(0, first),
		                         (struct checksummed){rest, crc32c_add(0, rest)}),
		             crc32c_add(0, sink_span(&text)));
	}
	sink_free(&text);
}

Test(batch, sequences_wrap_to_zero)
{
	cr_assert_eq(sequence_after(INT32_MAX - 1, 1), INT32_MAX);
	cr_assert_eq(sequence_after(INT32_MAX - 1, 5), 3);
}

Test(batch, a_wrong_count_is_found)
{
	struct sink bytes = batch_of("a b", SOME_TIME, CODEC_NONE);

	store_int32(bytes.data + BATCH_HEADER_SIZE - 4, 1);
	cr_assert_str_eq(read_all(sink_span(&bytes)),
	                 "a batch holds more than its count of records");
	store_int32(bytes.data + BATCH_HEADER_SIZE - 4, 3);
	cr_assert_str_eq(read_all(sink_span(&bytes)), "the data ends too early");
	sink_free(&bytes);
}

Test(batch, damaged_batches_stay_in_bounds)
{
	struct random random = {.seed = 2};
	int refused = 0;

	for (int i = 0; i < 3000; i++) {
		struct sink bytes = batch_of("one two=2 three=3 four", SOME_TIME, i % CODEC_COUNT);

		bytes.data[random_below(&random, (int)bytes.len)] = (uint8_t)random_next(&random);
		refused += read_all(sink_span(&bytes)) != NULL;
		sink_free(&bytes);
	}
	cr_assert_gt(refused, 0);
}

Test(codec, every_codec_round_trips_and_keeps_to_the_limit)
{
	static const int sizes[] = {1, 100, 32768, 32769, 300000};
	struct random random = {.seed = 3};

	for (size_t i = 0; i < COUNT_OF(sizes) * (CODEC_COUNT - 1); i++) {
		enum codec codec = (enum codec)(CODEC_GZIP + i / COUNT_OF(sizes));
		struct sink plain = random_text(&random, sizes[i % COUNT_OF(sizes)]);
		struct sink packed = {0}, exact = {0}, over = {0}, cut = {0};

		codec_deflate(codec, sink_span(&plain), &packed);
		cr_assert_eq(codec_inflate(codec, sink_span(&packed), plain.len, &exact), INFLATED);
		assert_span(sink_span(&exact), sink_span(&plain));
		cr_assert_eq(codec_inflate(codec, sink_span(&packed), plain.len - 1, &over),
		             INFLATE_TOO_LARGE);
		cr_assert_leq(over.len, plain.len);
		packed.len--;
		cr_assert_eq(codec_inflate(codec, sink_span(&packed), GIB, &cut), INFLATE_CORRUPT);
		sink_free(&plain);
		sink_free(&packed);
		sink_free(&exact);
		sink_free(&over);
		sink_free(&cut);
	}
}

Test(codec, snappy_may_be_raw)
{
	char packed[128];
	size_t len = sizeof(packed);
	struct sink out = {0};

	cr_assert_eq(snappy_compress("a raw block, as librdkafka writes", 33, packed, &len),
	             SNAPPY_OK);
	cr_assert_eq(codec_inflate(CODEC_SNAPPY, (struct span){(uint8_t *)packed, len}, MIB, &out),
	             INFLATED);
	assert_span(sink_span(&out), LITERAL("a raw block, as librdkafka writes"));
	sink_free(&out);
}
