#include "proxy/core/group/held_commits.h"
#include "proxy/core/group/epochs.h"
#include "proxy/core/group/held_partition.h"
#include "proxy/core/group/manual.h"
#include "tests/unit/gate_fixture.h"

#define DELAY (8 * SECOND)

static void start_delay(void)
{
	config.commit = COMMIT_DELAY;
	config.delay = DELAY;
	open_at_10();
}

static void start_trace(void)
{
	static char first[] = "out", second[] = "audit", *outputs[] = {first, second};

	config.outputs = (name_list){outputs, 2};
	config.trace_id.kind = ID_KEY;
	config.commit = COMMIT_TRACE;
	config.delay = DELAY;
	open_at_10();
}

/* Lets the coordinator accept whatever is released by then. */
static int64_t released_after(msec time)
{
	pass(time);
	if (gate.coordinator.releasing)
		gate_take_response(&gate, &(struct offset_commit_response){0}, now);
	return released;
}

static int64_t released_at_heartbeat(msec time)
{
	cr_assert(gate_heartbeat(&gate, &member, now += time));
	return released_after(0);
}

static void depart(bool leaving)
{
	task = (struct task){.done = on_done};
	verdict = UNDECIDED;
	held_commits_depart(&gate, &task, member.member,
	                    leaving ? DEPARTURE_LEAVE : DEPARTURE_REJOIN, now);
	released_after(0);
	pass(0);
}

TestSuite(delay, .init = start_delay, .fini = tear_down);

Test(delay, a_commit_is_answered_at_once_and_released_at_a_heartbeat_after_the_delay)
{
	commit(20);
	cr_assert_eq(verdict, ERR_NONE);
	cr_assert_eq(released_at_heartbeat(DELAY - 1), OFFSET_NONE);
	commit(30);
	cr_assert_eq(released_after(SECOND), OFFSET_NONE, "a dead app sends no heartbeat");
	cr_assert_eq(released_at_heartbeat(0), 20);
	cr_assert_eq(released_at_heartbeat(DELAY), 30);
}

Test(delay, it_waits_for_the_writes_that_were_sent_by_then_and_for_no_later_one)
{
	commit(20);
	open_writes.oldest = now + DELAY;
	cr_assert_eq(released_at_heartbeat(DELAY), OFFSET_NONE);
	cr_assert_eq(released_at_heartbeat(DELAY), OFFSET_NONE);
	open_writes.oldest++;
	cr_assert_eq(released_after(SECOND), 20);
}

Test(delay, a_rebalance_drops_what_is_held)
{
	commit(20);
	depart(false);
	cr_assert_eq(verdict, ERR_NONE);
	rejoin();
	learn(10);
	cr_assert_eq(released_at_heartbeat(2 * DELAY), OFFSET_NONE);
}

Test(delay, a_leave_drops_what_is_held_and_says_why_nothing_moves)
{
	commit(20);
	depart(true);
	cr_assert_eq(verdict, ERR_NONE);
	cr_assert_eq(released, OFFSET_NONE);
	cr_assert_str_eq(warning, "its offsets stand still");
}

Test(delay, commit_on_leave_releases_it_before_the_member_goes)
{
	config.on_leave = true;
	commit(20);
	open_writes.oldest = now;
	depart(true);
	cr_assert_eq(verdict, UNDECIDED);
	open_writes.oldest = NEVER;
	cr_assert_eq(released_after(SECOND), 20);
	pass(0);
	cr_assert_eq(verdict, ERR_NONE);
}

Test(delay, a_drain_releases_nothing_early)
{
	commit(20);
	gate_drain(&gate, now + SECOND);
	cr_assert_eq(released_at_heartbeat(SECOND), OFFSET_NONE);
	cr_assert_not(gate_is_busy(&gate));
}

