/* The clients of this workload, and their requests. */
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/outages/sim.h"

#define PRODUCE_VERSION 7

struct client *client_new(void)
{
	struct client *client = world_alloc(sizeof(*client));

	snprintf(client->id, sizeof(client->id), "client-%d", ++world.client_count);
	client->address = (struct socket_name){PROXY_IP, KAFKA_PORT};
	LL_PREPEND(world.clients, client);
	return client;
}

struct client *client_new_consumer(void)
{
	struct client *client = client_new();

	if (!is_single())
		client->address.port +=
		    1 + kafka_find_topic(span_of(BACKLOG))->partitions.items->leader;
	return client;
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
