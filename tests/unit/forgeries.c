/* Input whose checksum is right, but which no honest writer makes. */
#include <snappy-c.h>

#include "proxy/core/journal/layout.h"
#include "tests/unit/fixture.h"

TestSuite(forgeries, .init = fixture_start, .fini = fixture_stop);

/* Offsets in the journal item of an in-flight batch of one record. */
enum {
	AT_TOPIC = ITEM_BODY + 2 + 22 + 2,
	AT_FINGERPRINTS = AT_TOPIC + 5 + 8,
	AT_WRITTEN = AT_FINGERPRINTS + 8,
	AT_OFFSET = AT_FINGERPRINTS + 17 + 24,
	AT_BATCH = AT_FINGERPRINTS + 17 + 40,
	AT_COUNT = AT_BATCH + BATCH_HEADER_SIZE - 4,
};

static uint8_t *leave_a_batch(void)
{
	uint8_t *inflight = fixture.image + layout_of(sizeof(fixture.image)).blocks_at;

	produce_op_release(produce("k=v"), fixture.now);
	kill_process();
	cr_assert_arr_eq(inflight + AT_TOPIC, "topic", 5);
	return inflight;
}

static void seal_and_start(uint8_t *inflight)
{
	store_int32(inflight + ITEM_CRC,
	            (int32_t)item_crc(inflight, load_uint32(inflight + ITEM_LEN)));
	start_process(THIS_BOOT);
}

Test(forgeries, a_negative_time_is_damage)
{
	uint8_t *inflight = leave_a_batch();

	store_int64(inflight + ITEM_TIME, INT64_MIN);
	seal_and_start(inflight);
	cr_assert_eq(fixture.condition, JOURNAL_DAMAGED);
}

Test(forgeries, a_topic_with_a_zero_byte_is_left_out)
{
	uint8_t *inflight = leave_a_batch();

	inflight[AT_TOPIC] = '\0';
	seal_and_start(inflight);
	cr_assert(fixture.recovered.malformed == 1 && fixture.recovered.batches == 0);
}

Test(forgeries, a_count_of_records_that_its_bytes_cannot_hold_is_left_out)
{
	configure(SECTION_TOPIC, "topic", "message.id", "key");

	uint8_t *inflight = leave_a_batch();
	store_int32(inflight + AT_WRITTEN, INT32_MAX);
	store_int32(inflight + AT_COUNT, INT32_MAX);
	batch_set_producer_seq(inflight + AT_BATCH,
	                       ITEM_BODY + load_uint32(inflight + ITEM_LEN) - AT_BATCH,
	                       fixture.last.seq);
	seal_and_start(inflight);
	cr_assert(fixture.recovered.malformed == 1 && fixture.recovered.batches == 0);
	cr_assert_lt(memory_used(POOL_REQUESTS), MIB);
}

Test(forgeries, an_open_record_with_an_offset_can_be_matched)
{
	configure(SECTION_TOPIC, "topic", "retry.match", "content");

	uint8_t *inflight = leave_a_batch();
	store_int64(inflight + AT_OFFSET, 5);
	seal_and_start(inflight);
	fixture.partition = 1;
	cr_assert_eq(reply(produce("k=v")).error, ERR_NONE);
	cr_assert_eq(fixture.absorbed[MATCH_CONTENT], 1);
}

Test(forgeries, an_offset_at_the_end_of_the_range_is_a_success_at_an_unknown_offset)
{
	struct produced_partition stored = {.base_offset = INT64_MAX};
	struct produced_topic topic = {LITERAL("topic"), {&stored, 1}};
	struct produce_op *op = produce("a b");

	sender_answered(&fixture.producer.sender, fixture.last.broker,
	                &(struct produce_response){.topics = {&topic, 1}}, fixture.now);
	fixture.in_flight[fixture.last.broker] = NULL;

	struct produced_partition result = reply(op);
	cr_assert(result.error == ERR_NONE && result.base_offset == -1);
}

Test(forgeries, a_snappy_length_reserves_no_more_than_its_bytes_can_hold)
{
	static const char zeros[64 * KIB];
	char packed[2 * sizeof(zeros)];
	size_t len = sizeof(packed);
	struct sink out = {0};

	cr_assert_eq(codec_inflate(CODEC_SNAPPY, LITERAL("\xff\xff\xff\x7f"), GIB, &out),
	             INFLATE_CORRUPT);
	cr_assert_eq(out.capacity, 0);

	cr_assert_eq(snappy_compress(zeros, sizeof(zeros), packed, &len), SNAPPY_OK);
	cr_assert_eq(codec_inflate(CODEC_SNAPPY, (struct span){(uint8_t *)packed, len}, GIB, &out),
	             INFLATED, "the best ratio that snappy has must still pass");
	sink_free(&out);
}
