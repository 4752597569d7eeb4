#include <regex.h>

#include "proxy/core/ids/id_extract.h"
#include "tests/unit/fixture.h"

#define WINDOW (10 * MINUTE)

static void start(void)
{
	fixture_start();
	configure(SECTION_TOPIC, "topic", "message.id", "key");
	configure(SECTION_TOPIC, "topic", "message.id.window", "10m");
	configure(SECTION_TOPIC, "topic", "retry.match", "unacknowledged");
}

TestSuite(ids, .init = start, .fini = fixture_stop);

Test(ids, a_topic_takes_an_id_once_in_a_window_on_any_partition)
{
	write_and_reply("a=1 b=1 a=1");
	fixture.partition++;
	fixture.now += WINDOW - 1;
	cr_assert_eq(write_and_reply("b=2").error, ERR_NONE);
	write_and_reply("a=1 c=1");
	assert_log("a=1 b=1 c=1");
	cr_assert_eq(fixture.id_index.counts.repeats, 3);
	cr_assert_eq(fixture.id_index.counts.differing, 1);

	fixture.now += 2 * SECOND;
	write_and_reply("a=1 c=1");
	assert_log("a=1 b=1 c=1 a=1");
}

Test(ids, a_record_without_an_id_is_written_and_counted)
{
	write_and_reply("bare bare");
	cr_assert_eq(fixture.id_index.counts.missing, 2);
	configure(SECTION_TOPIC, "topic", "message.id", "json:id");
	write_and_reply("{ {");
	cr_assert_eq(fixture.id_index.counts.bad_json, 2);
	assert_log("bare bare { {");
}