Test(delay, after_an_abandoned_write_only_a_rewound_partition_moves)
{
	commit(20);
	open_writes.abandoned_at = now;
	cr_assert_eq(released_at_heartbeat(DELAY), OFFSET_NONE);
	cr_assert_not(gate_heartbeat(&gate, &member, now));
	rejoin();
	learn(10);
	cr_assert(fetch(25));
	commit(30);
	cr_assert_eq(verdict, ERR_ILLEGAL_GENERATION);
	rejoin();
	learn(10);
	cr_assert(fetch(10));
	commit(30);
	cr_assert_eq(released_at_heartbeat(DELAY), 30);
}

Test(delay, a_commit_that_goes_back_takes_the_later_ones_with_it)
{
	commit(50);
	pass(SECOND);
	commit(20);
	cr_assert_eq(released_at_heartbeat(DELAY - SECOND), OFFSET_NONE);
	cr_assert_eq(released_at_heartbeat(SECOND), 20);
}

Test(delay, a_late_commit_is_not_read_back_by_the_app_that_rewinds_after_a_rebalance)
{
	commit(20);
	cr_assert_eq(read_back(10), 20);
	rejoin();
	learn(10);
	commit(30);
	cr_assert_eq(read_back(10), 10);
	commit(40);
	cr_assert_eq(read_back(10), 40);
}

Test(delay, a_negative_commit_is_read_back_and_never_released)
{
	commit(-2);
	cr_assert_eq(read_back(10), -2);
	cr_assert_eq(released_at_heartbeat(DELAY), OFFSET_NONE);
	rejoin();
	cr_assert_eq(read_back(10), 10);
}

Test(delay, the_commits_after_a_seek_back_are_held_again)
{
	commit(5);
	commit(8);
	cr_assert_eq(released_after(0), 5);
	cr_assert_eq(released_after(SECOND), 5);
}

Test(delay, retention_that_passes_the_released_offset_releases_nothing_early)
{
	read_back(10);
	gate_offset_listed(&gate, TOPIC, 0, 110);
	gate_fetching(&gate, TOPIC, 0, 110, now);
	gate_note_log(&gate, TOPIC,
	              &(struct fetched_partition){.log_start_offset = 50, .high_watermark = 110},
	              now);
	cr_assert_eq(released_after(0), OFFSET_NONE);
}

Test(delay, any_number_of_commits_takes_bounded_memory_and_none_is_released_early)
{
	size_t before = memory_used(POOL_TABLES);

	for (int64_t offset = 11; offset < 20000; offset++) {
		now++;
		commit(offset);
	}
	cr_assert_lt(memory_used(POOL_TABLES) - before,
	             sizeof(struct held_partition) + (size_t)(OFFSETS_MAX * 64));
	cr_assert_leq(released_at_heartbeat(0), 19999 - DELAY);
	cr_assert_geq(released, 19999 - DELAY - DELAY / OFFSETS_PER_DELAY);
}

Test(delay, metadata_is_capped_as_by_a_broker)
{
	static const uint8_t text[COMMIT_METADATA_MAX + 1];

	partition.metadata = (struct span){text, sizeof(text)};
	commit(20);
	cr_assert_eq(verdict, ERR_OFFSET_METADATA_TOO_LARGE);
}

static void deliver(int64_t offset, const char *words)
{
	struct sink batch = batch_of(words, now, CODEC_LZ4);

	store_int64(batch.data, offset);
	held_commits_delivered(&gate, TOPIC,
	                       &(struct fetched_partition){.records = sink_span(&batch)}, offset,
	                       MIB, now);
	sink_free(&batch);
}

static void store_in(struct span topic, const char *key)
{
	held_commits_outputs_stored(&gate, topic, &(uint64_t){XXH3_128bits(key, strlen(key)).low64},
	                            1, now);
}

static int64_t released_after_outputs(const char *key)
{
	store_in(LITERAL("out"), key);
	store_in(LITERAL("audit"), key);
	return released_after(SECOND / 4);
}

TestSuite(trace, .init = start_trace, .fini = tear_down);

