/* Input: the request's key and version, a byte each, and the response's frame. */
#include "tests/fuzz/bodies.h"

void fuzz(struct cursor *input)
{
	struct request_header header = {.key = (int16_t)choose(input, API_KEY_COUNT)};
	struct arena arena = {0};

	header.version = (int16_t)choose(input, INT8_MAX);

	const struct api *api = described_api(header.key, header.version);
	if (!api)
		return;
	header.correlation_id = response_header_read(input, header.key, header.version);

	void *body = must(arena_alloc(&arena, 1, api->response->size));
	if (response_read(header.key, header.version, input, &arena, body)) {
		response_age_errors(header.key, header.version, body);
		check_body(api->response, &header, body);
	}
	arena_free(&arena);
}

static void add_example(const struct request_header *header)
{
	struct arena arena = {0};
	struct sink frame = {0};

	response_write(header, example_body(api_find(header->key)->response, &arena), &frame);
	add_seed(OPTIONS((uint8_t)header->key, (uint8_t)header->version), &frame);
	arena_free(&arena);
}

void make_seeds(void)
{
	each_version(add_example);
}
