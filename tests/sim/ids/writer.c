/* Writers go through the script in order, one write at a time, and now and then start over. */
#include "tests/sim/ids/sim.h"

#define FIRST_PRODUCER_ID 1000

static void write_next(void *argument);

static void rest(struct writer *writer, void (*then)(void *))
{
	schedule(engine.now + (fault_strikes(60) ? between(0, 700) : between(0, 10)), then, writer);
}

static void take_producer_id(struct writer *writer)
{
	writer->producer_id = FIRST_PRODUCER_ID + ++kafka.last_producer_id;
	memset(writer->sequences, 0, sizeof(writer->sequences));
}

static void finish_batch(struct writer *writer, int partition, struct batch_builder *builder)
{
	struct sink *batch = &writer->batches[partition];
	struct producer_seq seq = {writer->producer_id, 0, writer->sequences[partition]};

	sink_free(batch);
	if (builder->count == 0)
		return;
	writer->sequences[partition] += builder->count;
	*batch = batch_builder_finish(builder, writer->codec);
	if (writer->is_transactional)
		kafka_make_transactional(batch, writer->producer_id);
	if (writer->is_idempotent)
		batch_set_producer_seq(batch->data, batch->len, seq);
}

static void make_batches(struct writer *writer)
{
	struct batch_builder builders[PARTITIONS_MAX] = {0};
	int count = between(1, RECORDS_PER_WRITE);

	writer->record_count = MIN(count, world.script_length - writer->next);
	for (int i = 0; i < writer->record_count; i++) {
		struct sent_record *record =
		    script_make_record(writer, &world.script[writer->next + i]);

		writer->records[i] = record;
		promises_note_made(record);
		script_add_record(&builders[record->partition], record);
	}
	for (int i = 0; i < world.partition_count; i++)
		finish_batch(writer, i, &builders[i]);
}

/* --- Through an instance --- */

static void send_batches(void *argument);

static void take_result(struct writer *writer, const struct produced_partition *result)
{
	if (result->error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER)
		broken("gap: %s is told of one, with a single batch in flight", writer->client.id);
	if (result->error)
		return;
	sink_free(&writer->batches[result->index]);
	for (int i = 0; i < writer->record_count; i++) {
		if (writer->records[i]->partition == result->index)
			promises_check_acknowledged(writer->records[i]);
	}
}

/* Returns whether any record is left to send. */
static bool note_failures(const struct writer *writer)
{
	bool any = false;

	for (int i = 0; i < writer->record_count; i++) {
		if (writer->batches[writer->records[i]->partition].len == 0)
			continue;
		promises_note_failed(writer->records[i]);
		any = true;
	}
	return any;
}

/* After a failure the client retries, or the app restarts and makes the records anew. */
static void on_produced(struct call *call, void *argument)
{
	const struct produce_response *response = argument;
	struct writer *writer = call->client->owner;

	for (int i = 0; response && i < response->topics.count; i++) {
		EACH(result, response->topics.items[i].partitions)
			take_result(writer, result);
	}
	if (!note_failures(writer)) {
		writer->next += writer->record_count;
		rest(writer, write_next);
	} else if (chance(70)) {
		schedule(engine.now + between(50, 300), send_batches, writer);
	} else {
		take_producer_id(writer);
		schedule(engine.now + between(50, 300), write_next, writer);
	}
}

static void send_batches(void *argument)
{
	struct writer *writer = argument;

	trace("%s sends messages %d to %d, as records from %d", writer->client.id, writer->next + 1,
	      writer->next + writer->record_count, writer->records[0]->serial);
	client_produce(&writer->client, TOPIC, writer->batches, world.partition_count, on_produced);
}

/* --- Past the proxy --- */

static bool has_leaders(void)
{
	for (int i = 0; i < world.partition_count; i++) {
		if (topic_partition(i)->leader == NO_BROKER)
			return false;
	}
	return topic_exists();
}

static void end_transaction(struct writer *writer, bool commits)
{
	event_counts[commits ? EVENT_COMMITS : EVENT_ABORTS]++;
	for (int i = 0; i < world.partition_count; i++)
		kafka_write_marker(topic_partition(i), writer->producer_id, commits);
	if (!commits)
		writer->next = writer->txn_began_at;
	writer->txn_began_at = -1;
}

static void append_batches(struct writer *writer)
{
	if (writer->is_transactional && writer->txn_began_at < 0)
		writer->txn_began_at = writer->next;
	for (int i = 0; i < world.partition_count; i++)
		kafka_store(topic_partition(i), sink_span(&writer->batches[i]));
	writer->next += writer->record_count;
	if (writer->is_transactional && fault_strikes(15))
		schedule(engine.now + between(1000, 8000), write_next, writer);
	else
		rest(writer, write_next);
}

/* A marker that a truncation has taken leaves its transaction open, until the producer's next. */
static void finish(struct writer *writer)
{
	writer->txn_began_at = writer->next;
	if (writer->is_transactional)
		end_transaction(writer, false);
	writer->is_done = true;
}

void writer_refill(int partition)
{
	struct batch_builder builder = {0};
	const struct log_entry *entry = world.entries;

	for (int back = between(0, 8); entry && back > 0; back--)
		entry = entry->next;
	if (entry && entry->record && entry->record->partition == partition &&
	    entry->record->made_at >= world.created_at && !entry->record->writer->instance &&
	    !entry_is_transactional(entry)) {
		kafka_store(topic_partition(partition), entry->batch->bytes);
		return;
	}
	for (int left = between(1, RECORDS_PER_WRITE); left > 0; left--) {
		static struct writer outsider;
		struct sent_record *record = script_make_record(
		    &outsider, &world.script[between(0, world.script_length - 1)]);

		world.keys[record->message->key].is_marked = true;
		if (record->partition == partition)
			script_add_record(&builder, record);
	}

	struct sink batch = batch_builder_finish(&builder, CODEC_NONE);

	if (!batch.failed)
		kafka_store(topic_partition(partition), sink_span(&batch));
	sink_free(&batch);
}

/* --- The script --- */

static void start_over(struct writer *writer)
{
	writer->next = chance(50) ? 0 : between(0, writer->next);
	if (writer->instance && chance(50))
		client_close(&writer->client);
}

static void write_next(void *argument)
{
	struct writer *writer = argument;

	if (!writer->instance && !has_leaders()) {
		schedule(engine.now + 200, write_next, writer);
		return;
	}
	if (writer->txn_began_at >= 0 && (writer->next == world.script_length || chance(40)))
		end_transaction(writer, !fault_strikes(35));
	if (writer->txn_began_at < 0 && fault_strikes(writer->next == world.script_length ? 30 : 8))
		start_over(writer);
	if (writer->next < world.script_length) {
		make_batches(writer);
		if (writer->instance)
			send_batches(writer);
		else
			append_batches(writer);
	} else if (engine.now <= world.quiet_at) {
		schedule(engine.now + between(200, 2000), write_next, writer);
	} else {
		finish(writer);
	}
}

void writer_start(struct writer *writer)
{
	writer->instance = chance(55) ? some_instance() : NULL;
	writer->is_transactional = !writer->instance && chance(50);
	writer->is_idempotent = writer->instance && chance(30);
	writer->codec = chance(80) ? CODEC_NONE : CODEC_SNAPPY;
	writer->txn_began_at = -1;
	take_producer_id(writer);
	if (writer->instance)
		client_init(&writer->client, writer, writer->instance);
	schedule(engine.now + (chance(50) ? 50 : between(0, 4000)), write_next, writer);
}
