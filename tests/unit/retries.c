#include "proxy/core/retry/key_check.h"
#include "tests/unit/fixture.h"

TestSuite(unacked_count, .init = fixture_start, .fini = fixture_stop);
TestSuite(timestamps, .init = fixture_start, .fini = fixture_stop);
TestSuite(closes, .init = fixture_start, .fini = fixture_stop);
TestSuite(key_checks, .init = fixture_start, .fini = fixture_stop);
TestSuite(contents, .init = fixture_start, .fini = fixture_stop);

/* As a client that stamps its records anew at each attempt. */
static void restamp(void)
{
	fixture.timestamp++;
}

static void switch_to(struct producer_source *source, struct producer_source **other)
{
	*other = fixture.source;
	fixture.source = source;
}

Test(unacked_count, a_retry_gets_the_offset_of_its_original)
{
	write_and_reply("before");
	write_unanswered("a b");
	restamp();
	cr_assert_eq(write_and_reply("a b").base_offset, 1);
	assert_log("before a b");
	cr_assert_eq(fixture.absorbed[MATCH_UNACKNOWLEDGED], 2);
}

Test(unacked_count, a_unacked_is_spent_once)
{
	write_unanswered("same same");
	restamp();
	write_and_reply("same same same");
	write_and_reply("same");
	assert_log("same same same same");
}

Test(unacked_count, a_retry_may_be_split_reordered_and_merged_with_news)
{
	fixture.codec = CODEC_SNAPPY;
	write_unanswered("a b c d");
	cr_assert_eq(write_and_reply("d e").base_offset, 3);
	cr_assert_eq(write_and_reply("b f a").base_offset, -1);
	cr_assert_eq(write_and_reply("c").base_offset, 2);
	assert_log("a b c d e f");
	cr_assert_eq(fixture.last.codec, CODEC_SNAPPY);
}

Test(unacked_count, retries_stacked_in_an_outage_are_written_once)
{
	fixture.leaders[0] = -1;
	for (int attempt = 0; attempt < 3; attempt++) {
		struct produce_op *op = produce("same same");

		wait_for(fixture.config->proxy.answer_timeout);
		cr_assert_eq(reply(op).error, ERR_NOT_LEADER_OR_FOLLOWER);
		restamp();
	}
	fixture.leaders[0] = 0;
	wait_for(SECOND);
	cr_assert_eq(write_and_reply("same same").base_offset, 0);
	assert_log("same same");
}

Test(unacked_count, a_copy_waits_for_its_original_and_is_written_if_that_fails)
{
	produce_op_release(produce("a"), fixture.now);
	reconnect();

	struct produce_op *copy = produce("a");
	cr_assert_not(produce_op_is_due(copy, fixture.now));
	answer(ERR_INVALID_TIMESTAMP);
	answer(ERR_NONE);
	cr_assert_eq(reply(copy).error, ERR_NONE);
	assert_log("a");
}

Test(unacked_count, an_abandoned_original_gives_none)
{
	produce_op_release(produce("a"), fixture.now);
	reconnect();
	wait_for(fixture.config->proxy.delivery_timeout);
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_eq(fixture.abandoned, 1);
	write_and_reply("a");
	assert_log("a");
}

Test(unacked_count, equal_records_of_one_connection_are_no_retries_of_each_other)
{
	struct produce_op *first = enqueue("same"), *second = enqueue("same");

	produce_op_release(first, fixture.now);
	produce_op_release(second, fixture.now);
	settle_all();
	assert_log("same same");
}

Test(unacked_count, acks_0_gives_none)
{
	send_and_forget("a");
	reconnect();
	write_and_reply("a");
	assert_log("a a");
}

Test(unacked_count, key_value_and_partition_must_all_match)
{
	write_unanswered("k=v");
	write_and_reply("k=w j=v v kv");
	fixture.partition = 1;
	write_and_reply("k=v");
	assert_log("k=v k=w j=v v kv k=v");
}

