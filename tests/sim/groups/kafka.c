/* The input log, the group's coordinator, and the transactions. */
#include "tests/sim/groups/sim.h"

#define GROUP_SIZE_MAX 32
#define REBALANCE_TIMEOUT (20 * SECOND)

struct group_member {
	int member;
	msec heard_at;
	struct call *join;
	bool assigned[PARTITIONS_MAX];
};

static struct {
	int log_ends[PARTITIONS_MAX];
	int committed[PARTITIONS_MAX];
	bool finished[PARTITIONS_MAX];     /* a stale commit may take the offset back afterwards */
	struct link *id_holders[APPS_MAX]; /* by host */

	struct group_member entries[GROUP_SIZE_MAX];
	int members, last_member, generation;
	bool rebalancing;
	msec rebalance_ends;
} kafka;

static struct group_member *find_member(int member)
{
	for (int i = 0; i < kafka.members; i++) {
		if (kafka.entries[i].member == member)
			return &kafka.entries[i];
	}
	return NULL;
}

static void begin_rebalance(void)
{
	if (!kafka.rebalancing)
		kafka.rebalance_ends = engine.now + REBALANCE_TIMEOUT;
	kafka.rebalancing = true;
}

static void try_to_end_rebalance(void)
{
	int turn = between(0, 1);

	for (int i = 0; i < kafka.members; i++) {
		if (!kafka.entries[i].join)
			return;
	}
	kafka.rebalancing = false;
	kafka.generation++;
	for (int i = 0; i < kafka.members; i++) {
		struct group_member *entry = &kafka.entries[i];
		struct call *join = entry->join;

		for (int p = 0; p < world.partition_count; p++)
			entry->assigned[p] = (p + turn) % kafka.members == i;
		entry->heard_at = engine.now;
		entry->join = NULL;
		join->generation = kafka.generation;
		proxy_joined(join);
	}
}

void kafka_leave(int member)
{
	struct group_member *entry = find_member(member);

	if (!entry)
		return;
	trace("member %d is out of the group", member);
	if (entry->join) {
		entry->join->error = ERR_UNKNOWN_MEMBER_ID;
		proxy_joined(entry->join);
	}
	*entry = kafka.entries[--kafka.members];
	begin_rebalance();
	try_to_end_rebalance();
}

void kafka_join(struct call *call)
{
	struct group_member *entry = find_member(call->member);

	if (!entry && (call->member || kafka.members == GROUP_SIZE_MAX)) {
		call->error = ERR_UNKNOWN_MEMBER_ID;
		proxy_joined(call);
		return;
	}
	if (!entry) {
		entry = &kafka.entries[kafka.members++];
		*entry = (struct group_member){.member = call->member = ++kafka.last_member};
	}
	entry->join = call;
	begin_rebalance();
	try_to_end_rebalance();
}

bool kafka_is_member(int member, int generation)
{
	return find_member(member) && generation == kafka.generation;
}

int16_t kafka_check(struct call *call)
{
	struct group_member *entry = find_member(call->member);

	if (!entry)
		return ERR_UNKNOWN_MEMBER_ID;
	if (call->generation != kafka.generation)
		return ERR_ILLEGAL_GENERATION;
	entry->heard_at = engine.now;
	memcpy(call->assigned, entry->assigned, sizeof(call->assigned));
	return kafka.rebalancing ? ERR_REBALANCE_IN_PROGRESS : ERR_NONE;
}

static void tick(void *unused)
{
	for (int i = 0; i < kafka.members; i++) {
		struct group_member *entry = &kafka.entries[i];

		/* A coordinator that comes back gives each member a new session. */
		if (engine.now < world.outage_until)
			entry->heard_at = engine.now;
		if (!entry->join && (engine.now - entry->heard_at > SESSION_TIMEOUT ||
		                     (kafka.rebalancing && engine.now > kafka.rebalance_ends)))
			kafka_leave(entry->member);
	}
	for (int p = 0; p < world.partition_count; p++) {
		int more = between(0, 2);

		kafka.log_ends[p] = MIN(kafka.log_ends[p] + more, INPUTS_PER_PARTITION);
	}
	schedule(engine.now + 500, tick, NULL);
}

