/*
 * A message is a C struct and a table that says in which versions each member is on the wire.
 * One reader and one writer work from those tables, so reading a message at one version and
 * writing it at another translates it.
 *
 * Tagged fields are dropped unless a table asks for them. They are optional by definition, and
 * some carry broker addresses.
 */
#ifndef PROTOCOL_SCHEMA_H
#define PROTOCOL_SCHEMA_H

#include <string.h>

#include "protocol/arena.h"
#include "protocol/wire.h"

/* A count of -1 is Kafka's null array. */
#define ARRAY_OF(type)                                                                             \
	struct {                                                                                   \
		type *items; /* NOLINT(bugprone-macro-parentheses) */                              \
		int32_t count;                                                                     \
	}

#define EACH(item, array)                                                                          \
	for (__typeof__(*(array).items) *(item) = (array).items;                                   \
	     (item) && (item) < (array).items + (array).count; (item)++)

/* Makes `array` empty, with zeroed room for `n` items; false if the arena is full. */
#define ARRAY_RESERVE(array, n, arena)                                                             \
	((array).count = 0,                                                                        \
	 ((array).items = arena_alloc(arena, (size_t)(n), sizeof(*(array).items))) != NULL)

struct uuid {
	uint8_t bytes[16];
};

static inline bool uuid_equal(struct uuid a, struct uuid b)
{
	return memcmp(a.bytes, b.bytes, sizeof(a.bytes)) == 0;
}

/* Kafka's way to say that there is none. */
static inline bool uuid_is_zero(struct uuid id)
{
	return uuid_equal(id, (struct uuid){0});
}

enum field_type {
	FIELD_BOOL,
	FIELD_INT8,
	FIELD_INT16,
	FIELD_INT32,
	FIELD_INT64,
	FIELD_UUID,
	FIELD_STRING,
	FIELD_BYTES,
	FIELD_ARRAY,
	FIELD_TAGS,   /* the structure's tagged fields, kept as they came */
	FIELD_KEPT,   /* the fields of `element`, kept as they came */
	FIELD_REST,   /* all the remaining bytes of a message */
	FIELD_STRUCT, /* only among kept fields */
	FIELD_COUNT,  /* an array's length, without its elements */
};

/* What a field says about where a request has to go. See split.h. */
enum field_role {
	ROLE_NONE,
	ROLE_NAME, /* of a topic, a group or a transaction */
	ROLE_TOPIC_ID,
	ROLE_PARTITION,
	ROLE_ITEMS, /* an array that can be divided among brokers */
	ROLE_THROTTLE,
	ROLE_ERROR_MESSAGE,
};

struct field {
	const char *name;
	enum field_type type;
	size_t offset;
	int16_t since;  /* the first version that has it */
	int16_t before; /* the first version that no longer has it; 0 if all do */
	bool nullable;
	bool is_error;
	bool optional;  /* a request means the same without it */
	int64_t absent; /* an integer's value in a version that lacks it */
	const struct schema *element;
	enum field_role role;
};

struct schema {
	size_t size;
	const struct field *fields;
	size_t count;
	bool bare; /* it is no whole structure, and so has no tagged fields */
};

/* Row makers for the tables. Each table first defines STRUCT as the type that it describes. */
/* clang-format off */
#define MEMBER(kind, member) .name = #member, .type = (kind), .offset = offsetof(STRUCT, member)
#define FIELD(member) MEMBER(_Generic(((STRUCT *)0)->member, \
	bool: FIELD_BOOL, int8_t: FIELD_INT8, int16_t: FIELD_INT16, int32_t: FIELD_INT32, \
	int64_t: FIELD_INT64, struct uuid: FIELD_UUID, struct span: FIELD_STRING), member)
#define BYTES(member) MEMBER(FIELD_BYTES, member)
#define ERROR(member) FIELD(member), .is_error = true
#define TAGS(member) MEMBER(FIELD_TAGS, member)
#define ARRAY(member, of) MEMBER(FIELD_ARRAY, member), .element = &(of)
#define KEPT(member, as) MEMBER(FIELD_KEPT, member), .element = &(as)
#define REST(member) MEMBER(FIELD_REST, member)
#define COUNT(member) MEMBER(FIELD_COUNT, member)
#define NAME(member) FIELD(member), .role = ROLE_NAME
#define TOPIC_ID(member) FIELD(member), .role = ROLE_TOPIC_ID
#define PARTITION(member) FIELD(member), .role = ROLE_PARTITION
#define THROTTLE(member) FIELD(member), .role = ROLE_THROTTLE
#define ERROR_MESSAGE(member) FIELD(member), .nullable = true, .role = ROLE_ERROR_MESSAGE
#define ITEMS(member, of) ARRAY(member, of), .role = ROLE_ITEMS
#define FIELDS(...) \
	.fields = (const struct field[]){__VA_ARGS__}, \
	.count = sizeof((const struct field[]){__VA_ARGS__}) / sizeof(struct field)
#define SCHEMA(...) {.size = sizeof(STRUCT), FIELDS(__VA_ARGS__)}
#define BARE_SCHEMA(...) {.size = sizeof(STRUCT), .bare = true, FIELDS(__VA_ARGS__)}

/* Kept fields have no members, so their tables give only a layout. */
#define WIRE(kind, what) .name = #what, .type = FIELD_##kind
#define WIRE_ARRAY(what, of) WIRE(ARRAY, what), .element = &(of)
#define WIRE_STRUCT(what, of) WIRE(STRUCT, what), .element = &(of)
#define LAYOUT(...) {FIELDS(__VA_ARGS__)}
#define BARE_LAYOUT(...) {.bare = true, FIELDS(__VA_ARGS__)}
/* clang-format on */

extern const struct schema int32_schema, int64_schema, string_schema;
/* An int32 and a string that have the roles of a partition and a name. */
extern const struct schema partition_schema, name_schema;

struct dialect {
	int16_t version;
	bool flexible;
};

bool field_present(const struct field *field, int16_t version);

/* Gives each integer of a zeroed `value` its `absent` value. */
void schema_set_absent(const struct schema *schema, void *value);

/* Fills `value`. Its spans point into the cursor's bytes, and its arrays into `arena`. */
void schema_read(const struct schema *schema, struct dialect dialect, struct cursor *in,
                 struct arena *arena, void *value);

/*
 * Where BYTES fields belong in the output, for a sender that passes record batches to the socket
 * without copying them. `positions` has room for every non-null BYTES field of the message.
 */
struct gaps {
	size_t *positions;
	size_t count;
};

/* With `gaps`, the contents of BYTES fields are left out and noted there. */
void schema_write(const struct schema *schema, struct dialect dialect, const void *value,
                  struct sink *out, struct gaps *gaps);

/*
 * `value` was read at the version `from`. Returns the name of a field that is set in it, is not
 * optional, and is missing from the version `to`; or NULL.
 */
const char *schema_lost_field(const struct schema *schema, const void *value, int16_t from,
                              int16_t to);

/* Calls `visit` on each error code in `value` that is not 0. */
void schema_visit_errors(const struct schema *schema, void *value,
                         void (*visit)(int16_t *error, void *context), void *context);

#endif
