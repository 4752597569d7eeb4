/*
 * Some rules matter only if several things happen within a few hundred milliseconds, and random
 * faults seldom do that. A scenario waits for moments in the first app's work, and strikes then.
 * The oracle is the same as ever.
 */
#include "tests/sim/groups/sim.h"

#define STEPS_MAX 4

struct scenario {
	const char *name;
	void (*prepare)(void);
	struct {
		enum moment moment;
		void (*strike)(struct app *app);
	} steps[STEPS_MAX];
};

/* --- Apps --- */

static void use_java(void)
{
	world_use_style((enum style_name)between(STYLE_JAVA, STYLE_COOPERATIVE_JAVA));
}

static void use_one_copier(void)
{
	world.app_count = 1;
	world.starts_at_latest = false;
}

static void use_java_from_its_start(void)
{
	use_one_copier();
	use_java();
	world.starts_at_latest = chance(60);
	world.has_no_offsets = true;
	world.polls_lazily = chance(60);
	world.moments_left = 1;
}

static void use_cooperative_java(void)
{
	use_one_copier();
	world_use_style(STYLE_COOPERATIVE_JAVA);
	world.rewind_quiet = 0;
	world.partition_count = PARTITIONS_MAX;
	world.hand_size = HAND_MAX;
	world.has_backlog = world.polls_lazily = false;
	world.drops_stale_commits = true;
	world.moments_left = 1;
}

static void use_two_javas_on_one_host(void)
{
	use_java();
	world.rewind_quiet = 0;
	world.app_count = APPS_MAX;
	world.partition_count = PARTITIONS_MAX;
	world.one_host = world.may_duplicate = true;
	world.moments_left = between(4, 8);
}

static void use_second_without_group(void)
{
	use_one_copier();
	use_java();
	world.hand_size = between(1, 3);
	world_split_apps(true);
}

/* Each is too slow to commit before the other has taken the ID. */
static void use_one_host_on_two_instances(void)
{
	world_use_style(STYLE_LIBRDKAFKA);
	world.app_count = APPS_MAX;
	world.partition_count = 2;
	world.hand_size = world.commit_every = HAND_MAX;
	world.least_work = 2 * HEARTBEAT_INTERVAL + 100;
	world.rewind_quiet = world.least_work + SECOND;
	world.one_host = world.may_duplicate = true;
	world.apps[1].proxies[ROUTE_GROUP] = 1;
}

static void use_sarama(void)
{
	use_one_copier();
	world_use_style(STYLE_SARAMA);
}

static void use_kafkajs(void)
{
	use_one_copier();
	world_use_style(STYLE_KAFKAJS);
	if (chance(60))
		world_use_timers(chance(50) ? COMMIT_DELAY : COMMIT_TRACE);
}

static void use_static_member(void)
{
	use_one_copier();
	world_use_style(chance(50) ? STYLE_JAVA : STYLE_LIBRDKAFKA);
	world.has_static_members = true;
}

static void use_background_copier(void)
{
	use_one_copier();
	world_use_style((enum style_name)between(STYLE_LIBRDKAFKA, STYLE_SARAMA));
	world.drops_stale_commits = true;
}

static void use_counting_timer(enum style_name style, int apps)
{
	world_use_style(style);
	world_use_timers(COMMIT_TRANSACTION);
	world.app_count = apps;
	world.partition_count = MAX(world.partition_count, apps);
	world.hand_size = between(2, 4);
	world.commits_by_count = true;
	world.filter_percent = 0;
	world.slow_percent = 50;
	world.drain_timeout = 20 * SECOND;
}

static void use_one_timer(void)
{
	use_counting_timer((enum style_name)between(STYLE_LIBRDKAFKA, STYLE_SARAMA), 1);
}

/* Three commits that follow a flush would rule a timer out. */
static void use_timer_for_three_commits(void)
{
	use_one_timer();
	world.partition_count = 1;
	world.moments_left = 3;
	world.leaves_without_commit = chance(70);
}

static void use_cooperative_timer(void)
{
	use_counting_timer(STYLE_COOPERATIVE_LIBRDKAFKA, 1);
}

static void use_two_timers(void)
{
	use_counting_timer(STYLE_LIBRDKAFKA, 2);
}

