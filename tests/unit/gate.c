/* Histories that the simulator finds too rarely to be relied on, and the gate's caps. */
#include "tests/unit/gate_bench.h"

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
		    gate_heartbeat(&gate, &(struct speaker){{(uint8_t *)&i, sizeof(i)}}, now));
	cr_assert_eq(gate.roster.count, MEMBERS_MAX);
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
