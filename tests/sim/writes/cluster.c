/* Brokers that check sequences as Kafka does, and fail as it does. */
#include "tests/sim/writes/sim.h"

#define STATE_EXPIRY (24 * HOUR)

struct partition partitions[PARTITIONS_MAX];

void cluster_init(void)
{
	for (int i = 0; i < world.partition_count; i++) {
		partitions[i].leader = between(0, BROKERS - 1);
		partitions[i].length = partitions[i].producer_count = 0;
		partitions[i].denied_until = 0;
	}
}

void cluster_restart(struct partition *partition)
{
	for (int i = 0; i < partition->producer_count; i++)
		partition->producers[i].remembered = 1;
}

/* It goes by the records' own timestamps, not by when they came. */
void cluster_expire_state(void)
{
	for (struct partition *partition = partitions;
	     partition < partitions + world.partition_count; partition++) {
		for (int i = partition->producer_count - 1; i >= 0; i--) {
			if (engine.now - partition->producers[i].timestamp >= STATE_EXPIRY)
				partition->producers[i] =
				    partition->producers[--partition->producer_count];
		}
	}
	world.state_expired = true;
}

static struct producer_state *state_of(struct partition *partition, int64_t producer_id)
{
	for (int i = 0; i < partition->producer_count; i++) {
		if (partition->producers[i].last.producer_id == producer_id)
			return &partition->producers[i];
	}
	return NULL;
}

int64_t cluster_give_producer_id(const struct app *app)
{
	world.id_owners[++world.next_producer_id % PRODUCER_IDS_MAX] = app;
	return world.next_producer_id;
}

static void append_under_old_id(struct partition *partition)
{
	partition->producers[partition->producer_count++] = (struct producer_state){
	    .last = {between(1, 3), .sequence = 1},
	    .timestamp = engine.now,
	    .remembered = 1,
	    .batches = {{.count = 1, .offset = partition->length, .timestamp = engine.now}}};
	cluster_append_outsider(partition, 0);
}

void cluster_wipe(void)
{
	promises_note_wipe();
	cluster_init();
	world.topic_id++;
	world.next_producer_id = 0;
	memset(world.id_owners, 0, sizeof(world.id_owners));
	if (chance(50))
		append_under_old_id(&partitions[0]);
}

static bool has_poison(const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	bool poison = batch_reader_open(&reader, batch, MIB) != INFLATED;

	while (batch_reader_next(&reader, &record))
		poison |= app_bytes_of(&record).value[2];
	batch_reader_close(&reader);
	return poison;
}

static void append_record(struct partition *partition, const struct record *record)
{
	struct log_entry *entry = &partition->log[partition->length];

	*entry = (struct log_entry){app_bytes_of(record), record->key.data, engine.now};
	trace("partition %d offset %d: app %d value %d", (int)(partition - partitions),
	      partition->length, entry->bytes.value[0], entry->bytes.value[1]);
	partition->length++;
}

static void append_records(struct partition *partition, const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	int index = (int)(partition - partitions);

	if (batch_reader_open(&reader, batch, MIB) != INFLATED ||
	    partition->length + batch->count > LOG_MAX)
		abort();
	while (batch_reader_next(&reader, &record)) {
		promises_check_append(index, batch, &record);
		append_record(partition, &record);
	}
	batch_reader_close(&reader);
}

void cluster_append_outsider(struct partition *partition, uint8_t key)
{
	const uint8_t value[] = {OUTSIDER, 0, 0};

	world.bypassed = true;
	append_record(partition,
	              &(struct record){.key = {&key, 1}, .value = {value, sizeof(value)}});
}

struct record cluster_fetch(const struct partition *partition, int64_t offset,
                            struct batch_builder *storage)
{
	const struct log_entry *entry = &partition->log[offset];
	struct record record;

	batch_builder_add_plain(
	    storage, entry->appended,
	    (struct span){entry->keyed ? &entry->bytes.key : NULL, entry->keyed},
	    (struct span){entry->bytes.value, sizeof(entry->bytes.value)});

	struct batch_reader reader = batch_builder_reader(storage);
	if (!batch_reader_next(&reader, &record))
		abort();
	record.offset = offset;
	return record;
}

