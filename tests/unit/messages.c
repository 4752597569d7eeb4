#include "protocol/api.h"
#include "protocol/messages/discovery.h"
#include "protocol/messages/produce.h"
#include "protocol/split.h"
#include "tests/unit/support.h"

#define SAMPLES_PER_VERSION 20

static struct arena arena;

static void free_arena(void)
{
	arena_free(&arena);
}

TestSuite(messages, .fini = free_arena);

static void write_length(struct dialect dialect, enum field_type type, int len, struct sink *out)
{
	if (dialect.flexible)
		sink_uvarint(out, (uint64_t)len + 1);
	else if (type == FIELD_STRING)
		sink_int16(out, (int16_t)len);
	else
		sink_int32(out, len);
}

static void invent(const struct schema *schema, struct dialect dialect, struct random *random,
                   struct sink *out);

static void invent_nested(const struct field *field, struct dialect dialect, struct random *random,
                          struct sink *out)
{
	bool is_null = field->nullable && random_percent(random, 30);

	if (field->nullable)
		sink_int8(out, is_null ? -1 : 1);
	if (!is_null)
		invent(field->element, dialect, random, out);
}

/* Makes up a message on the wire, without the help of schema_write(). */
static void invent(const struct schema *schema, struct dialect dialect, struct random *random,
                   struct sink *out)
{
	static const int widths[] = {[FIELD_INT8] = 1,  [FIELD_INT16] = 2, [FIELD_INT32] = 4,
	                             [FIELD_INT64] = 8, [FIELD_UUID] = 16, [FIELD_COUNT] = 0};

	for (const struct field *field = schema->fields; field < schema->fields + schema->count;
	     field++) {
		int len = widths[field->type];

		if (!field_present(field, dialect.version))
			continue;
		if (field->type == FIELD_BOOL)
			sink_int8(out, random_percent(random, 50) ? 1 : 0);
		if (field->type == FIELD_KEPT || field->type == FIELD_STRUCT)
			invent_nested(field, dialect, random, out);
		if (field->type == FIELD_STRING || field->type == FIELD_BYTES ||
		    field->type == FIELD_ARRAY) {
			len = random_between(random, field->nullable ? -1 : 0, 3);
			write_length(dialect, field->type, len, out);
		}
		for (int i = 0; i < len; i++) {
			if (field->type == FIELD_ARRAY)
				invent(field->element, dialect, random, out);
			else
				sink_int8(out, (int8_t)random_next(random));
		}
	}
	if (dialect.flexible && !schema->bare &&
	    schema->fields[schema->count - 1].type != FIELD_REST)
		sink_uvarint(out, 0);
}

static const char *read_error(const struct schema *schema, struct dialect dialect,
                              struct span bytes)
{
	struct cursor in = cursor_over(bytes);

	schema_read(schema, dialect, &in, &arena, arena_alloc(&arena, 1, schema->size));
	arena_free(&arena);
	return in.error;
}

static void check_round_trip(const struct schema *schema, struct dialect dialect,
                             struct sink *bytes, struct random *random)
{
	struct cursor in = cursor_over(sink_span(bytes));
	void *value = arena_alloc(&arena, 1, schema->size);
	struct sink again = {0};

	schema_read(schema, dialect, &in, &arena, value);
	cr_assert(!in.error && cursor_left(&in) == 0);
	schema_write(schema, dialect, value, &again, NULL);
	assert_span(sink_span(&again), sink_span(bytes));
	sink_free(&again);
}

/* Damage may go unnoticed, but the sanitizers see any read that it sends astray. */
static void check_damage(const struct schema *schema, struct dialect dialect, struct sink *bytes,
                         struct random *random)
{
	size_t accepted = 0;

	for (size_t len = 0; len < bytes->len; len++)
		accepted += !read_error(schema, dialect, (struct span){bytes->data, len});
	cr_assert_eq(accepted, 0, "a truncated message was accepted");
	for (size_t i = 0; i < bytes->len; i++) {
		bytes->data[random_below(random, (int)bytes->len)] = (uint8_t)random_next(random);
		read_error(schema, dialect, sink_span(bytes));
	}
}

static split_items read_items(const struct schema *schema, struct dialect dialect,
                              struct span bytes, void **message)
{
	struct cursor in = cursor_over(bytes);
	split_items items;

	*message = arena_alloc(&arena, 1, schema->size);
	schema_read(schema, dialect, &in, &arena, *message);
	cr_assert(!in.error && cursor_left(&in) == 0);
	cr_assert(
	    split_list((struct split_form){schema, dialect.version}, *message, &arena, &items));
	return items;
}

static void check_split(const struct schema *schema, struct dialect dialect, struct sink *bytes,
                        struct random *random)
{
	struct split_form form = {schema, dialect.version};
	struct sink part = {0};
	void *message;

	if (!split_has_items(form))
		return;

	split_items all = read_items(schema, dialect, sink_span(bytes), &message);
	split_items some = {.items = all.items};
	EACH(item, all) {
		if (random_percent(random, 60))
			some.items[some.count++] = *item;
	}
	schema_write(schema, dialect, split_join(form, message, some, &arena), &part, NULL);

