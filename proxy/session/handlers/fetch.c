#include "proxy/session/handlers/fetch.h"

#include "protocol/batch.h"
#include "protocol/errors.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/core/group/manual.h"
#include "proxy/session/consumer_stats.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/fetch_repeats.h"
#include "proxy/session/handlers/group.h"

/* The shortest wait before withheld records are fetched again. It grows with the request's age. */
#define WITHHELD_RETRY ((msec)10)
#define NAME_POLL ((msec)5)

/* A gate that the Fetch belongs to, as it was when the Fetch came. */
struct fetch_gate {
	const struct group_config *group;
	uint64_t closings;
};

struct pending_fetch {
	struct fetch_op *fetch_op;
	struct fetch_repeats *repeats; /* NULL if no topic has message.id.filter */
	ARRAY_OF(struct fetch_gate) gates;
};

static void tell_gates(struct request *req, struct pending_fetch *pending)
{
	const struct fetch_request *request = req->decoded;

	EACH_CONSUMER_GATE(gate, req) {
		pending->gates.items[pending->gates.count++] =
		    (struct fetch_gate){gate->config, gate->closings};
		EACH(topic, request->topics) {
			EACH(partition, topic->partitions) {
				manual_fetching(gate, req->header.client_id, topic->name, partition,
				                req->began);
				gate_fetching(gate, topic->name, partition->index,
				              partition->offset, req->began);
			}
		}
	}
}

static void note_log(const struct request *req, struct span topic,
                     const struct fetched_partition *partition, msec now)
{
	const struct pending_fetch *pending = req->state;

	EACH(fetch_gate, pending->gates) {
		struct gate *gate = consumer_gate(req, fetch_gate->group);

		if (gate && gate->closings == fetch_gate->closings)
			gate_note_log(gate, topic, partition, now);
	}
}

static bool may_deliver(const struct request *req, struct span topic, int32_t partition, msec now)
{
	const struct pending_fetch *pending = req->state;

	EACH(fetch_gate, pending->gates) {
		struct gate *gate = consumer_gate(req, fetch_gate->group);

		if (gate && !gate_delivers(gate, topic, partition, fetch_gate->closings, now))
			return false;
	}
	return true;
}

static void note_delivery(const struct request *req, struct span topic,
                          const struct fetched_partition *partition)
{
	const struct pending_fetch *pending = req->state;

	EACH(fetch_gate, pending->gates) {
		struct gate *gate = consumer_gate(req, fetch_gate->group);
		int64_t end = records_end_offset(partition->records);

		if (gate)
			gate_note_gaps(gate, topic, partition);
		if (gate && end != OFFSET_NONE)
			gate_delivered(gate, topic, partition->index, end);
	}
}

static void trace(const struct request *req, struct span topic,
                  const struct fetched_partition *partition, msec now)
{
	const struct pending_fetch *pending = req->state;

	EACH(fetch_gate, pending->gates) {
		struct gate *gate = consumer_gate(req, fetch_gate->group);

		if (gate && gate->config->commit == COMMIT_TRACE &&
		    gate->closings == fetch_gate->closings)
			held_commits_delivered(
			    gate, topic, partition,
			    fetch_op_offset(pending->fetch_op,
			                    partition_key(topic, NULL, partition->index)),
			    pending->fetch_op->setup.inflate_limit, now);
	}
}

/* Removes the records that a gate does not let through. Returns true if that left nothing. */
static bool withhold(const struct request *req, struct fetch_response *response, msec now)
{
	bool withheld = false, left = false;

	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			bool moves_app = partition->records.len > 0 ||
			                 partition->error == ERR_OFFSET_OUT_OF_RANGE;

			if (!partition->error)
				note_log(req, topic->name, partition, now);
			if (moves_app && !may_deliver(req, topic->name, partition->index, now)) {
				partition->records.len = 0;
				partition->error = ERR_NONE;
				withheld = true;
			}
			if (!partition->error) {
				note_delivery(req, topic->name, partition);
				trace(req, topic->name, partition, now);
			}
			left |= partition->records.len > 0 || partition->error;
		}
	}
	return withheld && !left;
}

static void on_fetched(struct request *req, void *response);

static void send_fetch(struct request *req)
{
	struct fetch_op *fetch_op = ((struct pending_fetch *)req->state)->fetch_op;

	forward_changed(req, fetch_op_version(fetch_op), fetch_op_request(fetch_op, clock_now()),
	                on_fetched);
}

static void answer(struct request *req, struct fetch_op *fetch_op, struct fetch_response *response,
                   msec now)
{
	struct sink records = {0};

	consumer_stats_note_records(req->session, response);

	bool done = fetch_op_digest(fetch_op, response, &records, now);
	if (fetch_op->complaint)
		log_error("%s: cannot read a batch of %.*s-%d: %s",
		          session_format(req->session).text, SPAN_ARGS(fetch_op->damaged_topic),
		          fetch_op->damaged_partition, fetch_op->complaint);
	if (records.failed)
		request_fail(req, "out of memory for an answer");
	else if (done || req->session->peer_gone)
		request_answer(req, &fetch_op->answer);
	else
		send_fetch(req);
	sink_free(&records);
}