Test(trace, it_commits_the_unbroken_run_of_done_inputs_up_to_the_commit_of_the_app)
{
	deliver(10, "a=1 b=1 c=1 d=1");
	commit(13);
	cr_assert_eq(released_after_outputs("b"), 10);
	cr_assert_eq(released_after_outputs("d"), 10);
	cr_assert_eq(released_after_outputs("a"), 12);
	cr_assert_eq(released_after_outputs("c"), 13);
	commit(14);
	cr_assert_eq(released_after(SECOND), 14);
}

Test(trace, an_input_needs_an_output_in_each_topic)
{
	deliver(10, "a=1");
	commit(11);
	store_in(LITERAL("out"), "a");
	store_in(LITERAL("out"), "a");
	cr_assert_eq(released_after(SECOND), 10);
	store_in(LITERAL("audit"), "a");
	cr_assert_eq(released_after(SECOND), 11);
}

Test(trace, inputs_that_share_an_id_are_done_together)
{
	deliver(10, "a=1 a=2");
	commit(12);
	cr_assert_eq(released_after_outputs("a"), 10);
	cr_assert_eq(released_after_outputs("a"), 12);
}

Test(trace, an_input_without_outputs_waits_for_the_delay_counted_from_its_commit)
{
	deliver(10, "a=1 keyless c=1");
	cr_assert_eq(released_at_heartbeat(2 * DELAY), OFFSET_NONE);
	commit(12);
	cr_assert_eq(released_after_outputs("c"), 10);
	cr_assert_eq(released_at_heartbeat(DELAY), 12);
	commit(13);
	cr_assert_eq(released_after(SECOND), 13);
}

Test(trace, no_output_counts_while_the_app_may_hold_records_that_the_trace_has_not_seen)
{
	deliver(15, "a=1");
	commit(15);
	released_after_outputs("a");
	cr_assert_eq(released_at_heartbeat(DELAY), 15);
	commit(16);
	cr_assert_eq(released_after(SECOND), 15);
	cr_assert_eq(released_after_outputs("a"), 16);
}

Test(trace, inputs_beyond_the_cap_wait_for_the_delay)
{
	struct trace trace = {1, DELAY, .count = TRACED_INPUTS_MAX - 1};
	struct trace_partition traced = {0};

	trace_partition_resume(&trace, &traced, 0, 0);
	for (uint64_t id = 0; id < 100; id++)
		trace_partition_add(&trace, &traced, (int64_t)id, &id, now);
	cr_assert_eq(trace.count, TRACED_INPUTS_MAX + 1);
	cr_assert_lt(trace_partition_frontier(&trace, &traced), 1);
	trace_partition_cover(&trace, &traced, 100);
	cr_assert_eq(trace_partition_frontier(&trace, &traced), 100);
}

Test(delay, a_gate_may_not_be_dropped_until_the_app_has_rewound_after_an_abandoned_write)
{
	commit(20);
	cr_assert(gate_may_be_dropped(&gate));
	open_writes.abandoned_at = now;
	released_at_heartbeat(DELAY);
	cr_assert_not(gate_may_be_dropped(&gate));
	rejoin();
	learn(10);
	cr_assert_not(gate_may_be_dropped(&gate));
	cr_assert(fetch(10));
	cr_assert(gate_may_be_dropped(&gate));
}

/* --- group.protocol=consumer --- */

/* The response gives the member its next epoch, and that many partitions. */
static void next_epoch(bool has_joined, int32_t partitions)
{
	struct assigned_topic topic = {TOPIC, &(int32_t){0}, partitions};

	member.generation++;
	epochs_take_response(&gate, &member,
	                     &(struct epoch_response){has_joined, SECOND, {&topic, 1}}, now);
	pass(0);
}

static void confirm_revocation(void)
{
	cr_assert(epochs_has_revoked(&gate, member.member));
	task = (struct task){.done = on_done};
	verdict = UNDECIDED;
	held_commits_depart(&gate, &task, member.member, DEPARTURE_REVOKE, now);
	pass(0);
}

static void start_epochs(void)
{
	start_delay();
	next_epoch(true, 1);
	learn(10);
	cr_assert(fetch(10));
}