	split_items again = read_items(schema, dialect, sink_span(&part), &message);
	cr_assert_eq(again.count, some.count);
	for (int32_t i = 0; i < some.count; i++) {
		assert_span(again.items[i].key.name, some.items[i].key.name);
		cr_assert(uuid_equal(again.items[i].key.topic_id, some.items[i].key.topic_id));
		cr_assert_eq(again.items[i].key.partition, some.items[i].key.partition);
		cr_assert_eq(split_item_error(form, &again.items[i]),
		             split_item_error(form, &some.items[i]));
	}
	sink_free(&part);
}

static void for_every_message(void (*check)(const struct schema *, struct dialect, struct sink *,
                                            struct random *))
{
	struct random random = {.seed = 1};

	for (int key = 0; key < API_KEY_COUNT; key++) {
		const struct api *api = api_find((int16_t)key);
		int samples =
		    api && api->request ? (api->max_version + 1) * SAMPLES_PER_VERSION : 0;

		for (int i = 0; i < samples; i++) {
			const struct schema *schema = i % 2 ? api->request : api->response;
			struct dialect dialect =
			    api_dialect((int16_t)key, (int16_t)(i / SAMPLES_PER_VERSION));
			struct sink bytes = {0};

			invent(schema, dialect, &random, &bytes);
			check(schema, dialect, &bytes, &random);
			sink_free(&bytes);
		}
	}
}

Test(messages, every_message_round_trips_at_every_version)
{
	for_every_message(check_round_trip);
}

Test(messages, truncated_and_damaged_messages_stay_in_bounds)
{
	for_every_message(check_damage);
}

Test(messages, any_part_of_a_message_has_just_its_items)
{
	for_every_message(check_split);
}

Test(messages, reading_one_version_and_writing_another_translates)
{
	struct cursor in = cursor_over(LITERAL("\0\1"
	                                       "\0\0\0\x64"
	                                       "\0\0\0\1"
	                                       "\0\1t"
	                                       "\0\0\0\1"
	                                       "\0\0\0\7"
	                                       "\0\0\0\2xy"));
	struct produce_request request;
	struct sink out = {0};

	cr_assert(request_read(API_PRODUCE, 0, &in, &arena, &request));
	request_write(
	    &(struct request_header){
	        .key = API_PRODUCE, .version = 9, .correlation_id = 5, .client_id = LITERAL("c")},
	    &request, &out, NULL);
	assert_span(sink_span(&out), LITERAL("\0\0\0\x09\0\0\0\5\0\1c\0" /* the header */
	                                     "\0"
	                                     "\0\1"
	                                     "\0\0\0\x64"
	                                     "\2"
	                                     "\2t"
	                                     "\2"
	                                     "\0\0\0\7"
	                                     "\3xy"
	                                     "\0\0\0"));
	sink_free(&out);
}

Test(messages, fields_that_a_version_lacks_get_kafkas_defaults)
{
	struct cursor in = cursor_over(LITERAL("\0\0\0\0\0\0\0\0"));
	struct metadata_response response;

	cr_assert(response_read(API_METADATA, 0, &in, &arena, &response));
	cr_assert_eq(response.controller, -1);
	cr_assert_null(response.cluster_id.data);
}

Test(messages, tagged_fields_are_dropped)
{
	struct cursor in = cursor_over(LITERAL("\1"
	                                       "\0\0\0\0"
	                                       "\1\0\6broker"));
	struct produce_response response;
	struct sink out = {0};

	cr_assert(response_read(API_PRODUCE, 10, &in, &arena, &response));
	cr_assert_eq(cursor_left(&in), 0);
	schema_write(&produce_response_schema, api_dialect(API_PRODUCE, 10), &response, &out, NULL);
	assert_span(sink_span(&out), LITERAL("\1"
	                                     "\0\0\0\0"
	                                     "\0"));
	sink_free(&out);
}

Test(messages, a_count_cannot_claim_more_than_the_frame_holds)
{
	cr_assert_str_eq(read_error(&metadata_request_schema, api_dialect(API_METADATA, 1),
	                            LITERAL("\x7f\xff\xff\xff\0\0")),
	                 "a length reaches past the end");
}

Test(messages, tiny_elements_cannot_fill_memory)
{
	int32_t count = ARENA_MAX_SIZE / sizeof(struct metadata_name) + 1;
	struct sink bytes = {0};

	sink_int32(&bytes, count);
	for (int32_t i = 0; i < count; i++)
		sink_int16(&bytes, 0);
	cr_assert_str_eq(
	    read_error(&metadata_request_schema, api_dialect(API_METADATA, 1), sink_span(&bytes)),
	    "it has too many elements");
	sink_free(&bytes);
}

Test(messages, an_old_version_gets_only_error_codes_that_it_knows)
{
	static const int16_t cases[][2] = {{56, 6},  {87, 2},  {100, 6},
	                                   {29, 29}, {-1, -1}, {999, -1}};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct produced_partition result = {.error = cases[i][0]};
		struct produced_topic topic = {.partitions = {&result, 1}};
		struct produce_response response = {{&topic, 1}};

		response_age_errors(API_PRODUCE, 3, &response);
		cr_assert_eq(result.error, cases[i][0]);
		response_age_errors(API_PRODUCE, 2, &response);
		cr_assert_eq(result.error, cases[i][1]);
	}
}
