/* Histories that the simulator finds too rarely to be relied on, and the gate's caps. */
#include "tests/unit/gate_fixture.h"

TestSuite(gate, .init = open_at_10, .fini = tear_down);

Test(gate, a_commit_succeeds_only_once_its_transaction_has)
{
	commit(20);
	cr_assert(gate.operation == OPERATION_COMMIT && verdict == UNDECIDED);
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
		pass(gate.session_timeout / 2);
	}
	gate_fetching(&gate, TOPIC, 0, 20, now);
	cr_assert_not(gate_heartbeat(&gate, &member, now));
}

/* --- Timers --- */

static void write_output(void)
{
	static struct task output;

	output = (struct task){.done = on_done};
	gate_output_arrived(&gate);
	cr_assert_eq(gate_route_output(&gate, now, now), ROUTE_TO_TRANSACTION);
	gate_produce(&gate, &output);
	pass(0);
	gate_operated(&gate, OPERATED, now);
	gate_output_settled(&gate, now);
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
	write_output();
	gate_left(&gate, member.member, now);
	pass(0);
	if (gate.asking)
		learn(15);
	return gate.operation;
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

Test(gate, a_commit_during_a_rebalance_does_not_put_a_timers_outputs_at_stake)
{
	commit(20);
	gate_operated(&gate, OPERATED, now);
	write_output();
	gate_join_begins(&gate, MINUTE);
	commit(30);
	cr_assert_eq(verdict, ERR_REBALANCE_IN_PROGRESS);
	cr_assert(gate.in_transaction);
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
	cr_assert(gate.fallback == FALLBACK_TIMER && gate.operation == OPERATION_COMMIT);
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
