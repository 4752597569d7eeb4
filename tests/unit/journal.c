#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/core/journal/layout.h"
#include "proxy/state/clock_file.h"
#include "proxy/state/topic_id_file.h"
#include "tests/unit/fixture.h"

TestSuite(journal, .init = fixture_start, .fini = fixture_stop);

static void crash_with_in_flight(const char *words)
{
	produce_op_release(produce(words), fixture.now);
	restart();
}

Test(journal, an_open_batch_goes_again_as_it_was_and_ahead_of_new_records)
{
	write_and_reply("first");
	crash_with_in_flight("a b");
	assert_sent("a b", 0, 1);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID);

	fixture.timestamp++;
	cr_assert_eq(write_and_reply("a b c").base_offset, 1);
	assert_log("first a b c");
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + 1);
	cr_assert_eq(fixture.last.seq.sequence, 0);
}

Test(journal, an_open_batch_survives_crash_after_crash)
{
	crash_with_in_flight("a");
	restart();
	answer_and_wait(ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
	restart();
	assert_sent("a", 0, 0);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + 1);
	answer(ERR_NONE);
	restart();
	cr_assert(fixture.recovered.batches == 0 && fixture.recovered.unacked_count == 1);
}

Test(journal, nothing_is_resent_past_delivery_timeout)
{
	produce_op_release(produce("a"), fixture.now);
	kill_process();
	fixture.now += fixture.config->proxy.delivery_timeout;
	start_process(THIS_BOOT);
	cr_assert(fixture.requests == 1 && fixture.abandoned == 1);
}

Test(journal, unacked_records_come_back_unless_a_retry_has_matched_them)
{
	write_unanswered("a b");
	fixture.timestamp++;
	write_and_reply("a acknowledged");
	restart();
	cr_assert_eq(fixture.recovered.unacked_count, 1);
	fixture.timestamp++;
	write_and_reply("a b acknowledged");
	assert_log("a b acknowledged a acknowledged");
}

Test(journal, an_unacked_record_that_moves_twice_in_one_merge_absorbs_one_retry)
{
	write_unanswered("a");
	produce_op_release(enqueue("a new"), fixture.now);
	reconnect();

	struct produce_op *op = produce("a");
	cr_assert_eq(reply(op).base_offset, 0);
	restart();
	fixture.timestamp++;
	write_and_reply("a");
	assert_log("a new a");
}

Test(journal, an_answer_that_died_with_the_process_is_covered_by_its_timestamp)
{
	write_and_reply("a");
	restart();
	cr_assert_eq(write_and_reply("a").base_offset, 0);
	restart();
	cr_assert_eq(write_and_reply("a").base_offset, 0);
}

Test(journal, after_a_reboot_nothing_is_unacked_or_resent)
{
	write_unanswered("a b");
	produce_op_release(produce("open"), fixture.now);
	kill_process();
	start_process("second boot");
	cr_assert_eq(fixture.condition, JOURNAL_REBOOTED);
	cr_assert(fixture.recovered.batches == 0 && fixture.recovered.unacked_count == 0);
	write_and_reply("a");
	fixture.timestamp++;
	write_and_reply("b");
	assert_log("a b b");
}

Test(journal, the_ring_wraps_while_a_batch_is_stuck)
{
	fixture.leaders[1] = 1;
	fixture.partition = 1;
	produce_op_release(produce("stuck"), fixture.now);
	reconnect();
	fixture.partition = 0;
	for (int i = 0; i < 1000; i++) {
		write_and_reply(i % 3 ? "some words" : "and a few words more");
		if (i % 37 == 0) {
			restart();
			cr_assert(fixture.condition == JOURNAL_SOUND &&
			          fixture.recovered.batches == 1);
		}
	}
	cr_assert_gt(fixture.recovered.answered, 100);
}

