/* Sets the scene for one seed, plays it, and has it judged. */
#include "tests/sim/fleet/sim.h"

#define FAULTS_LAST 4000
#define LOOK_INTERVAL 250
#define SETTINGS "request.timeout = 2s\nanswer.timeout = 8s\ndelivery.timeout = 20s\n"

struct world world;

void world_start_kafka(void)
{
	kafka_init();
	kafka_serve_fleets();
	coordinator_install();
	coordinator.min_session_timeout = world.session_timeout;
	world.topics[BY_TIMESTAMP] = kafka_create_topic("by-timestamp", world.partition_count);
	world.topics[BY_CONTENT] = kafka_create_topic("by-content", world.partition_count);
}

static void set_scene(void)
{
	int instances = between(2, chance(70) ? 3 : INSTANCES_MAX);

	world = (struct world){
	    .theme = theme_choose(), .settings = SETTINGS, .descriptor_limit = DESCRIPTORS_MAX};
	world.session_timeout = chance(70) ? 1000 : 1500;
	world.threads = chance(85) ? 1 : 2;
	world.partition_count = between(1, PARTITIONS_MAX);
	world.app_count = between(1, chance(70) ? 2 : APPS_MAX);
	world.balanced = chance(40);
	trace("theme: %s; %d instances, session.timeout %d, balanced %d", world.theme->name,
	      instances, (int)world.session_timeout, world.balanced);
	engine.faults_end = engine.now + FAULTS_LAST;
	world_start_kafka();
	kafka.replication_time = chance(50) ? 3 : 15;
	/* Else the instances make it, with many more shards. */
	if (chance(97))
		kafka_create_topic(FLEET_TOPIC, between(1, 6));
	traffic_init();
	balancer_init();
	promises_init();
	while (instances-- > 0)
		instance_add();
	for (int i = 0; i < world.app_count; i++)
		app_init(&world.apps[i], i);
}

static void check_for_end(void *unused)
{
	engine.finished = engine.now >= world.quiet_at + LOOK_INTERVAL;
	for (int i = 0; i < world.app_count; i++)
		engine.finished &= app_is_done(&world.apps[i]);
	if (!engine.finished)
		schedule(engine.now + LOOK_INTERVAL, check_for_end, NULL);
}

static void run(void)
{
	set_scene();
	faults_plan();
	schedule(engine.faults_end, check_for_end, NULL);
	engine_run_until(engine.faults_end + MINUTE, NULL);
	if (!engine.finished)
		broken("settling: the apps still wait");
	world.is_over = true;
	if (!engine.failed)
		instances_stop();
	if (!engine.failed)
		promises_judge();
}

const struct workload workload = {
    run,
    300,
    EVENT_COUNT,
    (const char *const[]){
        [EVENT_RECORDS] = "records",
        [EVENT_RELAYED] = "requests relayed",
        [EVENT_CLAIMS] = "claims",
        [EVENT_RECOVERED] = "records recovered from the log",
        [EVENT_TRUNCATED] = "records lost with a leader",
        [EVENT_KILLS] = "instances killed",
        [EVENT_DRAINS] = "instances drained",
        [EVENT_TIMED] = "records held to a time",
        [EVENT_RERUNS] = "repeats of a job held to no loss",
        [EVENT_NO_SIGN] = "duplicates allowed: the retry shows no sign of being one",
        [EVENT_HIDDEN] = "duplicates allowed: a balancer or a relay hides what happened",
        [EVENT_FENCED] = "duplicates allowed: acks=0 at a fenced home",
        [EVENT_LATE_BATCH] = "duplicates allowed: a late batch",
        [EVENT_SETTLED] = "duplicates allowed: a move has settled the record too early",
        [EVENT_DEGRADED] = "duplicates allowed: an instance is degraded",
    },
    .rare_kinds = EVENT_COUNT - EVENT_LATE_BATCH,
    .measure = scale_measure};
