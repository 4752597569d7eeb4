/* Input: the key and the version that were asked for, a byte each, and the response's frame. */
#include "tests/fuzz/bodies.h"

void fuzz(struct cursor *input)
{
	struct request_header asked = {.key = (int16_t)choose(input, API_KEY_COUNT)};
	struct arena arena = {0};

	asked.version = (int16_t)choose(input, INT8_MAX);

	const struct api *api = described_api(asked.key, asked.version);
	if (!api)
		return;
	asked.correlation_id = response_header_read(input, asked.key, asked.version);

	void *body = must(arena_alloc(&arena, 1, api->response->size));
	if (response_read(asked.key, asked.version, input, &arena, body)) {
		response_age_errors(asked.key, asked.version, body);
		check_body(api->response, &asked, body);
	}
	arena_free(&arena);
}

static void add_example(const struct request_header *asked)
{
	struct arena arena = {0};
	struct sink frame = {0};

	response_write(asked, example_body(api_find(asked->key)->response, &arena), &frame);
	add_seed(OPTIONS((uint8_t)asked->key, (uint8_t)asked->version), &frame);
	arena_free(&arena);
}

void make_seeds(void)
{
	each_version(add_example);
}
