/* Sets the scene for one seed, plays it, and has it judged. */
#include <stdio.h>

#include "tests/sim/writes/sim.h"

#define CONFIG_SIZE 1024
/* Longer than a request can be late at a broker. */
#define AFTERMATH (5 * SECOND)
/* Longer than delivery.timeout, and shorter than drain.timeout. */
#define STOP_PATIENCE (20 * SECOND)

struct world world;

struct span client_id_of(int client)
{
	return (struct span){(const uint8_t *)"abcdefghi" + client, 1};
}

struct app *app_named(struct span client_id)
{
	return &world.apps[client_id.data[0] - 'a'];
}

/* Each client has a listener of its own, for its retry.match. */
int port_of(int client)
{
	return KAFKA_PORT + 10 * client;
}

static const char *config_for(const struct process *proxy)
{
	char *text = world_alloc(CONFIG_SIZE), *end = text + CONFIG_SIZE, *at = text;

	at += snprintf(at, (size_t)(end - at),
	               "threads = %d\njournal.size = %dKiB\nmessage.id.capacity = 200\n"
	               "request.timeout = 1s\nanswer.timeout = 2500ms\ndelivery.timeout = 15s\n"
	               "retry.window = 2m\n" KAFKA_CLUSTER_SECTION "%s",
	               between(1, 2), chance(30) ? 32 : 128,
	               world.has_message_ids ? "[topic " TOPIC
	                                       "]\nmessage.id = header:" ID_HEADER_NAME "\n"
	                                     : "");
	for (int client = 0; client < world.client_count; client++)
		at += snprintf(at, (size_t)(end - at),
		               "[listener %c]\nlisten = 10.1.0.%d:%d\nretry.match = %s\n%s",
		               'a' + client, proxy->id + 1, port_of(client),
		               match_level_names[world.apps[client].level], routing_line());
	return text;
}

/* Padded requests soon fill a small memory.limit, so that the proxy stops reading. */
static void start_proxies(void)
{
	size_t memory_limit = world.padding           ? 32 * world.padding
	                      : world.short_of_memory ? (size_t)between(32, 96) * KIB
	                                              : 0;

	for (int i = 0; i < world.proxy_count; i++) {
		struct process *proxy = world.proxies[i] = process_new(IP(10, 1, 0, i + 1));

		proxy->config = config_for(proxy);
		proxy->memory_limit = memory_limit;
		proxy->ended = faults_restart_proxy;
		process_start(proxy);
	}
}

static void choose_world(void)
{
	world = (struct world){.theme = theme_choose()};
	world.partition_count = between(1, PARTITIONS_MAX);
	world.app_count = between(1, LONG_LIVED_MAX);
	world.balanced = chance(40);
	world.proxy_count = 1;
	kafka_init();
	kafka.denies_reads = chance(30);
	kafka.has_topic_ids = chance(75);
	world.theme->shape_world();
	world.client_count = world.app_count;
	trace(
	    "theme: %s; balanced %d, %d proxies, short of memory %d, reads denied %d, topic IDs %d",
	    world.theme->name, world.balanced, world.proxy_count, world.short_of_memory,
	    kafka.denies_reads, kafka.has_topic_ids);
}

static void set_scene(void)
{
	choose_world();
	topic_create(NULL);
	for (int i = 0; i < PARTITIONS_MAX; i++)
		logs[i].length = 0;
	for (int i = 0; i < world.app_count; i++)
		app_init(&world.apps[i], i);
	if (world.has_pool)
		pool_init();
}

static void check_for_end(void *unused)
{
	bool is_over = engine.now >= world.quiet_at + AFTERMATH;

	for (int i = 0; i < world.app_count; i++)
		is_over &= app_is_done(&world.apps[i]);
	for (int i = 0; i < world.proxy_count; i++)
		is_over &= world.proxies[i]->running && !world.proxies[i]->draining;
	engine.finished = is_over;
	if (!is_over)
		schedule(engine.now + SECOND, check_for_end, NULL);
}

static void run(void)
{
	set_scene();
	start_proxies();
	faults_plan();
	schedule(engine.faults_end, check_for_end, NULL);
	engine_run(NULL);
	for (int i = 0; i < world.proxy_count; i++)
		world.proxies[i]->steps_to_live = 0;
	for (int i = 0; i < world.proxy_count; i++)
		process_stop(world.proxies[i], STOP_PATIENCE);
	promises_judge();
}

const struct workload workload = {
    run, 1000, EVENT_COUNT,
    (const char *const[]){
        [EVENT_RECORDS] = "records",
        [EVENT_BY_UNACKED] = "absorbed as unacknowledged",
        [EVENT_BY_TIMESTAMP] = "absorbed by timestamp",
        [EVENT_BY_CONTENT] = "absorbed by content",
        [EVENT_BY_ID] = "absorbed by message ID",
        [EVENT_REPEATS_RECOGNISED] = "batches that a broker recognised",
        [EVENT_CRASHES] = "crashes of the proxy",
        [EVENT_DRAINS] = "drains of the proxy",
        [EVENT_RESENT] = "batches left in the journal",
        [EVENT_ABANDONED] = "writes abandoned",
        [EVENT_KEYS_UNREAD] = "key checks that could not read the log",
        [EVENT_POOLED] = "processes of a pool held to no loss",
        [EVENT_DELETIONS] = "topics deleted, or wiped with their cluster",
        [EVENT_APPS] = "apps",
        [EVENT_APPS_EXACT] = "apps held to no duplicates",
        [EVENT_IN_WINDOW] = "answers with further batches in flight",
        [EVENT_PROBES] = "probes after error 45",
    },
    .rare_kinds = 2};
