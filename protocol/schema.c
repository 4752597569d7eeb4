#include "protocol/schema.h"

#include <string.h>

typedef ARRAY_OF(uint8_t) any_array;

#define BARE(kind, c_type, its_role)                                                               \
	{                                                                                          \
		.size = sizeof(c_type),                                                            \
		.fields = &(const struct field){.type = (kind), .role = (its_role)}, .count = 1,   \
		.bare = true                                                                       \
	}

const struct schema int32_schema = BARE(FIELD_INT32, int32_t, ROLE_NONE);
const struct schema int64_schema = BARE(FIELD_INT64, int64_t, ROLE_NONE);
const struct schema string_schema = BARE(FIELD_STRING, struct span, ROLE_NONE);
const struct schema partition_schema = BARE(FIELD_INT32, int32_t, ROLE_PARTITION);
const struct schema name_schema = BARE(FIELD_STRING, struct span, ROLE_NAME);

bool field_present(const struct field *field, int16_t version)
{
	return version >= field->since && (field->before == 0 || version < field->before);
}

static bool ends_in_unkept_tags(const struct schema *schema, struct dialect dialect)
{
	enum field_type last = schema->fields[schema->count - 1].type;

	return dialect.flexible && !schema->bare && last != FIELD_TAGS && last != FIELD_REST;
}

/* Returns -1 for null. */
static int64_t read_length(const struct field *field, struct dialect dialect, struct cursor *in)
{
	int64_t len;

	if (dialect.flexible)
		len = (int64_t)(cursor_uvarint(in) - 1);
	else if (field->type == FIELD_STRING)
		len = cursor_int16(in);
	else
		len = cursor_int32(in);

	if (len < -1)
		cursor_fail(in, "a length is negative");
	else if (len == -1 && !field->nullable)
		cursor_fail(in, "a required field is null");
	else if (field->type == FIELD_STRING && len > INT16_MAX)
		cursor_fail(in, "a string is longer than 32767 bytes");
	else if (len > (int64_t)cursor_left(in))
		cursor_fail(in, "a length reaches past the end");
	return in->error ? -1 : len;
}

static void read_array(const struct field *field, struct dialect dialect, struct cursor *in,
                       struct arena *arena, void *member)
{
	const struct schema *element = field->element;
	any_array array = {.count = (int32_t)read_length(field, dialect, in)};

	if (array.count > 0) {
		array.items = arena_alloc(arena, (size_t)array.count, element->size);
		if (!array.items) {
			cursor_fail(in, "it has too many elements");
			return;
		}
		for (size_t i = 0; i < (size_t)array.count && !in->error; i++)
			schema_read(element, dialect, in, arena, array.items + i * element->size);
	}
	memcpy(member, &array, sizeof(array));
}

static void read_field(const struct field *field, struct dialect dialect, struct cursor *in,
                       struct arena *arena, void *member);

/* Room for any member but an array. */
union scratch {
	int64_t integer;
	struct uuid uuid;
	struct span span;
};

/* How many times the field's `element` follows on the wire. */
static int64_t read_repeats(const struct field *field, struct dialect dialect, struct cursor *in)
{
	if (field->type == FIELD_ARRAY)
		return read_length(field, dialect, in);
	return !field->nullable || cursor_int8(in) >= 0;
}

static void skip_layout(const struct schema *layout, struct dialect dialect, struct cursor *in)
{
	for (const struct field *field = layout->fields; field < layout->fields + layout->count;
	     field++) {
		if (!field_present(field, dialect.version))
			continue;
		if (!field->element)
			read_field(field, dialect, in, NULL, &(union scratch){0});
		for (int64_t left = field->element ? read_repeats(field, dialect, in) : 0;
		     left > 0 && !in->error; left--)
			skip_layout(field->element, dialect, in);
	}
	if (ends_in_unkept_tags(layout, dialect))
		cursor_skip_tags(in);
}

static struct span read_kept(const struct field *field, struct dialect dialect, struct cursor *in)
{
	const uint8_t *start = in->at;

	if (field->type == FIELD_TAGS)
		cursor_skip_tags(in);
	else if (field->type == FIELD_REST)
		cursor_rest(in);
	else
		skip_layout(field->element, dialect, in);
	return (struct span){start, (size_t)(in->at - start)};
}

static void read_field(const struct field *field, struct dialect dialect, struct cursor *in,
                       struct arena *arena, void *member)
{
	struct span bytes;

