/* Appends batches, after the checks that Kafka makes and in its order. */
#include "protocol/messages/produce.h"

#include <string.h>
#include <utlist.h>

#include "protocol/messages/routed.h"
#include "tests/sim/kafka/kafka.h"

#define PRODUCER_ID_EXPIRATION (24 * HOUR)
#define TIMESTAMP_AHEAD_MAX HOUR
#define BATCHES_REMEMBERED 5
#define INFLATED_MAX (64 * MIB)
#define AT_LEADER_EPOCH 12

struct remembered_batch {
	int32_t sequence, count;
	int64_t offset, timestamp;
};

struct producer_state {
	struct producer_seq next;
	int remembered;
	struct remembered_batch batches[BATCHES_REMEMBERED]; /* the newest first */
	struct producer_state *next_producer;
};

/* A batch whose answer waits for the followers. */
struct awaited_batch {
	const struct kafka_partition *partition;
	int32_t leader_epoch;
	int64_t end;
	struct produced_partition *result;
	struct awaited_batch *next;
};

struct open_write {
	struct produce_response response;
	struct awaited_batch *awaited;
	msec deadline;
};

/* Expiry goes by the records' own timestamps, not by when they came. */
void kafka_forget_producers(struct kafka_partition *partition)
{
	struct producer_state *state, *next;

	LL_FOREACH_SAFE2(partition->producers, state, next, next_producer) {
		state->remembered = 1;
		if (engine.now - state->batches[0].timestamp >= PRODUCER_ID_EXPIRATION)
			LL_DELETE2(partition->producers, state, next_producer);
	}
}

static struct producer_state *state_of(const struct kafka_partition *partition, int64_t producer_id)
{
	struct producer_state *state;

	LL_SEARCH_SCALAR2(partition->producers, state, next.producer_id, producer_id,
	                  next_producer);
	return state;
}

static bool has_sequence(const struct batch *batch)
{
	return batch->seq.producer_id != NO_PRODUCER_ID && !(batch->attributes & BATCH_CONTROL);
}

static void remember(struct kafka_partition *partition, const struct batch *batch)
{
	struct producer_state *state = state_of(partition, batch->seq.producer_id);

	if (!state) {
		state = world_alloc(sizeof(*state));
		LL_PREPEND2(partition->producers, state, next_producer);
	}
	if (state->next.epoch != batch->seq.epoch)
		state->remembered = 0;
	memmove(state->batches + 1, state->batches,
	        sizeof(state->batches) - sizeof(*state->batches));
	state->remembered = MIN(state->remembered + 1, BATCHES_REMEMBERED);
	state->batches[0] = (struct remembered_batch){batch->seq.sequence, batch->count,
	                                              batch->base_offset, batch->max_timestamp};
	state->next = batch->seq;
	state->next.sequence = sequence_after(batch->seq.sequence, batch->count);
}

void kafka_rebuild_producers(struct kafka_partition *partition)
{
	partition->producers = NULL;
	for (const struct stored_batch *stored = partition->batches; stored;
	     stored = stored->next) {
		struct cursor in = cursor_over(stored->bytes);
		struct batch batch;

		if (batch_read(&in, &batch) && has_sequence(&batch))
			remember(partition, &batch);
	}
}

static void report_records(const struct kafka_partition *partition, const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	bool readable = batch_reader_open(&reader, batch, INFLATED_MAX) == INFLATED;

	while (readable && batch_reader_next(&reader, &record))
		kafka.hooks.appended(partition, batch, &record);
	batch_reader_close(&reader);
}

static void store(struct kafka_partition *partition, struct batch batch)
{
	struct stored_batch *stored = world_alloc(sizeof(*stored) + batch.bytes.len);
	uint8_t *bytes = memcpy(stored + 1, batch.bytes.data, batch.bytes.len);

	batch.base_offset = partition->end;
	if (has_sequence(&batch))
		remember(partition, &batch);
	partition->end += batch.count;
	store_int64(bytes, batch.base_offset);
	store_int32(bytes + AT_LEADER_EPOCH, partition->leader_epoch);
	*stored = (struct stored_batch){.bytes = {bytes, batch.bytes.len},
	                                .offset = batch.base_offset,
	                                .end = partition->end,
	                                .max_timestamp = batch.max_timestamp,
	                                .producer_id = batch.seq.producer_id,
	                                .attributes = batch.attributes};
	DL_APPEND(partition->batches, stored);
	kafka_replicate(partition, stored);
	if (kafka.hooks.appended)
		report_records(partition, &batch);
	kafka_wake_fetches();
}

void kafka_store(struct kafka_partition *partition, struct span batch)
{
	struct cursor in = cursor_over(batch);
	struct batch read;

	if (batch_read(&in, &read))
		store(partition, read);
}

static int16_t check_batch(const struct kafka_partition *partition, struct span bytes,
                           struct batch *batch)
{
	struct cursor in = cursor_over(bytes);