Test(unacked_count, a_credit_lasts_retry_window_from_the_last_attempt)
{
	msec window = fixture.config->proxy.retry_window;

	write_unanswered("a b");
	wait_for(window);
	write_unanswered("a");
	wait_for(1);
	history_table_tidy(&fixture.histories, fixture.now);
	write_and_reply("a b");
	assert_log("a b b");
}

Test(unacked_count, on_off_on_ends_as_on)
{
	write_unanswered("k=on");
	restamp();
	write_and_reply("k=off");
	write_and_reply("k=on");
	assert_log("k=on k=off k=on");
}

Test(unacked_count, on_off_on_ends_as_on_within_one_batch)
{
	write_unanswered("k=on");
	restamp();
	write_and_reply("k=off k=on");
	assert_log("k=on k=off k=on");
}

Test(unacked_count, on_off_on_ends_as_on_even_when_the_off_is_forgotten)
{
	write_unanswered("k=on");
	restamp();
	write_and_reply("k=off");
	fingerprints_discard(fixture.histories.answered);
	write_and_reply("k=on");
	assert_log("k=on k=off k=on");
}

Test(unacked_count, on_off_on_ends_as_on_when_the_off_failed_too)
{
	write_unanswered("k=on");
	write_unanswered("k=off");
	restamp();

	struct produce_op *op = produce("k=on");
	wait_for(SECOND);
	settle_all();
	reply(op);
	assert_log("k=on k=off k=on");
}

Test(unacked_count, a_restamped_series_may_come_back_in_pieces)
{
	write_unanswered("k=1 k=2 k=3");
	restamp();

	struct produce_op *first = produce("k=1"), *second = produce("k=2");
	wait_for(100);
	cr_assert_eq(reply(first).base_offset, 0);
	cr_assert_eq(reply(second).base_offset, 1);
	write_and_reply("k=3");
	assert_log("k=1 k=2 k=3");
}

Test(unacked_count, a_retry_with_the_same_timestamp_may_come_after_a_newer_value)
{
	write_unanswered("k=on");
	restamp();
	write_and_reply("k=off");
	fixture.timestamp--;
	write_and_reply("k=on");
	assert_log("k=on k=off");
}

Test(unacked_count, a_retry_is_written_after_an_older_value_that_was_written_again)
{
	configure(SECTION_LISTENER, "main", "retry.match", "unacknowledged");
	write_and_reply("k=old");
	write_unanswered("k=new j=1");
	write_and_reply("k=old");
	restart();
	write_and_reply("k=new j=1");
	assert_log("k=old k=new j=1 k=old k=new");
}

Test(unacked_count, none_outlives_its_topic)
{
	fixture.topic_id.bytes[0] = 1;
	write_unanswered("a");
	fixture.topic_id.bytes[0] = 2;
	write_and_reply("a");
	assert_log("a a");
}

Test(unacked_count, a_restamped_series_of_updates_is_absorbed_whole)
{
	write_and_reply("k=off");
	write_unanswered("k=on k=off k=on");
	restamp();
	write_and_reply("k=on k=off k=on");
	assert_log("k=off k=on k=off k=on");
}

Test(unacked_count, an_original_that_comes_after_its_retry_is_dropped)
{
	struct producer_source *old, *young;

	switch_to(new_source(), &old);
	write_and_reply("a");
	switch_to(old, &young);
	restamp();
	produce_op_release(enqueue("a b"), fixture.now);
	settle_all();
	assert_log("a b");
	producer_source_close(young);
}

Test(unacked_count, eviction_takes_answered_records_first_and_is_counted)
{
	memory_set_limit(MIB);
	restart();
	write_unanswered("credit");
	while (fixture.histories.evicted_answered == 0)
		write_and_reply("filler filler filler");
	cr_assert_leq(memory_used(POOL_TABLES), memory_size(POOL_TABLES));
	cr_assert_eq(write_and_reply("credit").base_offset, 0);
}

Test(unacked_count, observe_counts_and_writes)
{
	configure(SECTION_LISTENER, "main", "dedup", "observe");
	write_unanswered("a b");
	cr_assert_eq(write_and_reply("a b").base_offset, 2);
	write_and_reply("a");
	assert_log("a b a b a");
	cr_assert_eq(fixture.absorbed[MATCH_UNACKNOWLEDGED], 2);
}