	switch (field->type) {
	case FIELD_BOOL:
		*(bool *)member = cursor_int8(in) != 0;
		break;
	case FIELD_INT8:
		*(int8_t *)member = cursor_int8(in);
		break;
	case FIELD_INT16:
		*(int16_t *)member = cursor_int16(in);
		break;
	case FIELD_INT32:
		*(int32_t *)member = cursor_int32(in);
		break;
	case FIELD_INT64:
		*(int64_t *)member = cursor_int64(in);
		break;
	case FIELD_UUID:
		bytes = cursor_take(in, sizeof(struct uuid));
		if (bytes.data)
			memcpy(member, bytes.data, bytes.len);
		break;
	case FIELD_STRING:
	case FIELD_BYTES:
		*(struct span *)member = cursor_nullable(in, read_length(field, dialect, in));
		break;
	case FIELD_ARRAY:
		read_array(field, dialect, in, arena, member);
		break;
	case FIELD_COUNT:
		*(int32_t *)member = (int32_t)(dialect.flexible ? (int64_t)cursor_uvarint(in) - 1
		                                                : cursor_int32(in));
		break;
	case FIELD_TAGS:
	case FIELD_KEPT:
	case FIELD_REST:
	case FIELD_STRUCT:
		*(struct span *)member = read_kept(field, dialect, in);
		break;
	}
}

static void set_absent(const struct field *field, void *member)
{
	if (field->type == FIELD_BOOL)
		*(bool *)member = field->absent != 0;
	else if (field->type == FIELD_INT8)
		*(int8_t *)member = (int8_t)field->absent;
	else if (field->type == FIELD_INT16)
		*(int16_t *)member = (int16_t)field->absent;
	else if (field->type == FIELD_INT32)
		*(int32_t *)member = (int32_t)field->absent;
	else if (field->type == FIELD_INT64)
		*(int64_t *)member = field->absent;
}

void schema_set_absent(const struct schema *schema, void *value)
{
	for (size_t i = 0; i < schema->count; i++)
		set_absent(&schema->fields[i], (uint8_t *)value + schema->fields[i].offset);
}

void schema_read(const struct schema *schema, struct dialect dialect, struct cursor *in,
                 struct arena *arena, void *value)
{
	memset(value, 0, schema->size);
	for (size_t i = 0; i < schema->count; i++) {
		const struct field *field = &schema->fields[i];
		void *member = (uint8_t *)value + field->offset;

		if (field_present(field, dialect.version))
			read_field(field, dialect, in, arena, member);
		else
			set_absent(field, member);
	}
	if (ends_in_unkept_tags(schema, dialect))
		cursor_skip_tags(in);
}

static void write_length(const struct field *field, struct dialect dialect, int64_t len,
                         struct sink *out)
{
	if (len < 0 && !field->nullable)
		len = 0;
	if (dialect.flexible)
		sink_uvarint(out, (uint64_t)(len + 1));
	else if (field->type == FIELD_STRING)
		sink_int16(out, (int16_t)len);
	else
		sink_int32(out, (int32_t)len);
}

static void write_span(const struct field *field, struct dialect dialect, const struct span *span,
                       struct sink *out, struct gaps *gaps)
{
	write_length(field, dialect, span_length(*span), out);
	if (!span->data)
		return;
	if (gaps && field->type == FIELD_BYTES)
		gaps->positions[gaps->count++] = out->len;
	else
		sink_put(out, span->data, span->len);
}

static void write_array(const struct field *field, struct dialect dialect, const void *member,
                        struct sink *out, struct gaps *gaps)
{
	const struct schema *element = field->element;
	any_array array;

	memcpy(&array, member, sizeof(array));
	write_length(field, dialect, array.count, out);
	for (int32_t i = 0; i < array.count; i++)
		schema_write(element, dialect, array.items + (size_t)i * element->size, out, gaps);
}

static void write_field(const struct field *field, struct dialect dialect, const void *member,
                        struct sink *out, struct gaps *gaps);

/* Stands in for kept fields that were never read: zeros, nulls, and empty strings and arrays. */
static void write_empty(const struct schema *layout, struct dialect dialect, struct sink *out)
{
	for (const struct field *field = layout->fields; field < layout->fields + layout->count;
	     field++) {
		if (field_present(field, dialect.version))
			write_field(field, dialect, &(union scratch){.span = {0}}, out, NULL);
	}
	if (ends_in_unkept_tags(layout, dialect))
		sink_uvarint(out, 0);
}

