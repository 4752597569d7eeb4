#include <regex.h>

#include "proxy/ids/locator.h"
#include "tests/unit/bench.h"

#define WINDOW (10 * MINUTE)

static void start(void)
{
	bench_start();
	configure(SECTION_TOPIC, "topic", "message.id", "key");
	configure(SECTION_TOPIC, "topic", "message.id.window", "10m");
	configure(SECTION_TOPIC, "topic", "retry.match", "unacknowledged");
}

TestSuite(ids, .init = start, .fini = bench_stop);

Test(ids, a_topic_takes_an_id_once_in_a_window_on_any_partition)
{
	write_and_reply("a=1 b=1 a=1");
	bench.partition++;
	bench.now += WINDOW - 1;
	cr_assert_eq(write_and_reply("b=2").error, ERR_NONE);
	write_and_reply("a=1 c=1");
	assert_log("a=1 b=1 c=1");
	cr_assert_eq(bench.registry.counts.repeats, 3);
	cr_assert_eq(bench.registry.counts.differing, 1);

	bench.now += 2 * SECOND;
	write_and_reply("a=1 c=1");
	assert_log("a=1 b=1 c=1 a=1");
}

Test(ids, a_record_without_one_is_written_and_counted)
{
	write_and_reply("bare bare");
	cr_assert_eq(bench.registry.counts.missing, 2);
	configure(SECTION_TOPIC, "topic", "message.id", "json:id");
	write_and_reply("{ {");
	cr_assert_eq(bench.registry.counts.bad_json, 2);
	assert_log("bare bare { {");
}

Test(ids, a_copy_waits_for_the_first_and_is_written_if_that_fails)
{
	struct ticket *first = produce("a=1"), *second;

	bench.partition++;
	second = produce("a=2");
	wait_for(SECOND);
	cr_assert_not(ticket_is_due(second, bench.now));
	answer_and_wait(ERR_MESSAGE_TOO_LARGE);
	settle_all();
	cr_assert_eq(reply(first).error, ERR_MESSAGE_TOO_LARGE);
	cr_assert_eq(reply(second).error, ERR_NONE);
	assert_log("a=2");
}

Test(ids, a_crash_leaves_no_id_whose_record_was_not_stored)
{
	write_and_reply("a=1");
	ticket_release(produce("b=1"), bench.now);
	kill_process();
	memset(bench.image, 0, sizeof(bench.image));
	start_process(THIS_BOOT);
	write_and_reply("a=2 b=2");
	assert_log("a=1 b=2");
}

Test(ids, a_batch_from_the_journal_claims_its_ids)
{
	ticket_release(produce("a=1"), bench.now);
	restart();
	bench.partition++;

	struct ticket *copy = produce("a=2");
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
	cr_assert_eq(bench.registry.counts.repeats, 1);
}

static struct claims *claim_in(const void *transaction)
{
	struct claims *claims = claims_new(&bench.registry, 1, WINDOW);

	claims->items[claims->count++].entry.id = XXH3_128bits("a", 1);
	claims->transaction = transaction;
	return claims;
}

Test(ids, one_in_a_transaction_counts_for_others_only_at_the_commit)
{
	struct claims *output = claim_in(&bench), *twin = claim_in(&bench), *other = claim_in(NULL);

	cr_assert(claims_stake(output, true, bench.now));
	claims_produced(output);
	cr_assert(claims_stake(twin, true, bench.now) && twin->items->is_repeat);
	cr_assert_not(claims_stake(other, true, bench.now));
	claims_settle(output, false, bench.now);
	cr_assert(claims_stake(other, true, bench.now) && !other->items->is_repeat);
	claims_settle(twin, false, bench.now);
	claims_settle(other, true, bench.now);
}

Test(ids, a_full_table_evicts_the_oldest_and_counts_it)
{
	char words[16];

	for (int i = 0; i < 400; i++, bench.now += SECOND) {
		snprintf(words, sizeof(words), "%d=", i);
		write_and_reply(words);
	}
	cr_assert_eq(bench.registry.counts.evicted, 400 - 8 * 21);
	write_and_reply("399= 350= 0=");
	cr_assert_str_eq(bench.last.words.text, "0=");
}