static void reset_and_reconnect(void)
{
	producer_source_lose(fixture.source, CLOSE_RESET, fixture.now);
	reconnect();
}

/* Returns whether "a" is absorbed when it comes again after a reset. */
static bool absorbed_after_reconnect(void)
{
	int64_t end = fixture.log_end[0];

	wait_for(1);
	reset_and_reconnect();
	write_and_reply("a");
	return fixture.log_end[0] == end;
}

Test(timestamps, a_lost_answer_can_be_lost_again)
{
	write_and_reply("a");
	for (int i = 0; i < 3; i++)
		cr_assert(absorbed_after_reconnect());
	cr_assert_eq(fixture.absorbed[MATCH_TIMESTAMP], 3);
}

Test(timestamps, the_rule_can_be_turned_off)
{
	configure(SECTION_LISTENER, "main", "retry.match", "unacknowledged");
	write_and_reply("a");
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, another_timestamp_is_another_record)
{
	write_and_reply("a");
	restamp();
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, whole_seconds_prove_nothing)
{
	fixture.timestamp -= fixture.timestamp % SECOND;
	write_and_reply("a");
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, a_fine_clock_may_hit_a_whole_second)
{
	write_and_reply("earlier");
	fixture.timestamp += SECOND - fixture.timestamp % SECOND;
	write_and_reply("a");
	cr_assert(absorbed_after_reconnect());
	cr_assert(absorbed_after_reconnect());
}

Test(timestamps, one_far_from_the_clock_proves_nothing)
{
	fixture.timestamp -= HOUR;
	write_and_reply("a");
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, content_that_the_client_repeats_anywhere_proves_nothing)
{
	fixture.partition = 1;
	write_and_reply("a");
	fixture.partition = 0;
	restamp();
	write_and_reply("a");
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, acks_0_had_no_answer_to_lose)
{
	send_and_forget("a");
	settle_all();
	cr_assert_not(absorbed_after_reconnect());
}

Test(timestamps, a_connection_that_was_there_before_brings_no_retry)
{
	struct producer_source *sibling = new_source();

	wait_for(1);
	write_and_reply("a");
	producer_source_close(fixture.source);
	fixture.source = sibling;
	write_and_reply("a");
	assert_log("a a");
}

Test(timestamps, a_retry_that_races_the_end_of_its_old_connection_waits_for_it)
{
	struct producer_source *old, *young = new_source();

	wait_for(1);
	write_and_reply("a");

	struct produce_op *last = enqueue("b");
	switch_to(young, &old);
	struct produce_op *retry = enqueue("a b");
	settle_all();
	produce_op_release(last, fixture.now);
	producer_source_close(old);
	wait_for(100);
	cr_assert_eq(reply(retry).base_offset, 0);
	assert_log("a b");
}

Test(timestamps, a_connection_remembers_a_bounded_number_of_answers)
{
	write_and_reply("a");
	for (int i = 0; i < ANSWERED_PER_CONN / 32; i++)
		write_and_reply("0 1 2 3 4 5 6 7 8 9 A B C D E F G H I J K L M N O P Q R S T U V");
	cr_assert_eq(fixture.producer.history.entries, ANSWERED_PER_CONN);
	cr_assert_not(absorbed_after_reconnect());
}

/* --- After an orderly close, or silence --- */

/* Each word has its own timestamp, which a copy keeps. */
static struct produce_op *queue_event(const char *word)
{
	fixture.timestamp = SOME_TIME + word[0];
	return enqueue(word);
}

/* One request for each letter, and the next only after its answer. */
static void write_events(const char *letters)
{
	for (; *letters; letters++) {
		struct produce_op *op = queue_event((const char[]){*letters, '\0'});

		for (settle_all(); !produce_op_is_due(op, fixture.now); settle_all())
			wait_for(10);
		reply(op);
		wait_for(1);
	}
}

