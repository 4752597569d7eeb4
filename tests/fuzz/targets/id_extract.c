/* Input: which field holds the ID, and a record's value. */
#include "proxy/core/ids/id_extract.h"

#include <stdlib.h>
#include <yajl/yajl_tree.h>

#include "tests/fuzz/fuzz.h"

#define SEED 7

static const char *const paths[] = {"id", "a.id", "a.a.id"};

static yajl_val last_member(yajl_val object, const char *key)
{
	for (size_t i = YAJL_IS_OBJECT(object) ? object->u.object.len : 0; i > 0; i--) {
		if (strcmp(object->u.object.keys[i - 1], key) == 0)
			return object->u.object.values[i - 1];
	}
	return NULL;
}

/* The streaming search must agree with a walk down the whole document's tree. */
static void check_with_tree(struct span json, unsigned depth, enum id_extracted extracted,
                            XXH128_hash_t id)
{
	char *text = xspandup(json);
	yajl_val tree = yajl_tree_parse(text, NULL, 0), value = tree;

	for (; depth > 0; depth--)
		value = last_member(value, "a");
	value = last_member(value, "id");

	bool is_number = YAJL_IS_NUMBER(value);
	struct span expected = span_of(is_number ? value->u.number.r : YAJL_GET_STRING(value));
	assert(tree && extracted == (expected.len > 0 ? ID_FOUND : ID_MISSING));
	assert(extracted != ID_FOUND ||
	       XXH128_isEqual(id, XXH3_128bits_withSeed(expected.data, expected.len,
	                                                is_number ? ~(uint64_t)SEED : SEED)));
	yajl_tree_free(tree);
	free(text);
}

void fuzz(struct cursor *input)
{
	unsigned depth = choose(input, COUNT_OF(paths));
	struct id_source source = {ID_JSON, (char *)paths[depth]};
	struct record record = {.value = cursor_rest(input)};
	XXH128_hash_t id = {0};
	enum id_extracted extracted = id_extract(&source, &record, SEED, &id);

	/* The tree has C strings, which an escape can cut short. */
	if (record.value.data && extracted != ID_BAD_JSON &&
	    !memmem(record.value.data, record.value.len, "\\u", 2))
		check_with_tree(record.value, depth, extracted, id);
}

void make_seeds(void)
{
	static const char *const documents[] = {
	    "{\"id\":\"x\",\"a\":{\"id\":7,\"a\":{\"id\":-1.5e3}}}",
	    "{\"a\":[{\"id\":1}],\"id\":[2],\"b\":{\"id\":null}}",
	    "{\"a\":{\"a\":{\"id\":\"\\n\"},\"id\":\"\"},\"a\":true,\"id\":1,\"id\":{}}"};

	for (size_t seed = 0; seed < COUNT_OF(paths) * COUNT_OF(documents); seed++) {
		const char *document = documents[seed / COUNT_OF(paths)];
		struct sink value = {0};

		sink_put(&value, document, strlen(document));
		add_seed(OPTIONS(seed), &value);
	}
}
