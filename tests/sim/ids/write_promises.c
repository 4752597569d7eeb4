/* What an instance may absorb, and what it must. */
#include "tests/sim/ids/sim.h"

/* Its writer may have had an answer by now, and its transaction's marker is still there. */
static bool is_acknowledged(const struct log_entry *entry)
{
	const struct log *log = world.logs[entry->record->partition];
	int64_t visible =
	    MIN(kafka_high_watermark(topic_partition(entry->record->partition)), log->length);

	return !entry->lost_at && entry->offset < visible && log_has_committed(log, entry, visible);
}

static struct log_entry *find_acknowledged(const struct message_plan *message)
{
	struct log_entry *entry = world.entries;

	while (entry && !(entry_is_of(entry, message) && is_acknowledged(entry)))
		entry = entry->next;
	return entry;
}

void promises_note_made(struct sent_record *record)
{
	const struct message_plan *message = record->message;
	struct key_state *key = &world.keys[message->key];

	key->is_marked |= message->is_tombstone || message->id == NO_ID;
	if (message->id != NO_ID)
		record->original = find_acknowledged(message);
	if (!record->original)
		key->has_writer[record->writer - world.writers] = true;
}

void promises_note_failed(const struct sent_record *record)
{
	world.keys[record->message->key].is_marked = true;
}

/* A key needs its repeats once it may have an old value, as the manual says under Replays. */
static bool key_may_need(const struct sent_record *record)
{
	const struct key_state *key = &world.keys[record->message->key];

	return record->message->key != NO_KEY &&
	       (key->is_marked || key->has_writer[record->writer - world.writers] ||
	        record->writer->instance->unchecked_at || world.has_lost || world.has_retention ||
	        world.window < HOUR);
}

static bool must_be_absorbed(const struct sent_record *record)
{
	const struct log_entry *original = record->original;

	return record->writer->instance && original && is_acknowledged(original) &&
	       !original->expired_at &&
	       engine.now - original->timestamp < world.window - WINDOW_SLACK &&
	       record->writer->instance->unchecked_at < record->made_at && !key_may_need(record);
}

void promises_check_append(const struct log_entry *entry)
{
	const struct sent_record *record = entry->record;

	event_counts[EVENT_STORED]++;
	if (must_be_absorbed(record))
		broken("duplicate: %s writes ID %d, which was acknowledged at %d@%d before",
		       record->writer->client.id, record->message->id,
		       record->original->record->partition, (int)record->original->offset);
	for (const struct log_entry *other = world.entries; other; other = other->next)
		world.keys[record->message->key].is_marked |= entry_is_of(other, record->message);
}

/* A loss that came after the record was sent is Kafka's, as on a direct connection. */
static bool stands_for(const struct log_entry *entry, const struct sent_record *record)
{
	return entry_is_of(entry, record->message) && entry->committed_at &&
	       (entry->record == record || record->message->id != NO_ID) &&
	       (!entry->lost_at || entry->lost_at >= record->made_at);
}

void promises_check_acknowledged(const struct sent_record *record)
{
	bool is_safe = false, is_stored = false;

	for (const struct log_entry *entry = world.entries; entry; entry = entry->next) {
		is_safe |= stands_for(entry, record);
		is_stored |= entry->record == record;
	}
	event_counts[EVENT_ABSORBED] += !is_stored;
	event_counts[EVENT_HELD_TO_ABSORB] += must_be_absorbed(record);
	if (!is_safe)
		broken("loss: %s has an answer for message %d, which the log lacks",
		       record->writer->client.id, record->message->number);
}