Test(journal, a_full_journal_slows_only_the_producer_that_fills_it)
{
	struct journal_slot slots[JOURNAL_MIN_SIZE / JOURNAL_BLOCK], other;
	size_t used = 0;

	while (journal_put_batch(&fixture.journal, 0, LITERAL("x"), (struct checksummed){0}, used,
	                         &slots[used]))
		used++;
	cr_assert_lt(used, fixture.journal.block_count);
	cr_assert_eq(write_and_reply("healthy").error, ERR_NONE);

	while (journal_put_batch(&fixture.journal, 0, LITERAL("x"), (struct checksummed){0}, 0,
	                         &other))
		slots[used++] = other;
	send_and_forget("waits");
	cr_assert_null(fixture.in_flight[0], "a batch is in the journal before it is sent");
	for (size_t i = 0; i < used; i++)
		journal_free_slot(&fixture.journal, slots[i * 7 % used]);
	wait_for(100);
	assert_sent("waits", 0, 1);
}

Test(journal, a_batch_that_is_too_large_is_written_without_it_and_reported)
{
	char words[JOURNAL_MIN_SIZE / 4] = "";

	write_unanswered("k=on");
	for (size_t i = 0; i < 200; i++)
		memcpy(words + i * 6, "k=off ", 7);
	cr_assert_eq(write_and_reply(words).error, ERR_NONE);
	cr_assert_eq(fixture.degraded, 1);
	restart();
	cr_assert_eq(fixture.recovered.unacked_count, 0,
	             "an unacked record must not outlive its key's newer value");
}

/* A damaged journal must never bring back the unacked records that these retries have matched. */
static void write_history(void)
{
	write_unanswered("a b");
	fixture.timestamp++;
	write_and_reply("a");
	write_and_reply("b c");
	produce_op_release(produce("open"), fixture.now);
	kill_process();
}

static struct producer *the_producer(void *owner, struct span name)
{
	return &fixture.producer;
}

/* Returns whether the damage was noticed. */
static bool check_damaged(struct span image)
{
	struct journal_contents contents;
	struct journal journal = {0};

	journal_scan(image, THIS_BOOT, 0, &contents);
	producer_init(&fixture.producer, fixture.producer.setup);

	struct recovered found = recover(&journal, &contents, the_producer, NULL, fixture.now);
	bool noticed = contents.condition == JOURNAL_DAMAGED;
	if (found.unacked_count > 0 || found.batches != !noticed ||
	    (!noticed && found.answered != 3))
		cr_assert_fail("%zu unacked, %zu batches, %zu answered", found.unacked_count,
		               found.batches, found.answered);
	producer_free(&fixture.producer, fixture.now);
	journal_contents_free(&contents);
	return noticed;
}

Test(journal, damage_at_any_offset_is_noticed_or_harmless)
{
	size_t noticed = 0;

	write_history();
	for (size_t at = 0; at < sizeof(fixture.image); at++) {
		uint8_t was = fixture.image[at];

		fixture.image[at] = (uint8_t)(was ^ (was ? 1U << at % 8 : 0xff));
		noticed += check_damaged((struct span){fixture.image, sizeof(fixture.image)});
		fixture.image[at] = was;
	}
	cr_assert_gt(noticed, HEADER_SIZE);
	start_process(THIS_BOOT);
}

Test(journal, a_cut_at_any_offset_is_noticed)
{
	size_t noticed = 0;

	write_history();
	for (size_t len = 0; len < sizeof(fixture.image); len++) {
		uint8_t *cut = must(malloc(len + 1)); /* so that ASan sees a read past it */

		noticed += check_damaged((struct span){memcpy(cut, fixture.image, len), len});
		free(cut);
	}
	cr_assert_eq(noticed, sizeof(fixture.image));
	start_process(THIS_BOOT);
}

Test(journal, a_newer_format_is_told_from_damage)
{
	struct journal_contents contents;

	store_int32(fixture.image + AT_FORMAT, JOURNAL_FORMAT + 1);
	store_int32(fixture.image + AT_PREAMBLE_CRC,
	            (int32_t)journal_crc(fixture.image, AT_PREAMBLE_CRC));
	journal_scan((struct span){fixture.image, sizeof(fixture.image)}, THIS_BOOT, 0, &contents);
	cr_assert_eq(contents.condition, JOURNAL_TOO_NEW);
}