static void write_kept(const struct field *field, struct dialect dialect, struct span kept,
                       struct sink *out)
{
	if (kept.len > 0 || field->type == FIELD_REST)
		sink_put(out, kept.data, kept.len);
	else if (field->type == FIELD_TAGS)
		sink_uvarint(out, 0);
	else if (field->nullable)
		sink_int8(out, -1);
	else
		write_empty(field->element, dialect, out);
}

static void write_field(const struct field *field, struct dialect dialect, const void *member,
                        struct sink *out, struct gaps *gaps)
{
	const struct span *span = member;

	switch (field->type) {
	case FIELD_BOOL:
		sink_int8(out, *(const bool *)member ? 1 : 0);
		break;
	case FIELD_INT8:
		sink_int8(out, *(const int8_t *)member);
		break;
	case FIELD_INT16:
		sink_int16(out, *(const int16_t *)member);
		break;
	case FIELD_INT32:
		sink_int32(out, *(const int32_t *)member);
		break;
	case FIELD_INT64:
		sink_int64(out, *(const int64_t *)member);
		break;
	case FIELD_UUID:
		sink_put(out, member, sizeof(struct uuid));
		break;
	case FIELD_STRING:
	case FIELD_BYTES:
		write_span(field, dialect, span, out, gaps);
		break;
	case FIELD_ARRAY:
		write_array(field, dialect, member, out, gaps);
		break;
	case FIELD_COUNT:
		write_length(field, dialect, *(const int32_t *)member, out);
		break;
	case FIELD_TAGS:
	case FIELD_KEPT:
	case FIELD_REST:
	case FIELD_STRUCT:
		write_kept(field, dialect, *span, out);
		break;
	}
}

void schema_write(const struct schema *schema, struct dialect dialect, const void *value,
                  struct sink *out, struct gaps *gaps)
{
	for (size_t i = 0; i < schema->count; i++) {
		const struct field *field = &schema->fields[i];

		if (field_present(field, dialect.version))
			write_field(field, dialect, (const uint8_t *)value + field->offset, out,
			            gaps);
	}
	if (ends_in_unkept_tags(schema, dialect))
		sink_uvarint(out, 0);
}

/* Whether a version that lacks the field says the same. */
static bool is_unset(const struct field *field, const void *member)
{
	any_array array;

	switch (field->type) {
	case FIELD_BOOL:
		return *(const bool *)member == (field->absent != 0);
	case FIELD_INT8:
		return *(const int8_t *)member == field->absent;
	case FIELD_INT16:
		return *(const int16_t *)member == field->absent;
	case FIELD_INT32:
		return *(const int32_t *)member == field->absent;
	case FIELD_INT64:
		return *(const int64_t *)member == field->absent;
	case FIELD_UUID:
		return uuid_is_zero(*(const struct uuid *)member);
	case FIELD_STRING:
	case FIELD_BYTES:
		return ((const struct span *)member)->len == 0;
	case FIELD_ARRAY:
		memcpy(&array, member, sizeof(array));
		return array.count == 0;
	default:
		return true;
	}
}

const char *schema_lost_field(const struct schema *schema, const void *value, int16_t from,
                              int16_t to)
{
	const char *lost = NULL;

	for (size_t i = 0; i < schema->count && !lost; i++) {
		const struct field *field = &schema->fields[i];
		const void *member = (const uint8_t *)value + field->offset;
		any_array array = {0};

		if (!field_present(field, from) || field->optional)
			continue;
		/* Kept bytes are right only for their own version. */
		if (field->type == FIELD_KEPT || field->type == FIELD_REST ||
		    (!field_present(field, to) && !is_unset(field, member)))
			return field->name;
		if (field->type == FIELD_ARRAY)
			memcpy(&array, member, sizeof(array));
		for (int32_t n = 0; n < array.count && !lost; n++)
			lost = schema_lost_field(field->element,
			                         array.items + (size_t)n * field->element->size,
			                         from, to);
	}
	return lost;
}

void schema_visit_errors(const struct schema *schema, void *value,
                         void (*visit)(int16_t *error, void *context), void *context)
{
	for (const struct field *field = schema->fields; field < schema->fields + schema->count;
	     field++) {
		void *member = (uint8_t *)value + field->offset;
		any_array array = {0};

		if (field->is_error && *(int16_t *)member != 0)
			visit(member, context);
		if (field->type == FIELD_ARRAY && !field->element->bare)
			memcpy(&array, member, sizeof(array));
		for (int32_t i = 0; i < array.count; i++)
			schema_visit_errors(field->element,
			                    array.items + (size_t)i * field->element->size, visit,
			                    context);
	}
}
