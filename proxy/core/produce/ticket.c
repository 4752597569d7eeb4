/* A Produce request: its shares, and the answer that they fill in. */
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/intake.h"
#include "proxy/core/produce/share.h"

static void ticket_free_if_done(struct ticket *ticket)
{
	struct origin *origin = ticket->origin;
	struct share *share, *next;

	if (!ticket->released || ticket->unsettled > 0)
		return;
	DL_FOREACH_SAFE(ticket->shares, share, next) {
		free(share->message);
		free(share);
	}
	memory_refund(POOL_REQUESTS, ticket->size);
	free(ticket);
	origin->tickets--;
	origin_free_if_done(origin);
}

static void ticket_settle_one(struct ticket *ticket)
{
	struct origin *origin = ticket->origin;

	if (--ticket->unsettled > 0)
		return;
	origin->backlog -= ticket->weight;
	origin->client->backlog -= ticket->weight;
	if (origin->conn)
		origin->setup.wake(origin->setup.owner);
	ticket_free_if_done(ticket);
}

static void set_result(struct share *share, const struct outcome *outcome)
{
	struct produce_response *response = &share->ticket->response;
	struct produced_partition *result = share->result;

	result->error = outcome->error;
	result->base_offset = outcome->base_offset;
	result->log_append_time = outcome->log_append_time;
	result->log_start_offset = outcome->log_start_offset;
	if (outcome->error && outcome->message.data) {
		share->message = xspandup(outcome->message);
		result->error_message = span_of(share->message);
	}
	response->throttle_ms = MAX(response->throttle_ms, outcome->throttle_ms);
}

void ticket_share_settled(struct share *share, const struct outcome *outcome)
{
	set_result(share, outcome);
	ticket_settle_one(share->ticket);
}

/* Makes a ticket whose answer has the request's shape, in one allocation that outlives the frame.
 */
static struct ticket *ticket_new(const struct produce_request *request)
{
	size_t topics = (size_t)request->topics.count, partitions = 0, names = 0;

	EACH(topic, request->topics) {
		partitions += (size_t)topic->partitions.count;
		names += topic->name.len;
	}

	size_t size = sizeof(struct ticket) + topics * sizeof(struct produced_topic) +
	              partitions * sizeof(struct produced_partition) + names;
	struct ticket *ticket = xcalloc(1, size);
	struct produced_topic *answer = (struct produced_topic *)(ticket + 1);
	struct produced_partition *results = (struct produced_partition *)(answer + topics);
	uint8_t *name = (uint8_t *)(results + partitions);

	ticket->size = size;
	ticket->response.topics.items = answer;
	ticket->response.topics.count = request->topics.count;
	EACH(topic, request->topics) {
		*answer++ = (struct produced_topic){{name, topic->name.len},
		                                    {results, topic->partitions.count}};
		name = mempcpy(name, topic->name.data, topic->name.len);
		EACH(partition, topic->partitions)
			(results++)->index = partition->index;
	}
	return ticket;
}