	if (!batch_read(&in, batch))
		return ERR_CORRUPT_MESSAGE;
	if (cursor_left(&in) > 0)
		return ERR_INVALID_RECORD;
	if (bytes.len > partition->topic->max_message_bytes)
		return ERR_MESSAGE_TOO_LARGE;
	if (!batch_crc_ok(batch))
		return ERR_CORRUPT_MESSAGE;
	if (batch->count <= 0 || batch->last_offset_delta != batch->count - 1)
		return ERR_INVALID_RECORD;
	if (batch->max_timestamp > engine.now + TIMESTAMP_AHEAD_MAX)
		return ERR_INVALID_TIMESTAMP;
	return (int16_t)(kafka.hooks.refuse ? kafka.hooks.refuse(partition, batch) : ERR_NONE);
}

/* Without state for the producer, any sequence goes. With it, content is never compared. */
static int16_t check_sequence(const struct kafka_partition *partition, const struct batch *batch,
                              const struct remembered_batch **repeated)
{
	const struct producer_state *state = state_of(partition, batch->seq.producer_id);
	struct producer_seq seq = batch->seq;

	if (!state)
		return ERR_NONE;
	if (seq.epoch < state->next.epoch)
		return ERR_INVALID_PRODUCER_EPOCH;
	for (int i = 0; seq.epoch == state->next.epoch && i < state->remembered; i++) {
		if (state->batches[i].sequence == seq.sequence &&
		    state->batches[i].count == batch->count)
			*repeated = &state->batches[i];
	}
	if (*repeated || seq.sequence == (seq.epoch > state->next.epoch ? 0 : state->next.sequence))
		return ERR_NONE;
	return ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
}

/* A repeat waits too, if its original is not replicated yet. */
static void await_replicas(struct kafka_request *request, const struct kafka_partition *partition,
                           struct produced_partition *result, int32_t count)
{
	struct awaited_batch batch = {partition, partition->leader_epoch,
	                              result->base_offset + count, result, request->write->awaited};

	if (((const struct produce_request *)request->decoded)->acks != ACKS_ALL ||
	    batch.end <= kafka_high_watermark(partition))
		return;
	request->write->awaited = must(arena_alloc(&request->arena, 1, sizeof(batch)));
	*request->write->awaited = batch;
}

/* `request` may be NULL. */
static int16_t append(struct kafka_request *request, struct kafka_partition *partition,
                      struct span bytes, struct produced_partition *result)
{
	const struct remembered_batch *repeated = NULL;
	struct batch batch;
	int16_t error = check_batch(partition, bytes, &batch);

	if (!error)
		error = check_sequence(partition, &batch, &repeated);
	if (error)
		return error;
	result->base_offset = repeated ? repeated->offset : partition->end;
	result->log_append_time = repeated ? repeated->timestamp : NO_TIMESTAMP;
	result->log_start_offset = partition->start;
	trace("%s-%d %s %d records at %d, as %d/%d/%d", partition->topic->name, partition->index,
	      repeated ? "already has" : "gets", batch.count, (int)result->base_offset,
	      (int)batch.seq.producer_id, batch.seq.epoch, batch.seq.sequence);
	if (request && kafka.hooks.accepted)
		kafka.hooks.accepted(request, partition, &batch, result->base_offset, repeated);
	if (!repeated)
		store(partition, batch);
	if (request)
		await_replicas(request, partition, result, batch.count);
	return ERR_NONE;
}

int16_t kafka_append(struct kafka_partition *partition, struct span batch)
{
	return append(NULL, partition, batch, &(struct produced_partition){0});
}

static int16_t produce(struct kafka_request *request, struct span topic,
                       const struct produce_partition *sent, struct produced_partition *result)
{
	static const int16_t after_append[] = {ERR_UNKNOWN_SERVER_ERROR,
	                                       ERR_UNKNOWN_TOPIC_OR_PARTITION,
	                                       ERR_NOT_LEADER_OR_FOLLOWER,
	                                       ERR_REQUEST_TIMED_OUT,
	                                       ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
	                                       ERR_KAFKA_STORAGE_ERROR};
	int16_t acks = ((const struct produce_request *)request->decoded)->acks, error;
	struct kafka_partition *partition =
	    kafka_led_partition(request, topic, sent->index, &error);

	if (!partition)
		return error;
	if (engine.now < partition->denied_until)
		return ERR_TOPIC_AUTHORIZATION_FAILED;
	if (acks == ACKS_ALL &&
	    (partition->lacks_replicas || kafka_fault_strikes(kafka.error_rate / 2)))
		return ERR_NOT_ENOUGH_REPLICAS;
	error = append(request, partition, sent->records, result);
	if (error || !kafka_fault_strikes(kafka.error_rate))
		return error;
	return after_append[random_below(&engine.brokers, COUNT_OF(after_append))];
}

static void refuse(struct produced_partition *result, int16_t error)
{
	*result = (struct produced_partition){result->index, error, -1, -1, -1};
}

