/* Sets the scene for one seed, and plans its faults. */
#include <utlist.h>

#include "tests/sim/groups/sim.h"

#define FAULTS_LAST 15000

static const struct style styles[] = {
    {"Java and kafka-python"},
    {"cooperative Java", .cooperative = true},
    {"librdkafka", .background = true},
    {"cooperative librdkafka", .background = true, .cooperative = true},
    {"sarama", .background = true, .deaf_to_commits = true},
    {"a cooperative client that ignores errors", .cooperative = true, .deaf_to_commits = true},
};

struct world world;

struct call *call_new(enum call_kind kind, struct link *link)
{
	struct call *call = xcalloc(1, sizeof(*call));

	call->kind = kind;
	call->link = link;
	memset(call->offsets, -1, sizeof(call->offsets));
	LL_PREPEND2(world.calls, call, next_made);
	return call;
}

static struct app *some_app(void)
{
	return &world.apps[between(0, world.app_count - 1)];
}

static void kill_app(void *unused)
{
	app_stop(some_app(), false);
}

static void close_app(void *unused)
{
	app_stop(some_app(), true);
}

static void note_crash(void *unused)
{
	promises_note_crash();
}

/*
 * A shorter freeze would hold records for rewind.quiet, which is the limit that the manual states.
 */
static void freeze_app(void *unused)
{
	struct app *app = some_app();

	/* A frozen transformer would take longer than commit.delay, so its writes stall instead. */
	if (world.has_timer) {
		world.writes_stall_until = engine.now + between(100, 12000);
		trace("fault: writes stall");
		return;
	}
	if (world.splits && world.style->background)
		return;
	trace("fault: app %d freezes", app->id);

	app->frozen_until = MAX(app->frozen_until, engine.now) +
	                    between(world.style->background ? SESSION_TIMEOUT * 2 : 100, 14000);
	/* No proxy can tell a long freeze from a crash. */
	if (world.ahead_percent > 0 && app->frozen_until - engine.now > SESSION_TIMEOUT / 3)
		schedule(engine.now + SESSION_TIMEOUT / 3, note_crash, NULL);
}

static void kill_proxy(void *unused)
{
	event_counts[EVENT_CRASHES]++;
	promises_note_crash();
	proxy_kill(some_app()->proxies[ROUTE_PRODUCE]);
}

static void drain_proxy(void *unused)
{
	proxy_drain(some_app()->proxies[ROUTE_PRODUCE]);
}

static void split_app(void *unused)
{
	app_split(some_app());
}

static void lose_coordinator(void *unused)
{
	trace("fault: the coordinator is out of reach");
	world.outage_until = MAX(world.outage_until, engine.now + between(500, 9000));
}

/* Once the gate has closed, it may already have checked that the inputs exist. */
static void delete_inputs(void *unused)
{
	struct app *app = some_app();
	struct link *link = &world.links[app->proxies[ROUTE_PRODUCE]][app->host];

	if (!link->exists || !link->gate.open || !link->transaction.open)
		return;
	/* The model keeps the records, so nobody may go on reading them as if nothing had happened.
	 */
	if (!app->running || engine.now < app->frozen_until ||
	    (world.one_host && world.app_count > 1))
		return;
	trace("fault: inputs of app %d are deleted", app->id);
	kafka_delete_inputs(&link->transaction);
	app_stop(app, chance(30));
}

static void plan_faults(void)
{
	static void (*const kinds[])(void *) = {kill_app, close_app, freeze_app, kill_proxy,
	                                        drain_proxy};

	engine.faults_end = engine.now + FAULTS_LAST;
	world.fault_rate = chance(40) ? between(0, 15) : 0;
	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		for (int left = chance(40) ? between(1, 3) : 0; left > 0; left--)
			schedule(engine.now + between(0, FAULTS_LAST), kinds[i], NULL);
	}
	if (!world.splits && !holds_commits() && chance(world.ahead_percent > 0 ? 40 : 10))
		schedule(engine.now + between(0, FAULTS_LAST / 2), lose_coordinator, NULL);
	for (int left = !world.splits && chance(15) ? 4 : 0; left > 0; left--)
		schedule(engine.now + between(0, FAULTS_LAST / 2), delete_inputs, NULL);
	for (int left = world.splits ? between(1, 4) : 0; left > 0; left--)
		schedule(engine.now + between(0, FAULTS_LAST / 2), split_app, NULL);
}

static void use_timers(void)
{
	static char output[] = OUTPUT, *outputs[] = {output};

	world.config.commit = chance(40)   ? COMMIT_TRANSACTION
	                      : chance(50) ? COMMIT_DELAY
	                                   : COMMIT_TRACE;
	world.has_timer = true;
	world.config.outputs = (name_list){outputs, 1};
	world.config.trace_id.kind = ID_KEY;
	world.filter_percent = chance(50) ? between(0, 60) : 0;
	world.id_count = chance(70) ? PARTITIONS_MAX * INPUTS_PER_PARTITION : between(1, 9);
	world.may_duplicate = true;
	trace("commit %d, %d%% filtered, %d IDs", world.config.commit, world.filter_percent,
	      world.id_count);
}

