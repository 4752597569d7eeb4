/* Input: a codec to pack them with, and the records that a producer sent for one partition. */
#include "proxy/core/produce/validate.h"
#include "tests/fuzz/samples.h"

#define ARRIVAL (SOME_TIME + SECOND)
#define NEW_NAME LITERAL("added")
#define NEW_VALUE LITERAL("last")

static void put_field(struct sink *list, struct span field)
{
	sink_int32(list, span_length(field));
	sink_put(list, field.data, field.len);
}

/* Writes down all that a consumer would see of a record. */
static void list_stored(void *list, const struct record *record)
{
	sink_int64(list, record->timestamp);
	put_field(list, record->key);
	put_field(list, record->value);
	put_field(list, record->headers);
}

static void list_sent(void *list, const struct record *record)
{
	struct record expected = *record;

	if (expected.timestamp == NO_TIMESTAMP)
		expected.timestamp = ARRIVAL;
	if (!expected.headers.data)
		expected.headers = LITERAL("\0");
	list_stored(list, &expected);
}

static void check_added_header(void *count, const struct record *record)
{
	struct batch_builder builder = {0};
	struct record headed;
	struct span value;

	batch_builder_add_headed(&builder, record, NEW_NAME, NEW_VALUE);

	struct batch_reader reader = batch_builder_reader(&builder);
	assert(batch_reader_next(&reader, &headed) && headed.timestamp == record->timestamp);
	assert(same_span(headed.key, record->key) && same_span(headed.value, record->value));
	assert(record_header(&headed, NEW_NAME, &value) && span_equal(value, NEW_VALUE));
	sink_free(&builder.out);
	++*(int32_t *)count;
}

/* The batch that goes to the broker has the records that were sent, whatever their format was. */
static void check_record_set(struct span records, const struct record_set *record_set)
{
	struct span batch = {record_set->payload.bytes, record_set->payload.len};
	struct sink sent = {0}, stored = {0};
	int32_t count = 0;

	assert(records_magic(batch) == 2);
	assert(each_record(records, list_sent, &sent));
	assert(each_record(batch, list_stored, &stored));
	assert(span_equal(sink_span(&sent), sink_span(&stored)));
	assert(each_record(batch, check_added_header, &count) && count == record_set->count &&
	       count > 0);
	sink_free(&sent);
	sink_free(&stored);
}

void fuzz(struct cursor *input)
{
	enum codec codec = choose(input, CODEC_COUNT);
	struct sink bytes = pack_records(cursor_rest(input), codec);
	struct history_table histories;
	struct history history;
	struct record_set record_set = {0};
	struct fingerprint_set *fingerprints = NULL;

	history_table_init(&histories, &(struct proxy_config){0}, 0);
	history_init(&history, &histories);

	/* Half the limit leaves room for what a conversion adds. */
	struct validation validation = {
	    .frame = must(buffer_adopt(POOL_REQUESTS, &bytes)),
	    .prechecks = &(struct precheck *){NULL},
	    .history = &history,
	    .conn = NULL,
	    .now = ARRIVAL,
	    .wall = ARRIVAL,
	    .batch_limit = INFLATE_LIMIT / 2,
	    .tp.topic = "topic",
	};
	if (validate_records(&validation, buffer_span(validation.frame), &record_set,
	                     &fingerprints) == 0) {
		check_record_set(buffer_span(validation.frame), &record_set);
		fingerprints_discard(fingerprints);
		payload_unref(&record_set.payload);
	} else {
		assert(validation.complaint && !fingerprints && !record_set.payload.buffer);
	}
	buffer_unref(validation.frame);
	history_free(&history);
	assert(memory_used(POOL_REQUESTS) == 0 && memory_used(POOL_TABLES) == 0);
}

void make_seeds(void)
{
	for (int8_t format = 0; format <= 2; format++) {
		for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
			struct sink plain = sample_records(format);
			struct sink packed = pack_records(sink_span(&plain), codec);

			add_seed(OPTIONS(codec), &plain);
			add_seed(OPTIONS(CODEC_NONE), &packed);
		}
	}
}
