/* What the proxy concludes from the timing and the sizes of an app's commits, and its bounds. */
#include "proxy/admin/commit_style.h"
#include "tests/unit/support.h"

#define SEEDS 200
#define ROUNDS 60

/* One consumer and one producer at the same host, with a clock of their own. */
struct app_model {
	struct random random;
	struct group_commits *group;
	struct client_info *producer;
	struct activity_reading activity;
	int64_t committed;
	msec now, fetch_answered_at;
};

static struct app_model app_new(uint64_t seed, const char *output)
{
	struct client_key key;
	struct client_info producer = {
	    .serial = 1, .name = client_key_make(&key, &in6addr_loopback, "", LITERAL("writer"))};
	struct app_model app = {.random.seed = seed,
	                        .group = group_commits_new(LITERAL("group")),
	                        .producer = client_info_copy(&producer, 0),
	                        .activity.client = 1,
	                        .now = SOME_TIME};

	app.producer->topics = topic_writes_new(span_of(output), 1);
	return app;
}

static void fetch(struct app_model *app, msec wait, int64_t inputs)
{
	static const struct uuid no_id;

	app->fetch_answered_at = app->now += wait;
	group_commits_note_fetch(app->group,
	                         (struct position_key){topic_hash(LITERAL("in"), no_id)},
	                         app->committed + inputs, app->now);
}

static void flush(struct app_model *app, msec work, int64_t outputs)
{
	app->activity.records += outputs;
	app->activity.answered_at = app->now += work;
}

static void commit(struct app_model *app, msec wait, int64_t inputs)
{
	struct commit_partition partition = {.offset = app->committed += inputs};
	struct commit_topic topic = {LITERAL("in"), {&partition, 1}};
	struct offset_commit_request request = {
	    .generation = 1, .member = LITERAL("member"), .topics = {&topic, 1}};
	struct moving_commit moving = {.arrived = app->now += wait,
	                               .fetch_answered_at = app->fetch_answered_at};

	if (group_commits_note_commit(app->group, &request, true, &moving.inputs, app->now))
		pairings_note_commit(&app->group->pairings, &moving, &app->activity, 1);
}

/* This frees the app. */
static enum commit_kind conclude(struct app_model *app)
{
	const struct client_info *rows[] = {app->producer};
	struct inventory inventory = {{rows, 1}, rows};
	enum commit_kind kind = commit_style_of(&inventory, &(struct config){0}, app->group).kind;

	group_commits_free(app->group);
	client_info_free(app->producer);
	return kind;
}

static void copy_batches(struct app_model *app, int rounds, int outputs_per_input)
{
	for (int i = 0; i < rounds; i++) {
		int64_t inputs = random_between(&app->random, 1, 500);

		fetch(app, random_below(&app->random, 400), inputs);
		flush(app, random_between(&app->random, 1, 200), inputs * outputs_per_input);
		commit(app, random_below(&app->random, 10), inputs);
	}
}

Test(learning, an_app_that_flushes_first_is_known_after_enough_commits)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct app_model young = app_new(seed, "out"), old = app_new(seed, "out");

		copy_batches(&young, FLUSH_COMMITS_MIN, 1);
		copy_batches(&old, FLUSH_COMMITS_MIN + 1, 1 + (int)(seed % 3));
		cr_assert_eq(conclude(&young), COMMITS_UNKNOWN, "seed %d", (int)seed);
		cr_assert_eq(conclude(&old), COMMITS_AFTER_FLUSH, "seed %d", (int)seed);
	}
}

Test(learning, one_commit_ahead_of_its_outputs_rules_that_out)
{
	struct app_model lacking = app_new(1, "out"), overlapping = app_new(1, "out");

	copy_batches(&lacking, ROUNDS, 1);
	flush(&lacking, 1, 9);
	commit(&lacking, 1, 10);
	copy_batches(&overlapping, ROUNDS, 1);
	flush(&overlapping, 1, 10);
	overlapping.activity.open = 1;
	commit(&overlapping, 1, 10);

	cr_assert_eq(conclude(&lacking), COMMITS_IRREGULAR);
	cr_assert_eq(conclude(&overlapping), COMMITS_IRREGULAR);
}

/* With one record a commit, each commit has as many outputs before it as it has inputs. */
Test(learning, an_app_that_commits_before_it_works_is_never_taken_to_flush_first)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct app_model app = app_new(seed, "out");
		int most = seed % 2 ? 1 : 500;

		for (int i = 0; i < ROUNDS; i++) {
			int64_t inputs = random_between(&app.random, 1, most);

			commit(&app, 1, inputs);
			flush(&app, random_between(&app.random, 1, 60), inputs);
		}
		cr_assert_neq(conclude(&app), COMMITS_AFTER_FLUSH, "seed %d", (int)seed);
	}
}

Test(learning, a_timer_is_known_even_if_the_app_is_always_done_in_time)
{
	static const msec periods[] = {200, 1000, 5000, 60000};

	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct app_model app = app_new(seed, "out");
		msec period = periods[seed % COUNT_OF(periods)];

		for (int i = 0; i < ROUNDS; i++) {
			int64_t inputs = random_between(&app.random, 1, 20);
			msec idle = random_below(&app.random, (int)period - 5);
			msec skipped = period * random_percent(&app.random, 30);

			fetch(&app, skipped + idle, inputs);
			flush(&app, 5, inputs);
			commit(&app, period - 5 - idle + random_below(&app.random, 5), inputs);
		}
		cr_assert_eq(conclude(&app), COMMITS_ON_TIMER, "seed %d", (int)seed);
	}
}

