/* A client's Produce request: its partition writes, and the response that they fill in. */
#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/core/produce/validate.h"

static void produce_op_free_if_done(struct produce_op *op)
{
	struct producer_source *source = op->source;
	struct partition_write *write, *next;

	if (!op->released || op->unsettled > 0)
		return;
	DL_FOREACH_SAFE(op->writes, write, next) {
		assert(write->settled && !write->fingerprints);
		free(write->message);
		free(write);
	}
	memory_refund(POOL_REQUESTS, op->size);
	free(op);
	source->ops--;
	producer_source_free_if_done(source);
}

static void produce_op_settle_one(struct produce_op *op)
{
	struct producer_source *source = op->source;

	assert(op->unsettled > 0);
	if (--op->unsettled > 0)
		return;
	assert(op->weight <= source->backlog && source->backlog <= source->producer->backlog);
	source->backlog -= op->weight;
	source->producer->backlog -= op->weight;
	if (source->conn)
		source->setup.wake(source->setup.owner);
	produce_op_free_if_done(op);
}

static void set_result(struct partition_write *write, const struct outcome *outcome)
{
	struct produce_response *response = &write->op->response;
	struct produced_partition *result = write->result;

	result->error = outcome->error;
	result->base_offset = outcome->base_offset;
	result->log_append_time = outcome->log_append_time;
	result->log_start_offset = outcome->log_start_offset;
	if (outcome->error && outcome->message.data) {
		write->message = xspandup(outcome->message);
		result->error_message = span_of(write->message);
	}
	response->throttle_ms = MAX(response->throttle_ms, outcome->throttle_ms);
}

void produce_op_write_settled(struct partition_write *write, const struct outcome *outcome)
{
	set_result(write, outcome);
	produce_op_settle_one(write->op);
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
	struct produce_op *op = xcalloc(1, size);
	struct produced_topic *answer = (struct produced_topic *)(op + 1);
	struct produced_partition *results = (struct produced_partition *)(answer + topics);
	uint8_t *name = (uint8_t *)(results + partitions);

	op->size = size;
	op->response.topics.items = answer;
	op->response.topics.count = request->topics.count;
	EACH(topic, request->topics) {
		*answer++ = (struct produced_topic){
		    .name = {name, topic->name.len},
		    .partitions = {results, topic->partitions.count},
		};
		name = mempcpy(name, topic->name.data, topic->name.len);
		EACH(partition, topic->partitions)
			(results++)->index = partition->index;
	}
	return op;
}

static int16_t submit(struct partition_write *write, struct validation *validation,
                      struct span records, int16_t acks)
{
	const struct producer_source *source = write->op->source;
	struct producer *producer = source->producer;
	int16_t error = validate_partition(validation, write->topic, write->partition);

	if (error)
		return error;
	if (producer_source_is_over_budget(source)) {
		validation->complaint = "the client's open writes fill the proxy's memory";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	struct partition_queue *queue = sender_queue(&producer->sender, &validation->tp);
	if (!queue) {
		validation->complaint = "the client writes to too many partitions at once";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	write->rules = config_topic(producer->setup.config, validation->tp.topic);
	if (source->setup.gate_for)
		write->gate =
		    source->setup.gate_for(source->setup.owner, validation->tp.topic, acks);
	validation->salt = write->gate ? gate_output_arrived(write->gate) : 0;
	error = validate_records(validation, records, &write->record_set, &write->fingerprints);
	if (error)
		return error;
	fingerprints_open(write->fingerprints,
	                  config_retry_rules(producer->setup.config, source->setup.listener,
	                                     validation->tp.topic),
	                  acks, validation->wall);
	write->fingerprints->has_ids = write->rules && write->rules->id.kind;
	if (uuid_is_zero(queue->topic_id))
		queue->topic_id = write->fingerprints->partition->topic_id;
	sender_submit(&producer->sender, queue, &write->record_set);
	write->op->weight += fingerprints_size(write->fingerprints->count);
	if (write->record_set.payload.buffer != validation->frame)
		write->op->weight += write->record_set.payload.len;
	return ERR_NONE;
}

struct partition_write *produce_op_add_write(struct produce_op *op, struct span topic,
                                             struct produced_partition *result)
{
	struct partition_write *write = xcalloc(1, sizeof(*write));

	*write = (struct partition_write){
	    .op = op, .topic = topic, .partition = result->index, .result = result};
	DL_APPEND(op->writes, write);
	op->size += sizeof(*write);
	memory_charge(POOL_REQUESTS, sizeof(*write));
	return write;
}

static void open_write(struct produce_op *op, struct span topic, struct produced_partition *result,
                       struct validation *validation, struct span records, int16_t acks)
{
	struct partition_write *write = produce_op_add_write(op, topic, result);
	struct outcome outcome = outcome_of(ERR_INVALID_REQUIRED_ACKS);

	write->record_set.arrived = validation->now;
	op->unsettled++;
	validation->complaint = "acks must be 0, 1 or -1";
	if (acks >= ACKS_ALL && acks <= 1)
		outcome.error = submit(write, validation, records, acks);
	if (outcome.error) {
		outcome.message = span_of(validation->complaint);
		partition_write_settle(op->source->producer, write, &outcome, validation->now);
	}
}

struct produce_op *produce_op_open(struct producer_source *source,
                                   const struct produce_request *request, struct buffer *frame,
                                   msec now, msec wall)
{
	const struct proxy_config *config = &source->producer->setup.config->proxy;
	struct validation validation = {
	    .frame = frame,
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

	op->unsettled = 1; /* until all partition writes are open */
	source->requests++;
	source->ops++;
	memory_charge(POOL_REQUESTS, op->size);

	for (int32_t t = 0; t < request->topics.count; t++) {
		const struct produce_topic *topic = &request->topics.items[t];
		struct produced_topic *answer = &op->response.topics.items[t];

		for (int32_t p = 0; p < topic->partitions.count; p++)
			open_write(op, answer->name, &answer->partitions.items[p], &validation,
			           topic->partitions.items[p].records, request->acks);
	}
	op->weight += frame->len + op->size;
	source->backlog += op->weight;
	source->producer->backlog += op->weight;
	produce_op_settle_one(op);
	return op;
}

bool produce_op_is_due(const struct produce_op *op, msec now)
{
	return op->unsettled == 0 || now >= op->deadline;
}

static void conclude(struct produce_op *op, bool delivered, msec now)
{
	/* Of the errors that mean "try again", this is the one that every retrying client knows. */
	struct outcome late = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct partition_write *write;

	assert(!op->released);
	op->concluded = true;
	DL_FOREACH(op->writes, write) {
		if (!write->settled)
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
