#include "proxy/core/produce/partition_write.h"
#include "tests/unit/fixture.h"

#define BATCHES 3
#define RECORDS 20
#define VALUE_MIN 200
#define VALUE_MAX 600
#define CLASSIC_VERSION 7
#define FLEXIBLE_VERSION 9

static struct {
	struct buffer *frame;
	struct produce_request request; /* it points into the frame */
	struct arena arena;
} sent;

static struct sink random_batch(struct random *random, enum codec codec)
{
	struct batch_builder builder = {0};
	uint8_t bytes[VALUE_MAX];

	for (int i = 0; i < RECORDS; i++) {
		struct span value = {bytes, (size_t)random_between(random, VALUE_MIN, VALUE_MAX)};
		struct span key = {random_percent(random, 5) ? bytes : NULL, 0};

		for (size_t at = 0; at < value.len; at++)
			bytes[at] = (uint8_t)random_next(random);
		batch_builder_add_plain(&builder,
		                        random_percent(random, 2) ? NO_TIMESTAMP : fixture.now + i,
		                        key, value);
	}
	return batch_builder_finish(&builder, codec);
}

static void drop_frame(void)
{
	buffer_unref(sent.frame);
	arena_free(&sent.arena);
	sent.frame = NULL;
}

/* Partition i gets the i-th batch. */
static void make_frame(uint64_t seed, int16_t version, enum codec codec)
{
	struct random random = {seed};
	struct sink batches[BATCHES], frame = {0};
	struct produce_partition partitions[BATCHES];
	struct produce_topic topic = {LITERAL("topic"), {partitions, BATCHES}};
	struct request_header header = {API_PRODUCE, version};

	drop_frame();
	for (int i = 0; i < BATCHES; i++) {
		batches[i] = random_batch(&random, codec);
		partitions[i] = (struct produce_partition){i, sink_span(&batches[i])};
	}
	request_write(&header, &(struct produce_request){.acks = ACKS_ALL, .topics = {&topic, 1}},
	              &frame, NULL);
	for (int i = 0; i < BATCHES; i++)
		sink_free(&batches[i]);
	sent.frame = must(buffer_adopt(POOL_REQUESTS, &frame));

	struct cursor in = cursor_over(buffer_span(sent.frame));
	request_header_read(&in, &header);
	cr_assert(request_read(API_PRODUCE, version, &in, &sent.arena, &sent.request));
}

static uint8_t *batch_at(int index)
{
	return (uint8_t *)sent.request.topics.items->partitions.items[index].records.data;
}

/* Returns how many records have their fingerprints by now. */
static int arrive_up_to(size_t len)
{
	struct producer_source *source = fixture.source;
	struct arrival arrival = {
	    source->conn, {sent.frame->data, len}, sent.frame->len, fixture.now};
	int records = 0;

	prechecks_advance(&source->prechecks, &arrival);
	for (const struct precheck *each = source->prechecks; each; each = each->next)
		records += each->records;
	return records;
}

static struct produce_op *open_request(void)
{
	return produce_op_open(fixture.source, &sent.request, sent.frame, fixture.now, fixture.now);
}

static int16_t error_of(const struct produce_op *op, int index)
{
	return op->response.topics.items->partitions.items[index].error;
}

static void assert_same_writes(const struct produce_op *a, const struct produce_op *b)
{
	const struct partition_write *first = a->writes, *second = b->writes;

	for (int i = 0; i < BATCHES; i++, first = first->next, second = second->next) {
		const struct fingerprint_set *own = first->fingerprints,
		                             *other = second->fingerprints;

		cr_assert_eq(own->count, RECORDS);
		cr_assert_arr_eq(own->entries, other->entries, RECORDS * sizeof(*own->entries));
		cr_assert_eq(own->keyless, other->keyless);
		cr_assert_eq(own->arrived, other->arrived);
		cr_assert_eq(first->record_set.payload.len, second->record_set.payload.len);
		cr_assert_arr_eq(first->record_set.payload.bytes, second->record_set.payload.bytes,
		                 first->record_set.payload.len);
	}
}

static void stop(void)
{
	drop_frame();
	fixture_stop();
}

TestSuite(precheck, .init = fixture_start, .fini = stop);

Test(precheck, a_request_in_pieces_becomes_what_it_does_at_once)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct random random = {seed};

		make_frame(seed, seed % 2 ? CLASSIC_VERSION : FLEXIBLE_VERSION, CODEC_NONE);
		for (size_t len = 1; len < sent.frame->len;
		     len += (size_t)random_between(&random, 1, 3000))
			arrive_up_to(len);
		cr_assert_geq(arrive_up_to(sent.frame->len - 1), BATCHES * RECORDS - 1);
		fixture.now++;

		struct produce_op *in_pieces = open_request();
		cr_assert_null(fixture.source->prechecks);

		struct produce_op *at_once = open_request();
		assert_same_writes(in_pieces, at_once);
		produce_op_release(in_pieces, fixture.now);
		produce_op_release(at_once, fixture.now);
	}
}

/* The bytes change between the two steps, which shows who has read them. */
Test(precheck, what_has_been_checked_is_not_read_again)
{
	make_frame(1, CLASSIC_VERSION, CODEC_NONE);
	arrive_up_to((size_t)(batch_at(1) - sent.frame->data) + 1000);
	batch_at(1)[BATCH_HEADER_SIZE + 100] ^= 1;
	batch_at(2)[BATCH_HEADER_SIZE + 100] ^= 1;

	struct produce_op *op = open_request();
	cr_assert_eq(error_of(op, 1), ERR_NONE);
	cr_assert_eq(error_of(op, 2), ERR_CORRUPT_MESSAGE);
	produce_op_release(op, fixture.now);
}

Test(precheck, damage_in_the_early_bytes_fails_only_that_batch)
{
	make_frame(1, CLASSIC_VERSION, CODEC_NONE);
	batch_at(1)[BATCH_HEADER_SIZE + 100] ^= 1;
	cr_assert_gt(arrive_up_to(sent.frame->len - 1), 2 * RECORDS);

	struct produce_op *op = open_request();
	cr_assert_eq(error_of(op, 0), ERR_NONE);
	cr_assert_eq(error_of(op, 1), ERR_CORRUPT_MESSAGE);
	cr_assert_eq(error_of(op, 2), ERR_NONE);
	produce_op_release(op, fixture.now);
}

Test(precheck, a_forged_count_gets_no_memory)
{
	make_frame(1, CLASSIC_VERSION, CODEC_NONE);
	store_int32(batch_at(0) + BATCH_HEADER_SIZE - sizeof(int32_t), 1000000);

	size_t before = memory_used(POOL_REQUESTS);
	cr_assert_eq(arrive_up_to(2000), 0);
	cr_assert_eq(memory_used(POOL_REQUESTS), before);
}

Test(precheck, a_compressed_batch_waits_for_its_end)
{
	make_frame(1, CLASSIC_VERSION, CODEC_LZ4);
	cr_assert_eq(arrive_up_to(sent.frame->len - 1), 0);
}

Test(precheck, a_close_in_the_middle_gives_its_memory_back)
{
	make_frame(1, CLASSIC_VERSION, CODEC_NONE);

	size_t before = memory_used(POOL_REQUESTS);
	cr_assert_gt(arrive_up_to(sent.frame->len / 2), 0);
	cr_assert_gt(memory_used(POOL_REQUESTS), before);
	reconnect();
	cr_assert_eq(memory_used(POOL_REQUESTS), before);
}
