/* Input: how many bytes arrive at a time, and a request's frame. */
#include "proxy/core/produce/validate.h"
#include "tests/fuzz/samples.h"

#define VALUE_LEN 300

/* Writes down the verdict on one partition, and what the history would know of its records. */
static void list_partition(struct validation *validation, struct span records, struct sink *list)
{
	struct fingerprint_set *fingerprints = NULL;
	struct record_set record_set = {0};

	sink_int16(list, validate_records(validation, records, &record_set, &fingerprints));
	if (!fingerprints)
		return;
	assert(fingerprints->arrived == validation->now);
	sink_int8(list, fingerprints->keyless ? 1 : 0);
	sink_put(list, fingerprints->entries,
	         (size_t)fingerprints->count * sizeof(struct fingerprint));
	sink_put(list, record_set.payload.bytes, record_set.payload.len);
	fingerprints_discard(fingerprints);
	payload_unref(&record_set.payload);
}

static struct sink list_request(struct validation validation)
{
	struct cursor in = cursor_over(buffer_span(validation.frame));
	struct produce_request request = {0};
	struct request_header header;
	struct arena arena = {0};
	struct sink list = {0};

	request_header_read(&in, &header);
	if (in.error || header.key != API_PRODUCE || header.version < 0 ||
	    header.version > api_find(API_PRODUCE)->max_version ||
	    !request_read(API_PRODUCE, header.version, &in, &arena, &request))
		request.topics.count = 0;
	EACH(topic, request.topics) {
		EACH(partition, topic->partitions) {
			if (!validate_partition(&validation, topic->name, partition->index))
				list_partition(&validation, partition->records, &list);
		}
	}
	arena_free(&arena);
	return list;
}

/* Each start is a copy of just its length, so that ASan sees any read of what has not come. */
static void arrive(struct validation *validation, size_t step)
{
	const struct buffer *frame = validation->frame;

	for (size_t len = step; len < frame->len; len += step) {
		uint8_t *start = memcpy(xmalloc(len), frame->data, len);

		prechecks_advance(validation->prechecks,
		                  &(struct arrival){validation->conn, {start, len}, frame->len, 1});
		free(start);
		assert(memory_used(POOL_REQUESTS) <= 3 * frame->len + KIB);
	}
}

void fuzz(struct cursor *input)
{
	size_t step = 31 + choose(input, 256);
	struct span bytes = cursor_rest(input);
	struct precheck *prechecks = NULL;
	struct history_table histories;
	struct history history;

	history_table_init(&histories, &(struct proxy_config){0}, 0);
	history_init(&history, &histories);

	struct validation validation = {
	    .frame = must(buffer_new(POOL_REQUESTS, bytes.len)),
	    .prechecks = &prechecks,
	    .history = &history,
	    .conn = history_conn_before_restart(&history),
	    .now = SOME_TIME,
	    .wall = SOME_TIME,
	    .batch_limit = INFLATE_LIMIT,
	};
	if (bytes.len > 0)
		memcpy(validation.frame->data, bytes.data, bytes.len);

	struct sink at_once = list_request(validation);
	arrive(&validation, step);
	struct sink in_pieces = list_request(validation);
	assert(span_equal(sink_span(&at_once), sink_span(&in_pieces)));

	sink_free(&at_once);
	sink_free(&in_pieces);
	prechecks_drop(&prechecks);
	buffer_unref(validation.frame);
	history_free(&history);
	assert(memory_used(POOL_REQUESTS) == 0 && memory_used(POOL_TABLES) == 0);
}

static struct sink long_records(void)
{
	static const uint8_t value[VALUE_LEN];
	struct batch_builder builder = {0};

	for (int i = 0; i < 3; i++)
		batch_builder_add_plain(&builder, SOME_TIME + i,
		                        i ? LITERAL("key") : (struct span){0},
		                        (struct span){value, sizeof(value)});
	return batch_builder_finish(&builder, CODEC_NONE);
}

void make_seeds(void)
{
	struct sink batch = long_records(), set = sample_records(1);
	struct produce_partition partitions[] = {
	    {0, sink_span(&batch)}, {1, sink_span(&set)}, {2, sink_span(&batch)}};
	struct produce_topic topics[] = {{LITERAL("first"), {partitions, 3}},
	                                 {LITERAL("second"), {partitions, 1}}};
	struct produce_request request = {.acks = ACKS_ALL, .topics = {topics, 2}};

	for (int16_t version = 0; version <= LAST_PRODUCE_WITH_NAMES; version++) {
		struct sink frame = {0};

		request_write(&(struct request_header){API_PRODUCE, version}, &request, &frame,
		              NULL);
		add_seed(OPTIONS((uint8_t)(version * 20)), &frame);
	}
	sink_free(&batch);
	sink_free(&set);
}
