#include "proxy/core/ids/id_extract.h"

#include <yajl/yajl_parse.h>

struct search {
	const char *path;
	uint64_t seed;
	XXH128_hash_t *id;
	int depth;   /* of objects and arrays */
	int on_path; /* how many of the enclosing keys are those of the path */
	int fields;
	bool found;
};

static struct span field_at(const char *path, int index)
{
	struct cursor in = cursor_over(span_of(path));
	struct span field = {0};

	for (; index >= 0; index--)
		field = cursor_until(&in, '.');
	return field;
}

/* Where a key is repeated the last one counts, as it does for most readers. */
static int on_key(void *context, const unsigned char *key, size_t len)
{
	struct search *search = context;

	if (search->on_path < search->depth - 1)
		return true;
	search->on_path = search->depth - 1;
	if (search->depth <= search->fields &&
	    span_equal((struct span){key, len}, field_at(search->path, search->on_path))) {
		search->on_path++;
		search->found = false;
	}
	return true;
}

static int on_open(void *context)
{
	((struct search *)context)->depth++;
	return true;
}

static int on_close(void *context)
{
	struct search *search = context;

	search->depth--;
	search->on_path = MIN(search->on_path, search->depth);
	return true;
}

static int take(struct search *search, const void *text, size_t len, uint64_t seed)
{
	if (search->on_path == search->fields && search->depth == search->fields && len > 0) {
		*search->id = XXH3_128bits_withSeed(text, len, seed);
		search->found = true;
	}
	return true;
}

static int on_string(void *context, const unsigned char *text, size_t len)
{
	return take(context, text, len, ((struct search *)context)->seed);
}

/* A number counts as it is written, so that long ones stay apart, and 7 is not "7". */
static int on_number(void *context, const char *text, size_t len)
{
	return take(context, text, len, ~((struct search *)context)->seed);
}

static enum id_extracted extract_from_json(const char *path, struct span json, uint64_t seed,
                                           XXH128_hash_t *id)
{
	static const yajl_callbacks callbacks = {
	    .yajl_number = on_number,
	    .yajl_string = on_string,
	    .yajl_start_map = on_open,
	    .yajl_map_key = on_key,
	    .yajl_end_map = on_close,
	    .yajl_start_array = on_open,
	    .yajl_end_array = on_close,
	};
	struct search search = {.path = path, .seed = seed, .id = id, .fields = 1};
	yajl_handle parser = must(yajl_alloc(&callbacks, NULL, &search));

	for (; *path; path++)
		search.fields += *path == '.';

	bool sound = yajl_parse(parser, json.data, json.len) == yajl_status_ok &&
	             yajl_complete_parse(parser) == yajl_status_ok;
	yajl_free(parser);
	return !sound ? ID_BAD_JSON : search.found ? ID_FOUND : ID_MISSING;
}

enum id_extracted id_extract(const struct id_source *source, const struct record *record,
                             uint64_t seed, XXH128_hash_t *id)
{
	struct span bytes = source->kind == ID_KEY ? record->key : (struct span){0};

	if (source->kind == ID_JSON && record->value.data)
		return extract_from_json(source->name, record->value, seed, id);
	if (source->kind == ID_HEADER)
		record_header(record, span_of(source->name), &bytes);
	if (bytes.len == 0)
		return ID_MISSING;
	*id = XXH3_128bits_withSeed(bytes.data, bytes.len, seed);
	return ID_FOUND;
}
