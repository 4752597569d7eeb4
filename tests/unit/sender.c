#include "proxy/core/produce/producer_id_collision.h"
#include "proxy/core/produce/refusal.h"
#include "tests/unit/fixture.h"

TestSuite(sender, .init = fixture_start, .fini = fixture_stop);

Test(sender, one_batch_is_in_flight_and_what_waits_is_merged)
{
	struct produce_op *first = produce("a b"), *second = produce("c"),
	                  *third = produce("k=d e");

	assert_sent("a b", 0, 0);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID);
	cr_assert_not(produce_op_is_due(first, fixture.now));
	answer(ERR_NONE);
	assert_sent("c k=d e", 0, 2);
	answer(ERR_NONE);
	cr_assert_eq(reply(first).base_offset, 0);
	cr_assert_eq(reply(second).base_offset, 2);
	cr_assert_eq(reply(third).base_offset, 3);
}

Test(sender, a_merge_keeps_the_codec_and_never_mixes_two)
{
	send_and_forget("a");
	fixture.codec = CODEC_ZSTD;
	send_and_forget("b");
	send_and_forget("c");
	fixture.codec = CODEC_GZIP;
	send_and_forget("d");
	answer(ERR_NONE);
	assert_sent("b c", 0, 1);
	cr_assert_eq(fixture.last.codec, CODEC_ZSTD);
	answer(ERR_NONE);
	assert_sent("d", 0, 3);
	cr_assert_eq(fixture.last.codec, CODEC_GZIP);
}

static const struct inflight_batch *batch_after_two_large_batches(msec round_trip)
{
	static char large[200000];

	memset(large, 'x', sizeof(large) - 1);
	fixture.codec = CODEC_ZSTD;
	send_and_forget("a");
	send_and_forget(large);
	send_and_forget(large);
	wait_for(round_trip);
	answer_and_wait(ERR_NONE);
	return &fixture.in_flight[fixture.last.broker]->inflight;
}

Test(sender, a_large_batch_goes_alone_and_is_not_compressed_again)
{
	const struct inflight_batch *inflight = batch_after_two_large_batches(1);

	cr_assert_eq(inflight->set_count, 1);
	cr_assert_eq(inflight->payload.bytes, inflight->record_sets->payload.bytes);
}

Test(sender, large_batches_are_merged_for_a_distant_broker)
{
	cr_assert_eq(batch_after_two_large_batches(20)->set_count, 2);
}

Test(sender, partitions_of_one_broker_share_a_request)
{
	struct produce_op *ops[3];

	fixture.leaders[2] = 1;
	for (int i = 0; i < 3; i++) {
		fixture.partition = i;
		ops[i] = enqueue("a");
	}
	step();
	cr_assert_eq(fixture.requests, 2);
	cr_assert(fixture.in_flight[0]->next && !fixture.in_flight[1]->next);
	for (int i = 0; i < 3; i++)
		produce_op_release(ops[i], fixture.now);
}

Test(sender, a_retry_is_the_same_batch_at_the_new_leader)
{
	static const int16_t errors[] = {ERR_NETWORK_EXCEPTION,
	                                 ERR_NOT_LEADER_OR_FOLLOWER,
	                                 ERR_REQUEST_TIMED_OUT,
	                                 ERR_NOT_ENOUGH_REPLICAS,
	                                 ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
	                                 ERR_KAFKA_STORAGE_ERROR,
	                                 ERR_UNKNOWN_TOPIC_OR_PARTITION,
	                                 ERR_UNKNOWN_SERVER_ERROR,
	                                 9999};
	struct produce_op *op = produce("a");

	send_and_forget("later");
	for (int i = 0; i < (int)COUNT_OF(errors); i++) {
		fixture.leaders[0] = (i + 1) % FIXTURE_BROKERS;
		answer_and_wait(errors[i]);
		assert_sent("a", 0, 0);
		cr_assert_eq(fixture.last.broker, fixture.leaders[0]);
		cr_assert_not(produce_op_is_due(op, fixture.now));
	}
	answer(ERR_DUPLICATE_SEQUENCE_NUMBER);
	cr_assert_eq(reply(op).error, ERR_NONE);
	assert_sent("later", 0, 1);
}

