#include "tests/sim/client.h"

#include <stdlib.h>
#include <utlist.h>

static void end_call(struct call *call, void *response)
{
	call->is_over = true;
	if (call->answered)
		call->answered(call, response);
}

static void take_answer(struct client *client, struct span frame)
{
	struct call *call = must(client->calls);
	const struct request_header *header = &call->header;
	struct cursor in = cursor_over(frame);
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, api_find(header->key)->response->size));

	LL_DELETE(client->calls, call);
	if (response_header_read(&in, header->key, header->version) == header->correlation_id &&
	    response_read(header->key, header->version, &in, &arena, response))
		end_call(call, response);
	else
		broken("transparency: %s gets an answer that it cannot use", client->id);
	arena_free(&arena);
}

static void on_changed(struct socket *socket)
{
	struct client *client = socket->owner;

	while (!client->is_deaf && !socket->is_closed) {
		struct span frame = socket_read_frame(socket);

		if (!frame.data)
			break;
		take_answer(client, frame);
		free((void *)frame.data);
	}
	if (socket == client->socket && socket_has_ended(socket))
		client_close(client);
}

struct socket *client_socket(struct client *client)
{
	if (!client->socket) {
		client->socket = socket_new(IP(10, 0, 0, 1));
		client->socket->owner = client;
		client->socket->changed = on_changed;
		socket_connect(client->socket, client->address);
	}
	return client->socket;
}

void client_close(struct client *client)
{
	struct call *calls = client->calls;

	if (client->socket)
		socket_close(client->socket);
	client->socket = NULL;
	client->calls = NULL;
	for (struct call *call = calls; call; call = call->next)
		end_call(call, NULL);
}

struct call *client_call(struct client *client, int16_t key, int16_t version, const void *request,
                         void (*answered)(struct call *, void *))
{
	struct call *call = world_alloc(sizeof(*call));
	struct sink out = {0};

	*call =
	    (struct call){.client = client,
	                  .header = {key, version, ++client->correlation_id, span_of(client->id)},
	                  .sent_at = engine.now,
	                  .answered = answered};
	LL_APPEND(client->calls, call);
	request_write(&call->header, request, &out, NULL);
	socket_write_frame(client_socket(client), sink_span(&out));
	sink_free(&out);
	return call;
}
