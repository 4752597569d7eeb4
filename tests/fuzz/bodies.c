#include "tests/fuzz/bodies.h"

typedef ARRAY_OF(uint8_t) any_array;

const struct api *described_api(int16_t key, int16_t version)
{
	const struct api *api = api_find(key);

	return api && api->request && version >= 0 && version <= api->max_version ? api : NULL;
}

void each_version(void (*add)(const struct request_header *header))
{
	for (int key = 0; key < API_KEY_COUNT; key++) {
		struct request_header header = {
		    .key = (int16_t)key,
		    .version = 0,
		    .correlation_id = 1,
		    .client_id = LITERAL("app"),
		};

		for (; described_api(header.key, header.version); header.version++)
			add(&header);
	}
}

void *example_body(const struct schema *schema, struct arena *arena)
{
	uint8_t *body = must(arena_alloc(arena, 1, schema->size));

	for (size_t i = 0; i < schema->count; i++) {
		const struct field *field = &schema->fields[i];
		void *member = body + field->offset;

		if (field->type == FIELD_STRING || field->type == FIELD_BYTES)
			*(struct span *)member = LITERAL("text");
		else if (field->type == FIELD_ARRAY)
			*(any_array *)member = (any_array){example_body(field->element, arena), 1};
	}
	return body;
}

static void compare(const struct schema *schema, const int16_t versions[2], const uint8_t *a,
                    const uint8_t *b);

static void compare_arrays(const struct schema *element, const int16_t versions[2],
                           const any_array *a, const any_array *b)
{
	assert(a->count == b->count);
	for (size_t i = 0; (int32_t)i < a->count; i++)
		compare(element, versions, a->items + i * element->size,
		        b->items + i * element->size);
}

static void compare_field(const struct field *field, const int16_t versions[2], const void *a,
                          const void *b)
{
	static const size_t sizes[] = {[FIELD_BOOL] = 1,  [FIELD_INT8] = 1,  [FIELD_INT16] = 2,
	                               [FIELD_INT32] = 4, [FIELD_INT64] = 8, [FIELD_UUID] = 16};

	if (field->type == FIELD_ARRAY)
		compare_arrays(field->element, versions, a, b);
	else if (field->type < COUNT_OF(sizes))
		assert(memcmp(a, b, sizes[field->type]) == 0);
	else
		assert(same_span(*(const struct span *)a, *(const struct span *)b));
}

static void compare(const struct schema *schema, const int16_t versions[2], const uint8_t *a,
                    const uint8_t *b)
{
	for (size_t i = 0; i < schema->count; i++) {
		const struct field *field = &schema->fields[i];

		/* Kept fields that were never read are written as empty ones. */
		if (field->type == FIELD_KEPT && !((const struct span *)(a + field->offset))->data)
			continue;
		if (field_present(field, versions[0]) && field_present(field, versions[1]))
			compare_field(field, versions, a + field->offset, b + field->offset);
	}
}

static void check_in_version(const struct schema *schema, const struct request_header *header,
                             const void *body, int16_t version)
{
	struct dialect dialect = api_dialect(header->key, version);
	struct arena arena = {0};
	struct sink bytes = {0};
	void *again = must(arena_alloc(&arena, 1, schema->size));

	schema_write(schema, dialect, body, &bytes, NULL);

	struct cursor in = cursor_over(sink_span(&bytes));
	schema_read(schema, dialect, &in, &arena, again);
	assert(!in.error && cursor_left(&in) == 0);
	compare(schema, (int16_t[]){header->version, version}, body, again);
	sink_free(&bytes);
	arena_free(&arena);
}

/* Their bytes are right only for the version that they came in. */
static bool has_kept_fields(const struct schema *schema)
{
	for (const struct field *field = schema->fields; field < schema->fields + schema->count;
	     field++) {
		if (field->type == FIELD_KEPT || field->type == FIELD_REST ||
		    (field->element && has_kept_fields(field->element)))
			return true;
	}
	return false;
}

void check_body(const struct schema *schema, const struct request_header *header, const void *body)
{
	int versions = api_find(header->key)->max_version + 1;

	check_in_version(schema, header, body, header->version);
	if (!has_kept_fields(schema))
		check_in_version(schema, header, body,
		                 (int16_t)((header->correlation_id & INT32_MAX) % versions));
}