Test(sender, a_refused_sequence_goes_again_under_a_new_producer_id)
{
	static const int16_t errors[] = {ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
	                                 ERR_INVALID_PRODUCER_EPOCH, ERR_DUPLICATE_SEQUENCE_NUMBER};

	send_and_forget("a");
	answer(ERR_NONE);
	send_and_forget("b");
	for (int i = 0; i < 3; i++) {
		answer_and_wait(errors[i]);
		assert_sent("b", 0, 0);
		cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + i + 1);
	}
}

Test(sender, a_forgotten_producer_goes_on_under_the_next_epoch)
{
	write_and_reply("a");
	send_and_forget("b");
	answer_and_wait(ERR_UNKNOWN_PRODUCER_ID);
	assert_sent("b", 1, 0);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID);
}

static void assert_sent_under_second_id(const char *words)
{
	assert_sent(words, 0, 0);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + 1);
}

static int recreations;

static void count_recreation(void *owner, const struct topic_partition *tp)
{
	recreations++;
}

Test(sender, a_new_topic_id_is_reported_before_dedup_and_ends_the_producer_id)
{
	static struct partition_queue_hooks hooks;

	hooks = *fixture.producer.sender.context.hooks;
	hooks.records_lost = count_recreation;
	fixture.producer.sender.context.hooks = &hooks;
	fixture.topic_id.bytes[0] = 1;
	write_unanswered("a");

	fixture.topic_id_is_late = true;
	struct produce_op *retry = produce("a");
	cr_assert_not(produce_op_is_due(retry, fixture.now));
	cr_assert_eq(recreations, 0);
	fixture.topic_id.bytes[0] = 2;
	fixture.topic_id_is_late = false;
	wait_for(SECOND);
	cr_assert_eq(recreations, 1);
	settle_all();
	produce_op_release(retry, fixture.now);
	write_and_reply("b");
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + 1);
}

Test(sender, an_open_batch_gets_a_new_producer_id_for_a_new_topic_but_not_a_missing_one)
{
	fixture.topic_id.bytes[0] = 1;
	write_and_reply("a");
	send_and_forget("b");
	fixture.topic_id.bytes[0] = 0;
	answer_and_wait(ERR_UNKNOWN_TOPIC_OR_PARTITION);
	assert_sent("b", 0, 1);
	fixture.topic_id.bytes[0] = 2;
	answer_and_wait(ERR_UNKNOWN_TOPIC_OR_PARTITION);
	assert_sent_under_second_id("b");
}

Test(sender, a_new_queue_takes_no_producer_id_from_before_a_wipe)
{
	fixture.topic_id.bytes[0] = 1;
	write_and_reply("a");
	fixture.topic_id.bytes[0] = 2;
	fixture.partition = 1;
	send_and_forget("b");
	wait_for(SECOND);
	assert_sent_under_second_id("b");
}

Test(sender, a_producer_id_that_is_in_use_is_refused)
{
	static struct producer_ids ids = {PTHREAD_MUTEX_INITIALIZER};

	fixture.producer.sender.context.producer_ids = &ids;
	producer_ids_ref(&ids, FIRST_PRODUCER_ID);
	send_and_forget("a");
	wait_for(SECOND);
	assert_sent_under_second_id("a");
	cr_assert_not(producer_ids_reserve(&ids, FIRST_PRODUCER_ID + 1));
	producer_ids_unref(&ids, FIRST_PRODUCER_ID);
	restart();
	cr_assert_null(ids.used);
}

Test(sender, a_first_attempt_that_lands_below_the_logs_end_is_no_success)
{
	send_and_forget("a");

	const struct partition_queue *queue = fixture.in_flight[0];
	cr_assert(collision_needs_log_end(queue, fixture.now));
	sender_set_log_end(&fixture.producer.sender, &queue->tp, 1, fixture.now);
	answer_and_wait(ERR_NONE);
	assert_sent_under_second_id("a");
	answer(ERR_NONE);
	send_and_forget("b");
	cr_assert_not(collision_needs_log_end(queue, fixture.now + HOUR),
	              "it is a CreateTime topic");
}