/* Small batches keep a backlog, so that the commits do not cover all that was delivered. */
static void commit_ahead(void)
{
	world.ahead_percent = chance(50) ? 100 : between(5, 50);
	world.hand_size = between(1, 3);
	world.commit_every = HAND_MAX;
	world.may_duplicate = true;
	trace("%d%% of the commits are ahead", world.ahead_percent);
}

static void split_apps(void)
{
	world.splits = world.may_duplicate = true;
	/* Without a gate, nothing refuses the commit of records from before a rewind. */
	world.second_lacks_group = !world.style->background && !world.leaves_are_lost && chance(60);
	world.starts_at_latest = false;
	/*
	 * The instance with the consumer sees no outputs, so its quiet runs from commit to commit.
	 */
	if (world.style->background)
		world.config.rewind_quiet = CONSUMER_WAIT + HAND_MAX * SECOND;
	trace("the apps split, and the second instance %s the group",
	      world.second_lacks_group ? "lacks" : "has");
}

static void set_scene(void)
{
	static char name[] = "group";
	bool one_host = chance(15);
	const struct style *style = &styles[between(0, COUNT_OF(styles) - 1)];

	world = (struct world){.style = style,
	                       .config = {.section = {name},
	                                  .commit = COMMIT_TRANSACTION,
	                                  .transaction_timeout = TRANSACTION_TIMEOUT,
	                                  .delay = COMMIT_DELAY_TIME}};
	world.config.rewind_quiet = style == styles && chance(70) ? 0 : 2 * SECOND;
	world.app_count = between(1, APPS_MAX);
	world.partition_count = between(1, PARTITIONS_MAX);
	world.starts_at_latest = chance(40);
	world.leaves_are_lost = chance(15);
	world.hand_size = between(1, HAND_MAX);
	world.commit_every = style->background ? between(1, HAND_MAX) : HAND_MAX;
	world.refused_output =
	    (struct input_id){0, chance(5) ? between(0, INPUTS_PER_PARTITION - 1) : -1};
	world.may_duplicate = world.one_host = one_host;
	trace("%d apps like %s, rewind.quiet %d, one host %d", world.app_count, style->name,
	      (int)world.config.rewind_quiet, world.may_duplicate);
	if (style->background && chance(50))
		use_timers();
	else if (!one_host && chance(35))
		split_apps();
	else if (!one_host && chance(25))
		commit_ahead();
	world.ratio_fits = (world.has_timer || world.splits) && engine.seed % 4 > 0;
	for (int proxy = 0; proxy < PROXIES; proxy++) {
		for (int host = 0; host < APPS_MAX; host++)
			world.links[proxy][host] = (struct link){proxy, host};
		proxy_start(world.links[proxy]);
	}
	for (int i = 0; i < world.app_count; i++) {
		world.apps[i] = (struct app){i, one_host ? 0 : i};
		schedule(engine.now + (i == 0 ? 0 : between(0, 8000)), app_start, &world.apps[i]);
	}
}

static void after_event(void)
{
	bool is_done = true;

	proxy_after_event();
	for (int i = 0; i < world.app_count; i++)
		is_done &= app_is_idle(&world.apps[i]);
	engine.finished = engine.failed || (is_done && kafka_all_done());
}

static void run(void)
{
	struct call *call, *next;

	set_scene();
	kafka_init();
	promises_init();
	plan_faults();

	engine_run(after_event);

	promises_judge();
	for (int i = 0; i < PROXIES * APPS_MAX; i++) {
		if (world.links[i / APPS_MAX][i % APPS_MAX].exists)
			gate_free(&world.links[i / APPS_MAX][i % APPS_MAX].gate);
	}
	LL_FOREACH_SAFE2(world.calls, call, next, next_made)
		free(call);
}

const struct simulator simulator = {
    run, 5000, EVENT_COUNT,
    (const char *const[]){
        [EVENT_INPUTS] = "inputs",
        [EVENT_COMMITS] = "transactions committed",
        [EVENT_ABORTS] = "transactions aborted",
        [EVENT_REFUSED] = "heartbeats and commits refused",
        [EVENT_FENCED] = "commits fenced by the coordinator",
        [EVENT_IN_DOUBT] = "commits of unknown outcome",
        [EVENT_INITIAL] = "first positions committed",
        [EVENT_ALONE] = "transactions committed without offsets",
        [EVENT_PLAIN] = "requests written plainly",
        [EVENT_CRASHES] = "crashes of the proxy",
        [EVENT_EXACT] = "seeds held to no duplicates",
        [EVENT_DELAYED] = "offsets released with commit = delay",
        [EVENT_TRACED] = "offsets released with commit = trace",
        [EVENT_ID_LOST] = "transactions fenced by another instance",
        [EVENT_TIMERS] = "offsets released for a timer under transactions",
        [EVENT_SPLITS] = "offsets released for a split app",
        [EVENT_AHEAD] = "commits ahead of their outputs",
        [EVENT_INPUTS_GONE] = "deletions of inputs",
    }};
