#include "proxy/core/produce/window.h"

#include "tests/unit/fixture.h"

/* Sends a record that is too large to be merged with another. Its key is the letter. */
static void send_large(char letter)
{
	static char word[MERGE_BYTES * 2 / 3];

	memset(word, 'x', sizeof(word) - 1);
	word[0] = letter;
	word[1] = '=';
	produce_op_release(produce(word), fixture.now);
}

static void assert_large_sent(char letter, int epoch, int sequence)
{
	cr_assert_eq(fixture.last.words.text[0], letter);
	cr_assert_eq(fixture.last.seq.epoch, epoch);
	cr_assert_eq(fixture.last.seq.sequence, sequence);
}

static void start(void)
{
	fixture_start();
	fixture.takes_more = true;
	fixture.codec = CODEC_ZSTD;
	fixture.topic_id.bytes[0] = 1;
}

/* After one success, the batches a, b and c are in flight under the sequences 1 to 3. */
static void send_three(void)
{
	write_and_reply("first");
	for (const char *letter = "abc"; *letter; letter++)
		send_large(*letter);
	assert_large_sent('c', 0, 3);
}

TestSuite(window, .init = start, .fini = fixture_stop);

Test(window, opens_with_a_success_and_holds_five)
{
	for (const char *letter = "abcdefg"; *letter; letter++)
		send_large(*letter);
	cr_assert_eq(fixture.requests, 1);
	answer(ERR_NONE);
	assert_large_sent('f', 0, WINDOW_MAX);
	answer_in_part(ERR_NONE);
	assert_large_sent('g', 0, WINDOW_MAX + 1);
}

Test(window, small_writes_wait_to_be_merged)
{
	write_and_reply("first");
	produce_op_release(produce("a"), fixture.now);
	produce_op_release(produce("b"), fixture.now);
	assert_sent("a", 0, 1);
}

Test(window, stays_shut_for_old_timestamps)
{
	write_and_reply("first");
	fixture.timestamp -= RECENT_RECORD;
	send_large('a');
	send_large('b');
	assert_large_sent('a', 0, 1);
}

Test(window, after_a_break_the_oldest_goes_again_alone)
{
	send_three();
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	assert_large_sent('a', 0, 1);
	answer_and_wait(ERR_NONE);
	assert_large_sent('b', 0, 2);
}

Test(window, a_repeat_of_the_last_batch_proves_those_that_a_restarted_broker_forgot)
{
	send_three();
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	answer_and_wait(ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
	answer_and_wait(ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
	assert_large_sent('c', 0, 3);
	fixture.log_end[0] = 3;
	fixture.log_append_time = fixture.timestamp;
	answer(ERR_NONE);
	assert_idle();
	cr_assert(fixture.failures == 0 && fixture.producer_ids == 1);
}

Test(window, sequences_behind_a_refused_batch_are_not_used_again)
{
	send_three();
	answer_in_part(ERR_NOT_ENOUGH_REPLICAS);
	answer_in_part(ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	assert_large_sent('a', 1, 0);
}

Test(window, a_crash_leaves_all_its_batches_in_the_journal)
{
	send_three();
	answer_in_part(ERR_NONE);
	send_large('d'); /* takes the slot that was a's */
	restart();
	cr_assert_eq(fixture.recovered.batches, 3);
	for (int i = 0; i < 3; i++) {
		assert_large_sent("bcd"[i], 0, 2 + i);
		answer_and_wait(ERR_NONE);
	}
	assert_idle();
}
