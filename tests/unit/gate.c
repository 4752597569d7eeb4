/* Histories that the simulator finds too rarely to be relied on, and the gate's caps. */
#include "proxy/group/gate.h"

#include "protocol/api.h"
#include "protocol/errors.h"
#include "tests/unit/support.h"

#define QUIET (2 * SECOND)
#define TOPIC LITERAL("in")
/* Version 0, one topic, and its partition 0. */
#define ASSIGNMENT                                                                                 \
	LITERAL("\0\0"                                                                             \
	        "\0\0\0\1"                                                                         \
	        "\0\2in"                                                                           \
	        "\0\0\0\1"                                                                         \
	        "\0\0\0\0")
#define UNDECIDED (-100)

static char name[] = "group";
static struct group_config config = {{name}, .transaction_timeout = MINUTE, .rewind_quiet = QUIET};
static struct gate gate;
static struct speaker member;
static msec now = SOME_TIME;

static struct commit_partition partition;
static struct commit_topic topic = {.partitions = {&partition, 1}};
static struct offset_commit_request request = {.topics = {&topic, 1}};
static struct task task;
static int16_t verdict;

static void operate(void *self, enum operation operation, struct task *started)
{
}

static void ask(void *self, int16_t key, const void *question)
{
}

static void wake(void *self)
{
}

static void report(void *self, enum log_level level, const char *what, const char *why)
{
}

static void on_done(struct task *done, int16_t error)
{
	verdict = error;
}

static void pass(msec time)
{
	gate_step(&gate, now += time);
}

static void learn(int64_t committed)
{
	struct committed_partition found = {0, committed};
	struct committed_topic found_topic = {TOPIC, {&found, 1}};

	cr_assert_eq(gate.asking, API_OFFSET_FETCH);
	gate_answered(&gate, &(struct offset_fetch_response){.topics = {&found_topic, 1}}, now);
	pass(0);
}

static void rejoin(void)
{
	member.generation++;
	gate_synced(&gate, &member, ASSIGNMENT, now);
	pass(0);
}

static bool fetch(int64_t offset)
{
	gate_fetching(&gate, TOPIC, 0, offset, now);
	return gate_delivers(&gate, TOPIC, 0, gate.closings, now);
}

static void commit(int64_t offset)
{
	partition.offset = offset;
	request.generation = member.generation;
	task = (struct task){&request, on_done};
	verdict = UNDECIDED;
	gate_commit(&gate, &task, member.client_id, now);
	pass(0);
}

static void open_at_10(void)
{
	static const struct gate_io io = {operate, ask, wake, report};

	member = (struct speaker){request.member = LITERAL("member"), LITERAL("app")};
	topic.name = TOPIC;
	gate_init(&gate, &config, 25 * SECOND, &io, NULL);
	rejoin();
	learn(10);
	pass(QUIET);
	cr_assert(fetch(10));
}

static void tear_down(void)
{
	gate_free(&gate);
}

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