Test(ids, a_copy_into_another_size_keeps_them_all)
{
	_Alignas(uint64_t) static uint8_t image[5 * 4096];
	struct id_table larger;

	write_and_reply("a=1 b=1 c=1");
	id_table_create(&larger, image, sizeof(image), bench.registry.table.seed);
	cr_assert_eq(id_table_copy(&larger, &bench.registry.table, bench.now), 0);
	bench.registry.table = larger;
	write_and_reply("a=1 b=1 c=1 d=1");
	assert_log("a=1 b=1 c=1 d=1");
}

Test(ids, a_newer_format_is_told_from_damage)
{
	struct id_table table;

	cr_assert_eq(id_table_open(&table, bench.ids, sizeof(bench.ids) / 2), ID_IMAGE_DAMAGED);
	store_int32(bench.ids + 16, ID_TABLE_FORMAT + 1);
	cr_assert_eq(id_table_open(&table, bench.ids, sizeof(bench.ids)), ID_IMAGE_DAMAGED);
	store_int32(bench.ids + 20, ~(ID_TABLE_FORMAT + 1));
	cr_assert_eq(id_table_open(&table, bench.ids, sizeof(bench.ids)), ID_IMAGE_TOO_NEW);
}

/* The fixture was written on this bench, with "a=1 b=1". Every later release must read it so. */
Test(ids, format_1_opens_whole)
{
	kill_process();
	load_fixture(FIXTURES "/ids-format-1", bench.ids, sizeof(bench.ids));
	start_process(THIS_BOOT);
	write_and_reply("a=1 b=2 c=1");
	assert_log("c=1");
	cr_assert_eq(bench.registry.counts.differing, 1);
}

Test(ids, a_stamp_is_a_uuid_of_version_7_in_every_format)
{
	regex_t uuid;

	configure(SECTION_TOPIC, "topic", "message.id.stamp", "id");
	/* SOME_TIME is 0x018bcfe5687b. */
	cr_assert_eq(regcomp(&uuid, "^018bcfe5-687b-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$",
	                     REG_EXTENDED),
	             0);
	for (bench.format = 0; bench.format <= 2; bench.format++) {
		write_and_reply("x x");
		cr_assert_str_eq(bench.last.words.text, "x x");
		cr_assert_eq(regexec(&uuid, bench.last.stamps[0], 0, NULL, 0), 0);
		cr_assert_str_neq(bench.last.stamps[0], bench.last.stamps[1]);
	}
	regfree(&uuid);
}

Test(ids, no_retry_gives_a_record_another_stamp)
{
	configure(SECTION_TOPIC, "topic", "message.id.stamp", "id");
	ticket_release(produce("x"), bench.now);

	struct sent first = bench.last;
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_str_eq(bench.last.stamps[0], first.stamps[0]);
	restart();
	cr_assert_str_eq(bench.last.stamps[0], first.stamps[0]);
	write_and_reply("x");
	assert_log("x");
}

static enum located in_json(const char *json, XXH128_hash_t *id)
{
	static char path[] = "order.id";

	return locate_id(&(struct id_source){ID_JSON, path},
	                 &(struct record){.value = span_of(json)}, 0, id);
}

Test(locator, json)
{
	static const struct {
		const char *json;
		enum located located;
		bool is_same;
	} cases[] = {
	    {"{\"id\": 1, \"order\": {\"items\": [{\"id\": 2}], \"id\": \"\\u0037\"}}", LOCATED,
	     true},
	    {"{\"order\": {\"id\": \"8\", \"id\": \"7\"}}", LOCATED, true},
	    {"{\"order\": {\"id\": 7}}", LOCATED, false},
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

	cr_assert_eq(in_json("{\"order\":{\"id\":\"7\"}}", &seven), LOCATED);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		cr_assert_eq(in_json(cases[i].json, &id), cases[i].located, "%s", cases[i].json);
		if (cases[i].located == LOCATED)
			cr_assert_eq(XXH128_isEqual(id, seven), cases[i].is_same, "%s",
			             cases[i].json);
	}
}