Test(sender, a_first_attempt_with_an_append_time_on_a_create_time_topic_is_no_success)
{
	write_and_reply("a");
	send_and_forget("b");
	fixture.log_append_time = fixture.timestamp;
	answer_and_wait(ERR_NONE);
	assert_sent_under_second_id("b");
	answer(ERR_NONE);
	assert_idle();
}

Test(sender, a_retry_is_a_repeat_only_of_a_batch_with_its_own_timestamp)
{
	write_and_reply("a");
	send_and_forget("b");
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	fixture.log_append_time = fixture.timestamp;
	answer(ERR_NONE);
	assert_idle();

	send_and_forget("c");
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	fixture.log_append_time = fixture.timestamp + 1;
	answer_and_wait(ERR_NONE);
	assert_sent_under_second_id("c");
}

Test(sender, the_last_epoch_leads_to_a_new_producer_id)
{
	send_and_forget("a");
	fixture.producer.sender.queues->seq.epoch = INT16_MAX - 1;
	answer_and_wait(ERR_UNKNOWN_PRODUCER_ID);
	assert_sent("a", 0, 0);
	cr_assert_eq(fixture.last.seq.producer_id, FIRST_PRODUCER_ID + 1);
}

Test(sender, a_permanent_error_frees_a_sequence_that_nobody_stored)
{
	static const int16_t permanent[] = {2, 10, 17, 18, 21, 29, 31, 32, 76, 87};

	for (size_t i = 0; i < COUNT_OF(permanent); i++) {
		struct produce_op *op = produce("bad");

		assert_sent("bad", 0, 0);
		answer_and_wait(ERR_NOT_ENOUGH_REPLICAS);
		answer(permanent[i]);
		cr_assert_eq(reply(op).error, permanent[i]);
	}
	cr_assert_eq(fixture.failures, COUNT_OF(permanent));
}

Test(sender, a_sequence_that_may_be_stored_is_never_used_for_other_records)
{
	send_and_forget("maybe");
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	answer(ERR_TOPIC_AUTHORIZATION_FAILED);
	send_and_forget("next");
	assert_sent("next", 1, 0);
}

Test(sender, only_the_bad_record_set_of_a_merge_fails)
{
	struct produce_op *ops[64];
	int64_t offset = 0;

	for (int i = 0; i < 64; i++)
		ops[i] = enqueue(i == 41 ? "bad" : "ok");
	step();
	while (fixture.in_flight[0])
		answer(strstr(fixture.last.words.text, "bad") ? ERR_INVALID_RECORD : ERR_NONE);
	for (int i = 0; i < 64; i++) {
		struct produced_partition result = reply(ops[i]);

		cr_assert_eq(result.error, i == 41 ? ERR_INVALID_RECORD : ERR_NONE);
		cr_assert_eq(result.base_offset, i == 41 ? -1 : offset++);
	}
	cr_assert_lt(fixture.requests, 32,
	             "halving takes fewer requests than sending each set alone");
}

Test(sender, merges_shrink_to_the_topics_size_limit)
{
	for (int i = 0; i < 100; i++)
		send_and_forget("word");
	while (fixture.in_flight[0])
		answer(fixture.in_flight[0]->inflight.payload.len > 200 ? ERR_MESSAGE_TOO_LARGE
		                                                        : ERR_NONE);
	cr_assert_eq(fixture.log_end[0], 100);
	cr_assert_eq(fixture.failures, 0);
}

Test(sender, after_answer_timeout_the_client_gets_error_6_and_the_sender_goes_on)
{
	struct produce_op *op = produce("a");

	wait_for(fixture.config->proxy.answer_timeout - 1);
	cr_assert_not(produce_op_is_due(op, fixture.now));
	wait_for(1);
	cr_assert_eq(reply(op).error, ERR_NOT_LEADER_OR_FOLLOWER);
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	assert_sent("a", 0, 0);
}

Test(sender, after_delivery_timeout_a_batch_is_abandoned_with_its_epoch)
{
	send_and_forget("in-flight");
	send_and_forget("queued");
	wait_for(fixture.config->proxy.delivery_timeout);
	send_and_forget("fresh");
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_eq(fixture.abandoned, 2);
	assert_sent("fresh", 1, 0);
}

