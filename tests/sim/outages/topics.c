/* The records of this workload. A key holds a serial number, and whether brokers fail on it. */
#include "tests/sim/outages/sim.h"

#define BACKLOG_BATCHES 16

struct key {
	int32_t serial, is_poison;
};

struct sink topics_make_batch(int serial, struct write write)
{
	static const uint8_t zeros[MIB];
	struct key key = {serial, write.is_poison};
	struct batch_builder builder = {0};

	batch_builder_add_plain(&builder, engine.now, (struct span){(uint8_t *)&key, sizeof(key)},
	                        (struct span){zeros, write.size});
	return batch_builder_finish(&builder, CODEC_NONE);
}

static struct key key_of(const struct record *record)
{
	struct key key;

	memcpy(&key, record->key.data, sizeof(key));
	return key;
}

static int16_t refuse(const struct kafka_partition *partition, const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	bool has_poison = batch_reader_open(&reader, batch, 0) != INFLATED;

	while (batch_reader_next(&reader, &record))
		has_poison |= key_of(&record).is_poison != 0;
	batch_reader_close(&reader);
	return has_poison ? ERR_UNKNOWN_SERVER_ERROR : ERR_NONE;
}

static void appended(const struct kafka_partition *partition, const struct batch *batch,
                     const struct record *record)
{
	world.copies[key_of(record).serial]++;
}

void topics_init(void)
{
	struct kafka_topic *backlog = kafka_create_topic(BACKLOG, 1);
	struct sink batch =
	    topics_make_batch(0, (struct write){.size = BACKLOG_BYTES / (BACKLOG_BATCHES + 1)});

	for (int i = 0; i < BACKLOG_BATCHES; i++)
		kafka_append(backlog->partitions.items, sink_span(&batch));
	kafka_create_topic(HEALTHY, HEALTHY_PARTITIONS);
	kafka.hooks = (struct kafka_hooks){.refuse = refuse, .appended = appended};
}
