/* Histories that the simulator finds too rarely to be relied on, and the gate's caps. */
#include "tests/unit/gate_fixture.h"

TestSuite(gate, .init = open_at_10, .fini = tear_down);

Test(gate, a_commit_succeeds_only_once_its_transaction_has)
{
	commit(20);
	cr_assert(gate.txn.operation == OPERATION_COMMIT && verdict == UNDECIDED);
	gate_operated(&gate, OPERATED, now);
	cr_assert_eq(verdict, ERR_NONE);
}

Test(gate, the_wait_for_a_commit_to_be_judged_is_not_quiet)
{
	rejoin();
	commit(10);
	pass(QUIET);
	cr_assert_eq(verdict, UNDECIDED);
	learn(10);
	cr_assert_eq(verdict, ERR_NONE);
	cr_assert_not(fetch(10));
	pass(QUIET);
	commit(10);
	cr_assert(fetch(10), "a commit after an empty poll must not keep it closed");
}

Test(gate, nor_is_the_wait_for_a_commit_that_was_under_way)
{
	commit(20);
	rejoin();
	pass(QUIET);
	gate_operated(&gate, OPERATED, now);
	pass(0);
	learn(20);
	cr_assert_not(fetch(20));
	pass(QUIET);
	cr_assert(fetch(20));
}

Test(gate, a_replay_has_another_salt_than_what_was_aborted)
{
	uint64_t before = gate_output_arrived(&gate);

	cr_assert_eq(gate_output_arrived(&gate), before);
	gate_output_settled(&gate, now);
	gate_output_settled(&gate, now);
	rejoin();
	learn(10);
	pass(QUIET);
	cr_assert(fetch(10));
	cr_assert_neq(gate_output_arrived(&gate), before);
}

Test(gate, members_are_capped)
{
	for (int i = 0; i < 2 * MEMBERS_MAX; i++)
		cr_assert_not(
		    gate_heartbeat(&gate, &(struct member_ref){{(uint8_t *)&i, sizeof(i)}}, now));
	cr_assert_eq(gate.members.count, MEMBERS_MAX);
}

Test(gate, a_member_that_keeps_its_position_on_an_idle_partition_is_made_to_rewind)
{
	rejoin();
	learn(10);
	for (int i = 0; i < 2; i++) {
		gate_fetching(&gate, TOPIC, 0, 20, now);
		cr_assert(gate_heartbeat(&gate, &member, now));
		pass(gate.membership.session_timeout / 2);
	}
	gate_fetching(&gate, TOPIC, 0, 20, now);
	cr_assert_not(gate_heartbeat(&gate, &member, now));
}

/* --- Timers --- */

static void write_output(void)
{
	static struct task output;

	output = (struct task){.done = on_done, .records = 1};
	gate_output_arrived(&gate);
	cr_assert_eq(gate_route_output(&gate, now, now), ROUTE_TO_TRANSACTION);
	gate_produce(&gate, &output);
	pass(0);
	gate_operated(&gate, OPERATED, now);
	gate_output_settled(&gate, now);
}

/* Returns how the transaction ends. */
static enum operation leave_with_open_output(int64_t committed)
{
	write_output();
	gate_left(&gate, member.member, now);
	pass(0);
	if (gate.coordinator.key)
		learn(committed);
	if (gate.txn.operation == OPERATION_LIST_OFFSETS) {
		gate_operated(&gate, OPERATED, now);
		pass(0);
	}
	return gate.txn.operation;
}

/* Each round ends in a commit, `lag` after its output. Returns how the leave ends a last output. */
static enum operation leave_after_rounds(const msec rounds[5], msec lag)
{
	for (int i = 0; i < 5; i++) {
		pass(rounds[i] - lag);
		write_output();
		pass(lag);
		commit(11 + i);
		gate_operated(&gate, OPERATED, now);
	}
	return leave_with_open_output(15);
}

Test(gate, a_leave_aborts_once_commits_have_followed_flushes_at_no_fixed_period)
{
	cr_assert_eq(leave_after_rounds((msec[]){700, 1000, 1400, 900, 600}, 2), OPERATION_ABORT);
}

Test(gate, a_leave_commits_if_commits_came_at_a_fixed_period)
{
	cr_assert_eq(leave_after_rounds((msec[]){1000, 1010, 2000, 990, 3005}, 2),
	             OPERATION_COMMIT);
}

Test(gate, a_leave_commits_if_commits_came_long_after_the_outputs)
{
	cr_assert_eq(leave_after_rounds((msec[]){700, 1000, 1400, 900, 600}, 400),
	             OPERATION_COMMIT);
}

/* --- Commits that are ahead of their outputs --- */

