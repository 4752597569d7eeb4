/* The topic in the model Kafka, and the oracle's plain copy of its log. */
#include "tests/sim/writes/sim.h"

struct log logs[PARTITIONS_MAX];

static int16_t refuse(const struct kafka_partition *partition, const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	int16_t error = ERR_NONE;

	if (batch_reader_open(&reader, batch, MIB) != INFLATED)
		broken("transparency: a batch cannot be decompressed");
	while (error != ERR_MESSAGE_TOO_LARGE && batch_reader_next(&reader, &record)) {
		struct record_bytes bytes = app_bytes_of(&record);

		if (bytes.value[0] != OUTSIDER &&
		    batch->count > world.apps[bytes.value[0]].slice_max)
			error = ERR_MESSAGE_TOO_LARGE;
		else if (bytes.value[2])
			error = ERR_INVALID_RECORD;
	}
	batch_reader_close(&reader);
	if (!error && faults_refuse_batch(partition->index, batch))
		return ERR_NOT_ENOUGH_REPLICAS;
	return error;
}

static void appended(const struct kafka_partition *partition, const struct batch *batch,
                     const struct record *record)
{
	struct log *log = &logs[partition->index];
	struct log_entry entry = {app_bytes_of(record), record->key.data, engine.now};

	if (log->length == LOG_MAX) {
		broken("duplicate: the log has %d records", LOG_MAX);
		return;
	}
	if (entry.bytes.value[0] != OUTSIDER)
		promises_check_append(partition->index, batch, record);
	trace("partition %d offset %d: app %d value %d", partition->index, log->length,
	      entry.bytes.value[0], entry.bytes.value[1]);
	log->entries[log->length++] = entry;
}

static void accepted(const struct kafka_request *request, const struct kafka_partition *partition,
                     const struct batch *batch, int64_t offset, bool is_repeat)
{
	struct app *app = app_named(request->header.client_id);

	event_counts[EVENT_REPEATS_RECOGNISED] += is_repeat;
	if (is_repeat && logs[partition->index].entries[offset].bytes.value[0] != app->client)
		app->collided = true;
	faults_note_batch(request);
	promises_check_producer_id(request, batch->seq.producer_id);
}

static void gave_producer_id(const struct kafka_request *request, int64_t producer_id)
{
	world.id_owners[producer_id % PRODUCER_IDS_MAX] = app_named(request->header.client_id);
}

void topic_create(void *unused)
{
	kafka.hooks = (struct kafka_hooks){refuse, appended, accepted, gave_producer_id};
	world.topic = kafka_create_topic(TOPIC, world.partition_count);
}

void topic_delete(void)
{
	kafka_delete_topic(world.topic);
	for (int i = 0; i < PARTITIONS_MAX; i++)
		logs[i].length = 0;
	limits_note_deletion();
}

void topic_append_outsider(int partition, uint8_t key, struct producer_seq seq)
{
	const uint8_t value[] = {OUTSIDER, 0, 0};
	struct batch_builder builder = {0};

	batch_builder_add_plain(&builder, engine.now, (struct span){&key, 1},
	                        (struct span){value, sizeof(value)});

	struct sink batch = batch_builder_finish(&builder, CODEC_NONE);

	world.bypassed = true;
	batch_set_producer_seq(batch.data, batch.len, seq);
	kafka_append(&world.topic->partitions.items[partition], sink_span(&batch));
}