/*
 * When the file was written, "done" was answered, "k=lost spent" was not, "spent" was retried and
 * answered, and "open" was in flight. Every later release must read it like this.
 */
Test(journal, format_1_opens_whole)
{
	kill_process();
	load_fixture(FIXTURES "/journal-format-1", fixture.image, sizeof(fixture.image));
	fixture.log_end[0] = 3;
	start_process(THIS_BOOT);
	cr_assert_eq(fixture.condition, JOURNAL_SOUND);
	assert_sent("open", 0, 3);

	cr_assert_eq(write_and_reply("done").base_offset, 0);
	fixture.timestamp++;
	cr_assert_eq(write_and_reply("k=lost").base_offset, 1);
	cr_assert_eq(write_and_reply("open").base_offset, 3);
	cr_assert_eq(write_and_reply("spent").base_offset, 4);
}

static msec time_passed(const char *boot, msec uptime, msec wall)
{
	struct clock_reading saved = {
	    .boot = THIS_BOOT,
	    .uptime = HOUR,
	    .wall = SOME_TIME,
	    .now = SOME_TIME - 5 * HOUR,
	};
	struct clock_reading current = {.uptime = uptime, .wall = wall};

	snprintf(current.boot, sizeof(current.boot), "%s", boot);
	return clock_continued(&saved, &current) - saved.now;
}

Test(clock, within_one_boot_only_the_uptime_counts)
{
	cr_assert_eq(time_passed(THIS_BOOT, HOUR + SECOND, SOME_TIME + HOUR), SECOND);
	cr_assert_eq(time_passed(THIS_BOOT, HOUR + SECOND, SOME_TIME - HOUR), SECOND);
}

Test(clock, across_a_reboot_the_wall_clock_counts_but_never_backwards)
{
	cr_assert_eq(time_passed("next boot", 2 * HOUR, SOME_TIME + MINUTE), MINUTE);
	cr_assert_eq(time_passed("next boot", 2 * HOUR, SOME_TIME - MINUTE), 0);
	cr_assert_eq(time_passed(THIS_BOOT, SECOND, SOME_TIME + MINUTE), MINUTE, "the uptime fell");
}

static char state_dir[] = "/tmp/oncegate-unit-XXXXXX", *state_file;

static void install_fixture(const char *source, const char *name)
{
	struct reason why;
	char *text = file_read_text(source, &why);

	cr_assert(text && mkdtemp(state_dir));
	state_file = xasprintf("%s/%s", state_dir, name);
	cr_assert(file_replace(state_file, span_of(text), &why));
	free(text);
}

static void remove_fixture(void)
{
	unlink(state_file);
	rmdir(state_dir);
	free(state_file);
}

/* The fixture's own clock is 100,000,000 seconds behind its wall clock. */
Test(clock, format_1_opens, .fini = remove_fixture)
{
	struct clock_file file;

	install_fixture(FIXTURES "/clock-format-1", "clock");
	clock_file_load(&file, state_dir);
	cr_assert_lt(llabs(clock_wall() - clock_now() - 100000000 * SECOND), MINUTE);
}

Test(topic_ids, format_1_opens_whole, .fini = remove_fixture)
{
	struct topic_ids ids;
	struct reason why;
	msec since;

	install_fixture(FIXTURES "/topics-format-1", "topics");
	cr_assert(topic_ids_open(&ids, state_dir, &why));
	cr_assert_eq(topic_ids_get(&ids, "clicks", &since).bytes[0], 0x11);
	cr_assert_eq(since, 0);
	cr_assert_eq(topic_ids_get(&ids, "orders", &since).bytes[15], 0x30);
	cr_assert_eq(since, 1700000000123);
	topic_ids_close(&ids);
}
