#include <utlist.h>

#include "tests/sim/writes/sim.h"

struct world world;

const struct simulator simulator = {
    world_run, 5000, EVENT_COUNT,
    (const char *const[]){
        [EVENT_RECORDS] = "records",
        [EVENT_BY_UNACKED] = "absorbed as unacknowledged",
        [EVENT_BY_TIMESTAMP] = "absorbed by timestamp",
        [EVENT_BY_CONTENT] = "absorbed by content",
        [EVENT_REPEATS_RECOGNISED] = "batches that a broker recognised",
        [EVENT_CRASHES] = "crashes of the proxy",
        [EVENT_RESENT] = "batches resent from the journal",
        [EVENT_ABANDONED] = "writes abandoned",
        [EVENT_KEY_CHECKS] = "key checks",
        [EVENT_HIDDEN_CLOSES] = "closes found by a probe",
        [EVENT_POOLED] = "processes of a pool held to no loss",
        [EVENT_BY_ID] = "absorbed by message ID",
        [EVENT_WIPES] = "wipes of the cluster",
        [EVENT_APPS] = "apps",
        [EVENT_APPS_EXACT] = "apps held to no duplicates",
    }};

static void free_batches(struct sink batches[PARTITIONS_MAX])
{
	for (int i = 0; i < PARTITIONS_MAX; i++)
		sink_free(&batches[i]);
}

static void free_world(void)
{
	struct connection *connection, *next_connection;
	struct sim_request *upstream, *next_shipment;
	struct request *request, *next_request;

	LL_FOREACH_SAFE2(world.requests, request, next_request, next_made) {
		free_batches(request->batches);
		free(request);
	}
	LL_FOREACH_SAFE2(world.upstream_requests, upstream, next_shipment, next_made) {
		free_batches(upstream->batches);
		free(upstream);
	}
	LL_FOREACH_SAFE2(world.connections, connection, next_connection, next_made)
		free(connection);
}

void world_run(void)
{
	world = (struct world){0};
	world.partition_count = between(1, PARTITIONS_MAX);
	world.app_count = world.client_count = between(1, LONG_LIVED_MAX);
	world.balanced = chance(40);
	world.may_read = chance(70);
	world.has_message_ids = chance(12);
	world.has_topic_ids = chance(75);
	world.topic_id = 1;
	cluster_init();
	for (int i = 0; i < world.app_count; i++)
		app_init(&world.apps[i], i);
	if (chance(30))
		pool_init();
	proxy_configure();
	proxy_start(NULL);
	faults_plan();

	engine_run(proxy_after_event);

	for (int i = 0; i < world.app_count; i++)
		promises_check_app(&world.apps[i]);
	proxy_finish();
	free_world();
}
