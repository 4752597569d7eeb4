/* Each seed picks some kinds of fault, so that most runs leave the strictest promises in force. */
#include "protocol/messages/fetch.h"
#include "tests/sim/groups/sim.h"

#define FAULTS_LAST 12000
/* A process takes no signal before its loop runs. */
#define STARTUP 50

/* --- Apps --- */

static void stop_app(struct app *app, bool cleanly)
{
	if (!app->running || engine.now < app->frozen_until)
		return;
	trace("fault: app %d %s", app->id, cleanly ? "leaves" : "is killed");
	/* To a proxy, an app that ends without a LeaveGroup has crashed. */
	if (!cleanly || world.has_static_members || !connections_have_coordinator(app))
		promises_note_crash();
	app_stop(app, cleanly);
	schedule(engine.now + (chance(80) ? between(50, 1000) : between(50, 15000)), app_start,
	         app);
}

void fault_kill_app(void *app)
{
	stop_app(app, false);
}

void fault_close_app(void *app)
{
	stop_app(app, true);
}

/* As when its subscription changes. */
void fault_rejoin(void *argument)
{
	struct app *app = argument;

	trace("fault: app %d wants a rebalance", app->id);
	app->consumer.must_join = true;
	app_act(app);
}

/* The app then writes outputs again, as it would on a direct connection. */
void fault_seek_back(void *argument)
{
	struct app *app = argument;
	int p = between(0, world.partition_count - 1),
	    position = app->consumer.partitions[p].position;

	if (!app->running || app->consumer.joining || position <= 0)
		return;
	world.has_sought = world.may_duplicate = true;
	consumer_seek(app, p,
	              chance(30) && !world.starts_at_latest ? EARLIEST_OFFSET
	                                                    : between(0, position - 1));
}

static void note_crash(void *unused)
{
	promises_note_crash();
}

void fault_freeze(struct app *app, msec duration)
{
	trace("fault: app %d freezes", app->id);
	app->frozen_until = MAX(app->frozen_until, engine.now) + duration;
	/* No proxy can tell a long freeze from a crash. */
	if (world.ahead_percent > 0 && app->frozen_until - engine.now > SESSION_TIMEOUT / 3)
		schedule(engine.now + SESSION_TIMEOUT / 3, note_crash, NULL);
}

/*
 * A frozen transformer would take longer than commit.delay, so its writes stall instead. In the
 * background styles, a shorter freeze would hold records for rewind.quiet. Both are stated limits.
 */
static void hold_up_app(void *app)
{
	if (world.has_timer)
		fault_lose_leader(world.output->partitions.items, between(100, 10000));
	else if (!world.style->background)
		fault_freeze(app, between(100, 14000));
	else if (!world.splits)
		fault_freeze(app, between(SESSION_TIMEOUT * 2, 14000));
}

/* --- The proxy --- */

static void start_proxy(void *argument)
{
	struct process *proxy = argument;

	world.started_at[proxy == world.proxies[1]] = engine.now;
	if (!world.is_over)
		process_start(proxy);
}

/* A drain counts as a crash only if it runs out of time. Links get three quarters of that. */
void faults_restart_proxy(struct process *proxy, bool killed)
{
	int index = proxy == world.proxies[1];

	trace("proxy %d has ended", index);
	event_counts[killed ? EVENT_CRASHES : EVENT_DRAINS]++;
	if (killed || engine.now - world.drained_at[index] >= world.drain_timeout * 3 / 4)
		promises_note_crash();
	probes_note_end(index);
	promises_note_end(index);
	transactions_note_end(index);
	schedule(engine.now + between(50, 2500), start_proxy, proxy);
}

/* NULL unless it runs. */
static struct process *proxy_of(const struct app *app)
{
	int index = app->proxies[ROUTE_PRODUCE];
	struct process *proxy = world.proxies[index];

	return proxy && proxy->running && !world.is_over &&
	               engine.now >= world.started_at[index] + STARTUP
	           ? proxy
	           : NULL;
}

void fault_kill_proxy(void *app)
{
	struct process *proxy = proxy_of(app);

	if (proxy && chance(50))
		process_kill(proxy);
	else if (proxy)
		proxy->steps_to_live = between(1, 20);
}

void fault_drain_proxy(void *app)
{
	struct process *proxy = proxy_of(app);

	if (!proxy || proxy->draining)
		return;
	world.drained_at[proxy == world.proxies[1]] = engine.now;
	process_drain(proxy);
}

/* --- Kafka --- */

void fault_lose_coordinator(msec duration)
{
	trace("fault: the coordinator is out of reach");
	coordinator_fail_until(engine.now + duration);
}

static void lose_coordinator(void *unused)
{
	fault_lose_coordinator(between(500, 9000));
}

static void restore_leader(void *argument)
{
	struct kafka_partition *partition = argument;

	partition->leader = partition->topic == world.output
	                        ? world.output_leader
	                        : world.input_leaders[partition->index];
}

void fault_lose_leader(struct kafka_partition *partition, msec duration)
{
	trace("fault: %s-%d has no leader", partition->topic->name, partition->index);
	partition->leader = NO_BROKER;
	schedule(engine.now + duration, restore_leader, partition);
}

static void delete_inputs(void *app)
{
	if (!world.transactions)
		return;
	if (chance(30))
		topics_delete_input(chance(50) ? 0 : between(0, 3000));
	else
		topics_trim(between(0, world.partition_count - 1),
		            between(0, INPUTS_PER_PARTITION));
	if (chance(70))
		stop_app(app, chance(30));
}

/* --- The plan --- */

static void plan(void (*strike)(void *), int times, int within)
{
	for (; times > 0; times--)
		schedule(engine.now + between(0, within), strike,
		         &world.apps[between(0, world.app_count - 1)]);
}

void faults_plan(void)
{
	static const struct {
		void (*strike)(void *);
		int percent; /* of seeds */
	} kinds[] = {{fault_kill_app, 35},   {fault_close_app, 35},   {hold_up_app, 30},
	             {fault_kill_proxy, 30}, {fault_drain_proxy, 30}, {connection_cut_one, 30},
	             {fault_rejoin, 15}};

	engine.faults_end = engine.now + FAULTS_LAST;
	if (world.scenario)
		return;
	kafka.connection_fault_rate = world.fault_rate = chance(40) ? between(0, 15) : 0;
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		plan(kinds[i].strike, chance(kinds[i].percent) ? between(1, 3) : 0, FAULTS_LAST);
	if (world.is_fleet)
		plan(fleet_lose_home, between(0, 2), FAULTS_LAST);
	if (world.splits) {
		plan(app_split, between(1, 4), FAULTS_LAST / 2);
		return;
	}
	if (world.style->seeks_by_commit && chance(50))
		plan(fault_seek_back, between(1, 3), FAULTS_LAST);
	if (!holds_commits() && chance(world.ahead_percent > 0 ? 40 : 10))
		plan(lose_coordinator, 1, FAULTS_LAST / 2);
	/* An app that resets to the end would skip inputs on a direct connection too. */
	if (!world.starts_at_latest && chance(20))
		plan(delete_inputs, 4, FAULTS_LAST / 2);
}
