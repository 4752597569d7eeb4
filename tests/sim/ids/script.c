/* The messages that all writers send in the same order, and their records as bytes. */
#include "tests/sim/ids/sim.h"

#define SERIAL_HEADER_NAME "serial"
#define RECORDS_MAX 8192

static struct sent_record *records[RECORDS_MAX];
static int record_count;

/* A tombstone has an ID of its own, none, or that of the value that it deletes. */
static void make_tombstone(struct message_plan *message, const struct message_plan *previous)
{
	message->is_tombstone = true;
	message->key = previous->key;
	if (chance(50))
		message->id = chance(50) ? NO_ID : previous->id;
}

void script_init(void)
{
	int keyed = chance(25) ? 0 : between(50, 100), keys = between(1, KEYS_MAX);
	int odd = chance(50) ? 0 : between(10, 40);

	record_count = 0;
	world.script_length = between(6, MESSAGES_MAX);
	for (int i = 0; i < world.script_length; i++) {
		struct message_plan *message = &world.script[i];

		message->number = message->id = (uint8_t)(i + 1);
		message->key = (uint8_t)(chance(keyed) ? between(1, keys) : NO_KEY);
		if (i > 0 && message[-1].key && !message[-1].is_tombstone && chance(odd))
			make_tombstone(message, message - 1);
		else if (chance(odd / 3))
			message->id = NO_ID;
	}
}

/* Without a key, the copies of a message can be on several partitions. */
struct sent_record *script_make_record(struct writer *writer, const struct message_plan *message)
{
	struct sent_record *record = world_alloc(sizeof(*record));
	int spread = message->key ? message->key : message->number + chance(10);

	*record = (struct sent_record){.message = message,
	                               .writer = writer,
	                               .serial = record_count,
	                               .partition = spread % world.partition_count,
	                               .made_at = engine.now};
	if (record_count == RECORDS_MAX - 1)
		broken("settling: the writers have made %d records", RECORDS_MAX);
	else
		records[record_count++] = record;
	return record;
}

/* A byte of 0 stands for null. */
static void put_byte(struct sink *out, uint8_t byte)
{
	sink_varint(out, byte ? 1 : -1);
	sink_put(out, &byte, byte ? 1 : 0);
}

static void put_text(struct sink *out, const char *text)
{
	sink_varint(out, (int64_t)strlen(text));
	sink_put(out, text, strlen(text));
}

static uint8_t value_of(const struct message_plan *message)
{
	return message->is_tombstone ? 0 : message->number;
}

void script_add_record(struct batch_builder *builder, const struct sent_record *record)
{
	const struct message_plan *message = record->message;
	struct sink content = {0};

	put_byte(&content, message->key);
	put_byte(&content, value_of(message));
	sink_varint(&content, message->id ? 2 : 1);
	put_text(&content, SERIAL_HEADER_NAME);
	sink_varint(&content, sizeof(int32_t));
	sink_int32(&content, record->serial);
	if (message->id) {
		put_text(&content, ID_HEADER_NAME);
		put_byte(&content, message->id);
	}
	batch_builder_add(builder, record->made_at, sink_span(&content));
	sink_free(&content);
}

struct sent_record *script_find_record(const struct record *record)
{
	struct span serial;

	if (!record_header(record, span_of(SERIAL_HEADER_NAME), &serial))
		return NULL;

	struct cursor in = cursor_over(serial);

	return records[cursor_int32(&in)];
}

static bool is_byte(struct span bytes, uint8_t byte)
{
	return byte ? span_equal(bytes, (struct span){&byte, 1}) : !bytes.data;
}

bool script_matches(const struct log_entry *entry, const struct record *record)
{
	return entry->record && is_byte(record->key, entry->record->message->key) &&
	       is_byte(record->value, value_of(entry->record->message)) &&
	       (record->timestamp == entry->timestamp || record->timestamp == NO_TIMESTAMP) &&
	       (!record->content.data || script_find_record(record) == entry->record);
}
