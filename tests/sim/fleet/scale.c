/*
 * Measures what a large fleet with the default settings asks of Kafka. Each client has its own
 * address, one connection, and one partition of one topic. The times are the model's: a packet
 * takes 1 to 3 ms, a broker up to 8 ms for a write, and the proxy's own work takes none.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/fleet/sim.h"

#define CLIENT_NETWORK IP(10, 64, 0, 0)
#define SHARDS_PER_INSTANCE 4
#define DEFAULT_SHARDS 48
#define VALUE_SIZE 100
#define CLIENT_TIMEOUT (30 * SECOND)
#define RECONNECT_TIME 100
#define ARRIVAL_TIME (20 * SECOND)
#define IDLE_TIME (30 * SECOND)
#define PATIENCE (2 * MINUTE)

struct client {
	struct socket *socket;
	int entry, home; /* lives */
	int sent;
	msec timestamp; /* of its open record; or 0 */
	bool has_more;  /* it writes again once that is answered */
};

static struct client *clients;
static int client_count, open_writes, records_made;
static int64_t claims, claim_bytes;
static msec began_at, longest_wait;

/* --- Clients --- */

static void send_record(void *argument);

static void write_record(void *argument)
{
	struct client *client = argument;

	client->has_more = client->timestamp != 0;
	if (client->has_more)
		return;
	client->timestamp = app_timestamp();
	open_writes++;
	records_made++;
	send_record(client);
}

static void reconnect(struct client *client)
{
	socket_close(client->socket);
	client->socket = NULL;
	if (client->timestamp)
		schedule(engine.now + RECONNECT_TIME, send_record, client);
}

static void on_changed(struct socket *socket)
{
	struct client *client = socket->owner;
	struct span frame = socket_read_frame(socket);
	struct produced_partition result = {.error = ERR_NETWORK_EXCEPTION};

	if (!frame.data && !socket_has_ended(socket))
		return;
	if (frame.data && connection_read_answer(frame, &result) != client->sent)
		broken("transparency: a client gets an answer that it cannot use");
	free((void *)frame.data);
	if (!result.error) {
		longest_wait = MAX(longest_wait, engine.now - MAX(client->timestamp, began_at));
		client->timestamp = 0;
		open_writes--;
	}
	if (result.error || socket_has_ended(socket))
		reconnect(client);
	if (!result.error && client->has_more)
		write_record(client);
}

static void connect_client(struct client *client)
{
	client->entry = balancer_choose();
	client->socket = socket_new(CLIENT_NETWORK + (uint32_t)(client - clients));
	client->socket->owner = client;
	client->socket->changed = on_changed;
	socket_connect(client->socket,
	               (struct socket_name){world.lives[client->entry].process->ip, KAFKA_PORT});
}

static void send_record(void *argument)
{
	struct client *client = argument;
	int number = (int)(client - clients);
	uint8_t value[VALUE_SIZE] = {0};
	struct batch_builder builder = {0};
	struct request_header header = {API_PRODUCE, PRODUCE_VERSION, ++client->sent,
	                                span_of("app")};

	if (!client->socket)
		connect_client(client);
	store_int32(value, number);
	batch_builder_add_plain(&builder, client->timestamp, (struct span){0},
	                        (struct span){value, sizeof(value)});
	connection_write(
	    client->socket, &header, &builder,
	    &world.topics[BY_TIMESTAMP]->partitions.items[number % world.partition_count],
	    (struct produce_request){.acks = ACKS_ALL, .timeout_ms = CLIENT_TIMEOUT});
}

static void note_append(const struct kafka_request *request,
                        const struct kafka_partition *partition, const struct batch *batch,
                        int64_t offset, bool is_repeat)
{
	struct batch_reader reader;
	struct record record;

	if (partition->topic != world.topics[BY_TIMESTAMP]) {
		claims += batch->count;
		claim_bytes += (int64_t)batch->bytes.len;
		return;
	}
	if (batch_reader_open(&reader, batch, MIB) == INFLATED &&
	    batch_reader_next(&reader, &record)) {
		struct cursor in = cursor_over(record.value);

		clients[cursor_int32(&in)].home = request->socket->peer->opener;
	}
	batch_reader_close(&reader);
}

/* --- Reports --- */

static void begin_phase(void)
{
	memset(kafka.tallies, 0, sizeof(kafka.tallies));
	claims = claim_bytes = longest_wait = 0;
	began_at = engine.now;
}

static void print_phase(const char *title)
{
	double seconds = (double)(engine.now - began_at) / SECOND;

	printf("\n%s: %.2f s\n  %-18s %10s %10s %12s %12s\n", title, seconds, "API", "requests",
	       "a second", "bytes in", "bytes out");
	for (int key = 0; key < API_KEY_COUNT; key++) {
		const struct kafka_tally *tally = &kafka.tallies[key];

		if (tally->requests > 0)
			printf("  %-18s %10zu %10.1f %12zu %12zu\n", api_find((int16_t)key)->name,
			       tally->requests, (double)tally->requests / seconds, tally->bytes_in,
			       tally->bytes_out);
	}
	printf("  %lld claims, of %lld bytes; a write waits for up to %d ms\n", (long long)claims,
	       (long long)claim_bytes, (int)longest_wait);
	fflush(stdout);
}

