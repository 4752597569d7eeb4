#include <utlist.h>

#include "tests/sim/writes/sim.h"

struct world world;

const struct simulator simulator = {
    world_run, 5000, TALLY_COUNT,
    (const char *const[]){
        [TALLY_RECORDS] = "records",
        [TALLY_BY_UNACKED] = "absorbed as unacknowledged",
        [TALLY_BY_TIMESTAMP] = "absorbed by timestamp",
        [TALLY_BY_CONTENT] = "absorbed by content",
        [TALLY_REPEATS_RECOGNISED] = "batches that a broker recognised",
        [TALLY_CRASHES] = "crashes of the proxy",
        [TALLY_RESENT] = "batches resent from the journal",
        [TALLY_ABANDONED] = "writes abandoned",
        [TALLY_KEY_CHECKS] = "key checks",
        [TALLY_HIDDEN_CLOSES] = "closes found by a probe",
        [TALLY_POOLED] = "processes of a pool held to no loss",
        [TALLY_BY_ID] = "absorbed by message ID",
        [TALLY_WIPES] = "wipes of the cluster",
        [TALLY_APPS] = "apps",
        [TALLY_APPS_EXACT] = "apps held to no duplicates",
    }};

static void free_batches(struct sink batches[PARTITIONS_MAX])
{
	for (int i = 0; i < PARTITIONS_MAX; i++)
		sink_free(&batches[i]);
}

static void free_world(void)
{
	struct connection *connection, *next_connection;
	struct shipment *shipment, *next_shipment;
	struct request *request, *next_request;

	LL_FOREACH_SAFE2(world.requests, request, next_request, next_made) {
		free_batches(request->batches);
		free(request);
	}
	LL_FOREACH_SAFE2(world.shipments, shipment, next_shipment, next_made) {
		free_batches(shipment->batches);
		free(shipment);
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

	stage_run(proxy_after_event);

	for (int i = 0; i < world.app_count; i++)
		promises_check_app(&world.apps[i]);
	proxy_finish();
	free_world();
}
