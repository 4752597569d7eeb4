/* Clients whose trouble or size must stay their own. All leave when the faults end. */
#include "tests/sim/outages/sim.h"

#define STUCK "stuck"
#define WIDE "wide"
/* The manual: a burst into a partition that has just stopped holds others up for about 3 s. */
#define STUCK_PATIENCE (4 * SECOND)
/* Stalled peers that fill the memory can delay that burst, and fill it again behind it. */
#define STALLED_PATIENCE (3 * SECOND)

static void leave(void *client)
{
	client_close(client);
}

static struct client *troubled(struct client *client, enum counted_event kind)
{
	event_counts[kind]++;
	schedule(engine.faults_end, leave, client);
	return client;
}

/* --- Producers that keep retrying into a topic that takes nothing --- */

static void retry_stuck(void *argument)
{
	struct client *client = argument;

	if (engine.now >= engine.faults_end)
		return;
	client_close(client);
	for (int requests = between(1, 3); requests > 0; requests--)
		client_produce(client, (struct write){STUCK, 0, 1, (size_t)between(50, 150) * KIB},
		               NULL);
	schedule(engine.now + between(1500, 3000), retry_stuck, client);
}

static void mend_topic(void *argument)
{
	struct kafka_partition *partition = argument;

	partition->lacks_replicas = false;
	partition->leader = 0;
}

static void stick_topic(void *unused)
{
	struct kafka_partition *partition = kafka_create_topic(STUCK, 1)->partitions.items;

	partition->lacks_replicas = chance(30);
	partition->leader = partition->lacks_replicas ? 0 : NO_BROKER;
	trace("trouble: a topic has %s",
	      partition->lacks_replicas ? "too few replicas" : "no leader");
	schedule(engine.faults_end + 8 * SECOND, mend_topic, partition);
	for (int left = between(8, 24); left > 0; left--)
		schedule(engine.now + between(0, 1500), retry_stuck,
		         troubled(client_new(), EVENT_STUCK_WRITES));
}

/* --- Peers that stop in the middle of a frame --- */

static void stall_peers(void *unused)
{
	static uint8_t frame[64 * KIB];
	int most = chance(50) ? 8 : (int)sizeof(frame);

	trace("trouble: peers stall after up to %d bytes", most);
	store_int32(frame, (int32_t)MIB);
	for (int left = between(100, 250); left > 0; left--)
		socket_write(client_socket(troubled(client_new(), EVENT_STALLED_PEERS)),
		             (struct span){frame, (size_t)between(1, most)});
}

/* --- Consumers that do not read their answers --- */

static void deafen_consumers(void *unused)
{
	trace("trouble: consumers stop reading");
	for (int left = between(4, 16); left > 0; left--) {
		struct client *client = troubled(client_new_consumer(), EVENT_DEAF_CONSUMERS);

		client->is_deaf = true;
		client_fetch(client, 10, NULL);
	}
}

/* --- More idle clients than there are descriptors --- */

static void open_idle_clients(void *unused)
{
	trace("trouble: idle clients take the descriptors");
	for (int left = world.proxy->descriptor_limit; left > 0; left--) {
		struct client *client = troubled(client_new(), EVENT_IDLE_CLIENTS);

		client_socket(client);
		if (chance(50))
			client_call(client, API_METADATA, 4, &(struct metadata_request){0}, NULL);
	}
}

/* --- Producers that write once to many partitions, and stay --- */

static void on_written_widely(struct call *call, void *response)
{
	if (produce_error(response) && world.patience < STUCK_PATIENCE)
		broken("outage: a new producer gets error %d", produce_error(response));
}

static void write_widely(void *client)
{
	client_produce(client, (struct write){WIDE, 0, 100, 10}, on_written_widely);
}

static void start_wide_producers(void *unused)
{
	trace("trouble: producers write to many partitions");
	kafka_create_topic(WIDE, 100);
	for (int left = between(30, 100); left > 0; left--)
		schedule(engine.now + between(0, 2000), write_widely,
		         troubled(client_new(), EVENT_WIDE_PRODUCERS));
}

/* --- A burst, to brokers that take no larger request than a client sends --- */

static void send_burst(void *unused)
{
	struct client *client = client_new();

	trace("trouble: a burst meets brokers with a small socket.request.max.bytes");
	event_counts[EVENT_BURSTS]++;
	kafka.request_max_bytes = MIB;
	for (int partition = 0; partition < HEALTHY_PARTITIONS; partition++)
		healthy_write(client, partition, 300 * KIB, 2 * world.patience);
}

static void plan(int percent, void (*begin)(void *))
{
	if (chance(percent))
		schedule(engine.now + between(100, 3000), begin, NULL);
}

/* Newcomers are refused once descriptors have run out, so that trouble comes alone. */
void troubles_plan(void)
{
	bool is_stuck = chance(15), has_stalled_peers = chance(25);

	world.refuses_newcomers = !is_stuck && chance(15);
	world.patience = is_stuck ? STUCK_PATIENCE + has_stalled_peers * STALLED_PATIENCE : SECOND;
	if (world.refuses_newcomers) {
		world.proxy->descriptor_limit = between(64, 256);
		plan(100, open_idle_clients);
		return;
	}
	plan(is_stuck ? 100 : 0, stick_topic);
	plan(has_stalled_peers ? 100 : 0, stall_peers);
	plan(15, deafen_consumers);
	plan(10, start_wide_producers);
	plan(15, send_burst);
	plan(is_stuck ? 0 : 70, refusals_begin);
}
