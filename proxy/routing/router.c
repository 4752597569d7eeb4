#include "proxy/routing/router.h"

#include <stdlib.h>

#include "proxy/routing/fetcher.h"
#include "proxy/routing/routed_op.h"

#define ITEMS_MAX 65536

/* --- Requests --- */

void routed_request_charge(struct routed_request *request)
{
	memory_charge(POOL_REQUESTS, request->arena.size - request->arena_charged);
	request->arena_charged = request->arena.size;
}

void routed_request_free(struct routed_request *request)
{
	buffer_unref(request->frame);
	memory_refund(POOL_REQUESTS, request->arena_charged);
	arena_free(&request->arena);
}

void routed_request_answer_with(struct routed_request *request, struct buffer *frame)
{
	struct broker_request *origin = request->origin;
	struct cursor body = cursor_over(frame ? buffer_span(frame) : (struct span){0});

	if (frame)
		response_header_read(&body, origin->key, origin->version);
	origin->answered(origin, frame, &body);
}

void routed_request_fail(struct router *router, struct routed_request *request, const char *why)
{
	router->owner.failed(router->owner.self, request->origin, why);
}

void routed_request_answer(struct router *router, struct routed_request *request,
                           const void *response)
{
	struct sink out = {0};
	struct buffer *frame = NULL;

	if (response) {
		response_write(&request->header, response, &out);
		frame = buffer_adopt(POOL_ANSWERS, &out);
	}
	if (frame)
		routed_request_answer_with(request, frame);
	else
		routed_request_fail(router, request,
		                    "its answer is too large for the proxy's memory");
	buffer_unref(frame);
}

static bool decode(struct routed_request *request, struct reason *why)
{
	struct cursor in = cursor_over(buffer_span(request->frame));
	struct request_header *header = &request->header;

	request_header_read(&in, header);

	const struct api *api = api_find(header->key);
	request->request_form = (struct split_form){api->request, header->version};
	request->response_form = (struct split_form){api->response, header->version};
	request->body = must(arena_alloc(&request->arena, 1, api->request->size));
	if (!request_read(header->key, header->version, &in, &request->arena, request->body))
		return fail(why, "it is malformed at byte %td: %s", in.at - in.start, in.error);
	if (split_has_items(request->request_form) &&
	    (!split_list(request->request_form, request->body, &request->arena, &request->items) ||
	     request->items.count > ITEMS_MAX))
		return fail(why, "it names more than %d partitions or groups", ITEMS_MAX);
	return true;
}

/* --- The router --- */

static void step(void *argument)
{
	struct router *router = argument;
	msec now = clock_now();

	routed_ops_step(router, now);
	fetcher_step(router->fetcher, now);
}

struct router *router_new(struct upstream *upstream, struct router_owner owner)
{
	struct router *router = xcalloc(1, sizeof(*router));

	memory_count_connections(sizeof(*router));
	router->upstream = upstream;
	router->owner = owner;
	router->fetcher = fetcher_new(router);
	timer_init(&router->timer, upstream->loop, step, router);
	return router;
}

void router_free(struct router *router)
{
	if (!router)
		return;
	routed_ops_free(router);
	fetcher_free(router->fetcher);
	timer_free(&router->timer);
	memory_count_connections(-(ptrdiff_t)sizeof(*router));
	free(router);
}

void router_enqueue(struct router *router, struct broker_request *origin, struct buffer *frame)
{
	struct routed_request request = {
	    .origin = origin, .frame = buffer_ref(frame), .began = clock_now()};
	struct reason why;
	bool is_valid = decode(&request, &why);

	routed_request_charge(&request);
	if (!is_valid) {
		routed_request_fail(router, &request, why.text);
		routed_request_free(&request);
	} else if (origin->key == API_FETCH) {
		fetcher_add(router->fetcher, &request);
	} else {
		routed_op_add(router, &request);
	}
	timer_fire_now(&router->timer);
}

void router_pause(struct router *router, bool paused)
{
	if (!router)
		return;
	router->paused = paused;
	routed_ops_pause(router);
	fetcher_pace(router->fetcher);
}
