/* The input log, the group's coordinator, and the outputs that a read_committed reader sees. */
#include "tests/sim/groups/sim.h"

#define SEATS 32
#define REBALANCE_TIMEOUT (20 * SECOND)

struct seat {
	int member;
	msec heard_at;
	struct call *join;
	bool assigned[PARTITIONS_MAX];
};

static struct {
	int log_ends[PARTITIONS_MAX];
	int starts[PARTITIONS_MAX];
	int committed[PARTITIONS_MAX];
	int copies[PARTITIONS_MAX][INPUTS_PER_PARTITION];

	struct seat seats[SEATS];
	int members, last_member, generation;
	bool rebalancing;
	msec rebalance_ends;
} kafka;

static struct seat *seat_of(int member)
{
	for (int i = 0; i < kafka.members; i++) {
		if (kafka.seats[i].member == member)
			return &kafka.seats[i];
	}
	return NULL;
}

static void begin_rebalance(void)
{
	if (!kafka.rebalancing)
		kafka.rebalance_ends = stage.now + REBALANCE_TIMEOUT;
	kafka.rebalancing = true;
}

static void try_to_end_rebalance(void)
{
	int turn = between(0, 1);

	for (int i = 0; i < kafka.members; i++) {
		if (!kafka.seats[i].join)
			return;
	}
	kafka.rebalancing = false;
	kafka.generation++;
	for (int i = 0; i < kafka.members; i++) {
		struct seat *seat = &kafka.seats[i];
		struct call *join = seat->join;

		for (int p = 0; p < world.partition_count; p++)
			seat->assigned[p] = (p + turn) % kafka.members == i;
		seat->heard_at = stage.now;
		seat->join = NULL;
		join->generation = kafka.generation;
		proxy_joined(join);
	}
}

void kafka_leave(int member)
{
	struct seat *seat = seat_of(member);

	if (!seat)
		return;
	trace("member %d is out of the group", member);
	if (seat->join) {
		seat->join->error = ERR_UNKNOWN_MEMBER_ID;
		proxy_joined(seat->join);
	}
	*seat = kafka.seats[--kafka.members];
	begin_rebalance();
	try_to_end_rebalance();
}

void kafka_join(struct call *call)
{
	struct seat *seat = seat_of(call->member);

	if (!seat && (call->member || kafka.members == SEATS)) {
		call->error = ERR_UNKNOWN_MEMBER_ID;
		proxy_joined(call);
		return;
	}
	if (!seat) {
		seat = &kafka.seats[kafka.members++];
		*seat = (struct seat){.member = call->member = ++kafka.last_member};
	}
	seat->join = call;
	begin_rebalance();
	try_to_end_rebalance();
}

bool kafka_is_member(int member, int generation)
{
	return seat_of(member) && generation == kafka.generation;
}

int16_t kafka_check(struct call *call)
{
	struct seat *seat = seat_of(call->member);

	if (!seat)
		return ERR_UNKNOWN_MEMBER_ID;
	if (call->generation != kafka.generation)
		return ERR_ILLEGAL_GENERATION;
	seat->heard_at = stage.now;
	memcpy(call->assigned, seat->assigned, sizeof(call->assigned));
	return kafka.rebalancing ? ERR_REBALANCE_IN_PROGRESS : ERR_NONE;
}

static void tick(void *unused)
{
	for (int i = 0; i < kafka.members; i++) {
		const struct seat *seat = &kafka.seats[i];

		if (!seat->join && (stage.now - seat->heard_at > SESSION_TIMEOUT ||
		                    (kafka.rebalancing && stage.now > kafka.rebalance_ends)))
			kafka_leave(seat->member);
	}
	for (int p = 0; p < world.partition_count; p++) {
		int more = between(0, 2);

		kafka.log_ends[p] = MIN(kafka.log_ends[p] + more, INPUTS_PER_PARTITION);
	}
	schedule(stage.now + 500, tick, NULL);
}

void kafka_init(void)
{
	memset(&kafka, 0, sizeof(kafka));
	for (int p = 0; p < world.partition_count; p++) {
		kafka.log_ends[p] = between(0, INPUTS_PER_PARTITION / 2);
		kafka.committed[p] = chance(50) ? 0 : -1;
		kafka.starts[p] =
		    kafka.committed[p] == 0 || !world.starts_at_latest ? 0 : INPUTS_PER_PARTITION;
	}
	tick(NULL);
}

int kafka_log_end(int partition)
{
	return kafka.log_ends[partition];
}

/* A group that starts at the end owes nothing from before its first commit or the gate's first
 * record. */
void kafka_note_start(int partition, int offset)
{
	if (kafka.committed[partition] < 0)
		kafka.starts[partition] = MIN(kafka.starts[partition], offset);
}

/* The manual's limit: a proxy that starts under a running app, on a partition without an offset. */
void kafka_note_stray(int partition)
{
	if (kafka.committed[partition] < 0)
		kafka.starts[partition] = INPUTS_PER_PARTITION;
}

bool kafka_stable_offset(int partition, int *offset)
{
	*offset = kafka.committed[partition];
	for (int i = 0; i < PROXIES * APPS_MAX; i++) {
		const struct transaction *transaction =
		    &world.links[i / APPS_MAX][i % APPS_MAX].transaction;

		if (transaction->open && transaction->offsets[partition] >= 0)
			return false;
	}
	return true;
}

void kafka_commit(int partition, int offset)
{
	trace("partition %d is committed at %d", partition, offset);
	kafka_note_start(partition, offset);
	kafka.committed[partition] = offset;
	for (int i = kafka.starts[partition]; i < offset; i++) {
		if (kafka.copies[partition][i] == 0 &&
		    (partition != world.poison.partition || i != world.poison.offset))
			broken("loss: the commit of %d-%d skips input %d", partition, offset, i);
	}
}

void kafka_write(struct input_id input)
{
	kafka.copies[input.partition][input.offset]++;
}

void kafka_excuse(struct input_id input)
{
	kafka.copies[input.partition][input.offset] = 1;
}

void kafka_end_transaction(struct transaction *transaction, bool commit)
{
	for (int p = 0; commit && transaction->open && p < world.partition_count; p++) {
		for (int i = 0; i < INPUTS_PER_PARTITION; i++)
			kafka.copies[p][i] += transaction->outputs[p][i];
		if (transaction->offsets[p] >= 0)
			kafka_commit(p, transaction->offsets[p]);
	}
	tallies[commit ? TALLY_COMMITS : TALLY_ABORTS] += transaction->open;
	*transaction = (struct transaction){transaction->serial + 1};
}

bool kafka_all_done(void)
{
	for (int p = 0; p < world.partition_count; p++) {
		if (kafka.committed[p] < INPUTS_PER_PARTITION)
			return false;
	}
	return true;
}

void kafka_judge(void)
{
	if (!kafka_all_done())
		broken("livelock: the apps have not got through their inputs");
	tallies[TALLY_EXACT] += !world.may_duplicate;
	for (int p = 0; p < world.partition_count; p++) {
		for (int i = kafka.starts[p]; i < INPUTS_PER_PARTITION; i++) {
			tallies[TALLY_INPUTS]++;
			if (kafka.copies[p][i] > 1 && !world.may_duplicate)
				broken("duplicate: input %d-%d has %d outputs", p, i,
				       kafka.copies[p][i]);
		}
	}
}
