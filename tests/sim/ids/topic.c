/* The topic in the model Kafka, and the oracle's copy of each log that it has had. */
#include <utlist.h>

#include "tests/sim/ids/sim.h"

bool entry_is_transactional(const struct log_entry *entry)
{
	return entry->batch->attributes & BATCH_TRANSACTIONAL;
}

bool entry_is_of(const struct log_entry *entry, const struct message_plan *message)
{
	return entry->record && entry->record->message == message;
}

const struct log_entry *log_marker_of(const struct log *log, const struct log_entry *entry,
                                      int64_t end)
{
	for (int64_t i = entry->offset; i < end; i++) {
		const struct log_entry *marker = log->entries[i];

		if (!marker->record && marker->batch->producer_id == entry->batch->producer_id)
			return marker;
	}
	return NULL;
}

bool log_has_committed(const struct log *log, const struct log_entry *entry, int64_t end)
{
	if (!entry_is_transactional(entry))
		return true;

	const struct log_entry *marker = log_marker_of(log, entry, end);

	return marker && marker->committed_at;
}

/* --- Appends --- */

static void commit_transaction(const struct log *log, const struct log_entry *marker)
{
	for (int64_t i = 0; i < marker->offset; i++) {
		struct log_entry *entry = log->entries[i];

		if (!entry->committed_at && log_marker_of(log, entry, log->length) == marker)
			entry->committed_at = engine.now;
	}
}

static void trace_entry(int partition, const struct log_entry *entry)
{
	const struct sent_record *record = entry->record;

	if (!record)
		trace("%d@%d: producer %d %s", partition, (int)entry->offset,
		      (int)entry->batch->producer_id, entry->committed_at ? "commits" : "aborts");
	else
		trace("%d@%d: message %d, ID %d, key %d%s; record %d of producer %d", partition,
		      (int)entry->offset, record->message->number, record->message->id,
		      record->message->key, record->message->is_tombstone ? ", tombstone" : "",
		      record->serial, (int)entry->batch->producer_id);
}

static void add_entry(const struct kafka_partition *partition, const struct record *record)
{
	struct log *log = world.logs[partition->index];
	struct log_entry *entry = world_alloc(sizeof(*entry));
	const struct stored_batch *batch = partition->batches->prev;
	bool is_marker = batch->attributes & BATCH_CONTROL;

	*entry = (struct log_entry){is_marker ? NULL : script_find_record(record), batch,
	                            record->offset, record->timestamp};
	if (is_marker ? kafka_marker_commits(record) : !entry_is_transactional(entry))
		entry->committed_at = engine.now;
	trace_entry(partition->index, entry);
	if (!is_marker)
		promises_check_append(entry);
	log->entries[log->length++] = entry;
	LL_PREPEND(world.entries, entry);
	if (is_marker && entry->committed_at)
		commit_transaction(log, entry);
}

static void appended(const struct kafka_partition *partition, const struct batch *batch,
                     const struct record *record)
{
	if (partition->topic != world.topic)
		idempotent_appended(record);
	else if (record->offset >= LOG_MAX)
		broken("duplicate: a log has %d records", LOG_MAX);
	else
		add_entry(partition, record);
}

/* --- Losses --- */

static void cut_log(int partition, int64_t end)
{
	const struct log *old = world.logs[partition];
	struct log *log = world_alloc(sizeof(*log));

	for (; log->length < end; log->length++)
		log->entries[log->length] = old->entries[log->length];
	for (int64_t i = end; i < old->length; i++)
		old->entries[i]->lost_at = engine.now;
	world.logs[partition] = log;
	world.has_lost = true;
}

void topic_note_truncation(int partition)
{
	if (topic_partition(partition)->end < world.logs[partition]->length)
		cut_log(partition, topic_partition(partition)->end);
}

void topic_note_retention(int partition)
{
	for (int64_t i = 0; i < topic_partition(partition)->start; i++) {
		struct log_entry *entry = world.logs[partition]->entries[i];

		if (!entry->expired_at)
			entry->expired_at = engine.now;
	}
}

/* --- The topic --- */

void topic_create(void *unused)
{
	kafka.hooks = (struct kafka_hooks){.appended = appended, .served = consumer_served};
	world.created_at = engine.now;
	world.cut_at = world.topic ? engine.now : 0;
	world.topic = kafka_create_topic(TOPIC, world.partition_count);
	for (int i = 0; i < world.partition_count; i++)
		world.logs[i] = world_alloc(sizeof(struct log));
}

void topic_delete(void)
{
	kafka_delete_topic(world.topic);
	for (int i = 0; i < world.partition_count; i++)
		cut_log(i, 0);
}

bool topic_exists(void)
{
	return kafka_find_topic(span_of(TOPIC));
}

struct kafka_partition *topic_partition(int index)
{
	return &world.topic->partitions.items[index];
}