void kafka_init(void)
{
	memset(&kafka, 0, sizeof(kafka));
	for (int p = 0; p < world.partition_count; p++) {
		kafka.log_ends[p] = between(0, INPUTS_PER_PARTITION / 2);
		kafka.committed[p] = chance(50) ? 0 : -1;
	}
	tick(NULL);
}

int kafka_log_end(int partition)
{
	return kafka.log_ends[partition];
}

int kafka_committed(int partition)
{
	return kafka.committed[partition];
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

void kafka_commit(int partition, int offset, bool unavoidable)
{
	trace("partition %d is committed at %d", partition, offset);
	promises_note_commit(partition, offset, unavoidable);
	kafka.committed[partition] = offset;
	kafka.finished[partition] |= offset == INPUTS_PER_PARTITION;
}

void kafka_end_transaction(struct transaction *transaction, bool commit)
{
	for (int p = 0; commit && transaction->open && p < world.partition_count; p++) {
		for (int i = 0; i < INPUTS_PER_PARTITION; i++)
			promises_note_visible((struct input_id){p, i}, transaction->outputs[p][i]);
		if (transaction->offsets[p] >= 0)
			kafka_commit(p, transaction->offsets[p], transaction->unavoidable);
	}
	event_counts[commit ? EVENT_COMMITS : EVENT_ABORTS] += transaction->open;
	*transaction = (struct transaction){transaction->serial + 1};
}

void kafka_delete_inputs(struct transaction *transaction)
{
	int partition = between(0, world.partition_count - 1);

	event_counts[EVENT_INPUTS_GONE]++;
	transaction->topic_deleted = chance(40);
	if (!transaction->topic_deleted)
		transaction->log_starts[partition] = between(0, kafka.log_ends[partition]);
}

void kafka_abort_transaction(struct transaction *transaction)
{
	for (int p = 0; p < world.partition_count; p++) {
		int gone_below =
		    transaction->topic_deleted ? INPUTS_PER_PARTITION : transaction->log_starts[p];

		for (int i = MAX(kafka.committed[p], 0); i < gone_below; i++) {
			if (transaction->outputs[p][i] > 0)
				promises_note_irreplaceable((struct input_id){p, i});
		}
	}
	kafka_end_transaction(transaction, false);
}

void kafka_fail_transaction(struct transaction *transaction)
{
	for (int i = 0; transaction->open && i < PARTITIONS_MAX * INPUTS_PER_PARTITION; i++) {
		struct input_id input = {i / INPUTS_PER_PARTITION, i % INPUTS_PER_PARTITION};

		if (transaction->outputs[input.partition][input.offset] > 0)
			promises_note_struck(input);
	}
	if (transaction->open)
		promises_note_crash();
	kafka_end_transaction(transaction, transaction->in_doubt);
}

void kafka_take_id(struct link *link)
{
	for (int proxy = 0; proxy < PROXIES; proxy++)
		kafka_fail_transaction(&world.links[proxy][link->host].transaction);
	if (kafka.id_holders[link->host] && !kafka_has_id(link))
		kafka.id_holders[link->host]->id_lost_at = engine.now;
	kafka.id_holders[link->host] = link;
}

bool kafka_has_id(const struct link *link)
{
	return kafka.id_holders[link->host] == link;
}

bool kafka_all_done(void)
{
	for (int p = 0; p < world.partition_count; p++) {
		if (!kafka.finished[p])
			return false;
	}
	for (int i = 0; i < PROXIES * APPS_MAX; i++) {
		if (world.links[i / APPS_MAX][i % APPS_MAX].transaction.open)
			return false;
	}
	return true;
}
