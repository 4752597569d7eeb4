/* Input: a request's frame. */
#include "tests/fuzz/bodies.h"

static void check_header(const struct request_header *header)
{
	struct request_header again;
	struct sink bytes = {0};

	request_header_write(header, &bytes);

	struct cursor in = cursor_over(sink_span(&bytes));
	request_header_read(&in, &again);
	assert(!in.error && cursor_left(&in) == 0);
	assert(again.key == header->key && again.version == header->version);
	assert(again.correlation_id == header->correlation_id);
	assert(same_span(again.client_id, header->client_id));
	sink_free(&bytes);
}

void fuzz(struct cursor *input)
{
	struct request_header header;
	struct arena arena = {0};

	request_header_read(input, &header);

	const struct api *api = described_api(header.key, header.version);
	if (input->error || !api)
		return;
	check_header(&header);

	void *body = must(arena_alloc(&arena, 1, api->request->size));
	if (request_read(header.key, header.version, input, &arena, body))
		check_body(api->request, &header, body);
	arena_free(&arena);
}

static void add_example(const struct request_header *header)
{
	struct arena arena = {0};
	struct sink frame = {0};

	request_write(header, example_body(api_find(header->key)->request, &arena), &frame, NULL);
	add_seed((struct span){0}, &frame);
	arena_free(&arena);
}

void make_seeds(void)
{
	each_version(add_example);
}
