/* Sets the scene for one seed, plays it, and has it judged. */
#include <stdio.h>

#include "proxy/cluster/broker_conn.h"
#include "tests/sim/groups/sim.h"

#define CONFIG_SIZE 1024
#define INPUT_INTERVAL 400
#define FIRST_STATIC_JOIN 5
#define QUIET (2 * SECOND)
/* No drain of idle links takes this long, so a drain.timeout above it shows one that hangs. */
#define STOP_PATIENCE (15 * SECOND)

struct world world;

/* --- The instances --- */

static const char *config_for(int proxy)
{
	static const char *const modes[] = {[COMMIT_TRANSACTION] = "transaction",
	                                    [COMMIT_DELAY] = "delay",
	                                    [COMMIT_TRACE] = "trace\ntrace.id = key"};
	char *text = world_alloc(CONFIG_SIZE);
	int len = snprintf(
	    text, CONFIG_SIZE,
	    "threads = %d\njournal = %s\njournal.size = 128KiB\nrequest.timeout = 2s\n"
	    "answer.timeout = %dms\ndelivery.timeout = %dms\ndrain.timeout = "
	    "%dms\n" KAFKA_CLUSTER_SECTION "[listener apps]\nlisten = 10.1.0.%d:%d\n%s%s",
	    chance(80) ? 1 : 2, world.has_journal ? "true" : "false", (int)ANSWER_TIMEOUT,
	    (int)(holds_commits() ? DELIVERY_TIMEOUT : 5 * MINUTE), (int)world.drain_timeout,
	    proxy + 1, KAFKA_PORT, routing_line(), fleet_section(proxy));

	if (has_group(proxy))
		snprintf(text + len, (size_t)(CONFIG_SIZE - len),
		         "[group " GROUP "]\ncommit = %s\noutputs = " OUTPUT
		         "\nproducer.client.id = writer-*\ncommit.delay = %dms\n"
		         "transaction.timeout = %dms\nrewind.quiet = %dms\n",
		         modes[world.commit], (int)COMMIT_DELAY_TIME, (int)TRANSACTION_TIMEOUT,
		         (int)world.rewind_quiet);
	return text;
}

void world_need_proxy(int proxy)
{
	if (world.proxies[proxy]->starts > 0)
		return;
	world.started_at[proxy] = engine.now;
	process_start(world.proxies[proxy]);
}

static void make_proxies(void)
{
	for (int i = 0; i < PROXIES; i++) {
		world.proxies[i] = process_new(proxy_address(i, NO_BROKER).ip);
		world.proxies[i]->config = config_for(i);
		world.proxies[i]->ended = faults_restart_proxy;
		for (int host = 0; host < APPS_MAX; host++)
			world.links[i][host] = (struct link){i, host};
	}
	world_need_proxy(0);
	if (world.is_fleet)
		world_need_proxy(1);
}

/* --- Kafka --- */

static void (*handle_leave_group)(struct kafka_request *request);

/* Only the proxy, when it expels a member, sends a leave of version 1 with the app's client.id. */
static void refuse_expulsion(struct kafka_request *request)
{
	bool is_expulsion = request->header.version == 1 &&
	                    world.style->versions[CALL_LEAVE] != 1 &&
	                    !span_equal(request->header.client_id, span_of(OWN_CLIENT_ID));

	if (is_expulsion && engine.now < engine.faults_end)
		kafka_answer(request,
		             &(struct leave_group_response){.error = ERR_UNKNOWN_SERVER_ERROR});
	else
		handle_leave_group(request);
}

static void start_kafka(void)
{
	kafka_init();
	coordinator_install();
	coordinator.min_session_timeout = SESSION_TIMEOUT;
	if (world.is_fleet)
		fleet_prepare_kafka();
	handle_leave_group = kafka.handlers[API_LEAVE_GROUP];
	if (world.leaves_fail)
		kafka.handlers[API_LEAVE_GROUP] = refuse_expulsion;
	topics_init();
	transactions_init();
}

/* --- The apps --- */

void world_use_style(enum style_name name)
{
	world.style = &styles[name];
	world.rewind_quiet = name <= STYLE_KAFKA_PYTHON && chance(70) ? 0 : QUIET;
	world.commit_every = world.style->background ? between(1, HAND_MAX) : HAND_MAX;
}

void world_use_timers(int commit)
{
	world.commit = commit;
	world.has_timer = world.may_duplicate = true;
	world.commits_by_count = commit == COMMIT_TRANSACTION && chance(40);
	world.filter_percent = !world.commits_by_count && chance(50) ? between(0, 60) : 0;
	world.slow_percent = 15;
	if (chance(30))
		world.id_count = between(1, 9);
}

/* Small batches keep a backlog, so that the commits do not cover all that was delivered. */
void world_commit_ahead(void)
{
	world.ahead_percent = chance(50) ? 100 : between(5, 50);
	world.hand_size = between(1, 3);
	world.commit_every = HAND_MAX;
	world.drain_timeout = MAX(world.drain_timeout, 8 * SECOND);
	world.may_duplicate = true;
}

void world_split_apps(bool second_lacks_group)
{
	world.splits = world.may_duplicate = true;
	world.second_lacks_group = second_lacks_group;
	world.starts_at_latest = false;
	/* The instance with the consumer sees no outputs, so its quiet runs from commit to commit.
	 */
	if (world.style->background)
		world.rewind_quiet = OUTPUTS_WAIT + HAND_MAX * SECOND;
}

