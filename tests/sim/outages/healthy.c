/* A client that a direct connection would serve at once, whatever the others do. */
#include "tests/sim/outages/sim.h"

#define METADATA_VERSION 4
#define FETCH_VERSION 10

static struct client *producer, *consumer;

static void check_over(void *argument)
{
	const struct call *call = argument;

	if (!call->is_over)
		broken("outage: the %s request of %s has had no answer for %d ms",
		       api_find(call->header.key)->name, call->client->id,
		       (int)(engine.now - call->sent_at));
}

void healthy_expect_within(struct call *call, msec patience)
{
	schedule(engine.now + patience, check_over, call);
}

static void note_served(struct call *call, bool is_served)
{
	event_counts[EVENT_SERVED]++;
	if (!is_served)
		broken("outage: the %s request of %s has failed", api_find(call->header.key)->name,
		       call->client->id);
	if (call->client != producer && call->client != consumer && !call->client->calls)
		client_close(call->client);
}

static void on_produced(struct call *call, void *response)
{
	if (!produce_error(response) && world.copies[call->serial] != 1)
		broken("%s: the log has %d copies of an acknowledged record",
		       world.copies[call->serial] ? "duplicate" : "loss",
		       world.copies[call->serial]);
	note_served(call, !produce_error(response));
}

static void on_metadata(struct call *call, void *response)
{
	note_served(call, response);
}

static void on_fetched(struct call *call, void *argument)
{
	const struct fetch_response *response = argument;

	note_served(call, response && response->topics.items->partitions.items->records.len > 0);
}

void healthy_write(struct client *client, int partition, size_t size, msec patience)
{
	healthy_expect_within(
	    client_produce(client, (struct write){HEALTHY, partition, 1, size}, on_produced),
	    patience);
}

static void send_request(void *unused)
{
	bool is_newcomer = !world.refuses_newcomers && chance(30);
	struct client *client = is_newcomer ? client_new() : producer;
	int kind = between(0, 9);

	if (kind == 0)
		healthy_expect_within(client_fetch(consumer, FETCH_VERSION, on_fetched),
		                      world.patience);
	else if (kind <= 2)
		healthy_expect_within(client_call(client, API_METADATA, METADATA_VERSION,
		                                  &(struct metadata_request){0}, on_metadata),
		                      world.patience);
	else
		healthy_write(client, between(0, HEALTHY_PARTITIONS - 1),
		              kind == 3 ? 200 * KIB : 100, world.patience);
	if (engine.now < engine.faults_end + 2 * SECOND)
		schedule(engine.now + between(100, 900), send_request, NULL);
}

/* Both connect before any trouble begins. */
void healthy_start(void)
{
	producer = client_new();
	consumer = client_new_consumer();
	client_socket(producer);
	client_socket(consumer);
	schedule(engine.now + between(100, 2000), send_request, NULL);
}