static void use_timer_with_backlog(void)
{
	use_one_timer();
	world.commits_by_count = false;
	world.starts_at_latest = false;
	/* The first output has to wait for metadata. */
	if (chance(50))
		world.moments_left = 1;
}

static void use_timer_without_backlog(void)
{
	use_timer_with_backlog();
	world.partition_count = 1;
	world.hand_size = HAND_MAX;
	world.slow_percent = 90;
	world.moments_left = 1;
	world.has_backlog = false;
	world.least_work = SECOND / 2;
}

static void use_two_timers_on_one_host(void)
{
	use_two_timers();
	world.commits_by_count = false;
	world.one_host = true;
}

static void use_commits_ahead(void)
{
	use_one_copier();
	use_java();
	world_commit_ahead();
}

static void use_held_commits(void)
{
	world_use_style(STYLE_COOPERATIVE_LIBRDKAFKA);
	world_use_timers(COMMIT_DELAY);
	world.app_count = 1;
}

static void use_held_commits_from_latest(void)
{
	use_held_commits();
	world.starts_at_latest = true;
	world.moments_left = 1;
}

/* --- Strikes --- */

static void go_on(struct app *app)
{
}

static void pause_work(struct app *app, int low, int high)
{
	app->work_at = engine.now + between(low, high);
}

static void pause_past_session(struct app *app)
{
	pause_work(app, SESSION_TIMEOUT, 2 * SESSION_TIMEOUT);
}

static void move_commits(struct app *app)
{
	app->proxies[ROUTE_GROUP] = 1;
	if (chance(50))
		pause_past_session(app);
	else
		app->proxies[ROUTE_PRODUCE] = 1;
}

static void move_and_renew_consumer(struct app *app)
{
	app->proxies[ROUTE_GROUP] = 1;
	app->wants_new_consumer = true;
}

static void write_late_in_session(struct app *app)
{
	app->work_at =
	    world.struck_at + between(SESSION_TIMEOUT * 2 / 3 + 100, SESSION_TIMEOUT - 200);
}

static void freeze_past_session(struct app *app)
{
	fault_freeze(app, SESSION_TIMEOUT + between(100, 1000));
}

static void move_consumer(struct app *app)
{
	app->proxies[ROUTE_GROUP] = app->proxies[ROUTE_FETCH] = 1;
}

static void bring_consumer_back_or_stay(struct app *app)
{
	if (chance(50))
		app->proxies[ROUTE_GROUP] = app->proxies[ROUTE_FETCH] = 0;
	pause_past_session(app);
}

static void rejoin_with_records(struct app *app)
{
	pause_work(app, 100, 1000);
	schedule(engine.now, fault_rejoin, app);
}

static void crash(struct app *app)
{
	schedule(engine.now, fault_kill_app, app);
}

static void add_inputs(struct app *app)
{
	topics_add_inputs();
}

static void pause_inputs(struct app *app)
{
	world.inputs_pause_until = engine.now + 2 * SECOND;
}

static void crash_or_resume_inputs(struct app *app)
{
	world.inputs_pause_until = 0;
	topics_add_inputs();
	if (chance(50))
		crash(app);
}

static void kill_other_for_long(struct app *app)
{
	promises_note_crash();
	app_stop(&world.apps[1], false);
	schedule(engine.now + 2 * SESSION_TIMEOUT, app_start, &world.apps[1]);
}

static void kill_proxy_perhaps(struct app *app)
{
	if (chance(50))
		schedule(engine.now, fault_kill_proxy, app);
}

static void commit_before_answer(struct app *app)
{
	app->commit_at = engine.now + between(1, 6);
}

static void commit_before_next_output(struct app *app)
{
	for (int i = 0; i < app->held; i++) {
		if (app->hand[i].done_at > engine.now + BACKOFF)
			app->commit_at = MIN(app->commit_at, app->hand[i].done_at - 10);
	}
}

static void lose_first_commit(struct app *app)
{
	fault_lose_coordinator(2 * SECOND);
	schedule(engine.now + SECOND, fault_kill_app, app);
	schedule(engine.now + SECOND, fault_kill_proxy, app);
}

static void stop_somehow(struct app *app)
{
	schedule(engine.now, chance(70) ? fault_kill_app : fault_close_app, app);
}

static void trim_inputs(struct app *app)
{
	EACH_PARTITION(p)
		topics_trim(p, app->consumer.partitions[p].position);
	stop_somehow(app);
}