static struct produced_topic produce_topic(struct kafka_request *request,
                                           const struct produce_topic *topic)
{
	struct produced_topic produced = {topic->name};

	KAFKA_RESERVE(produced.partitions, topic->partitions.count, request);
	EACH(sent, topic->partitions) {
		struct produced_partition *result = &APPEND(produced.partitions);

		result->index = sent->index;

		int16_t error = produce(request, topic->name, sent, result);

		if (error) {
			trace("broker %d answers %d for %.*s-%d", request->broker->id, error,
			      SPAN_ARGS(topic->name), sent->index);
			refuse(result, error);
		}
	}
	return produced;
}

static bool has_settled(struct open_write *write)
{
	struct awaited_batch *batch, *next;

	LL_FOREACH_SAFE(write->awaited, batch, next) {
		bool is_replicated = batch->end <= kafka_high_watermark(batch->partition);

		if (batch->leader_epoch != batch->partition->leader_epoch)
			refuse(batch->result, ERR_NOT_LEADER_OR_FOLLOWER);
		else if (!is_replicated && engine.now >= write->deadline)
			refuse(batch->result, ERR_REQUEST_TIMED_OUT);
		else if (!is_replicated)
			continue;
		LL_DELETE(write->awaited, batch);
	}
	return !write->awaited;
}

static void answer_due_writes(void *unused)
{
	struct kafka_request *request, *next;

	DL_FOREACH_SAFE(kafka.waiting_writes, request, next) {
		if (!has_settled(request->write))
			continue;
		DL_DELETE(kafka.waiting_writes, request);
		kafka_answer(request, &request->write->response);
	}
}

void kafka_wake_writes(void)
{
	answer_due_writes(NULL);
}

void kafka_handle_produce(struct kafka_request *request)
{
	const struct produce_request *asked = request->decoded;
	struct open_write *write = must(arena_alloc(&request->arena, 1, sizeof(*write)));

	request->write = write;
	write->deadline = engine.now + asked->timeout_ms;
	write->response.throttle_ms = kafka_fault_strikes(kafka.error_rate > 0) ? 200 : 0;
	KAFKA_RESERVE(write->response.topics, asked->topics.count, request);
	EACH(topic, asked->topics)
		APPEND(write->response.topics) = produce_topic(request, topic);
	if (asked->acks == 0) {
		kafka_drop(request, false);
	} else if (!write->awaited) {
		kafka_answer(request, &write->response);
	} else {
		DL_APPEND(kafka.waiting_writes, request);
		schedule(write->deadline, answer_due_writes, NULL);
	}
}

void kafka_handle_init_producer_id(struct kafka_request *request)
{
	kafka.last_producer_id++;
	if (kafka.hooks.gave_producer_id)
		kafka.hooks.gave_producer_id(request, kafka.last_producer_id);
	kafka_answer(request,
	             &(struct init_producer_id_response){.producer_id = kafka.last_producer_id});
}

/* --- DescribeProducers --- */

/* The proxy's schema keeps this list as bytes. It includes what is not replicated yet. */
static struct span list_producers(struct kafka_request *request, const struct producer_state *first)
{
	const struct producer_state *state;
	struct sink out = {0};
	uint64_t count;

	LL_COUNT2(first, state, count, next_producer);
	sink_uvarint(&out, count + 1);
	LL_FOREACH2(first, state, next_producer)
	{
		sink_int64(&out, state->next.producer_id);
		sink_int32(&out, state->next.epoch);
		sink_int32(&out,
		           sequence_after(state->batches->sequence, state->batches->count - 1));
		sink_int64(&out, state->batches->timestamp);
		sink_int32(&out, -1); /* the coordinator's epoch */
		sink_int64(&out, -1); /* where an open transaction begins */
		sink_uvarint(&out, 0);
	}

	struct span list = {
	    memcpy(must(arena_alloc(&request->arena, out.len, 1)), out.data, out.len), out.len};

	sink_free(&out);
	return list;
}

static struct routed_entry describe_producers(struct kafka_request *request, struct span topic,
                                              int32_t index)
{
	struct routed_entry entry = {.index = index};
	const struct kafka_partition *partition =
	    kafka_led_partition(request, topic, index, &entry.error);

	if (kafka.denies_reads)
		entry.error = ERR_TOPIC_AUTHORIZATION_FAILED;
	entry.details = list_producers(request, entry.error ? NULL : partition->producers);
	return entry;
}

void kafka_handle_describe_producers(struct kafka_request *request)
{
	const struct routed_message *asked = request->decoded;
	struct routed_message response = {0};

	KAFKA_RESERVE(response.entries, asked->entries.count, request);
	EACH(topic, asked->entries) {
		struct routed_entry described = {topic->name};

		KAFKA_RESERVE(described.partitions, topic->indexes.count, request);
		EACH(index, topic->indexes)
			APPEND(described.partitions) =
			    describe_producers(request, topic->name, *index);
		APPEND(response.entries) = described;
	}
	kafka_answer(request, &response);
}