Test(ids, a_copy_waits_for_the_first_and_is_written_if_that_fails)
{
	struct produce_op *first = produce("a=1"), *second;

	fixture.partition++;
	second = produce("a=2");
	wait_for(SECOND);
	cr_assert_not(produce_op_is_due(second, fixture.now));
	answer_and_wait(ERR_MESSAGE_TOO_LARGE);
	settle_all();
	cr_assert_eq(reply(first).error, ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(reply(second).error, ERR_NONE);
	assert_log("a=2");
}

Test(ids, a_crash_leaves_no_id_whose_record_was_not_stored)
{
	write_and_reply("a=1");
	produce_op_release(produce("b=1"), fixture.now);
	kill_process();
	memset(fixture.image, 0, sizeof(fixture.image));
	start_process(THIS_BOOT);
	write_and_reply("a=2 b=2");
	assert_log("a=1 b=2");
}

Test(ids, a_batch_from_the_journal_reserves_its_ids)
{
	produce_op_release(produce("a=1"), fixture.now);
	restart();
	fixture.partition++;

	struct produce_op *copy = produce("a=2");
	answer_and_wait(ERR_NONE);
	cr_assert_eq(reply(copy).error, ERR_NONE);
	assert_log("a=1");
}

Test(ids, observe_counts_and_writes)
{
	configure(SECTION_TOPIC, "topic", "dedup", "observe");
	write_and_reply("a=1");
	write_and_reply("a=1");
	assert_log("a=1 a=1");
	cr_assert_eq(fixture.id_index.counts.repeats, 1);
}

static struct reservations *reservation_in(const void *transaction)
{
	struct reservations *reservations = reservations_new(&fixture.id_index, 1, WINDOW);

	reservations->items[reservations->count++].entry =
	    (struct id_entry){XXH3_128bits("a", 1), 1};
	reservations->transaction = transaction;
	return reservations;
}

Test(ids, an_id_in_a_transaction_counts_for_others_only_at_the_commit)
{
	struct reservations *output = reservation_in(&fixture), *twin = reservation_in(&fixture),
	                    *other = reservation_in(NULL);

	cr_assert(reservations_take(output, true, fixture.now));
	reservations_produced(output);
	cr_assert(reservations_take(twin, true, fixture.now) && twin->items->is_repeat);
	cr_assert_not(reservations_take(other, true, fixture.now));
	reservations_settle(output, false, fixture.now);
	cr_assert(reservations_take(other, true, fixture.now) && !other->items->is_repeat);
	reservations_settle(twin, false, fixture.now);
	reservations_settle(other, true, fixture.now);
}

Test(ids, a_full_table_evicts_the_oldest_and_counts_it)
{
	char words[16];

	for (int i = 0; i < 400; i++, fixture.now += SECOND) {
		snprintf(words, sizeof(words), "%d=", i);
		write_and_reply(words);
	}
	cr_assert_eq(fixture.id_index.counts.evicted, 400 - 8 * 15);
	write_and_reply("399= 350= 0=");
	cr_assert_str_eq(fixture.last.words.text, "0=");
}

Test(ids, a_copy_into_another_size_keeps_them_all)
{
	_Alignas(uint64_t) static uint8_t image[5 * 4096];
	struct id_table larger;

	write_and_reply("a=1 b=1 c=1");
	id_table_create(&larger, image, sizeof(image), fixture.id_index.table.seed);
	cr_assert_eq(id_table_copy(&larger, &fixture.id_index.table, fixture.now), 0);
	fixture.id_index.table = larger;
	write_and_reply("a=1 b=1 c=1 d=1");
	assert_log("a=1 b=1 c=1 d=1");
}

Test(ids, a_newer_format_is_told_from_damage)
{
	struct id_table table;

	cr_assert_eq(id_table_open(&table, fixture.ids, sizeof(fixture.ids) / 2), ID_IMAGE_DAMAGED);
	store_int32(fixture.ids + 16, ID_TABLE_FORMAT + 1);
	cr_assert_eq(id_table_open(&table, fixture.ids, sizeof(fixture.ids)), ID_IMAGE_DAMAGED);
	store_int32(fixture.ids + 20, ~(ID_TABLE_FORMAT + 1));
	cr_assert_eq(id_table_open(&table, fixture.ids, sizeof(fixture.ids)), ID_IMAGE_TOO_NEW);
}

/* Each file was written with "a=1 b=1". Every later release must read it so. */
static void assert_opens_whole(void)
{
	start_process(THIS_BOOT);
	write_and_reply("a=1 b=2 c=1");
	assert_log("c=1");
	cr_assert_eq(fixture.id_index.counts.differing, 1);
}

Test(ids, format_1_is_migrated_whole)
{
	_Alignas(uint64_t) static uint8_t image[sizeof(fixture.ids)];
	struct id_table old, migrated;

	kill_process();
	load_fixture(FIXTURES "/ids-format-1", image, sizeof(image));
	cr_assert_eq(id_table_open(&old, image, sizeof(image)), ID_IMAGE_FORMAT_1);
	id_table_create(&migrated, memset(fixture.ids, 0, sizeof(image)), sizeof(image), old.seed);
	cr_assert_eq(id_table_migrate(&migrated, &old, fixture.now), 0);
	assert_opens_whole();
}

Test(ids, format_2_opens_whole)
{
	kill_process();
	load_fixture(FIXTURES "/ids-format-2", fixture.ids, sizeof(fixture.ids));
	assert_opens_whole();
}

Test(ids, an_added_id_header_is_a_uuid_of_version_7_in_every_format)
{
	regex_t uuid;

	configure(SECTION_TOPIC, "topic", "message.id.stamp", "id");
	/* SOME_TIME is 0x018bcfe5687b. */
	cr_assert_eq(regcomp(&uuid, "^018bcfe5-687b-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",
	                     REG_EXTENDED),
	             0);
	for (fixture.format = 0; fixture.format <= 2; fixture.format++) {
		write_and_reply("x x");
		cr_assert_str_eq(fixture.last.words.text, "x x");
		cr_assert_eq(regexec(&uuid, fixture.last.id_headers[0], 0, NULL, 0), 0);
		cr_assert_str_neq(fixture.last.id_headers[0], fixture.last.id_headers[1]);
	}
	regfree(&uuid);
}

Test(ids, no_retry_gives_a_record_another_id_header)
{
	configure(SECTION_TOPIC, "topic", "message.id.stamp", "id");
	produce_op_release(produce("x"), fixture.now);

	struct sent first = fixture.last;
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_str_eq(fixture.last.id_headers[0], first.id_headers[0]);
	restart();
	cr_assert_str_eq(fixture.last.id_headers[0], first.id_headers[0]);
	write_and_reply("x");
	assert_log("x");
}

/* --- A key's last value --- */

static void start_by_header(void)
{
	start();
	configure(SECTION_TOPIC, "topic", "message.id", "header:id");
}

TestSuite(keys, .init = start_by_header, .fini = fixture_stop);

/* Gives what the request adds to the log. */
static const char *written_of(const char *words)
{
	fixture.log[0] = '\0';
	cr_assert_eq(write_and_reply(words).error, ERR_NONE);
	return fixture.log;
}

#define assert_writes(words, expected)                                                             \
	do {                                                                                       \
		const char *written = written_of(words);                                           \
		cr_assert_str_eq(written, expected);                                               \
	} while (0)

static void refuse(const char *words)
{
	struct produce_op *op = produce(words);

	answer(ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(reply(op).error, ERR_MESSAGE_TOO_LARGE);
}

/* kill_process() fails the open writes first, which leaves traces that a real kill does not. */
static void kill_at_once(void)
{
	uint8_t ids[sizeof(fixture.ids)];

	memcpy(ids, fixture.ids, sizeof(ids));
	kill_process();
	memcpy(fixture.ids, ids, sizeof(ids));
}

Test(keys, a_tombstone_with_its_own_id_is_an_event)
{
	assert_writes("k=a@1 k=~@2 k=b@3", "k=a k=~ k=b");
	assert_writes("k=a@1 k=~@2 k=b@3", "");
}

Test(keys, a_tombstone_that_shares_an_id_is_written_and_absorbs_no_value)
{
	assert_writes("k=a@1 k=~@1 j=b@2", "k=a k=~ j=b");
	assert_writes("j=~@2", "j=~");
	assert_writes("j=~@2", "j=~");
	assert_writes("i=~@3", "i=~");
	assert_writes("i=c@3", "i=c");
	cr_assert_eq(fixture.id_index.counts.missing, 0);
}

Test(keys, with_the_key_as_id_a_tombstone_lets_one_value_in)
{
	configure(SECTION_TOPIC, "topic", "message.id", "key");
	assert_writes("k=a k=~ k=b", "k=a k=~ k=b");
	assert_writes("k=b k=c", "");
	assert_writes("k=~", "k=~");
	assert_writes("k=b", "k=b");
}

Test(keys, repeats_are_written_from_a_record_without_id_up_to_a_new_id)
{
	write_and_reply("k=a k=b@1 k=c@2 j=d@3");
	assert_writes("k=a", "k=a");
	restart();
	assert_writes("k=b@1 j=d@3", "k=b");
	assert_writes("k=c@2", "k=c");
	cr_assert_eq(fixture.id_index.counts.rewritten, 2);
	cr_assert_eq(fixture.id_index.counts.repeats, 1);

	assert_writes("k=e@4", "k=e");
	reconnect();
	assert_writes("k=b@1 k=c@2 k=e@4", "");
}

Test(keys, a_repeat_of_the_last_record_is_absorbed)
{
	write_and_reply("k=a@1");
	assert_writes("k=~ k=a@1 k=a@1", "k=~ k=a");
	restart();
	assert_writes("k=a@1", "");
}

Test(keys, null_keys_need_no_repeats)
{
	assert_writes("a@1 b a@1", "a b");
}

Test(keys, an_expired_id_may_begin_a_replay)
{
	write_and_reply("k=a@1");
	fixture.now += WINDOW + SECOND;
	write_and_reply("k=b@2");
	assert_writes("k=a@1", "k=a");
	assert_writes("k=b@2", "k=b");
}

Test(keys, a_failed_id_may_begin_a_replay)
{
	refuse("k=a@1");
	write_and_reply("k=b@2");
	assert_writes("k=a@1", "k=a");
	assert_writes("k=b@2", "k=b");
}

Test(keys, a_failed_id_is_no_repeat_even_if_the_clock_is_set_back)
{
	refuse("k=a@1");
	kill_process();
	fixture.now -= MINUTE;
	start_process(THIS_BOOT);
	assert_writes("k=a@1", "k=a");
}

Test(keys, an_id_that_was_abandoned_in_the_queue_may_begin_a_replay)
{
	struct produce_op *sent = produce("j=c@3"), *queued = produce("k=a@1");

	fixture.now += fixture.config->proxy.delivery_timeout + SECOND;
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_neq(reply(sent).error, ERR_NONE);
	cr_assert_neq(reply(queued).error, ERR_NONE);
	write_and_reply("k=b@2");
	assert_writes("k=a@1 k=b@2", "k=a k=b");
}

Test(keys, a_failed_write_neither_clears_a_marker_nor_is_the_last)
{
	write_and_reply("k=a@1 k=~");
	refuse("k=b@2");
	refuse("k=a@1");
	assert_writes("k=a@1", "k=a");
}

Test(keys, a_marker_is_there_before_its_record_is_sent)
{
	write_and_reply("k=a@1");
	produce_op_release(produce("k=~"), fixture.now);
	kill_at_once();
	memset(fixture.image, 0, sizeof(fixture.image));
	start_process(THIS_BOOT);
	assert_writes("k=a@1", "k=a");
}

Test(keys, a_batch_from_the_journal_clears_no_marker)
{
	write_and_reply("k=a@1 k=~");
	produce_op_release(produce("k=b@2"), fixture.now);
	kill_at_once();
	start_process(THIS_BOOT);
	settle_all();
	assert_writes("k=a@1", "k=a");
}

Test(keys, a_batch_from_the_journal_is_never_taken_for_absorbed)
{
	write_and_reply("k=a@1 k=b@2");
	configure(SECTION_TOPIC, "topic", "dedup", "observe");
	produce_op_release(produce("k=a@1"), fixture.now);
	configure(SECTION_TOPIC, "topic", "dedup", "on");
	restart();
	settle_all();
	assert_writes("k=b@2", "k=b");
}

Test(keys, a_connection_that_began_with_an_unseen_record_gets_its_repeats)
{
	write_and_reply("k=b@2 k=c@3 j=d@4");
	reconnect();
	assert_writes("k=a@1", "k=a");
	assert_writes("k=b@2 j=d@4", "k=b");
	reconnect();
	assert_writes("k=c@3", "k=c");
}

Test(keys, a_rewind_over_what_the_connection_carried_writes_nothing)
{
	write_and_reply("k=a@1");
	reconnect();
	assert_writes("k=a@1 k=b@2", "k=b");
	fixture.now += MINUTE;
	assert_writes("k=c@3", "k=c");
	assert_writes("k=a@1 k=b@2 k=c@3", "");
}

Test(keys, two_writers_of_one_stream_write_it_once)
{
	struct producer_source *first = fixture.source, *second = new_source();

	write_and_reply("k=a@1");
	fixture.source = second;
	assert_writes("k=a@1 k=b@2", "k=b");
	fixture.source = first;
	assert_writes("k=b@2 k=c@3", "k=c");
	producer_source_close(second);
}

/* Reserves a record of one key; an `id` of 0 is none. */
static struct reservations *reserve_record(int id, const void *queue, const void *transaction)
{
	struct reservations *reservations = reservations_new(&fixture.id_index, 1, WINDOW);

	reservations->items[reservations->count++] = (struct reservation){
	    .entry = {XXH3_128bits(&id, sizeof(id)), 1},
	    .key = 1,
	    .lacks_id = id == 0,
	};
	reservations->queue = queue;
	reservations->transaction = transaction;
	cr_assert(reservations_take(reservations, true, fixture.now));
	return reservations;
}

static bool store_record(int id)
{
	struct reservations *reservations = reserve_record(id, NULL, NULL);
	bool is_written = !reservations->items->is_repeat;

	reservations_settle(reservations, true, fixture.now);
	return is_written;
}

Test(keys, writes_that_race_leave_the_last_record_unknown)
{
	store_record(1);
	store_record(2);
	store_record(0);

	struct reservations *first = reserve_record(1, "one queue", NULL),
	                    *second = reserve_record(2, "another queue", NULL);
	reservations_settle(first, true, fixture.now);
	reservations_settle(second, true, fixture.now);
	cr_assert(store_record(2));
}

Test(keys, a_write_that_outlasts_its_rival_races_with_the_next)
{
	struct reservations *slow = reserve_record(0, "another queue", NULL), *next;

	store_record(0);
	next = reserve_record(1, NULL, NULL);
	reservations_settle(slow, true, fixture.now);
	reservations_settle(next, true, fixture.now);
	cr_assert(store_record(1));
}

Test(keys, a_new_id_does_not_clear_the_marker_of_a_later_write)
{
	store_record(0);

	struct reservations *value = reserve_record(1, NULL, NULL),
	                    *tombstone = reserve_record(0, NULL, NULL);
	reservations_settle(tombstone, true, fixture.now);
	reservations_settle(value, true, fixture.now);
	cr_assert(store_record(1));
}

Test(keys, a_transaction_that_outlasts_the_window_and_aborts_keeps_its_marker)
{
	struct reservations *value = reserve_record(1, NULL, &fixture), *tombstone, *repeat;

	reservations_produced(value);
	reservations_produced(tombstone = reserve_record(0, NULL, &fixture));
	fixture.now += 2 * WINDOW;
	repeat = reserve_record(1, NULL, &fixture);
	cr_assert_not(repeat->items->is_repeat);
	reservations_settle(repeat, false, 0);
	reservations_settle(tombstone, false, 0);
	reservations_settle(value, false, 0);
	cr_assert(store_record(1));
	cr_assert_gt(id_table_find_marker(&fixture.id_index.table, 1, &(uint32_t){0}), fixture.now);
}

static void overfill_table(void)
{
	char word[32];

	for (int i = 0; i < 400; i++, fixture.now += SECOND) {
		snprintf(word, sizeof(word), "x@%d", i);
		write_and_reply(word);
	}
}

Test(keys, a_full_table_evicts_ids_before_markers)
{
	write_and_reply("k=~");
	overfill_table();
	assert_writes("x@399", "");
	assert_writes("j=x@399", "");
	assert_writes("k=x@399", "k=x");
}

Test(keys, a_failed_id_evicts_nothing)
{
	overfill_table();

	uint8_t before[sizeof(fixture.ids)];
	memcpy(before, fixture.ids, sizeof(before));
	refuse("k=a@new");
	reservations_settle(reserve_record(1, NULL, &fixture), false, 0);
	cr_assert_arr_eq(fixture.ids, before, sizeof(before));
}

Test(keys, an_evicted_marker_is_still_found_also_in_a_copy)
{
	_Alignas(uint64_t) static uint8_t image[5 * 4096];
	struct id_table *table = &fixture.id_index.table, larger;
	uint32_t value;

	for (uint64_t i = 0; i < 400; i++)
		id_table_put_marker(table, XXH3_64bits(&i, sizeof(i)), 1, fixture.now + WINDOW,
		                    fixture.now);
	id_table_create(&larger, image, sizeof(image), table->seed);
	id_table_copy(&larger, table, fixture.now);
	for (uint64_t i = 0; i < 400; i++) {
		uint64_t hash = XXH3_64bits(&i, sizeof(i));

		cr_assert_geq(id_table_find_marker(table, hash, &value), fixture.now + WINDOW);
		cr_assert_geq(id_table_find_marker(&larger, hash, &value), fixture.now + WINDOW);
	}
}

Test(keys, a_copy_of_the_table_keeps_markers_and_expired_ids)
{
	_Alignas(uint64_t) static uint8_t image[5 * 4096];
	struct id_table larger;

	refuse("k=a@1");
	write_and_reply("k=b@2 j=c@3 j=~");
	id_table_create(&larger, image, sizeof(image), fixture.id_index.table.seed);
	id_table_copy(&larger, &fixture.id_index.table, fixture.now);
	fixture.id_index.table = larger;
	assert_writes("k=a@1 k=b@2 j=c@3", "k=a k=b j=c");
}

/* --- Random histories --- */

#define SEEDS 300
#define KEYS 3
#define EVENTS 24
#define WORD_SIZE 48

static const char *const id_sources[] = {"key", "header:id", "json:id"};

enum fault {
	NO_FAULT,
	REFUSED,
	KILLED,
	NEVER_SENT,
};

struct app {
	struct random random;
	int source;
	bool is_plain; /* every record has an ID of its own, and nothing fails or expires */
	int count, written;
	char events[EVENTS][WORD_SIZE];
	int last_event[KEYS];
	char last_stored[KEYS][WORD_SIZE];
};

/* Where the key is the ID, an app can change a value only by way of a tombstone. */
static void add_event(struct app *app)
{
	int key = random_below(&app->random, KEYS), id = app->count + 1;
	int before = app->last_event[key];
	bool by_key = app->source == 0, by_header = app->source == 1;
	bool deletes = (by_header || !app->is_plain) && random_percent(&app->random, 25);
	bool lacks_id = !app->is_plain && random_percent(&app->random, 15);
	char value[WORD_SIZE / 2] = "~", header[WORD_SIZE / 3] = "";

	if (!deletes)
		snprintf(value, sizeof(value), "{\"%s\":%d}", lacks_id ? "n" : "id", id);
	else if (!app->is_plain && before >= 0 && !strchr(app->events[before], '~') &&
	         random_percent(&app->random, 50))
		id = before + 1;
	if (by_header && !lacks_id)
		snprintf(header, sizeof(header), "@%d", id);
	if (by_key && !deletes && before >= 0 && !strchr(app->events[before], '~'))
		memcpy(app->events[app->count], app->events[before], WORD_SIZE);
	else
		snprintf(app->events[app->count], WORD_SIZE, "%c=%s%s", 'a' + key, value, header);
	app->last_event[key] = app->count++;
}

static void read_log(struct app *app)
{
	char *rest = fixture.log;

	for (const char *word; (word = strsep(&rest, " ")) && *word; app->written++)
		snprintf(app->last_stored[*word - 'a'], WORD_SIZE, "%s", word);
	fixture.log[0] = '\0';
}

static struct produce_op *queue_events(const struct app *app, int from, int to)
{
	char words[EVENTS * WORD_SIZE] = "", *end = words;

	for (; from < to; from++)
		end = stpcpy(stpcpy(end, app->events[from]), " ");
	fixture.timestamp = ++fixture.now;
	return enqueue(words);
}

/*
 * Sends them in one request or two, and returns whether all were acknowledged. A second request
 * could still be queued at a kill, which is the fault NEVER_SENT.
 */
static bool send_events(struct app *app, int from, int to, enum fault fault)
{
	int middle = fault == KILLED ? to : random_between(&app->random, from + 1, to);
	int count = middle < to ? 2 : 1;
	struct produce_op *ops[2] = {queue_events(app, from, middle),
	                             count == 2 ? queue_events(app, middle, to) : NULL};
	bool acknowledged = fault != KILLED;

	step();
	for (int i = 0; fault == REFUSED && i < count && fixture.in_flight[0]; i++)
		answer(ERR_MESSAGE_TOO_LARGE);
	if (fault == KILLED) {
		produce_op_release(ops[0], fixture.now);
		kill_at_once();
		start_process(THIS_BOOT);
	}
	settle_all();
	wait_for(SECOND);
	settle_all();
	for (int i = 0; i < count && fault != KILLED; i++)
		acknowledged &= reply(ops[i]).error == ERR_NONE;
	read_log(app);
	return acknowledged;
}

static enum fault pick_fault(struct app *app, enum fault worst)
{
	if (app->is_plain || random_percent(&app->random, 75))
		return NO_FAULT;
	return random_between(&app->random, REFUSED, (int)worst);
}

static void disturb(struct app *app)
{
	if (random_percent(&app->random, 15))
		reconnect();
	if (random_percent(&app->random, 3))
		restart();
}

/* Returns the first event that was lost on the client's side, or else the last event. */
static int send_new_events(struct app *app, int total)
{
	int first_lost = total - 1;

	while (app->count < total) {
		int from = app->count;
		enum fault fault = pick_fault(app, NEVER_SENT);

		do
			add_event(app);
		while (app->count < total && random_percent(&app->random, 60));
		if (fault == NEVER_SENT)
			first_lost = MIN(first_lost, from);
		else
			send_events(app, from, app->count, fault);
		if (!app->is_plain && random_percent(&app->random, 30))
			wait_for(WINDOW / 2);
	}
	return first_lost;
}

/*
 * Unless it is `unbroken`, the replay has faults and rewinds. Returns the earliest event reached.
 */
static int replay(struct app *app, int from, bool unbroken)
{
	for (int at = from; at < app->count;) {
		int to = at + random_between(&app->random, 1, MIN(5, app->count - at));
		bool acknowledged =
		    send_events(app, at, to, unbroken ? NO_FAULT : pick_fault(app, KILLED));

		if (!acknowledged || (!unbroken && random_percent(&app->random, 5)))
			to = random_between(&app->random, 0, at);
		if (!unbroken)
			disturb(app);
		at = to;
		from = MIN(from, at);
	}
	return from;
}

static void check_last_values(const struct app *app, int from)
{
	for (int key = 0; key < KEYS; key++) {
		char expected[WORD_SIZE];

		if (app->last_event[key] < from)
			continue;
		memcpy(expected, app->events[app->last_event[key]], WORD_SIZE);
		expected[strcspn(expected, "@")] = '\0';
		cr_assert_str_eq(app->last_stored[key], expected, "seed %d: %s, not %s",
		                 (int)app->random.seed, app->last_stored[key], expected);
	}
}

static struct app start_app(int seed, bool is_plain)
{
	struct app app = {
	    .random = {(uint64_t)seed},
	    .source = seed % 3,
	    .is_plain = is_plain,
	    .last_event = {-1, -1, -1},
	};

	fixture_stop();
	start();
	configure(SECTION_TOPIC, "topic", "message.id", id_sources[app.source]);
	return app;
}

/* A record that the proxy never saw can be told only on one new connection, as the manual says. */
Test(keys, after_any_replay_each_key_has_the_apps_last_record)
{
	for (int seed = 0; seed < SEEDS; seed++) {
		struct app app = start_app(seed, false);

		for (int total = EVENTS / 4; total <= EVENTS; total += EVENTS / 4) {
			int first_lost = send_new_events(&app, total);
			bool unbroken = first_lost < total - 1;

			if (unbroken)
				reconnect();
			int from = random_between(&app.random, 0, first_lost);
			check_last_values(&app, replay(&app, from, unbroken));
		}
	}
}

Test(keys, no_plain_replay_writes_anything)
{
	for (int seed = 0; seed < SEEDS / 3; seed++) {
		struct app app = start_app(seed, true);

		send_new_events(&app, EVENTS);
		app.written = 0;
		for (int i = 0; i < 3; i++)
			check_last_values(&app,
			                  replay(&app, random_below(&app.random, EVENTS), false));
		cr_assert_eq(app.written, 0, "seed %d", seed);
	}
}

static enum id_extracted in_json(const char *json, XXH128_hash_t *id)
{
	static char path[] = "order.id";

	return id_extract(&(struct id_source){ID_JSON, path},
	                  &(struct record){.value = span_of(json)}, 0, id);
}

Test(id_extract, json)
{
	static const struct {
		const char *json;
		enum id_extracted extracted;
		bool is_same;
	} cases[] = {
	    {"{\"id\": 1, \"order\": {\"items\": [{\"id\": 2}], \"id\": \"\\u0037\"}}", ID_FOUND,
	     true},
	    {"{\"order\": {\"id\": \"8\", \"id\": \"7\"}}", ID_FOUND, true},
	    {"{\"order\": {\"id\": 7}}", ID_FOUND, false},
	    {"{\"order\": {\"id\": \"\"}}", ID_MISSING},
	    {"{\"order\": {\"id\": null}}", ID_MISSING},
	    {"{\"order\": {\"id\": [\"7\"]}}", ID_MISSING},
	    {"{\"order\": [\"7\"]}", ID_MISSING},
	    {"{\"order\": [{\"id\": \"7\"}]}", ID_MISSING},
	    {"{\"order\": {}, \"other\": {\"id\": \"7\"}}", ID_MISSING},
	    {"[{\"order\": {\"id\": \"7\"}}]", ID_MISSING},
	    {"{\"order\": {\"id\": \"7\"}", ID_BAD_JSON},
	    {"{\"order\": {\"id\": \"7\"}} x", ID_BAD_JSON},
	    {"", ID_BAD_JSON},
	};
	XXH128_hash_t seven, id;

	cr_assert_eq(in_json("{\"order\":{\"id\":\"7\"}}", &seven), ID_FOUND);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		cr_assert_eq(in_json(cases[i].json, &id), cases[i].extracted, "%s", cases[i].json);
		if (cases[i].extracted == ID_FOUND)
			cr_assert_eq(XXH128_isEqual(id, seven), cases[i].is_same, "%s",
			             cases[i].json);
	}
}
