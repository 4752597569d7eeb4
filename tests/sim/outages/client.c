/* A client's connection, and its requests and answers as bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/outages/sim.h"

#define PRODUCE_VERSION 7

struct client *client_new(void)
{
	struct client *client = world_alloc(sizeof(*client));

	snprintf(client->id, sizeof(client->id), "client-%d", ++world.client_count);
	client->port = KAFKA_PORT;
	LL_PREPEND(world.clients, client);
	return client;
}

struct client *client_new_consumer(void)
{
	struct client *client = client_new();

	if (!is_single())
		client->port += 1 + kafka_find_topic(span_of(BACKLOG))->partitions.items->leader;
	return client;
}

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
		socket_connect(client->socket, (struct socket_name){PROXY_IP, client->port});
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

struct call *client_produce(struct client *client, struct write write,
                            void (*answered)(struct call *, void *))
{
	int serial = ++world.records_made % (int)COUNT_OF(world.copies);
	struct sink batch = topics_make_batch(serial, write);
	struct produce_topic topic = {span_of(write.topic)};

	topic.partitions.items =
	    world_alloc((size_t)write.partitions * sizeof(*topic.partitions.items));
	for (int i = 0; i < write.partitions; i++)
		APPEND(topic.partitions) =
		    (struct produce_partition){write.partition + i, sink_span(&batch)};

	struct produce_request request = {
	    .acks = ACKS_ALL, .timeout_ms = 30000, .topics = {&topic, 1}};
	struct call *call = client_call(client, API_PRODUCE, PRODUCE_VERSION, &request, answered);

	call->serial = serial;
	free(topic.partitions.items);
	sink_free(&batch);
	return call;
}

struct call *client_fetch(struct client *client, int16_t version,
                          void (*answered)(struct call *, void *))
{
	struct fetch_partition partition = {.leader_epoch = -1, .max_bytes = BACKLOG_BYTES};
	struct fetch_topic topic = {.name = span_of(BACKLOG), .partitions = {&partition, 1}};
	struct fetch_request request = {.replica = -1,
	                                .max_wait_ms = 100,
	                                .max_bytes = BACKLOG_BYTES,
	                                .session_epoch = NO_FETCH_SESSION,
	                                .topics = {&topic, 1}};

	return client_call(client, API_FETCH, version, &request, answered);
}

int16_t produce_error(const struct produce_response *response)
{
	if (!response)
		return ERR_NETWORK_EXCEPTION;
	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			if (partition->error)
				return partition->error;
		}
	}
	return ERR_NONE;
}