static void trim_inputs_and_lose_leaders(struct app *app)
{
	trim_inputs(app);
	EACH(partition, world.input->partitions)
		fault_lose_leader(partition, between(8000, 15000));
}

static void trim_all_and_stop(struct app *app)
{
	EACH_PARTITION(p)
		topics_trim(p, INPUTS_PER_PARTITION);
	stop_somehow(app);
}

static void seek_or_reset(struct app *app)
{
	if (chance(50)) {
		trim_all_and_stop(app);
		return;
	}
	world.needs_no_rewind = true;
	fault_seek_back(app);
}

/* The inputs pause, so that the seed outlasts the session of the app's last life. */
static void restart_at_once(struct app *app)
{
	promises_note_crash();
	app_stop(app, false);
	world.needs_no_rewind = true;
	world.inputs_pause_until = engine.now + 2 * SESSION_TIMEOUT;
	schedule(engine.now + between(50, 1500), app_start, app);
}

static void delete_topic(struct app *app)
{
	topics_delete_input(chance(50) ? 0 : 3 * SECOND);
	if (chance(50))
		stop_somehow(app);
}

static void interrupt_soon(struct app *app)
{
	static void (*const kinds[])(void *) = {fault_drain_proxy, fault_close_app, fault_rejoin};

	schedule(engine.now + between(0, 200), kinds[between(0, COUNT_OF(kinds) - 1)], app);
}

static void leave(struct app *app)
{
	schedule(engine.now, fault_close_app, app);
}

static void let_other_leave(struct app *app)
{
	schedule(engine.now, fault_close_app, &world.apps[1]);
}

static void drain(struct app *app)
{
	fault_drain_proxy(app);
}

static void drain_soon(struct app *app)
{
	schedule(engine.now + between(50, 300), fault_drain_proxy, app);
}

static void rejoin_soon(struct app *app)
{
	schedule(engine.now + between(100, 800), fault_rejoin, app);
}

/* The other member takes long over its rebalance callback. */
static void rebalance_slowly(struct app *app)
{
	world.apps[1].consumer.step_at = engine.now + between(3500, 6000);
	schedule(engine.now + between(0, 300), fault_rejoin, app);
}

static void lose_coordinator(struct app *app)
{
	fault_lose_coordinator(between(4000, 6000));
	pause_work(app, 0, 2 * HEARTBEAT_INTERVAL);
}

static void stall_past_delivery_timeout(struct app *app)
{
	fault_lose_leader(world.output->partitions.items, DELIVERY_TIMEOUT + between(0, 600));
}

static void rejoin_once_abandoned(struct app *app)
{
	schedule(engine.now + DELIVERY_TIMEOUT - ANSWER_TIMEOUT + between(0, 300), fault_rejoin,
	         app);
}

