/*
 * Replication, seen from the leader: the end of its log may be its own. No Fetch shows that tail,
 * no acks=all is answered for it, and the next leader may lack it.
 */
#include <utlist.h>

#include "tests/sim/kafka/kafka.h"

int64_t kafka_high_watermark(const struct kafka_partition *partition)
{
	return partition->unreplicated ? partition->unreplicated->offset : partition->end;
}

static void replicate(void *argument)
{
	struct kafka_partition *partition = argument;

	if (engine.now < partition->followers_stalled_until) {
		schedule(partition->followers_stalled_until, replicate, partition);
		return;
	}
	while (partition->unreplicated && partition->unreplicated->replicated_at <= engine.now)
		partition->unreplicated = partition->unreplicated->next;
	kafka_wake_writes();
	kafka_wake_fetches();
}

void kafka_replicate(struct kafka_partition *partition, struct stored_batch *batch)
{
	if (kafka.replication_time == 0)
		return;
	batch->replicated_at =
	    engine.now + random_between(&engine.brokers, 1, (int)kafka.replication_time);
	if (!partition->unreplicated)
		partition->unreplicated = batch;
	schedule(batch->replicated_at, replicate, partition);
}

/* `lost` may be NULL. */
static void drop_from(struct kafka_partition *partition, struct stored_batch *lost)
{
	if (lost)
		partition->end = lost->offset;
	for (struct stored_batch *next; lost; lost = next) {
		next = lost->next;
		DL_DELETE(partition->batches, lost);
	}
}

/* The follower has some of the tail, from its start. Returns how many records are lost. */
static int64_t truncate_tail(struct kafka_partition *partition)
{
	struct stored_batch *lost = partition->unreplicated;
	int64_t old_end = partition->end;

	while (lost && random_percent(&engine.brokers, 40))
		lost = lost->next;
	if (lost == partition->unreplicated)
		partition->unreplicated = NULL;
	drop_from(partition, lost);
	return old_end - partition->end;
}

int64_t kafka_elect(struct kafka_partition *partition, int leader)
{
	int64_t lost = truncate_tail(partition);

	trace("%s-%d is led by %d, and loses %d records", partition->topic->name, partition->index,
	      leader, (int)lost);
	partition->leader = leader;
	partition->leader_epoch++;
	partition->epoch_start = partition->end;
	if (lost > 0)
		kafka_rebuild_producers(partition);
	kafka_wake_writes();
	kafka_wake_fetches();
	return lost;
}

void kafka_elect_unclean(struct kafka_partition *partition, int leader, int64_t end)
{
	struct stored_batch *lost = partition->batches;

	while (lost && lost->offset < end)
		lost = lost->next;
	partition->unreplicated = NULL;
	drop_from(partition, lost);
	trace("%s-%d is cut back to %d", partition->topic->name, partition->index,
	      (int)partition->end);
	kafka_rebuild_producers(partition);
	kafka_elect(partition, leader);
}