Test(sender, a_partition_without_a_leader_holds_up_no_other)
{
	fixture.leaders[0] = -1;
	send_and_forget("stuck");
	fixture.partition = 1;
	send_and_forget("free");
	assert_sent("free", 0, 0);
	answer(ERR_NONE);
	fixture.leaders[0] = 2;
	wait_for(SECOND);
	assert_sent("stuck", 0, 0);
}

Test(sender, a_topic_or_a_producer_id_that_is_denied_fails_at_once)
{
	fixture.producer_id_error = ERR_CLUSTER_AUTHORIZATION_FAILED;
	cr_assert_eq(reply(produce("a")).error, ERR_CLUSTER_AUTHORIZATION_FAILED);
	fixture.leaders[0] = -1;
	fixture.topic_error = ERR_TOPIC_AUTHORIZATION_FAILED;
	cr_assert_eq(reply(produce("a")).error, ERR_TOPIC_AUTHORIZATION_FAILED);
	cr_assert_eq(fixture.requests, 0);
}

Test(sender, a_topic_in_an_old_format_is_written_without_a_producer_id_and_reported)
{
	struct produce_op *op = produce("a");

	answer_and_wait(ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT);
	assert_sent("a", -1, -1);
	cr_assert_eq(fixture.last.seq.producer_id, NO_PRODUCER_ID);
	cr_assert_eq(fixture.degraded, 1);
	answer(ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT);
	cr_assert_eq(reply(op).error, ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT);
}

Test(sender, a_throttled_broker_is_left_alone)
{
	send_and_forget("a");
	send_and_forget("b");
	fixture.throttle_ms = 700;
	answer(ERR_NONE);
	cr_assert_eq(sender_step(&fixture.producer.sender, fixture.now), fixture.now + 700);
	wait_for(699);
	cr_assert_eq(fixture.requests, 1);
	wait_for(1);
	assert_sent("b", 0, 1);
}

Test(sender, undated_records_get_the_arrival_time_once)
{
	fixture.timestamp = NO_TIMESTAMP;
	send_and_forget("a");
	answer_and_wait(ERR_NETWORK_EXCEPTION);
	cr_assert_eq(fixture.requests, 2);
	cr_assert_eq(fixture.last.max_timestamp, SOME_TIME);
}

Test(sender, a_recognised_repeat_is_not_mistaken_for_log_append_time)
{
	struct produce_op *op = produce("a");

	answer_and_wait(ERR_NETWORK_EXCEPTION);
	fixture.log_append_time = fixture.timestamp;
	answer(ERR_NONE);
	cr_assert_eq(reply(op).log_append_time, -1);
	op = produce("b");
	answer(ERR_NONE);
	cr_assert_eq(reply(op).log_append_time, fixture.timestamp);
}

Test(sender, a_partition_that_was_forgotten_does_not_start_its_sequences_again)
{
	send_and_forget("a");
	answer(ERR_NONE);
	wait_for(HOUR);
	cr_assert_null(fixture.producer.sender.queues);
	send_and_forget("b");
	assert_sent("b", 1, 0);
}

Test(sender, with_a_distant_broker_a_pipelining_client_may_refill_its_window)
{
	send_and_forget("a");
	send_and_forget("b");
	send_and_forget("c");
	wait_for(20);
	answer(ERR_NONE);
	cr_assert_eq(fixture.requests, 1);
	send_and_forget("d");
	assert_sent("b c d", 0, 1);

	wait_for(20);
	answer(ERR_NONE);
	send_and_forget("alone");
	wait_for(2);
	assert_sent("alone", 0, 4);
}

Test(sender, a_backlog_pauses_its_connection_until_it_is_written)
{
	memory_set_limit(8 * MIB);
	while (!producer_source_is_full(fixture.source))
		send_and_forget("word");
	cr_assert_lt(memory_used(POOL_REQUESTS), memory_size(POOL_REQUESTS) / 2);
	while (fixture.in_flight[0])
		answer(ERR_NONE);
	cr_assert_not(producer_source_is_full(fixture.source));
	assert_idle();
}

static void refuse_for(msec duration, int16_t error)
{
	for (msec end = fixture.now + duration; fixture.now < end; wait_for(10)) {
		if (fixture.in_flight[0])
			answer(error);
	}
}