/* The last few get fewer seeds, so they are those that seldom miss. */
static const struct scenario scenarios[] = {
    {"commits move to an instance without the group",
     use_second_without_group,
     {{MOMENT_WROTE, move_commits}}},
    {"a new consumer there writes late in the old one's session",
     use_second_without_group,
     {{MOMENT_COMMITTED, move_and_renew_consumer},
      {MOMENT_POLLED, write_late_in_session},
      {MOMENT_WROTE, pause_past_session}}},
    {"two apps of one host use different instances", use_one_host_on_two_instances},
    {"a member that was expelled works through that instance",
     use_second_without_group,
     {{MOMENT_COMMITTED, freeze_past_session},
      {MOMENT_EXPELLED, move_consumer},
      {MOMENT_WROTE, go_on},
      {MOMENT_COMMITTED, bring_consumer_back_or_stay}}},
    {"an app freezes before its first Fetch",
     use_java_from_its_start,
     {{MOMENT_RESUMED, freeze_past_session}}},
    {"an app keeps its position through a rebalance",
     use_cooperative_java,
     {{MOMENT_WROTE, rejoin_with_records}}},
    {"one of two apps on a host leaves",
     use_two_javas_on_one_host,
     {{MOMENT_COMMITTED, let_other_leave}}},
    {"an app rejoins with records in hand",
     use_background_copier,
     {{MOMENT_POLLED, rejoin_with_records}}},
    {"a client seeks or resets by committing", use_kafkajs, {{MOMENT_COMMITTED, seek_or_reset}}},
    {"the input topic is deleted", use_one_copier, {{MOMENT_WROTE, delete_topic}}},
    {"a timer's app is interrupted",
     use_timer_for_three_commits,
     {{MOMENT_COMMITTED, interrupt_soon}}},
    {"the proxy of a timer's app drains", use_one_timer, {{MOMENT_COMMITTED, drain}}},
    {"the proxy of a timer's app drains just after a rebalance",
     use_one_timer,
     {{MOMENT_COMMITTED, rejoin_with_records}, {MOMENT_JOINING, drain_soon}}},
    {"a timer fires during a rebalance",
     use_cooperative_timer,
     {{MOMENT_COMMITTED, rejoin_soon}, {MOMENT_JOINING, transformer_commit}}},
    {"a timer's app waits long for a rebalance",
     use_two_timers,
     {{MOMENT_COMMITTED, rebalance_slowly}}},
    {"a timer fires before an output's answer, and its app crashes",
     use_timer_with_backlog,
     {{MOMENT_SENT, commit_before_answer},
      {MOMENT_COMMITTED, kill_proxy_perhaps},
      {MOMENT_WROTE, crash}}},
    {"a timer fires just before an output, and its app crashes later",
     use_timer_with_backlog,
     {{MOMENT_SENT, commit_before_next_output},
      {MOMENT_COMMITTED, go_on},
      {MOMENT_COMMITTED, go_on},
      {MOMENT_WROTE, crash}}},
    {"a timer has committed everything, and its app crashes",
     use_timer_without_backlog,
     {{MOMENT_COMMITTED, pause_inputs},
      {MOMENT_WROTE, crash_or_resume_inputs},
      {MOMENT_COMMITTED, add_inputs},
      {MOMENT_WROTE, crash}}},
    {"one of two timers on a host crashes",
     use_two_timers_on_one_host,
     {{MOMENT_COMMITTED, kill_other_for_long}}},
    {"an app that commits ahead leaves", use_commits_ahead, {{MOMENT_WROTE, leave}}},
    {"the proxy of an app that commits ahead drains",
     use_commits_ahead,
     {{MOMENT_COMMITTED, drain}}},
    {"an app that commits ahead loses its coordinator",
     use_commits_ahead,
     {{MOMENT_WROTE, lose_coordinator}}},
    {"retention takes the inputs", use_one_copier, {{MOMENT_WROTE, trim_inputs}}},
    {"retention takes the inputs, and their leader is gone",
     use_one_copier,
     {{MOMENT_WROTE, trim_inputs_and_lose_leaders}}},
    {"retention passes the offset of a client that looks first",
     use_sarama,
     {{MOMENT_COMMITTED, trim_all_and_stop}}},
    {"a static member restarts", use_static_member, {{MOMENT_WROTE, restart_at_once}}},
    {"all crashes before the first position is committed",
     use_held_commits_from_latest,
     {{MOMENT_RESUMED, lose_first_commit}}},
    {"a member rejoins just after a write is abandoned",
     use_held_commits,
     {{MOMENT_COMMITTED, stall_past_delivery_timeout}, {MOMENT_GAVE_UP, rejoin_once_abandoned}}},
};

/* An odd seed plays the scenario that its last two digits choose. */
void scenario_choose(void)
{
	if (engine.seed % 2 == 0)
		return;
	world.scenario = &scenarios[engine.seed % 100 / 2 % COUNT_OF(scenarios)];
	world.moments_left = between(1, 4);
	world.scenario->prepare();
	trace("scenario: %s", world.scenario->name);
}

/* The first step lets a few of its moments pass. Those before the first input do not count. */
void scenario_reach(struct app *app, enum moment moment)
{
	if (!world.scenario || app->id > 0 || world.step == STEPS_MAX ||
	    (!app->has_polled && moment != MOMENT_RESUMED) ||
	    !world.scenario->steps[world.step].strike ||
	    world.scenario->steps[world.step].moment != moment || --world.moments_left > 0)
		return;
	trace("fault: the scenario takes step %d", world.step + 1);
	event_counts[EVENT_SCENARIOS] += world.step == 0;
	world.scenario->steps[world.step++].strike(app);
	world.struck_at = engine.now;
}
