#include "proxy/produce/client.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/produce/intake.h"

/* What a client may still have waiting when memory is short. */
#define MODEST_BACKLOG (256 * KIB)

/* A part, and the entry of the answer that depends on it. */
struct share {
	struct part part;
	struct ticket *ticket;
	struct span topic;
	struct produced_partition *result;
	char *message;
	bool settled;
	struct share *prev, *next;
};

static void origin_free_if_done(struct origin *origin)
{
	if (origin->wake || origin->tickets > 0)
		return;
	origin->client->origins--;
	free(origin);
}

struct origin *origin_open(struct client *client, void (*wake)(void *), void *owner)
{
	struct origin *origin = xcalloc(1, sizeof(*origin));

	*origin = (struct origin){.client = client, .wake = wake, .owner = owner};
	client->origins++;
	return origin;
}

void origin_close(struct origin *origin)
{
	origin->wake = NULL;
	origin_free_if_done(origin);
}

/* The last quarter of the pool is kept for clients whose partitions are healthy. */
bool origin_is_full(const struct origin *origin)
{
	size_t quarter = memory_size(POOL_REQUESTS) / 4;

	return origin->backlog > quarter || (origin->client->backlog > MODEST_BACKLOG &&
	                                     !memory_has_room(POOL_REQUESTS, quarter));
}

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
	if (origin->wake)
		origin->wake(origin->owner);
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

static void on_settled(void *owner, struct part *part, const struct outcome *outcome, msec now)
{
	const struct client_setup *setup = &((struct client *)owner)->setup;
	struct share *share = CONTAINER_OF(part, struct share, part);

	if (outcome->error)
		setup->reports->failed(setup->self, share->topic, share->result->index, outcome);
	payload_release(&part->payload);
	share->settled = true;
	set_result(share, outcome);
	ticket_settle_one(share->ticket);
}

static void on_degraded(void *owner, const struct place *place)
{
	const struct client_setup *setup = &((struct client *)owner)->setup;

	setup->reports->degraded(
	    setup->self, place,
	    "the topic's message format has no producer IDs, so a retry can repeat records");
}

static const struct lane_hooks hooks = {on_settled, on_degraded};

void client_init(struct client *client, struct client_setup setup)
{
	struct lane_context context = {.delivery_timeout = setup.config->proxy.delivery_timeout,
	                               .hooks = &hooks,
	                               .owner = client};

	*client = (struct client){.setup = setup};
	writer_init(&client->writer, context, setup.io, setup.self);
}

void client_free(struct client *client, msec now)
{
	writer_free(&client->writer, now);
	assert(client->origins == 0);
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

	ticket->size = size + partitions * sizeof(struct share);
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

static int16_t submit(struct share *share, struct intake *intake, struct span records)
{
	struct writer *writer = &share->ticket->origin->client->writer;
	struct place place;
	int16_t error = intake_place(intake, share->topic, share->result->index, &place);

	if (!error)
		error = intake_part(intake, records, &share->part);
	if (error)
		return error;

	struct lane *lane = writer_lane(writer, &place);
	if (!lane) {
		intake->complaint = "the client writes to too many partitions at once";
		return ERR_NOT_LEADER_OR_FOLLOWER;
	}
	writer_submit(writer, lane, &share->part);
	return ERR_NONE;
}

static void open_share(struct ticket *ticket, struct span topic, struct produced_partition *result,
                       struct intake *intake, struct span records, int16_t acks, msec now)
{
	struct share *share = xcalloc(1, sizeof(*share));
	struct outcome outcome = outcome_of(ERR_INVALID_REQUIRED_ACKS);

	*share =
	    (struct share){.part.arrived = now, .ticket = ticket, .topic = topic, .result = result};
	DL_APPEND(ticket->shares, share);
	ticket->unsettled++;
	intake->complaint = "acks must be 0, 1 or -1";
	if (acks >= ACKS_ALL && acks <= 1)
		outcome.error = submit(share, intake, records);
	if (outcome.error) {
		outcome.message = span_of(intake->complaint);
		on_settled(ticket->origin->client, &share->part, &outcome, now);
	} else if (share->part.payload.buffer != intake->frame) {
		ticket->weight += share->part.payload.len;
	}
}

struct ticket *ticket_open(struct origin *origin, const struct produce_request *request,
                           struct buffer *frame, msec now, msec wall)
{
	const struct proxy_config *config = &origin->client->setup.config->proxy;
	struct intake intake = intake_begin(frame, (size_t)config->batch_max_bytes, wall);
	struct ticket *ticket = ticket_new(request);

	ticket->origin = origin;
	ticket->deadline = now + config->answer_timeout;
	ticket->weight = frame->len + ticket->size;
	ticket->unsettled = 1; /* until all shares are open */
	origin->tickets++;
	memory_charge(POOL_REQUESTS, ticket->size);

	for (int32_t t = 0; t < request->topics.count; t++) {
		const struct produce_topic *topic = &request->topics.items[t];
		struct produced_topic *answer = &ticket->response.topics.items[t];

		for (int32_t p = 0; p < topic->partitions.count; p++)
			open_share(ticket, answer->name, &answer->partitions.items[p], &intake,
			           topic->partitions.items[p].records, request->acks, now);
	}
	origin->backlog += ticket->weight;
	origin->client->backlog += ticket->weight;
	ticket_settle_one(ticket);
	return ticket;
}

bool ticket_is_due(const struct ticket *ticket, msec now)
{
	return ticket->unsettled == 0 || now >= ticket->deadline;
}

const struct produce_response *ticket_conclude(struct ticket *ticket, msec now)
{
	/* Of the errors that mean "try again", this is the one that every retrying client knows. */
	struct outcome late = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	ticket->concluded = true;
	for (struct share *share = ticket->shares; share; share = share->next) {
		if (!share->settled)
			set_result(share, &late);
	}
	return &ticket->response;
}

void ticket_release(struct ticket *ticket, msec now)
{
	ticket->released = true;
	ticket_free_if_done(ticket);
}