/*
 * If all is withheld, wait and fetch again: an empty answer would only bring the same Fetch back.
 */
static void answer_unless_withheld(struct request *req, struct fetch_response *response, msec now)
{
	struct fetch_op *fetch_op = ((struct pending_fetch *)req->state)->fetch_op;
	msec deadline = req->began + fetch_op->client_request->max_wait_ms;

	if (withhold(req, response, now) && now < deadline && req->session->state == SESSION_OPEN)
		forward_later(req, MIN(now + MAX(now - req->began, WITHHELD_RETRY), deadline),
		              send_fetch);
	else
		answer(req, fetch_op, response, now);
}

static void on_fetched(struct request *req, void *response)
{
	const struct pending_fetch *pending = req->state;
	msec now = clock_now();
	msec again = pending->repeats ? fetch_repeats_wait(pending->repeats, response, now) : 0;

	if (again) {
		forward_keep_answer(req, again, on_fetched);
		return;
	}
	if (pending->repeats)
		fetch_repeats_filter(pending->repeats, pending->fetch_op, response);
	answer_unless_withheld(req, response, now);
	if (pending->repeats)
		fetch_repeats_release(pending->repeats);
}

static void cancel_wait(struct request *req, msec now)
{
	id_waiter_cancel(&((struct pending_fetch *)req->state)->repeats->waiter);
}

static void open_fetch_op(struct request *req, const struct fetch_request *request,
                          struct fetch_repeats *repeats)
{
	struct session *session = req->session;
	const struct config *config = session_config(session);
	struct pending_fetch *pending = arena_alloc(&req->arena, 1, sizeof(*pending));
	struct fetch_op_setup setup = {.version = req->header.version,
	                               .committed_only =
	                                   session->listener->isolation == READ_COMMITTED,
	                               .answer_limit = memory_answer_limit(),
	                               .inflate_limit = (size_t)config->proxy.batch_max_bytes,
	                               .skip_offsets = &session->fetch.skip_offsets,
	                               .random = XXH3_64bits(&session->id, sizeof(session->id))};

	if (!pending || !ARRAY_RESERVE(pending->gates, consumer_count_gates(req), &req->arena) ||
	    !(pending->fetch_op = fetch_op_open(request, setup, &req->arena, req->began))) {
		request_fail(req, "a Fetch request names more than %d partitions",
		             PARTITIONS_PER_FETCH_MAX);
		return;
	}
	pending->repeats = repeats;
	req->state = pending;
	req->cancel = repeats ? cancel_wait : NULL;
	tell_gates(req, pending);
	send_fetch(req);
}

/* The answer in the older version is a valid one in the newer, and names no broker. */
static void drop_addresses(struct request *req)
{
	req->header.version = (int16_t)MIN(req->header.version, LAST_FETCH_WITHOUT_ADDRESSES);
	store_int16(req->frame->data + sizeof(req->header.key), req->header.version);
}

/* The proxy declines the session. If it is named all the same, the client is told to start anew. */
static bool is_in_fetch_session(struct request *req)
{
	const struct fetch_request *request = request_decode(req);

	if (request && request->session_epoch > 0)
		request_answer(req,
		               &(struct fetch_response){.error = ERR_FETCH_SESSION_ID_NOT_FOUND});
	return !request || request->session_epoch > 0;
}

static void on_observed(struct request *req, void *response)
{
	consumer_stats_note_records(req->session, response);
	forward_pass_answer(req);
}

static void begin_fetch(struct request *req, struct fetch_repeats *repeats)
{
	int16_t version = req->header.version;
	bool linked = consumer_is_linked(req);
	bool is_plain = !linked && !repeats && version >= api_find(API_FETCH)->modern_since &&
	                req->session->listener->isolation == READ_UNCOMMITTED;

	drop_addresses(req);
	if (linked && version > LAST_FETCH_WITH_NAMES)
		request_fail(req, "it sent Fetch v%d, which is not offered beside a [group]",
		             version);
	else if ((!is_plain || session_is_single(req->session)) && is_in_fetch_session(req))
		return;
	else if (is_plain)
		forward_as_is(req, consumer_stats_wants_records(req->session) ? on_observed : NULL);
	else
		open_fetch_op(req, req->decoded, repeats);
}

void handle_fetch(struct request *req)
{
	struct fetch_repeats *repeats;
	msec now = clock_now();

	if (fetch_repeats_open(req, &repeats, now))
		begin_fetch(req, repeats);
	else if (!req->failed)
		forward_later(req, now + NAME_POLL, handle_fetch);
}

void fetch_end(struct session *session)
{
	skip_offsets_free(&session->fetch.skip_offsets);
}
