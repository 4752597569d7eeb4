#include "tests/unit/gate_fixture.h"

static char name[] = "group";
struct group_config config = {.section = {name},
                              .commit = COMMIT_TRANSACTION,
                              .transaction_timeout = MINUTE,
                              .rewind_quiet = QUIET};
struct gate gate;
struct member_ref member;
msec now = SOME_TIME;
struct open_writes open_writes = {NEVER};
struct commit_partition partition;
struct task task;
int16_t verdict;
int64_t released = OFFSET_NONE;
const char *warning;

static struct commit_topic topic = {.partitions = {&partition, 1}};
static struct offset_commit_request request = {.topics = {&topic, 1}};

static struct open_writes tell_open_writes(void *self)
{
	return open_writes;
}

static void operate(void *self, enum operation operation, struct task *started)
{
}

static void send_request(void *self, int16_t key, const void *sent_request)
{
	const struct offset_commit_request *sent = sent_request;

	if (key == API_OFFSET_COMMIT)
		released = sent->topics.items->partitions.items->offset;
}

static void wake(void *self)
{
}

static void report(void *self, enum log_level level, const char *what, const char *why)
{
	if (level == LOG_WARNING)
		warning = what;
}

void on_done(struct task *done, int16_t error)
{
	verdict = error;
}

void pass(msec time)
{
	gate_step(&gate, now += time);
	if (gate.txn.operation != OPERATION_TAKE_ID)
		return;
	gate_operated(&gate, OPERATED, now);
	gate_step(&gate, now);
}

void learn(int64_t committed)
{
	struct committed_partition found = {0, committed};
	struct committed_topic found_topic = {TOPIC, {&found, 1}};

	cr_assert_eq(gate.coordinator.key, API_OFFSET_FETCH);
	gate_take_response(&gate, &(struct offset_fetch_response){.topics = {&found_topic, 1}},
	                   now);
	pass(0);
}

int64_t read_back(int64_t committed)
{
	struct committed_partition found = {0, committed};

	gate_offset_fetched(&gate, member.connection, TOPIC, &found);
	return found.offset;
}

void rejoin(void)
{
	member.generation++;
	gate_synced(&gate, &member, ASSIGNMENT, now);
	pass(0);
}

bool fetch(int64_t offset)
{
	gate_fetching(&gate, TOPIC, 0, offset, now);
	if (!gate_delivers(&gate, TOPIC, 0, gate.closings, now))
		return false;
	gate_delivered(&gate, TOPIC, 0, offset + FETCHED_RECORDS);
	return true;
}

void commit(int64_t offset)
{
	partition.offset = offset;
	request.generation = member.generation;
	task = (struct task){.commit = &request, .connection = member.connection, .done = on_done};
	verdict = UNDECIDED;
	gate_commit(&gate, &task, member.client_id, now);
	pass(0);
}

void open_at_10(void)
{
	static const struct gate_ops ops = {
	    .operate = operate,
	    .send_request = send_request,
	    .wake = wake,
	    .report = report,
	    .open_writes = tell_open_writes,
	};

	member = (struct member_ref){request.member = LITERAL("member"), LITERAL("app"),
	                             .connection = 1};
	topic.name = TOPIC;
	gate_init(&gate, &config, 25 * SECOND, &ops, NULL);
	rejoin();
	learn(10);
	pass(QUIET);
	cr_assert(fetch(10));
}

void tear_down(void)
{
	gate_free(&gate);
}