TestSuite(epochs, .init = start_epochs, .fini = tear_down);

Test(epochs, a_release_that_crosses_a_new_epoch_is_sent_again)
{
	struct commit_result stale = {0, ERR_STALE_MEMBER_EPOCH};
	struct commit_result_topic topic = {TOPIC, {&stale, 1}};

	commit(20);
	cr_assert(epochs_heartbeat(&gate, &member, now += DELAY));
	pass(0);
	next_epoch(false, 1);
	gate_take_response(&gate, &(struct offset_commit_response){.topics = {&topic, 1}}, now);
	released = OFFSET_NONE;
	cr_assert_eq(released_after(SECOND), 20);
	cr_assert_null(warning);
}

Test(epochs, a_commit_that_crosses_a_new_epoch_is_held)
{
	next_epoch(false, 1);
	member.generation--;
	commit(20);
	member.generation++;
	cr_assert_eq(released_at_heartbeat(DELAY), 20);
}

Test(epochs, a_revocation_waits_for_what_is_due_and_drops_the_rest)
{
	commit(20);
	cr_assert(epochs_heartbeat(&gate, &member, now += DELAY));
	commit(30);
	next_epoch(false, 0);
	confirm_revocation();
	cr_assert_eq(verdict, UNDECIDED);
	cr_assert_eq(released_after(0), 20);
	pass(0);
	cr_assert_eq(verdict, ERR_NONE);
	commit(40);
	cr_assert_eq(released_at_heartbeat(DELAY), 20);
}

Test(epochs, a_late_commit_does_not_count_for_a_partition_that_has_come_back)
{
	next_epoch(false, 0);
	confirm_revocation();
	next_epoch(false, 1);
	learn(10);
	member.generation--;
	commit(20);
	member.generation++;
	cr_assert_eq(released_at_heartbeat(DELAY), OFFSET_NONE);
}

/* --- Partitions that are assigned by hand --- */

static void commit_by_hand(int64_t offset)
{
	member.generation = NO_GENERATION;
	commit(offset);
}

static int64_t released_at_fetch(msec time, int64_t offset)
{
	manual_fetching(&gate, member.client_id, TOPIC, &(struct fetch_partition){.offset = offset},
	                now += time);
	gate_fetching(&gate, TOPIC, 0, offset, now);
	pass(0);
	if (gate.coordinator.key == API_OFFSET_FETCH)
		learn(10);
	return released_after(0);
}

static void start_manual(void)
{
	start_delay();
	gate_left(&gate, member.member, now);
	commit_by_hand(20);
	learn(10);
}

TestSuite(manual, .init = start_manual, .fini = tear_down);

Test(manual, a_fetch_or_a_commit_after_the_delay_releases_a_commit)
{
	cr_assert_eq(released_at_fetch(DELAY - 1, 20), OFFSET_NONE);
	cr_assert_eq(released_after(MINUTE), OFFSET_NONE, "a dead app sends no Fetch");
	cr_assert_eq(released_at_fetch(0, 20), 20);
	commit_by_hand(30);
	now += DELAY;
	commit_by_hand(40);
	cr_assert_eq(released_after(0), 30);
}

Test(manual, a_fetch_from_before_a_held_commit_drops_it)
{
	cr_assert_eq(released_at_fetch(DELAY, 10), OFFSET_NONE);
	cr_assert_eq(released_at_fetch(DELAY, 20), OFFSET_NONE);
}

Test(manual, after_an_abandoned_write_only_a_process_that_has_rewound_may_commit)
{
	open_writes.abandoned_at = now;
	cr_assert_eq(released_at_fetch(DELAY, 20), OFFSET_NONE);
	released_at_fetch(0, 20);
	commit_by_hand(30);
	cr_assert_eq(verdict, ERR_ILLEGAL_GENERATION);
	released_at_fetch(0, 10);
	commit_by_hand(30);
	cr_assert_eq(released_at_fetch(DELAY, 30), 30);
}
