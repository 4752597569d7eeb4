/* A client's Produce request: its partition writes, and the response that they fill in. */
#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/message_id.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/core/produce/refusal.h"
#include "proxy/core/produce/shedder.h"
#include "proxy/core/produce/validate.h"
#include "proxy/core/produce/window.h"

static void produce_op_free_if_done(struct produce_op *op)
{
	struct producer_source *source = op->source;
	struct partition_write *write, *next;

	if (!op->released || op->unsettled > 0)
		return;
	DL_FOREACH_SAFE(op->writes, write, next) {
		assert(write->settled && !write->fingerprints);
		free(write->error_details);
		free(write);
	}
	memory_refund(POOL_REQUESTS, op->size);
	producer_source_remove_backlog(source, op->weight);
	DL_DELETE(source->producer->ops, op);
	free(op);
	source->ops--;
	producer_source_free_if_done(source);
}

static void wake_source(const struct produce_op *op)
{
	const struct producer_source *source = op->source;

	if (source->conn)
		source->setup.wake(source->setup.owner);
}

void produce_op_pin(struct produce_op *op)
{
	op->unsettled++;
}

void produce_op_unpin(struct produce_op *op)
{
	assert(op->unsettled > 0);
	if (--op->unsettled > 0)
		return;
	producer_source_remove_backlog(op->source, op->payload_weight);
	op->payload_weight = 0;
	produce_op_free_if_done(op);
}

static void *op_allocate(struct produce_op *op, size_t size)
{
	op->size += heap_size(size);
	memory_charge(POOL_REQUESTS, heap_size(size));
	return xmalloc(size);
}

static struct span copy_text(struct span text, uint8_t **room)
{
	struct span copy = {text.data ? *room : NULL, text.len};

	if (text.data)
		*room = mempcpy(*room, text.data, text.len);
	return copy;
}

/* The outcome's messages lie in the broker's answer, which does not last. */
static void set_error_details(struct partition_write *write, const struct outcome *outcome)
{
	struct produced_partition *result = write->result;
	size_t size = outcome->message.len;

	EACH(error, outcome->record_errors)
		size += sizeof(*error) + error->message.len;
	if (size == 0)
		return;

	struct record_error *errors = write->error_details = op_allocate(write->op, size);
	uint8_t *room = (uint8_t *)(errors + outcome->record_errors.count);
	result->error_message = copy_text(outcome->message, &room);
	result->record_errors = (record_error_list){errors, outcome->record_errors.count};
	EACH(error, outcome->record_errors)
		*errors++ = (struct record_error){error->index, copy_text(error->message, &room)};
}

static void set_result(struct partition_write *write, const struct outcome *outcome)
{
	struct produce_response *response = &write->op->response;
	struct produced_partition *result = write->result;

	result->error = outcome->error;
	result->base_offset = outcome->base_offset;
	result->log_append_time = outcome->log_append_time;
	result->log_start_offset = outcome->log_start_offset;
	response->throttle_ms = MAX(response->throttle_ms, outcome->throttle_ms);
}

static void stop_awaiting(struct partition_write *write)
{
	if (!write->answered_early && --write->op->awaited == 0)
		wake_source(write->op);
}

/* A broker closes the connection, since a client with acks=0 has no other way to find out. */
void produce_op_report_stale_metadata(const struct partition_write *write)
{
	const struct producer_source *source = write->op->source;

	if (!write->record_set.has_answer && source->conn && source->setup.has_stale_metadata)
		source->setup.has_stale_metadata(source->setup.owner);
}

void produce_op_write_settled(struct partition_write *write, const struct outcome *outcome)
{
	set_result(write, outcome);
	if (outcome->error && !write->op->concluded && write->fingerprints)
		set_error_details(write, outcome);
	if (outcome->error == ERR_UNKNOWN_TOPIC_OR_PARTITION)
		produce_op_report_stale_metadata(write);
	stop_awaiting(write);
	produce_op_unpin(write->op);
}

void produce_op_answer_early(struct partition_write *write, int16_t error)
{
	struct outcome outcome = outcome_of(error);

	write = write->whole ? write->whole : write;
	set_result(write, &outcome);
	stop_awaiting(write);
	write->answered_early = true;
}

/* Allocates an op together with a response of the request's shape, which outlives the frame. */
static struct produce_op *produce_op_new(const struct produce_request *request)
{
	size_t topics = (size_t)request->topics.count, partitions = 0, names = 0;

	EACH(topic, request->topics) {
		partitions += (size_t)topic->partitions.count;
		names += topic->name.len;
	}

	size_t size = sizeof(struct produce_op) + topics * sizeof(struct produced_topic) +
	              partitions * sizeof(struct produced_partition) + names;
	struct produce_op *op = memset(xmalloc(size), 0, size);
	struct produced_topic *answer = (struct produced_topic *)(op + 1);
	struct produced_partition *results = (struct produced_partition *)(answer + topics);
	uint8_t *name = (uint8_t *)(results + partitions);