/*
 * Five rounds that rule a timer out. Each writes `outputs` records, and commits up to its offset.
 */
static enum operation leave_after_commits(int outputs, const int64_t offsets[5])
{
	static const msec rounds[] = {700, 1000, 1400, 900, 600};

	for (int i = 0; i < 5; i++) {
		pass(rounds[i]);
		for (int left = outputs; left > 0; left--)
			write_output();
		commit(offsets[i]);
		gate_operated(&gate, OPERATED, now);
	}
	return leave_with_open_output(offsets[4]);
}

Test(gate, a_leave_aborts_if_every_input_had_the_same_number_of_outputs)
{
	cr_assert_eq(leave_after_commits(6, (int64_t[]){12, 14, 16, 18, 20}), OPERATION_ABORT);
}

Test(gate, a_leave_commits_if_only_the_first_commit_went_ahead)
{
	cr_assert_eq(leave_after_commits(6, (int64_t[]){16, 19, 22, 25, 28}), OPERATION_COMMIT);
}

Test(gate, a_leave_commits_if_the_outputs_fall_steadily_behind)
{
	cr_assert_eq(leave_after_commits(1, (int64_t[]){12, 14, 16, 18, 20}), OPERATION_COMMIT);
}

static void add_batch(struct sink *records, int64_t offset, const char *words, int16_t attributes)
{
	enum {
		AT_ATTRIBUTES = 21
	};
	struct sink batch = batch_of(words, now, CODEC_NONE);

	store_int64(batch.data, offset);
	store_int16(batch.data + AT_ATTRIBUTES, attributes);
	batch_set_producer_seq(batch.data, batch.len, (struct producer_seq){.producer_id = 7});
	sink_put(records, batch.data, batch.len);
	sink_free(&batch);
}

Test(gate, markers_and_aborted_records_and_holes_need_no_outputs)
{
	struct aborted_transaction aborted = {.producer_id = 7, .first_offset = 13};
	struct sink records = {0};

	add_batch(&records, 10, "a b", BATCH_TRANSACTIONAL);
	add_batch(&records, 12, "commit", BATCH_TRANSACTIONAL | BATCH_CONTROL);
	add_batch(&records, 13, "x y z", BATCH_TRANSACTIONAL);
	add_batch(&records, 16, "abort", BATCH_TRANSACTIONAL | BATCH_CONTROL);
	add_batch(&records, 17, "c", BATCH_TRANSACTIONAL);
	add_batch(&records, 30, "d e", 0);
	for (int fetches = 0; fetches < 2; fetches++)
		gate_note_gaps(&gate, TOPIC,
		               &(struct fetched_partition){.aborted = {&aborted, 1},
		                                           .records = sink_span(&records)});
	sink_free(&records);
	cr_assert_eq(leave_after_commits(1, (int64_t[]){11, 13, 18, 31, 32}), OPERATION_ABORT);
}

Test(gate, a_member_that_waits_for_a_rebalance_has_not_crashed)
{
	commit(20);
	gate_operated(&gate, OPERATED, now);
	write_output();
	gate_join_begins(&gate, member.member, 0);
	for (int probes = 0; probes < 2; probes++) {
		pass(gate.membership.session_timeout / 3);
		learn(20);
	}
	pass(gate.membership.session_timeout / 3);
	cr_assert_eq(gate.txn.operation, OPERATION_COMMIT);
}

Test(gate, a_drain_waits_for_the_work_behind_the_last_commit_before_a_fallback)
{
	config.delay = 10 * SECOND;
	commit(10 + FETCHED_RECORDS);
	gate_operated(&gate, OPERATED, now);
	write_output();
	cr_assert(gate_heartbeat(&gate, &member, now));
	pass(0);
	cr_assert_eq(gate.fallback.reason, FALLBACK_TIMER);
	gate_drain(&gate, now + MINUTE);
	cr_assert(gate_awaits_app(&gate, now + config.delay - 1));
	cr_assert_not(gate_awaits_app(&gate, now + config.delay));
}

Test(gate, a_commit_during_a_rebalance_does_not_put_a_timers_outputs_at_stake)
{
	commit(20);
	gate_operated(&gate, OPERATED, now);
	write_output();
	gate_join_begins(&gate, member.member, MINUTE);
	commit(30);
	cr_assert_eq(verdict, ERR_REBALANCE_IN_PROGRESS);
	cr_assert(gate.txn.in_progress);
}