Test(learning, a_timer_that_is_blurred_for_a_while_stays_a_timer)
{
	struct app_model app = app_new(1, "out");

	for (int i = 0; i < 20 + 2 * INTERVALS_KEPT; i++) {
		fetch(&app, 1000, 1);
		commit(&app, i < 20 ? 0 : random_between(&app.random, 150, 850), 1);
	}
	cr_assert_eq(conclude(&app), COMMITS_ON_TIMER);
}

/* Java commits inside poll(), so in a busy loop each of its timer's commits follows a flush. */
Test(learning, a_slow_timer_does_not_hide_behind_flushes)
{
	struct app_model app = app_new(1, "out");

	for (int i = 0; i < ROUNDS; i++) {
		fetch(&app, 4990, 1000 + i);
		flush(&app, 10 + i, 1000 + i);
		commit(&app, 1, 1000 + i);
	}
	cr_assert_eq(conclude(&app), COMMITS_ON_TIMER);
}

Test(learning, a_producer_further_up_the_pipeline_is_not_taken_for_the_apps_own)
{
	struct app_model direct = app_new(1, "in"), indirect = app_new(1, "earlier");

	copy_batches(&direct, ROUNDS, 1);
	for (int i = 0; i < ROUNDS; i++) {
		flush(&indirect, random_below(&indirect.random, 400), 1 + i);
		fetch(&indirect, 10, 1 + i);
		commit(&indirect, 1, 1 + i);
	}
	cr_assert_eq(conclude(&direct), COMMITS_IRREGULAR);
	cr_assert_eq(conclude(&indirect), COMMITS_IRREGULAR);
}

Test(learning, a_hold_runs_from_the_fetch_to_the_commit_and_a_marker_is_none)
{
	struct app_model app = app_new(1, "out");

	commit(&app, 0, 5);
	fetch(&app, 100, 10);
	commit(&app, 300, 4);
	cr_assert_eq(app.group->longest_hold, -1);
	commit(&app, 400, 6);
	cr_assert_eq(app.group->longest_hold, 700);

	fetch(&app, 0, 1);
	commit(&app, HOUR, 2);
	cr_assert_eq(app.group->longest_hold, 700);
	conclude(&app);
}

Test(learning, many_busy_writers_share_the_samples)
{
	enum {
		WRITERS = 200,
		RATE = 5000
	};
	struct sample_rate rates[WRITERS] = {0};
	struct sample_table table;
	uint64_t hash = 1;

	sample_table_init(&table, SAMPLE_TABLE_MAX);
	for (int second = 1; second <= 5; second++) {
		for (int writer = 0; writer < WRITERS; writer++) {
			unsigned shift =
			    sample_table_shift(&table, &rates[writer], RATE, second * SECOND);

			for (int i = 0; i < RATE >> shift; i++)
				sample_table_take(&table, hash++);
		}
	}
	cr_assert(table.taken >= WRITERS && table.taken <= 4096, "%u", table.taken);
	sample_table_free(&table);
}

Test(learning, what_is_learned_stays_within_the_inventorys_share)
{
	struct activity_table activity = {PTHREAD_MUTEX_INITIALIZER};
	struct client_table table;
	struct client_info *rows[100];
	char name[32];

	memory_set_limit(8 * MIB);
	client_table_init(&table, &(struct proxy_config){.threads = 1, .learns = true}, &activity);
	for (size_t row = 0; row < COUNT_OF(rows); row++) {
		snprintf(name, sizeof(name), "client-%zu", row);
		rows[row] = client_table_ref(&table, span_of(name), &(struct library){0});
		for (int i = 0; i < 2 * TOPICS_PER_CLIENT_MAX; i++) {
			snprintf(name, sizeof(name), "name-%d", i);
			client_info_topic(rows[row], span_of(name));
			client_info_group(rows[row], span_of(name));
		}
		cr_assert(rows[row]->is_incomplete);
		cr_assert_leq(memory_used(POOL_TABLES), memory_size(POOL_TABLES) / 8);
	}
	cr_assert_not_null(rows[0]->topics);
	cr_assert_neq(rows[50], &table.unlisted);
	client_table_free(&table);
	cr_assert_eq(memory_used(POOL_TABLES), 0);
}

Test(learning, absorbed_duplicates_are_kept_by_minute_for_an_hour)
{
	struct counters first = {0}, second = {0}, total = {0};

	counters_absorbed(&first, 1000, 5);
	counters_absorbed(&first, 1001, 1);
	counters_absorbed(&second, 1001, 2);
	counters_absorbed(&second, 1000 + MINUTES_KEPT, 7);
	counters_add(&total, &second);
	counters_add(&total, &first);

	cr_assert_eq(counters_absorbed_in(&total, 1000), 0);
	cr_assert_eq(counters_absorbed_in(&total, 1001), 3);
	cr_assert_eq(counters_absorbed_in(&total, 1000 + MINUTES_KEPT), 7);
	cr_assert_eq(counters_absorbed_in(&total, 1001 + MINUTES_KEPT), 0);
}
