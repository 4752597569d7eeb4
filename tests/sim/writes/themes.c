/*
 * Some rules matter only when several rare things come together. A theme makes those common in a
 * share of the seeds, and leaves out the faults that would excuse the result.
 */
#include "tests/sim/writes/sim.h"

static const struct style *style_among(const enum style_name *names, int count)
{
	return &styles[names[between(0, count - 1)]];
}

#define STYLE_AMONG(...)                                                                           \
	style_among((const enum style_name[]){__VA_ARGS__},                                        \
	            sizeof((const enum style_name[]){__VA_ARGS__}) / sizeof(enum style_name))

static void make_plain(struct app *app, enum payload_kind payload, bool keyed)
{
	app->payload = payload;
	app->keyed = keyed;
	app->waits = payload == PAYLOAD_TOGGLE;
	app->level = MATCH_TIMESTAMP;
	app->backdated = app->fixed_timestamp = app->sends_sets = false;
	app->slice_max = LOG_MAX;
	app->total = between(RECORDS_MAX / 4, RECORDS_MAX);
}

static void shape_mixed(void)
{
	world.has_pool = chance(30);
	world.has_message_ids = chance(12);
	world.short_of_memory = chance(5);
	if (!world.has_message_ids && !kafka.denies_reads && chance(10))
		world.proxy_count = PROXIES_MAX;
}

static void shape_pool(void)
{
	world.has_pool = true;
	world.app_count = 0;
	world.kills_between_processes = chance(30);
	world.stalls_last_request = chance(30);
}

/* --- Apps whose lost answers the timestamp rule must cover --- */

static void shape_lost_answers(void)
{
	world.balanced = chance(25);
	world.cut_rate = between(3, 20);
}

static void make_dated(struct app *app)
{
	make_plain(app, PAYLOAD_UNIQUE, chance(50));
	app->style = STYLE_AMONG(JAVA, LIBRDKAFKA, AIOKAFKA);
}

/* After a failure, a deliberate repeat differs from a retry by its timestamp alone. */
static void make_dated_or_constant(struct app *app)
{
	make_dated(app);
	if (chance(60))
		return;
	make_plain(app, PAYLOAD_CONSTANT, false);
	app->total = between(2, 6);
	app->connection_count = world.partition_count;
}

/* --- The proxy stops reading, so that a close can hide --- */

static void shape_back_pressure(void)
{
	world.padding = 16 * KIB;
	world.app_count = 1;
}

static void make_pipelining(struct app *app)
{
	make_plain(app, PAYLOAD_UNIQUE, false);
	app->style = STYLE_AMONG(LIBRDKAFKA, SARAMA);
	app->level = MATCH_UNACKNOWLEDGED;
	app->timeout = 1500;
}

/* --- Several writers of one key, one of whom gives up some writes --- */

static void shape_shared_key(void)
{
	world.partition_count = 1;
	world.outsider_writes = between(5, 40);
	kafka.denies_reads = chance(50);
}

static void make_repeating(struct app *app)
{
	make_plain(app, chance(80) ? PAYLOAD_CONSTANT : PAYLOAD_TOGGLE, true);
	app->style = STYLE_AMONG(JAVA_WITHOUT_RETRIES, KAFKA_NODE, LUA, SARAMA);
	app->own_keys = false;
	app->timeout = 1500;
}

/* --- One writer of a few keys, whose retries fail in turn --- */

static void shape_own_keys(void)
{
	world.partition_count = world.app_count = 1;
	world.has_message_ids = false;
	world.cut_rate = between(0, 10);
	world.append_cut_rate = between(0, 15);
	kafka.denies_reads = chance(50);
}

static void make_updating(struct app *app)
{
	make_plain(app, chance(75) ? PAYLOAD_UNIQUE : PAYLOAD_CONSTANT, true);
	app->style = STYLE_AMONG(JAVA, LIBRDKAFKA, LIBRDKAFKA, SARAMA, OLD_KAFKA_GO, OLD_KAFKA_GO,
	                         KAFKAJS, NO_KAFKA);
	app->level = chance(60) ? MATCH_UNACKNOWLEDGED : MATCH_TIMESTAMP;
	app->own_keys = true;
	app->total = RECORDS_MAX;
}

/* --- The same, with no other fault, so that no limit excuses a wrong last value --- */

static void shape_rewrites(void)
{
	shape_own_keys();
	world.checks_copies = chance(30);
	world.cut_rate = world.checks_copies ? 20 : 0;
	world.append_cut_rate = between(10, 30);
}

static void make_regrouping(struct app *app)
{
	make_plain(app, PAYLOAD_UNIQUE, true);
	app->style = &styles[world.checks_copies ? LIBRDKAFKA : NO_KAFKA];
	app->level = MATCH_UNACKNOWLEDGED;
	app->own_keys = true;
	app->total = between(5, 24);
}

/* --- Message IDs, beside apps whose records have none --- */

static void shape_message_ids(void)
{
	world.has_message_ids = true;
	world.partition_count = 1;
	world.app_count = between(1, 2);
	world.cut_rate = between(0, 15);
}

static void make_keyed_dated(struct app *app)
{
	make_dated(app);
	app->keyed = true;
}

/* --- The topic goes away, or the whole cluster --- */

static void shape_deletions(void)
{
	world.app_count = between(2, LONG_LIVED_MAX);
	world.short_of_memory = chance(40);
	kafka.has_topic_ids = chance(60);
	world.cut_rate = between(0, 15);
}