Test(gate, a_fallback_whose_last_transaction_fails_holds_no_commit_until_the_app_has_rewound)
{
	static struct task output = {.done = on_done};

	gate_produce(&gate, &output);
	pass(0);
	commit(20);
	gate_operated(&gate, OPERATED, now);
	pass(0);
	pass(0);
	cr_assert(gate.fallback.reason == FALLBACK_TIMER && gate.txn.operation == OPERATION_COMMIT);
	gate_operated(&gate, OPERATION_FAILED, now);
	pass(0);
	rejoin();
	learn(10);
	gate_fetching(&gate, TOPIC, 0, 20, now);
	commit(30);
	cr_assert_eq(verdict, ERR_ILLEGAL_GENERATION);
	rejoin();
	learn(10);
	cr_assert(fetch(10));
	commit(30);
	cr_assert_eq(verdict, ERR_NONE);
}

/* --- Seeks and resets --- */

static void see_log(int64_t start, int64_t end)
{
	gate_note_log(&gate, TOPIC,
	              &(struct fetched_partition){.log_start_offset = start, .high_watermark = end},
	              now);
	pass(0);
}

/* The committed offset is 10, and the log now goes from 50 to 100. */
static int64_t committed_after_retention(int64_t position, bool looks_it_up)
{
	rejoin();
	learn(10);
	read_back(10);
	gate_offset_listed(&gate, TOPIC, 0, looks_it_up ? position : 50);
	gate_fetching(&gate, TOPIC, 0, position, now);
	see_log(50, 100);
	return released;
}

Test(gate, a_position_past_the_logs_start_is_a_reset_only_if_the_app_has_looked_it_up)
{
	cr_assert_eq(committed_after_retention(100, false), OFFSET_NONE);
	pass(QUIET);
	cr_assert_not(fetch(100));
	cr_assert_eq(committed_after_retention(100, true), 100);
}

Test(gate, a_reset_does_not_hide_from_the_abort_check_that_inputs_are_gone)
{
	cr_assert_eq(committed_after_retention(50, true), 50);
	cr_assert_not_null(abort_check_doubt(&gate));
}

Test(gate, no_reset_is_committed_over_inputs_whose_outputs_may_be_open)
{
	write_output();
	gate_fetching(&gate, TOPIC, 0, 500, now);
	see_log(500, 600);
	cr_assert_eq(released, OFFSET_NONE);
}

Test(gate, nor_over_records_of_a_new_log_that_the_app_has_been_given_meanwhile)
{
	gate_fetching(&gate, TOPIC, 0, 0, now);
	see_log(0, 5);
	gate_delivered(&gate, TOPIC, 0, 5);
	gate_fetching(&gate, TOPIC, 0, 5, now);
	see_log(0, 5);
	cr_assert_eq(released, OFFSET_NONE);
}

Test(gate, a_lower_commit_after_a_rebalance_counts_only_once_the_app_fetches_from_there)
{
	rejoin();
	learn(10);
	commit(5);
	cr_assert(verdict == ERR_NONE && released == OFFSET_NONE);
	cr_assert_eq(read_back(10), 5);
	pass(QUIET);
	cr_assert_not(fetch(20));
	gate_fetching(&gate, TOPIC, 0, 5, now);
	see_log(0, 100);
	cr_assert_eq(released, 5);
}

/* Each time the app is a new member, `generations` on, and fetches from beyond its offset. */
static enum fallback fallback_after_rejoins(int generations)
{
	static const char ids[] = "abcde";

	for (const char *id = ids; *id && !gate.fallback.reason; id++) {
		member.member = (struct span){(const uint8_t *)id, 1};
		member.generation += generations - 1;
		rejoin();
		learn(10);
		for (int fetches = 0; fetches < 3; fetches++) {
			pass(SECOND);
			cr_assert_not(fetch(20));
		}
	}
	return gate.fallback.reason;
}

Test(gate, an_app_that_may_have_kept_its_position_is_never_taken_to_seek)
{
	cr_assert_eq(fallback_after_rejoins(1), FALLBACK_NONE);
	cr_assert_eq(fallback_after_rejoins(2), FALLBACK_SEEK);
}

/* --- Static members --- */

static void join_as_static(struct span id)
{
	member.member = id;
	member.instance = LITERAL("one");
	gate_joined(&gate, &member, now);
	gate_synced(&gate, &member, ASSIGNMENT, now);
	pass(0);
}

Test(gate, a_static_member_that_restarts_outlives_the_session_of_its_predecessor)
{
	gate_left(&gate, member.member, now);
	join_as_static(LITERAL("first"));
	join_as_static(LITERAL("second"));
	cr_assert_eq(gate.members.count, 1);
	for (int beats = 0; beats < 3; beats++) {
		pass(gate.membership.session_timeout / 2);
		cr_assert(gate_heartbeat(&gate, &member, now));
	}
}