Test(sender, error_minus_1_fails_a_batch_and_retires_its_sequence)
{
	struct produce_op *op = produce("bad");

	refuse_for(100, ERR_UNKNOWN_SERVER_ERROR);
	cr_assert_eq(reply(op).error, ERR_UNKNOWN_SERVER_ERROR);
	send_and_forget("next");
	assert_sent("next", 1, 0);
}

Test(sender, acks_0_sits_out_a_brief_error)
{
	send_and_forget("a");
	refuse_for(REFUSAL_GRACE / 2, ERR_UNKNOWN_SERVER_ERROR);
	fixture.is_missing = true;
	wait_for(SECOND);
	wait_for(REFUSAL_GRACE / 2);
	fixture.is_missing = false;
	wait_for(SECOND);
	settle_all();
	assert_log("a");
}

Test(sender, a_missing_partition_fails_a_batch_and_retires_its_sequence)
{
	struct produce_op *op = produce("a");

	fixture.is_missing = true;
	answer(ERR_UNKNOWN_TOPIC_OR_PARTITION);
	cr_assert_eq(reply(op).error, ERR_UNKNOWN_TOPIC_OR_PARTITION);
	fixture.is_missing = false;
	send_and_forget("b");
	assert_sent("b", 1, 0);
}

Test(sender, a_brief_lack_of_replicas_is_hidden_and_a_long_one_is_not)
{
	struct produce_op *op = produce("a");

	refuse_for(REFUSAL_GRACE - 100, ERR_NOT_ENOUGH_REPLICAS);
	cr_assert_not(produce_op_is_due(op, fixture.now));
	refuse_for(200, ERR_NOT_ENOUGH_REPLICAS);
	cr_assert_eq(reply(op).error, ERR_NOT_ENOUGH_REPLICAS);
	cr_assert_eq(write_and_reply("b").error, ERR_NONE);
	assert_log("b");
}

Test(sender, a_record_on_the_leader_alone_absorbs_no_copy_that_needs_all_replicas)
{
	configure(SECTION_LISTENER, "main", "acks", "client");
	fixture.acks = ACKS_LEADER;
	write_unanswered("a");
	write_unanswered("a");
	assert_log("a");
	fixture.acks = ACKS_ALL;
	write_and_reply("a");
	assert_log("a a");
}

Test(sender, writes_with_different_acks_are_not_merged)
{
	configure(SECTION_LISTENER, "main", "acks", "client");
	send_and_forget("a");
	send_and_forget("b");

	struct produce_op *op = produce("c");
	answer(ERR_NONE);
	assert_sent("b", 0, 1);
	cr_assert(fixture.in_flight[0]->inflight.leader_only);
	answer(ERR_NONE);
	cr_assert_not(fixture.in_flight[0]->inflight.leader_only);
	answer(ERR_NONE);
	cr_assert_eq(reply(op).base_offset, 2);
}

Test(sender, content_of_a_topic_that_is_gone_absorbs_nothing_in_another_partition)
{
	configure(SECTION_LISTENER, "main", "retry.match", "content");
	fixture.topic_id.bytes[0] = 1;
	write_and_reply("a");
	fixture.topic_id.bytes[0] = 2;
	fixture.partition = 1;
	send_and_forget("a");
	wait_for(SECOND);
	settle_all();
	assert_log("a a");
}

Test(sender, a_stuck_queue_loses_what_can_be_retried_and_keeps_acks_0)
{
	memory_set_limit(MIB);
	send_and_forget("first");
	while (memory_has_room(POOL_REQUESTS, memory_size(POOL_REQUESTS) / 4))
		produce_op_release(produce("retried"), fixture.now);
	send_and_forget("last");
	for (msec waited = 0; waited < QUEUE_STUCK_AFTER; waited += SECOND) {
		cr_assert_eq(fixture.failures, 0);
		wait_for(SECOND);
		shedder_step(&fixture.shedder, fixture.now);
	}
	cr_assert_lt(memory_used(POOL_REQUESTS), memory_size(POOL_REQUESTS) / 2);
	cr_assert_not(fixture.producer.sender.queues->unsent->prev->has_answer, "the last is kept");
	assert_sent("first", 0, 0);
}