static void close_and_reconnect(msec pause)
{
	producer_source_lose(fixture.source, CLOSE_ORDERLY, fixture.now);
	wait_for(pause);
	reconnect();
}

Test(closes, the_last_request_comes_again)
{
	write_events("ab");
	close_and_reconnect(100);
	write_events("bc");
	assert_log("a b c");
}

/* "c" is a later request that never arrived, and is retried first. "dd" has the time of "d". */
Test(closes, a_retry_may_follow_a_younger_record_but_not_one_of_its_millisecond)
{
	wait_for(SECOND); /* so that all the records were made before the closes */
	write_events("ab");
	close_and_reconnect(100);
	write_events("cb");
	assert_log("a b c");

	write_events("d");
	close_and_reconnect(100);

	struct produce_op *new = queue_event("dd");
	settle_all();
	reply(new);
	write_events("d");
	assert_log("a b c d dd d");
}

Test(closes, a_copy_of_the_first_request_marks_a_rerun)
{
	write_events("ab");
	close_and_reconnect(100);
	write_events("ab");
	assert_log("a b a b");
}

/* The request that would have marked the rerun is refused, so its end looks like a retry. */
Test(closes, a_rerun_whose_first_request_is_refused_is_written)
{
	write_events("a");
	write_events("b");
	close_and_reconnect(100);
	fixture.acks = 2;
	cr_assert_eq(reply(queue_event("a")).error, ERR_INVALID_REQUIRED_ACKS);
	fixture.acks = ACKS_ALL;
	write_events("b");
	assert_log("a b b");
}

Test(closes, a_rerun_whose_first_request_fails_in_its_queue_is_written)
{
	write_events("a");
	write_events("b");
	close_and_reconnect(100);

	struct produce_op *first = queue_event("a");
	fixture.is_missing = true;
	while (!produce_op_is_due(first, fixture.now))
		wait_for(10);
	fixture.is_missing = false;

	struct produce_op *second = queue_event("b");
	cr_assert_eq(reply(first).error, ERR_UNKNOWN_TOPIC_OR_PARTITION);
	settle_all();
	cr_assert_eq(reply(second).error, ERR_NONE);
	assert_log("a b b");
}

Test(closes, a_rerun_may_begin_with_another_partition)
{
	write_events("a");
	fixture.partition = 1;
	write_events("b");
	close_and_reconnect(100);
	write_events("b");
	assert_log("a b b");
}

Test(closes, a_partition_that_is_first_written_much_later_has_no_first_request)
{
	write_events("a");
	wait_for(SECOND);
	fixture.partition = 1;
	write_events("b");
	close_and_reconnect(100);
	write_events("b");
	assert_log("a b");
}

Test(closes, a_retry_reaches_the_end)
{
	write_events("abc");
	close_and_reconnect(100);
	write_events("bc");
	assert_log("a b c b c");
}

Test(closes, open_requests_may_come_again_in_any_order)
{
	write_events("abc");
	fixture.now = SOME_TIME + 'e';
	close_and_reconnect(100);

	/* The last was lost on its way. */
	struct produce_op *ops[] = {queue_event("d"), queue_event("b"), queue_event("c")};
	settle_all();
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		reply(ops[i]);
	assert_log("a b c d");
}

Test(closes, no_retry_follows_an_older_new_record)
{
	write_events("bc");
	close_and_reconnect(100);
	write_events("ac");
	assert_log("b c a c");
}

Test(closes, no_retry_follows_many_new_requests)
{
	write_events("ab");
	close_and_reconnect(100);
	write_events("vwxyzb");
	assert_log("a b v w x y z b");
}

Test(closes, a_retry_comes_soon)
{
	write_events("ab");
	close_and_reconnect(16 * SECOND);
	write_events("b");
	assert_log("a b b");
}

Test(closes, closes_that_retries_follow_make_no_pool)
{
	for (const char *pair = "abbccddeeffg"; *pair; pair += 2) {
		write_events((const char[]){pair[0], pair[1], '\0'});
		close_and_reconnect(100);
	}
	assert_log("a b c d e f g");
}

