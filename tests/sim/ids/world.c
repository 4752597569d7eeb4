/* Sets the scene for one seed, and plays it until every consumer has read everything. */
#include <stdio.h>

#include "tests/sim/ids/sim.h"

#define CONFIG_SIZE 1024
#define FAULTS_LAST (8 * SECOND)
/* Longer than a request can be late at a broker. */
#define AFTERMATH (5 * SECOND)
#define STOP_PATIENCE (20 * SECOND)

struct world world;

static int clients_made;

/* --- Clients --- */

struct instance *some_instance(void)
{
	return &world.instances[between(0, world.instance_count - 1)];
}

void client_init(struct client *client, void *owner, const struct instance *instance)
{
	*client = (struct client){.address = {instance->process->ip, KAFKA_PORT}, .owner = owner};
	snprintf(client->id, sizeof(client->id), "client-%d-of-%d", ++clients_made % 100,
	         instance->process->id % 10);
}

void client_hang_up(void *client)
{
	client_close(client);
}

static void check_timeout(void *argument)
{
	const struct call *call = argument;

	if (!call->is_over)
		client_close(call->client);
}

void call_set_timeout(struct call *call)
{
	schedule(engine.now + CLIENT_TIMEOUT, check_timeout, call);
}

struct call *client_produce(struct client *client, const char *topic, const struct sink *batches,
                            int count, void (*answered)(struct call *, void *))
{
	struct produce_partition partitions[PARTITIONS_MAX];
	struct produce_topic sent = {span_of(topic), {partitions, 0}};
	struct produce_request request = {
	    .acks = ACKS_ALL, .timeout_ms = CLIENT_TIMEOUT, .topics = {&sent, 1}};

	for (int i = 0; i < count; i++) {
		if (batches[i].len > 0)
			APPEND(sent.partitions) =
			    (struct produce_partition){i, sink_span(&batches[i])};
	}

	struct call *call = client_call(client, API_PRODUCE, PRODUCE_VERSION, &request, answered);

	call_set_timeout(call);
	return call;
}

/* --- The scene --- */

static const char *config_for(const struct process *process)
{
	char *text = world_alloc(CONFIG_SIZE);

	snprintf(text, CONFIG_SIZE,
	         "threads = %d\njournal.size = 256KiB\nmessage.id.capacity = 4000\n"
	         "request.timeout = 2s\nanswer.timeout = 5s\n" KAFKA_CLUSTER_SECTION "[topic " TOPIC
	         "]\nmessage.id = header:" ID_HEADER_NAME "\n"
	         "message.id.scope = cluster\nmessage.id.filter = true\nmessage.id.window = %ds\n"
	         "[topic " STAMPED_TOPIC "]\nmessage.id.stamp = " ID_HEADER_NAME "\n"
	         "[listener a]\nlisten = 10.1.0.%d:9092\nisolation.level = read_%scommitted\n%s",
	         between(1, 2), (int)(world.window / SECOND), process->id + 1,
	         world.listeners_read_committed ? "" : "un", routing_line());
	return text;
}

static void choose_world(void)
{
	world = (struct world){0};
	clients_made = 0;
	world.instance_count = between(1, INSTANCES_MAX);
	world.writer_count = between(1, WRITERS_MAX);
	world.consumer_count = between(1, CONSUMERS_MAX);
	world.partition_count = between(1, PARTITIONS_MAX);
	world.listeners_read_committed = chance(25);
	world.window = chance(85) ? HOUR : between(4, 12) * SECOND;
	kafka_init();
	kafka.handlers[API_DESCRIBE_CONFIGS] = kafka_handle_describe_configs;
	kafka.handlers[API_DESCRIBE_PRODUCERS] = kafka_handle_describe_producers;
	kafka.has_transactions = kafka.checks_leader_epochs = true;
	kafka.fetches_by_id = chance(70);
	kafka.replication_time = chance(50) ? 0 : between(1, 30);
	trace("window %d ms, fetches by ID %d, listeners read committed %d", (int)world.window,
	      kafka.fetches_by_id, world.listeners_read_committed);
}

static void start_instances(void)
{
	for (int i = 0; i < world.instance_count; i++) {
		struct process *process = process_new(IP(10, 1, 0, i + 1));

		world.instances[i].process = process;
		process->config = config_for(process);
		process->ended = faults_restart_instance;
		process_start(process);
	}
}

/* --- The run --- */

static bool writers_are_done(void)
{
	for (int i = 0; i < world.writer_count; i++) {
		if (!world.writers[i].is_done)
			return false;
	}
	return idempotent_is_done() &&
	       engine.now > world.quiet_at + (world.is_disturbed ? AFTERMATH : SECOND);
}

static bool consumers_are_done(void)
{
	for (int i = 0; i < world.consumer_count; i++) {
		if (!world.consumers[i].is_done)
			return false;
	}
	return true;
}

static void look_around(void *unused)
{
	for (int i = 0; i < world.instance_count; i++)
		probes_look_at(&world.instances[i]);
	world.writers_are_done = writers_are_done();
	engine.finished = consumers_are_done();
	if (!engine.finished)
		schedule(engine.now + SECOND / 2, look_around, NULL);
}

static void run(void)
{
	engine.faults_end = engine.now + FAULTS_LAST;
	choose_world();
	script_init();
	topic_create(NULL);
	faults_plan();
	start_instances();
	for (int i = 0; i < world.writer_count; i++)
		writer_start(&world.writers[i]);
	for (int i = 0; i < world.consumer_count; i++)
		consumer_start(&world.consumers[i]);
	idempotent_start();
	schedule(engine.now + SECOND, look_around, NULL);
	engine_run(NULL);
	if (!consumers_are_done())
		broken("progress: a %s is not done", writers_are_done() ? "consumer" : "writer");
	for (int i = 0; i < world.instance_count && !engine.failed; i++)
		process_stop(world.instances[i].process, STOP_PATIENCE);
}

const struct workload workload = {
    run, 300, EVENT_COUNT,
    (const char *const[]){
        [EVENT_STORED] = "records stored",
        [EVENT_ABSORBED] = "records absorbed",
        [EVENT_HELD_TO_ABSORB] = "of them, those that had to be",
        [EVENT_DELIVERED] = "records delivered",
        [EVENT_HIDDEN] = "repeats hidden",
        [EVENT_HIDDEN_FROM_OLD] = "repeats hidden from consumers before Fetch v5",
        [EVENT_HELD_TO_DELIVER] = "repeats delivered, since retention had their originals",
        [EVENT_SAME_BYTES] = "batches delivered byte for byte",
        [EVENT_KEYS_COMPARED] = "keys held to their last value",
        [EVENT_REWINDS] = "rewinds",
        [EVENT_COMMITS] = "transactions committed",
        [EVENT_ABORTS] = "transactions aborted",
        [EVENT_RETENTION] = "log starts moved",
        [EVENT_TRUNCATIONS] = "unclean elections",
        [EVENT_ELECTIONS] = "clean elections",
        [EVENT_DELETIONS] = "topics deleted",
        [EVENT_KILLS] = "kills of an instance",
        [EVENT_LOST_DISKS] = "disks lost",
        [EVENT_DEGRADED] = "times that an instance was seen degraded",
        [EVENT_ADOPTED] = "records of an adopted producer",
        [EVENT_ADOPTED_RETRIES] = "batches that it sent again",
        [EVENT_OUT_OF_ORDER] = "of its batches refused as out of order",
    }};