	op->size = heap_size(size);
	op->response.topics.items = answer;
	op->response.topics.count = request->topics.count;
	EACH(topic, request->topics) {
		*answer++ = (struct produced_topic){
		    .name = {topic->name.data ? name : NULL, topic->name.len},
		    .partitions = {results, topic->partitions.count},
		    .id = topic->id,
		};
		if (topic->name.data)
			name = mempcpy(name, topic->name.data, topic->name.len);
		EACH(partition, topic->partitions)
			(results++)->index = partition->index;
	}
	return op;
}

static bool has_ids(const struct partition_write *write)
{
	return write->rules && write->rules->id.kind;
}

/*
 * A commit relies on a link's outputs, and a stored message ID absorbs every later copy. Either
 * would turn a record that a new leader lacks into a loss that no replay mends.
 */
static enum durability choose_durability(const struct partition_write *write, const char *topic,
                                         int16_t acks)
{
	const struct producer_source *source = write->op->source;

	if (acks == ACKS_ALL || write->gate || has_ids(write))
		return DURABILITY_ALL;
	if (config_keeps_acks(source->producer->setup.config, source->setup.listener, topic))
		return DURABILITY_LEADER;
	return acks == 0 ? DURABILITY_ALL_OR_LEADER : DURABILITY_ALL;
}

/* No setting turns off an adopted producer's own protection, or absorbs more than that would. */
static struct retry_rules choose_rules(struct partition_write *write, const char *topic)
{
	const struct producer_source *source = write->op->source;
	struct retry_rules rules =
	    config_retry_rules(source->producer->setup.config, source->setup.listener, topic);

	write->observes_ids = rules.observe;
	return write->adopted.state ? (struct retry_rules){MATCH_UNACKNOWLEDGED} : rules;
}

/* Makes the write's record set and its fingerprints. */
static int16_t take_records(struct partition_write *write, struct validation *validation,
                            struct span records, int16_t acks)
{
	const struct producer_source *source = write->op->source;
	struct record_set *record_set = &write->record_set;
	const char *topic = validation->tp.topic;

	if (source->setup.gate_for)
		write->gate = source->setup.gate_for(source->setup.owner, topic, acks);
	validation->salt = write->gate ? gate_output_arrived(write->gate) : 0;

	int16_t error = validate_records(validation, records, record_set, &write->fingerprints);
	if (error)
		return error;
	write->size_limit = MAX(records.len, MERGE_BYTES);
	record_set->patient = acks == 0 || (write->gate && gate_holds_commits(write->gate));
	record_set->durability = choose_durability(write, topic, acks);
	if (write->adopted.state)
		fingerprints_add_sequence(write->fingerprints, write->adopted.seq);
	fingerprints_open(write->fingerprints, choose_rules(write, topic), acks, validation->wall);
	record_set->is_recent =
	    write->fingerprints->newest_timestamp > validation->wall - RECENT_RECORD;
	write->fingerprints->has_ids = has_ids(write);
	write->fingerprints->leader_only = record_set->durability == DURABILITY_LEADER;
	write->op->weight += fingerprints_request_size(write->fingerprints);
	if (record_set->payload.buffer != validation->frame)
		write->op->payload_weight += record_set->payload.len;
	return ERR_NONE;
}