static int64_t append(struct partition *partition, struct producer_state *state,
                      const struct batch *batch)
{
	if (!state)
		state =
		    memset(&partition->producers[partition->producer_count++], 0, sizeof(*state));
	if (state->last.epoch != batch->seq.epoch)
		state->remembered = 0;
	memmove(state->batches + 1, state->batches,
	        sizeof(state->batches) - sizeof(state->batches[0]));
	state->remembered = MIN(state->remembered + 1, (int)COUNT_OF(state->batches));
	state->batches[0].sequence = batch->seq.sequence;
	state->batches[0].count = batch->count;
	state->batches[0].offset = partition->length;
	state->batches[0].timestamp = batch->max_timestamp;
	state->last = batch->seq;
	state->last.sequence = sequence_after(batch->seq.sequence, batch->count);
	state->timestamp = batch->max_timestamp;
	append_records(partition, batch);
	return state->batches[0].offset;
}

/* Without state for the producer, any sequence goes. With it, content is never compared. */
static int16_t check_and_append(struct partition *partition, const struct batch *batch,
                                struct produced_partition *result)
{
	struct producer_state *state = state_of(partition, batch->seq.producer_id);
	struct producer_seq seq = batch->seq;

	if (state && seq.epoch < state->last.epoch)
		return ERR_INVALID_PRODUCER_EPOCH;
	for (int i = 0; state && seq.epoch == state->last.epoch && i < state->remembered; i++) {
		if (state->batches[i].sequence == seq.sequence &&
		    state->batches[i].count == batch->count) {
			result->base_offset = state->batches[i].offset;
			result->log_append_time = state->batches[i].timestamp;
			event_counts[EVENT_REPEATS_RECOGNISED]++;
			return ERR_NONE;
		}
	}
	if (state && seq.sequence != (seq.epoch > state->last.epoch ? 0 : state->last.sequence))
		return ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
	result->base_offset = append(partition, state, batch);
	return ERR_NONE;
}

static int16_t produce(const struct sim_request *upstream, struct span bytes,
                       struct produced_partition *result)
{
	static const int16_t after_append[] = {ERR_UNKNOWN_SERVER_ERROR,
	                                       ERR_UNKNOWN_TOPIC_OR_PARTITION,
	                                       ERR_NOT_LEADER_OR_FOLLOWER,
	                                       ERR_REQUEST_TIMED_OUT,
	                                       ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
	                                       ERR_KAFKA_STORAGE_ERROR};
	struct partition *partition = &partitions[result->index];
	struct cursor in = cursor_over(bytes);
	struct batch batch;

	if (!batch_read(&in, &batch) || !batch_crc_ok(&batch) || batch.seq.producer_id < 0) {
		broken("a batch is malformed, or has no producer ID");
		return ERR_CORRUPT_MESSAGE;
	}
	if (engine.now < partition->denied_until)
		return ERR_TOPIC_AUTHORIZATION_FAILED;
	if (partition->leader != upstream->broker)
		return ERR_NOT_LEADER_OR_FOLLOWER;
	if (fault_strikes(world.error_rate / 2))
		return ERR_NOT_ENOUGH_REPLICAS;
	if (batch.count > upstream->app->slice_max)
		return ERR_MESSAGE_TOO_LARGE;
	if (has_poison(&batch))
		return ERR_INVALID_RECORD;

	int16_t error = check_and_append(partition, &batch, result);
	if (error == ERR_NONE)
		promises_check_producer_id(upstream, batch.seq.producer_id);
	if (error == ERR_NONE && fault_strikes(world.error_rate))
		return after_append[between(0, COUNT_OF(after_append) - 1)];
	return error;
}

void cluster_receive(void *argument)
{
	struct sim_request *upstream = argument;

	if (upstream->sent_at <= world.wiped_at)
		return; /* its connection is gone */
	if (engine.now < world.stalled_until[upstream->broker]) {
		/* Requests of several connections resume in any order. */
		schedule(world.stalled_until[upstream->broker] + between(0, 20), cluster_receive,
		         upstream);
		return;
	}
	for (int i = 0; i < upstream->count; i++) {
		struct produced_partition *result = &upstream->results[i];
		const struct partition *partition = &partitions[result->index];

		if (upstream->log_ends[i] >= 0)
			upstream->log_ends[i] = partition->length;
		result->error = produce(upstream, sink_span(&upstream->batches[i]), result);
		upstream->app->collided_in_doubt |=
		    !result->error && upstream->is_repeated[i] &&
		    partition->log[result->base_offset].bytes.value[0] != upstream->app->client;
		upstream->app->write_refused |= result->error == ERR_TOPIC_AUTHORIZATION_FAILED;
		trace("broker %d answers %d for partition %d", upstream->broker, result->error,
		      result->index);
	}
	if (!fault_strikes(world.link_fault_rate))
		schedule(engine.now + between(1, 12), proxy_upstream_answered, upstream);
	else if (chance(70))
		schedule(engine.now + between(1, 12), proxy_upstream_failed, upstream);
}
