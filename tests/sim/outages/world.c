/* Sets the scene for one seed, plays it, and judges the proxy's memory. */
#include <stdio.h>

#include "tests/sim/outages/sim.h"

#define MEMORY_LIMIT (8 * MIB)
#define FAULTS_LAST (8 * SECOND)
#define AFTERMATH (10 * SECOND)
#define CONFIG_SIZE 256

struct world world;

/* The timeouts are the defaults, which are longer than a seed. */
static const char *make_config(void)
{
	char *text = world_alloc(CONFIG_SIZE);

	snprintf(text, CONFIG_SIZE,
	         "threads = %d\nmemory.limit = 8MiB\njournal.size = 2MiB\n" KAFKA_CLUSTER_SECTION
	         "[listener a]\nlisten = 10.1.0.1:9092\n%s",
	         chance(50) ? 1 : 2, routing_line());
	return text;
}

static void run(void)
{
	world = (struct world){.proxy = process_new(PROXY_IP)};
	world.proxy->config = make_config();
	engine.faults_end = engine.now + FAULTS_LAST;
	kafka_init();
	topics_init();
	troubles_plan();
	process_start(world.proxy);
	engine_run_until(engine.now + 50, NULL);
	healthy_start();
	engine_run_until(engine.faults_end + AFTERMATH, NULL);
	trace("the heap's peak is %zu bytes", world.proxy->heap.peak);
	if (world.proxy->heap.peak > MEMORY_LIMIT / 4 * 5)
		broken("bounds: the heap has reached %zu bytes", world.proxy->heap.peak);
	process_stop(world.proxy, 3 * SECOND);
}

const struct workload workload = {run, 100, EVENT_COUNT,
                                  (const char *const[]){
                                      [EVENT_SERVED] = "healthy requests served",
                                      [EVENT_REFUSALS] = "writes refused",
                                      [EVENT_STUCK_WRITES] = "producers on a stuck topic",
                                      [EVENT_STALLED_PEERS] = "peers that stalled",
                                      [EVENT_DEAF_CONSUMERS] = "consumers that stopped reading",
                                      [EVENT_IDLE_CLIENTS] = "idle clients",
                                      [EVENT_WIDE_PRODUCERS] = "producers on 100 partitions",
                                      [EVENT_BURSTS] = "bursts",
                                  }};