Test(closes, a_pool_is_forgotten_after_retry_window)
{
	for (const char *letter = "abcde"; *letter; letter++) {
		write_events((const char[]){*letter, '\0'});
		close_and_reconnect(100);
	}
	write_events("fg");
	close_and_reconnect(100);
	write_events("g");
	wait_for(fixture.config->proxy.retry_window);
	write_events("h");
	close_and_reconnect(100);
	write_events("h");
	assert_log("a b c d e f g g h");
}

Test(closes, a_connection_that_has_lasted_is_not_one_of_the_pool)
{
	struct producer_source *lasting;

	write_events("a");
	wait_for(MINUTE);
	switch_to(new_source(), &lasting);
	for (const char *letter = "bcdef"; *letter; letter++) {
		write_events((const char[]){*letter, '\0'});
		close_and_reconnect(100);
	}
	producer_source_close(fixture.source);
	fixture.source = lasting;
	write_events("g");
	close_and_reconnect(100);
	write_events("g");
	assert_log("a b c d e f g");
}

static enum tcp_ack scripted_ack;

static enum tcp_ack give_scripted_ack(void *owner, msec now)
{
	return scripted_ack;
}

/* Leaves the first connection open, and returns how many records are written on the second. */
static int64_t written_after_silence(const char *first, msec silence, const char *second)
{
	struct producer_source *old;

	fixture.source->conn->tcp_ack = give_scripted_ack;
	write_events(first);
	wait_for(silence);
	switch_to(new_source(), &old);
	write_events(second);
	producer_source_close(old);
	return fixture.log_end[0] - (int64_t)strlen(first);
}

Test(closes, a_connection_that_is_busy_has_not_been_given_up)
{
	cr_assert_eq(written_after_silence("ab", 500, "b"), 1);
}

Test(closes, one_that_is_silent_may_have_been)
{
	cr_assert_eq(written_after_silence("ab", SECOND, "b"), 0);
}

Test(closes, silence_does_not_cover_the_first_answer)
{
	cr_assert_eq(written_after_silence("a", SECOND, "a"), 1);
}

Test(closes, unless_tcp_never_had_it_acknowledged)
{
	scripted_ack = TCP_ACK_OVERDUE;
	cr_assert_eq(written_after_silence("a", SECOND, "a"), 0);
}

/* The old connection's "z" waits for the broker, and so does the judging of the copy. */
static const char *log_after_stall(const char *answered, int32_t stalled_partition,
                                   const char *copy)
{
	struct producer_source *old;

	fixture.source->conn->tcp_ack = give_scripted_ack;
	write_events(answered);
	fixture.partition = stalled_partition;
	struct produce_op *stalled = queue_event("z");
	wait_for(SECOND);
	switch_to(new_source(), &old);
	fixture.partition = 0;
	fixture.topic_id_is_late = true;
	struct produce_op *op = queue_event(copy);
	wait_for(SECOND);
	settle_all();
	cr_assert_not(produce_op_is_due(op, fixture.now));
	reply(stalled);
	scripted_ack = scripted_ack == TCP_ACK_OVERDUE ? TCP_ACK_AWAITED : TCP_ACKED;
	fixture.topic_id_is_late = false;
	for (; !produce_op_is_due(op, fixture.now); settle_all())
		wait_for(10);
	reply(op);
	producer_source_close(old);
	return fixture.log;
}

Test(closes, a_late_answer_does_not_undo_the_silence_before_a_copy)
{
	cr_assert_str_eq(log_after_stall("ab", 1, "b"), "a b z");
}

Test(closes, nor_that_tcp_was_overdue_then)
{
	scripted_ack = TCP_ACK_OVERDUE;
	cr_assert_str_eq(log_after_stall("a", 1, "a"), "a z");
}

Test(closes, a_client_that_waits_through_a_stall_has_not_gone)
{
	cr_assert_str_eq(log_after_stall("ab", 0, "z"), "a b z z");
}

/* --- Other writers --- */

static struct key_check *open_check;

static void take_check(struct history *history, struct key_check *check)
{
	cr_assert_null(open_check);
	open_check = check;
}