static int16_t submit(struct share *share, struct intake *intake, struct span records, int16_t acks)
{
	const struct origin *origin = share->ticket->origin;
	struct client *client = origin->client;
	int16_t error = intake_place(intake, share->topic, share->partition);

	if (error)
		return error;
	if (origin_is_swamped(origin)) {
		intake->complaint = "the client's open writes fill the proxy's memory";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	struct lane *lane = writer_lane(&client->writer, &intake->tp);
	if (!lane) {
		intake->complaint = "the client writes to too many partitions at once";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	share->rules = config_topic(client->setup.config, intake->tp.topic);
	if (origin->setup.gate_for)
		share->gate = origin->setup.gate_for(origin->setup.owner, intake->tp.topic, acks);
	intake->salt = share->gate ? gate_output_arrived(share->gate) : 0;
	error = intake_part(intake, records, &share->record_set, &share->fingerprints);
	if (error)
		return error;
	fingerprints_open(
	    share->fingerprints,
	    config_retry_rules(client->setup.config, origin->setup.listener, intake->tp.topic),
	    acks, intake->wall);
	share->fingerprints->has_ids = share->rules && share->rules->id.kind;
	writer_submit(&client->writer, lane, &share->record_set);
	share->ticket->weight += fingerprints_size(share->fingerprints->count);
	if (share->record_set.payload.buffer != intake->frame)
		share->ticket->weight += share->record_set.payload.len;
	return ERR_NONE;
}

struct share *ticket_add_share(struct ticket *ticket, struct span topic,
                               struct produced_partition *result)
{
	struct share *share = xcalloc(1, sizeof(*share));

	*share = (struct share){
	    .ticket = ticket, .topic = topic, .partition = result->index, .result = result};
	DL_APPEND(ticket->shares, share);
	ticket->size += sizeof(*share);
	memory_charge(POOL_REQUESTS, sizeof(*share));
	return share;
}

static void open_share(struct ticket *ticket, struct span topic, struct produced_partition *result,
                       struct intake *intake, struct span records, int16_t acks)
{
	struct share *share = ticket_add_share(ticket, topic, result);
	struct outcome outcome = outcome_of(ERR_INVALID_REQUIRED_ACKS);

	share->record_set.arrived = intake->now;
	ticket->unsettled++;
	intake->complaint = "acks must be 0, 1 or -1";
	if (acks >= ACKS_ALL && acks <= 1)
		outcome.error = submit(share, intake, records, acks);
	if (outcome.error) {
		outcome.message = span_of(intake->complaint);
		share_settle(ticket->origin->client, share, &outcome, intake->now);
	}
}

struct ticket *ticket_open(struct origin *origin, const struct produce_request *request,
                           struct buffer *frame, msec now, msec wall)
{
	const struct proxy_config *config = &origin->client->setup.config->proxy;
	struct intake intake = {.frame = frame,
	                        .history = &origin->client->history,
	                        .conn = origin->conn,
	                        .now = now,
	                        .wall = wall,
	                        .batch_limit = (size_t)config->batch_max_bytes};
	struct ticket *ticket = ticket_new(request);

	ticket->origin = origin;
	ticket->deadline = now + config->answer_timeout;

	ticket->unsettled = 1; /* until all shares are open */
	origin->requests++;
	origin->tickets++;
	memory_charge(POOL_REQUESTS, ticket->size);

	for (int32_t t = 0; t < request->topics.count; t++) {
		const struct produce_topic *topic = &request->topics.items[t];
		struct produced_topic *answer = &ticket->response.topics.items[t];

		for (int32_t p = 0; p < topic->partitions.count; p++)
			open_share(ticket, answer->name, &answer->partitions.items[p], &intake,
			           topic->partitions.items[p].records, request->acks);
	}
	ticket->weight += frame->len + ticket->size;
	origin->backlog += ticket->weight;
	origin->client->backlog += ticket->weight;
	ticket_settle_one(ticket);
	return ticket;
}

bool ticket_is_due(const struct ticket *ticket, msec now)
{
	return ticket->unsettled == 0 || now >= ticket->deadline;
}

static void conclude(struct ticket *ticket, bool delivered, msec now)
{
	/* Of the errors that mean "try again", this is the one that every retrying client knows. */
	struct outcome late = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct share *share;

	ticket->concluded = true;
	DL_FOREACH(ticket->shares, share) {
		if (!share->settled)
			set_result(share, &late);
	}
	DL_FOREACH(ticket->shares, share)
		share_answered(ticket->origin->client, share, delivered, now);
}

struct produce_response *ticket_conclude(struct ticket *ticket, msec now)
{
	conclude(ticket, true, now);
	return &ticket->response;
}

void ticket_release(struct ticket *ticket, msec now)
{
	if (!ticket->concluded)
		conclude(ticket, false, now);
	ticket->released = true;
	ticket_free_if_done(ticket);
}
