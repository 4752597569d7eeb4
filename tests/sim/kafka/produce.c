/* Appends batches, after the checks that Kafka makes and in its order. */
#include "protocol/messages/produce.h"

#include <string.h>
#include <utlist.h>

#include "tests/sim/kafka/kafka.h"

#define PRODUCER_ID_EXPIRATION (24 * HOUR)
#define TIMESTAMP_AHEAD_MAX HOUR
#define BATCHES_REMEMBERED 5
#define INFLATED_MAX (64 * MIB)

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
	                                              partition->end, batch->max_timestamp};
	state->next = batch->seq;
	state->next.sequence = sequence_after(batch->seq.sequence, batch->count);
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

	if (batch.seq.producer_id != NO_PRODUCER_ID)
		remember(partition, &batch);
	batch.base_offset = partition->end;
	partition->end += batch.count;
	store_int64(bytes, batch.base_offset);
	*stored = (struct stored_batch){.bytes = {bytes, batch.bytes.len},
	                                .offset = batch.base_offset,
	                                .end = partition->end,
	                                .max_timestamp = batch.max_timestamp};
	DL_APPEND(partition->batches, stored);
	if (kafka.hooks.appended)
		report_records(partition, &batch);
	kafka_wake_fetches();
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

/* `request` may be NULL. */
static int16_t append(const struct kafka_request *request, struct kafka_partition *partition,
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
	return ERR_NONE;
}

int16_t kafka_append(struct kafka_partition *partition, struct span batch)
{
	return append(NULL, partition, batch, &(struct produced_partition){0});
}

static int16_t produce(const struct kafka_request *request, struct span topic,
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

static struct produced_topic produce_topic(struct kafka_request *request,
                                           const struct produce_topic *topic)
{
	struct produced_topic produced = {topic->name};

	KAFKA_RESERVE(produced.partitions, topic->partitions.count, request);
	EACH(sent, topic->partitions) {
		struct produced_partition result = {sent->index};
		int16_t error = produce(request, topic->name, sent, &result);

		if (error) {
			trace("broker %d answers %d for %.*s-%d", request->broker->id, error,
			      SPAN_ARGS(topic->name), sent->index);
			result = (struct produced_partition){sent->index, error, -1, -1, -1};
		}
		APPEND(produced.partitions) = result;
	}
	return produced;
}

void kafka_handle_produce(struct kafka_request *request)
{
	const struct produce_request *asked = request->decoded;
	struct produce_response response = {
	    .throttle_ms = kafka_fault_strikes(kafka.error_rate > 0) ? 200 : 0};

	KAFKA_RESERVE(response.topics, asked->topics.count, request);
	EACH(topic, asked->topics)
		APPEND(response.topics) = produce_topic(request, topic);
	if (asked->acks == 0)
		kafka_drop(request, false);
	else
		kafka_answer(request, &response);
}

void kafka_handle_init_producer_id(struct kafka_request *request)
{
	kafka.last_producer_id++;
	if (kafka.hooks.gave_producer_id)
		kafka.hooks.gave_producer_id(request, kafka.last_producer_id);
	kafka_answer(request,
	             &(struct init_producer_id_response){.producer_id = kafka.last_producer_id});
}