/* Sends the words again, stamped anew, after other writers have added that many records. */
static struct produce_op *retry_after_others(const char *words, int64_t others)
{
	fixture.histories.check_keys = take_check;
	write_unanswered(words);
	fixture.log_end[0] += others;
	restamp();

	struct produce_op *op = produce(words);
	cr_assert_not_null(open_check);
	cr_assert_not(produce_op_is_due(op, fixture.now));
	open_check->end = fixture.log_end[0];
	return op;
}

static void show_check(const char *word)
{
	struct sink bytes = batch_of(word, SOME_TIME, CODEC_NONE);
	struct payload payload = {NULL, bytes.data, bytes.len};
	struct batch_reader reader;
	struct record record;

	cr_assert(payload_open(&payload, &reader) && batch_reader_next(&reader, &record));
	record.offset = key_check_next(open_check);
	key_check_record(open_check, &record);
	batch_reader_close(&reader);
	sink_free(&bytes);
}

static void finish_check(struct produce_op *op)
{
	key_check_finish(open_check);
	open_check = NULL;
	wait_for(10);
	settle_all();
	reply(op);
}

Test(key_checks, nothing_is_read_if_nobody_else_has_written)
{
	struct produce_op *op = retry_after_others("k=1 j=1 k=2", 0);

	cr_assert_eq(key_check_next(open_check), open_check->end);
	finish_check(op);
	assert_log("k=1 j=1 k=2");
}

Test(key_checks, only_the_key_that_has_changed_is_written_again)
{
	struct produce_op *op = retry_after_others("k=on j=on i=on", 3);

	show_check("k=off");
	show_check("j=on");
	show_check("keyless");
	finish_check(op);
	assert_log("k=on j=on i=on k=on");
}

Test(key_checks, an_offset_that_stays_unknown_has_changed_every_key)
{
	struct produce_op *op = retry_after_others("k=on keyless", 2);

	show_check("j=off");
	finish_check(op);
	assert_log("k=on keyless k=on");
}

Test(key_checks, a_credit_past_the_end_is_no_longer_in_the_log)
{
	struct produce_op *op = retry_after_others("j=on k=on", 0);

	open_check->end = 1;
	finish_check(op);
	assert_log("j=on k=on k=on");
}

Test(key_checks, one_that_began_before_a_copy_came_does_not_cover_it)
{
	fixture.histories.check_keys = take_check;
	write_unanswered("j=on k=on");
	restamp();

	struct produce_op *first = produce("j=on"), *second = produce("k=on");
	open_check->end = fixture.log_end[0]++;
	finish_check(first);
	cr_assert_not_null(open_check);
	open_check->end = fixture.log_end[0];
	show_check("k=off");
	finish_check(second);
	assert_log("j=on k=on k=on");
}

Test(contents, a_copy_is_absorbed_on_any_partition_and_connection)
{
	configure(SECTION_TOPIC, "other*", "retry.match", "unacknowledged");
	configure(SECTION_TOPIC, "top*", "retry.match", "content");
	configure(SECTION_TOPIC, "*", "dedup", "observe");
	write_and_reply("a b");
	restamp();
	cr_assert_eq(write_and_reply("b").base_offset, 1);
	fixture.partition = 1;
	cr_assert_eq(write_and_reply("a").base_offset, -1);
	assert_log("a b");
	cr_assert_eq(fixture.absorbed[MATCH_CONTENT], 2);
}

Test(contents, a_copy_on_another_partition_waits_for_its_original)
{
	configure(SECTION_LISTENER, "main", "retry.match", "content");
	fixture.leaders[1] = 1;

	struct produce_op *original = produce("a");
	fixture.partition = 1;
	struct produce_op *copy = produce("a");
	cr_assert_eq(fixture.requests, 1);
	answer_and_wait(ERR_INVALID_RECORD);
	settle_all();
	cr_assert_eq(reply(original).error, ERR_INVALID_RECORD);
	cr_assert_eq(reply(copy).error, ERR_NONE);
	assert_log("a");
}