static void make_sticky(struct app *app)
{
	app->is_sticky = chance(50);
	app->next_record_at += chance(40) ? between(0, 8000) : 0;
}

/* --- Those that differ mostly in their faults --- */

static void shape_one_partition(void)
{
	world.partition_count = 1;
}

static void make_undated(struct app *app)
{
	make_plain(app, PAYLOAD_UNIQUE, false);
	app->style = STYLE_AMONG(PYKAFKA, NO_KAFKA, LUA);
}

static void make_constant(struct app *app)
{
	make_plain(app, PAYLOAD_CONSTANT, false);
}

/* --- Several batches in flight, to brokers that forget them --- */

static void shape_window(void)
{
	world.partition_count = between(1, 2);
	world.app_count = between(1, 2);
	world.restart_rate = chance(70) ? between(3, 25) : 0;
	kafka.has_topic_ids = chance(90);
}

/* Among other writers, only a refusal that the proxy has seen tells that a batch is not stored. */
static void shape_lost_state(void)
{
	world.partition_count = world.app_count = 1;
	world.refusal_rate = between(5, 25);
	world.loses_state = chance(70);
	kafka.has_topic_ids = true;
	if (world.loses_state && chance(50))
		world.restart_rate = between(5, 25);
	else
		world.app_count = world.loses_state ? 2 : 1;
}

static void make_bursting(struct app *app)
{
	int slice_max = app->slice_max;

	make_plain(app, PAYLOAD_UNIQUE, chance(20));
	app->style = STYLE_AMONG(JAVA, LIBRDKAFKA, LIBRDKAFKA, SARAMA);
	app->total = RECORDS_MAX;
	app->timeout = 4000;
	app->bursts = true;
	app->pauses_before = between(0, RECORDS_MAX - 1);
	app->backdated = chance(world.refusal_rate && !world.loses_state ? 100 : 10);
	app->sends_sets = slice_max < LOG_MAX;
	app->slice_max = slice_max;
}

/* clang-format off */
static const struct theme window_theme = {"a window", shape_window, make_bursting, 40,
    {[GIVE_ERRORS] = 60, [LOSE_ANSWERS] = 30, [RESTART_LEADER] = 30, [KILL_PROXY] = 30,
     [EXPIRE_PRODUCERS] = 100, [RECREATE_TOPIC] = 15, [DENY_TOPIC] = 5, [LACK_REPLICAS] = 5,
     [STALL_FOR_LONG] = 3, [BYPASS_PROXY] = 30}};
static const struct theme lost_state_theme = {"a broker without state", shape_lost_state, make_bursting, 10};

static const struct theme themes[] = {
    {"mixed", shape_mixed, NULL, 24,
        {[RESTART_LEADER] = 50, [STALL_BROKER] = 50, [STALL_FOR_LONG] = 8, [DENY_TOPIC] = 10,
         [LACK_REPLICAS] = 10, [BYPASS_PROXY] = 30, [RECREATE_TOPIC] = 3, [WIPE_CLUSTER] = 3,
         [LOSE_ANSWERS] = 50, [GIVE_ERRORS] = 50, [RESET_CONNECTION] = 35,
         [SILENCE_CONNECTION] = 25, [DELAY_REQUESTS] = 25, [KILL_PROXY] = 45,
         [SPOIL_JOURNAL] = 10, [DRAIN_PROXY] = 15}},
    {"undated records", shape_one_partition, make_undated, 2,
        {[RESTART_LEADER] = 100, [LOSE_ANSWERS] = 100, [GIVE_ERRORS] = 100}},
    {"a damaged journal", shape_one_partition, make_constant, 2, {[SPOIL_JOURNAL] = 100}},
    {"a pool", shape_pool, NULL, 12,
        {[RESTART_LEADER] = 30, [KILL_PROXY] = 10, [DRAIN_PROXY] = 10}},
    {"lost answers", shape_lost_answers, make_dated_or_constant, 8,
        {[STALL_BROKER] = 20, [KILL_PROXY] = 20}},
    {"back pressure", shape_back_pressure, make_pipelining, 4, {[STALL_BROKER] = 100}},
    {"a shared key", shape_shared_key, make_repeating, 10, {[STALL_BROKER] = 100}},
    {"own keys", shape_own_keys, make_updating, 12,
        {[STALL_BROKER] = 60, [RESTART_LEADER] = 30, [LOSE_ANSWERS] = 20, [KILL_PROXY] = 20}},
    {"retries that are written again", shape_rewrites, make_regrouping, 6},
    {"message IDs", shape_message_ids, make_keyed_dated, 8,
        {[STALL_BROKER] = 30, [KILL_PROXY] = 20}},
    {"refusals", shape_one_partition, NULL, 4,
        {[DENY_TOPIC] = 100, [LACK_REPLICAS] = 50, [LOSE_ANSWERS] = 100, [GIVE_ERRORS] = 100}},
    {"deletions", shape_deletions, make_sticky, 8,
        {[WIPE_CLUSTER] = 60, [RECREATE_TOPIC] = 50, [STALL_BROKER] = 30, [KILL_PROXY] = 30}},
};
/* clang-format on */

const struct theme *theme_choose(void)
{
	const struct theme *theme = themes;

	if (has_wide_windows() && engine.seed % 2 == 0)
		return engine.seed % 10 == 0 ? &lost_state_theme : &window_theme;
	for (int left = (int)(engine.seed % 100); left >= theme->percent; theme++)
		left -= theme->percent;
	return theme;
}