static void print_footprint(void)
{
	size_t most = 0;

	for (int life = 1; life <= world.life_count; life++)
		most = MAX(most, world.lives[life].process->heap.used);
	printf("  %d connections to the brokers; the largest heap of an instance has %zu KiB\n",
	       kafka_connections(), most / KIB);
}

/* --- Phases --- */

static void check_all_ready(void)
{
	engine.finished = true;
	for (int life = 1; life <= world.life_count; life++)
		engine.finished &= world.lives[life].is_ready;
}

static void check_all_answered(void)
{
	engine.finished = open_writes == 0;
}

static void wait_for(void (*check)(void), const char *what)
{
	check();
	if (!engine.finished)
		engine_run_until(engine.now + PATIENCE, check);
	if (!engine.finished)
		broken("settling: %s", what);
}

static void pass(msec time)
{
	engine_run_until(engine.now + time, NULL);
}

static void let_clients_arrive(void)
{
	begin_phase();
	for (int i = 0; i < client_count; i++)
		schedule(engine.now + ARRIVAL_TIME * i / client_count, write_record, &clients[i]);
	pass(ARRIVAL_TIME);
	wait_for(check_all_answered, "the first writes are not answered");
	print_phase("Each client connects and writes once");
	print_footprint();
}

/* Returns how many there are. */
static int wake_clients_of(int life, msec within)
{
	int count = 0;

	for (struct client *client = clients; client < clients + client_count; client++) {
		if (client->home != life)
			continue;
		schedule(engine.now + between(0, (int)within), write_record, client);
		count++;
	}
	return count;
}

/* The balancer ends the connections of a host that fails its checks. */
static void lose_host(int life)
{
	process_vanish(world.lives[life].process, NEVER);
	pass(SECOND);
	for (struct client *client = clients; client < clients + client_count; client++) {
		if (client->entry == life && client->socket)
			reconnect(client);
	}
}

static void drain(int life)
{
	instance_drain(life);
	pass(SECOND / 2);
}

/* All of its clients write just before, and again just after. */
static void take_over(int life, void (*end)(int life), const char *what)
{
	char title[128];

	snprintf(title, sizeof(title), "%s, until its %d clients have their answers", what,
	         wake_clients_of(life, 100));
	pass(100);
	begin_phase();
	wake_clients_of(life, SECOND / 2);
	end(life);
	wait_for(check_all_answered, "a takeover does not end");
	print_phase(title);
	pass(2 * world.session_timeout);
}

static void count_records(void)
{
	int64_t stored = 0;

	EACH(partition, world.topics[BY_TIMESTAMP]->partitions)
		stored += partition->end;
	printf("\n%d records were made, and %lld are stored\n", records_made, (long long)stored);
	if (stored != records_made)
		broken("%s: the numbers differ", stored > records_made ? "duplicate" : "loss");
}

static void form_fleet(int instances)
{
	while (instances-- > 0)
		instance_add();
	wait_for(check_all_ready, "the fleet does not form");
	pass(world.session_timeout);
}

void scale_measure(int count, char **numbers)
{
	int instances = (int)number_or(count, numbers, 0, 50);
	int shards = MIN(MAX(DEFAULT_SHARDS, SHARDS_PER_INSTANCE * instances), SHARDS_MAX);

	client_count = (int)number_or(count, numbers, 1, 100000);
	world = (struct world){.settings = "",
	                       .session_timeout = 6 * SECOND,
	                       .threads = 1,
	                       .descriptor_limit = 1 << 20,
	                       .partition_count = (int)number_or(count, numbers, 2, 100)};
	if (instances < 3 || instances > LIVES_MAX || client_count < 1 ||
	    world.partition_count < 1) {
		broken("usage: it takes 3 to %d instances, a client and a partition", LIVES_MAX);
		return;
	}
	printf("%d instances, %d shards, %d clients, %d partitions\n", instances, shards,
	       client_count, world.partition_count);
	clients = world_alloc((size_t)client_count * sizeof(*clients));
	world_start_kafka();
	kafka.replication_time = 3;
	kafka.hooks.accepted = note_append;
	kafka_create_topic(FLEET_TOPIC, shards);
	form_fleet(instances);
	let_clients_arrive();
	pass(5 * SECOND);
	begin_phase();
	pass(IDLE_TIME);
	print_phase("All are idle");
	take_over(1, lose_host, "A host is lost");
	take_over(2, drain, "An instance drains");
	count_records();
}