static void choose_apps(void)
{
	world.one_host = world.may_duplicate = chance(15);
	world.leaves_fail = chance(15);
	world.has_static_members = world.style->versions[CALL_JOIN] >= FIRST_STATIC_JOIN &&
	                           !world.style->seeks_by_commit && chance(20);
	world.drops_stale_commits = chance(20);
	world.refused_output.offset = chance(5) ? between(0, INPUTS_PER_PARTITION - 1) : NO_OFFSET;
	if (world.style->background && chance(50))
		world_use_timers(chance(40)   ? COMMIT_TRANSACTION
		                 : chance(50) ? COMMIT_DELAY
		                              : COMMIT_TRACE);
	/* Without a gate, nothing refuses the commit of records from before a rewind. */
	else if (!world.one_host && !world.is_fleet && chance(30))
		world_split_apps(!world.style->background && !world.leaves_fail && chance(60));
	else if (!world.one_host && chance(25))
		world_commit_ahead();
}

static void set_scene(void)
{
	world = (struct world){.commit = COMMIT_TRANSACTION,
	                       .id_count = PARTITIONS_MAX * INPUTS_PER_PARTITION,
	                       .refused_output = {0, NO_OFFSET}};
	world.drain_timeout = chance(50) ? 3 * SECOND : 20 * SECOND;
	fleet_choose();
	world.has_journal = chance(25) && !world.is_fleet;
	world.app_count = between(1, APPS_MAX);
	world.partition_count = between(1, PARTITIONS_MAX);
	world.starts_at_latest = chance(40);
	world.has_backlog = chance(85);
	world.polls_lazily = chance(20);
	world.keeps_timestamps = chance(30);
	world.hand_size = between(1, HAND_MAX);
	world_use_style((enum style_name)between(0, STYLES - 1));
	scenario_choose();
	if (!world.scenario)
		choose_apps();
	trace("%d apps like %s, commit %d, rewind.quiet %d, one host %d, timer %d, by count %d, "
	      "%d%% ahead, splits %d, second lacks the group %d, latest %d, timestamps kept %d",
	      world.app_count, world.style->name, world.commit, (int)world.rewind_quiet,
	      world.one_host, world.has_timer, world.commits_by_count, world.ahead_percent,
	      world.splits, world.second_lacks_group, world.starts_at_latest,
	      world.keeps_timestamps);
}

static void start_apps(void)
{
	for (int i = 0; i < world.app_count; i++) {
		world.apps[i].id = i;
		world.apps[i].host = world.one_host ? 0 : i;
		schedule(engine.now + 20 + (i == 0 || world.scenario ? 0 : between(0, 8000)),
		         app_start, &world.apps[i]);
	}
}

/* --- The end --- */

/* A transaction that a dead process has left open can only be aborted, unless it is in doubt. */
static bool has_open_transaction(void)
{
	const struct transaction *each = world.transactions;

	while (each && !each->in_doubt && each->is_orphan)
		each = each->next;
	return each;
}

static bool has_settled(void)
{
	bool is_done = world.topic_deleted_at
	                   ? engine.now >= world.topic_deleted_at + SESSION_TIMEOUT
	                   : promises_all_committed();

	for (int i = 0; i < world.app_count; i++)
		is_done &= app_is_idle(&world.apps[i]);
	for (int i = 0; i < PROXIES; i++)
		is_done &= !world.proxies[i]->draining &&
		           engine.now >= world.started_at[i] + INPUT_INTERVAL;
	return is_done && !has_open_transaction();
}

static void tick(void *unused)
{
	topics_add_inputs();
	engine.finished = has_settled();
	if (!engine.finished)
		schedule(engine.now + INPUT_INTERVAL, tick, NULL);
}

static void stop_all(void)
{
	world.is_over = true;
	engine.faults_end = engine.now;
	for (int i = 0; i < world.app_count; i++)
		app_stop(&world.apps[i], false);
	for (int i = 0; i < PROXIES; i++)
		world.proxies[i]->steps_to_live = 0;
	for (int i = 0; i < PROXIES && !engine.failed; i++) {
		process_stop(world.proxies[i], STOP_PATIENCE);
		probes_note_end(i);
		transactions_note_end(i);
	}
	while (world.transactions)
		transaction_fail(world.transactions);
}

static void run(void)
{
	set_scene();
	start_kafka();
	probes_init();
	promises_init();
	make_proxies();
	start_apps();
	faults_plan();
	schedule(engine.now + INPUT_INTERVAL, tick, NULL);
	engine_run(NULL);
	if (!engine.finished)
		broken("livelock: the apps have not got through their inputs");
	stop_all();
	promises_judge();
}

const struct workload workload = {
    run, 1000, EVENT_COUNT,
    (const char *const[]){
        [EVENT_INPUTS] = "inputs",
        [EVENT_COMMITS] = "transactions committed",
        [EVENT_ABORTS] = "transactions aborted",
        [EVENT_REFUSED] = "heartbeats and commits refused",
        [EVENT_FENCED] = "commits fenced by the coordinator",
        [EVENT_IN_DOUBT] = "commits of unknown outcome",
        [EVENT_INITIAL] = "first positions committed",
        [EVENT_ALONE] = "transactions committed without offsets",
        [EVENT_PLAIN] = "outputs written plainly",
        [EVENT_CRASHES] = "crashes of the proxy",
        [EVENT_DRAINS] = "drains of the proxy",
        [EVENT_EXACT] = "seeds held to no duplicates",
        [EVENT_DELAYED] = "offsets released with commit = delay",
        [EVENT_TRACED] = "offsets released with commit = trace",
        [EVENT_ABANDONED] = "writes abandoned",
        [EVENT_ID_LOST] = "transactions fenced by another instance",
        [EVENT_TIMERS] = "offsets released for a timer under transactions",
        [EVENT_SPLITS] = "offsets released for a split app",
        [EVENT_AHEAD] = "commits ahead of their outputs",
        [EVENT_INPUTS_GONE] = "deletions of inputs",
        [EVENT_SCENARIOS] = "scenarios that came to their moment",
    }};