static int16_t enqueue(struct partition_write *write, struct validation *validation)
{
	struct producer *producer = write->op->source->producer;
	struct partition_queue *queue = sender_queue(&producer->sender, &validation->tp);
	struct history_partition *partition = write->fingerprints->partition;

	if (!queue) {
		validation->complaint = "the client writes to too many partitions at once";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	if (refusal_excludes(queue, &write->record_set, validation->now)) {
		validation->complaint = "the partition has fewer than min.insync.replicas";
		return ERR_NOT_ENOUGH_REPLICAS;
	}
	if (queue->refuses_writes && write->record_set.has_answer &&
	    refusal_is_unreachable(queue, validation->now)) {
		validation->complaint = LEADER_UNREACHABLE;
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	/* Either of the two can outlast the other. */
	if (uuid_is_zero(queue->topic_id))
		queue->topic_id = partition->topic_id;
	partition->topic_id = queue->topic_id;
	if (queue->refusal.error == ERR_UNKNOWN_TOPIC_OR_PARTITION &&
	    partition_queue_has_work(queue))
		produce_op_report_stale_metadata(write);
	message_id_queued(producer, write, validation->tp.topic);
	write->queue = queue;
	queue->connection = write->op->source->setup.id;
	sender_submit(&producer->sender, queue, &write->record_set);
	shedder_note_queued(write, validation->now);
	return ERR_NONE;
}

/* The sequence is noted even if the batch is refused, since the next must then be refused too. */
static void adopt(struct partition_write *write, const struct validation *validation,
                  struct span records)
{
	const struct producer_source *source = write->op->source;
	struct cursor in = cursor_over(records);
	struct batch batch;

	if (batch_read(&in, &batch) && batch.seq.producer_id >= 0)
		write->adopted = sequences_take_batch(&source->producer->sequences, &validation->tp,
		                                      &batch, source->setup.id, validation->now);
}

/* Message IDs are read even from a write that finds no room, so that they count as failed. */
static int16_t submit(struct partition_write *write, struct validation *validation,
                      struct span records, int16_t acks)
{
	const struct producer_source *source = write->op->source;
	int16_t error = validate_partition(validation, write->topic, write->partition);

	if (error)
		return error;
	write->rules = config_topic(source->producer->setup.config, validation->tp.topic);
	adopt(write, validation, records);

	bool has_room =
	    !producer_source_is_over_budget(source) &&
	    (acks == 0 || shedder_admits(source->producer, &validation->tp, validation->now));
	if (has_room || has_ids(write))
		error = take_records(write, validation, records, acks);
	if (error)
		return error;
	if (has_room)
		return enqueue(write, validation);
	write->op->has_refusal = true;
	validation->complaint = NO_ROOM_FOR_WRITE;
	return ERR_NOT_LEADER_OR_FOLLOWER;
}

struct partition_write *produce_op_add_write(struct produce_op *op, struct span topic,
                                             struct produced_partition *result)
{
	struct partition_write *write = op_allocate(op, sizeof(*write));

	*write = (struct partition_write){
	    .op = op, .topic = topic, .partition = result->index, .result = result};
	DL_APPEND(op->writes, write);
	return write;
}

/* Of a write that never had fingerprints, only the result is needed. Refusals come in floods. */
static void discard_write(struct partition_write *write, const char *complaint)
{
	struct produce_op *op = write->op;

	write->result->error_message = span_of(complaint);
	DL_DELETE(op->writes, write);
	op->size -= heap_size(sizeof(*write));
	memory_refund(POOL_REQUESTS, heap_size(sizeof(*write)));
	free(write);
}

static void open_write(struct produce_op *op, struct span topic, struct produced_partition *result,
                       struct validation *validation, struct span records, int16_t acks)
{
	struct partition_write *write = produce_op_add_write(op, topic, result);
	struct outcome outcome = outcome_of(ERR_INVALID_REQUIRED_ACKS);

	write->record_set.arrived = validation->now;
	write->record_set.has_answer = acks != 0;
	op->unsettled++;
	op->awaited++;
	validation->complaint = "acks must be 0, 1 or -1";
	if (acks >= ACKS_ALL && acks <= ACKS_LEADER)
		outcome.error = submit(write, validation, records, acks);
	if (!outcome.error)
		return;
	validation->conn->has_unjudged = true;
	outcome.message = span_of(validation->complaint);
	partition_write_settle(op->source->producer, write, &outcome, validation->now);
	if (!write->fingerprints)
		discard_write(write, validation->complaint);
}

static void add_to_backlogs(struct produce_op *op, const struct buffer *frame, msec now)
{
	op->weight += op->size;
	op->payload_weight += frame->len;
	producer_source_add_backlog(op->source, op->weight + op->payload_weight);
	shedder_note_opened(op, now);
}

struct produce_op *produce_op_open(struct producer_source *source,
                                   const struct produce_request *request, struct buffer *frame,
                                   msec now, msec wall)
{
	const struct proxy_config *config = &source->producer->setup.config->proxy;
	struct validation validation = {
	    .frame = frame,
	    .prechecks = &source->prechecks,
	    .history = &source->producer->history,
	    .conn = source->conn,
	    .now = now,
	    .wall = wall,
	    .batch_limit = (size_t)config->batch_max_bytes,
	};
	struct produce_op *op = produce_op_new(request);

	assert(source->conn);
	op->source = source;
	op->deadline = now + config->answer_timeout;
	DL_APPEND(source->producer->ops, op);
	produce_op_pin(op);
	source->requests++;
	source->sends_acks_0 = request->acks == 0;
	source->ops++;
	memory_charge(POOL_REQUESTS, op->size);

	for (int32_t t = 0; t < request->topics.count; t++) {
		const struct produce_topic *topic = &request->topics.items[t];
		struct produced_topic *answer = &op->response.topics.items[t];

		for (int32_t p = 0; p < topic->partitions.count; p++)
			open_write(op, answer->name, &answer->partitions.items[p], &validation,
			           topic->partitions.items[p].records, request->acks);
	}
	add_to_backlogs(op, frame, now);
	produce_op_unpin(op);
	return op;
}

bool produce_op_is_due(const struct produce_op *op, msec now)
{
	return op->awaited == 0 || now >= op->deadline;
}

static void conclude(struct produce_op *op, bool delivered, msec now)
{
	/* Of the errors that mean "try again", this is the one that every retrying client knows. */
	struct outcome late = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct partition_write *write;

	assert(!op->released);
	op->concluded = true;
	DL_FOREACH(op->writes, write) {
		if (!write->settled && !write->answered_early && !write->whole)
			set_result(write, &late);
	}
	DL_FOREACH(op->writes, write)
		partition_write_answered(op->source->producer, write, delivered, now);
}

struct produce_response *produce_op_conclude(struct produce_op *op, msec now)
{
	conclude(op, true, now);
	return &op->response;
}

void produce_op_release(struct produce_op *op, msec now)
{
	assert(!op->released);
	if (!op->concluded)
		conclude(op, false, now);
	op->released = true;
	produce_op_free_if_done(op);
}
