#include "proxy/session/handlers/fetching.h"

#include "protocol/batch.h"
#include "protocol/errors.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/session/forward.h"

/* Withheld records are asked for again, at first soon and then ever more rarely. */
#define HELD_RETRY ((msec)10)

/* A gate that the Fetch belongs to, as it was when the Fetch came. */
struct passage {
	const struct group_config *group;
	uint64_t closings;
};

struct fetching {
	struct fetch_op *fetch_op;
	ARRAY_OF(struct passage) passages;
};

static struct gate *gate_of(const struct exchange *exchange, const struct group_config *group)
{
	const struct session *session = exchange->session;
	struct gate *gate = gate_table_find(&session->branch->gates, group, &session->peer.ip);

	return gate && members_has_client(&gate->members, exchange->header.client_id) ? gate : NULL;
}

static bool belongs_to_link(const struct exchange *exchange)
{
	EACH(group, session_config(exchange->session)->groups) {
		if (gate_of(exchange, group))
			return true;
	}
	return false;
}

static void tell_gates(struct exchange *exchange, struct fetching *fetching)
{
	const struct fetch_request *request = exchange->decoded;

	EACH(group, session_config(exchange->session)->groups) {
		struct gate *gate = gate_of(exchange, group);

		if (!gate)
			continue;
		fetching->passages.items[fetching->passages.count++] =
		    (struct passage){group, gate->closings};
		EACH(topic, request->topics) {
			EACH(partition, topic->partitions)
				gate_fetching(gate, topic->name, partition->index,
				              partition->offset, exchange->began);
		}
	}
}

static bool may_deliver(const struct exchange *exchange, struct span topic, int32_t partition,
                        msec now)
{
	const struct fetching *fetching = exchange->state;

	EACH(passage, fetching->passages) {
		struct gate *gate = gate_of(exchange, passage->group);

		if (gate && !gate_delivers(gate, topic, partition, passage->closings, now))
			return false;
	}
	return true;
}

/* The offset after the last whole batch with records for the app, or OFFSET_NONE. */
static int64_t end_of_records(struct span records)
{
	struct cursor in = cursor_over(records);
	int64_t end = OFFSET_NONE;
	struct batch batch;

	for (struct span bytes = records_next(&in); bytes.data; bytes = records_next(&in)) {
		struct cursor one = cursor_over(bytes);

		/* A message of an older format does not say where it ends, so assume the most. */
		if (!batch_read(&one, &batch))
			return INT64_MAX;
		if (!(batch.attributes & BATCH_CONTROL))
			end = batch_end_offset(&batch);
	}
	return end;
}

static void note_delivery(const struct exchange *exchange, struct span topic,
                          const struct fetched_partition *partition)
{
	const struct fetching *fetching = exchange->state;

	EACH(passage, fetching->passages) {
		struct gate *gate = gate_of(exchange, passage->group);
		int64_t end = end_of_records(partition->records);

		if (gate && end != OFFSET_NONE)
			gate_delivered(gate, topic, partition->index, end);
	}
}

static void trace(const struct exchange *exchange, struct span topic,
                  const struct fetched_partition *partition, msec now)
{
	const struct fetching *fetching = exchange->state;

	EACH(passage, fetching->passages) {
		struct gate *gate = passage->group->commit == COMMIT_TRACE
		                        ? gate_of(exchange, passage->group)
		                        : NULL;

		if (gate && gate->closings == passage->closings)
			held_commits_delivered(
			    gate, topic, partition,
			    fetch_op_offset(fetching->fetch_op, topic, partition->index),
			    fetching->fetch_op->setup.inflate_limit, now);
	}
}

/* Returns whether something was withheld, and nothing is left. */
static bool withhold(const struct exchange *exchange, struct fetch_response *response, msec now)
{
	bool withheld = false, left = false;

	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			bool moves_app = partition->records.len > 0 ||
			                 partition->error == ERR_OFFSET_OUT_OF_RANGE;

			if (moves_app &&
			    !may_deliver(exchange, topic->name, partition->index, now)) {
				partition->records.len = 0;
				partition->error = ERR_NONE;
				withheld = true;
			}
			if (!partition->error) {
				note_delivery(exchange, topic->name, partition);
				trace(exchange, topic->name, partition, now);
			}
			left |= partition->records.len > 0 || partition->error;
		}
	}
	return withheld && !left;
}

static void on_fetched(struct exchange *exchange, void *response);

static void ask(struct exchange *exchange)
{
	struct fetch_op *fetch_op = ((struct fetching *)exchange->state)->fetch_op;

	forward_changed(exchange, fetch_op_version(fetch_op),
	                fetch_op_request(fetch_op, clock_now()), on_fetched);
}

static void answer(struct exchange *exchange, struct fetch_op *fetch_op,
                   struct fetch_response *response, msec now)
{
	struct sink records = {0};
	bool done = fetch_op_digest(fetch_op, response, &records, now);

	if (fetch_op->complaint)
		log_error("%s: cannot read a batch of %.*s-%d: %s",
		          session_format(exchange->session).text,
		          SPAN_ARGS(fetch_op->damaged_topic), fetch_op->damaged_partition,
		          fetch_op->complaint);
	if (records.failed)
		exchange_fail(exchange, "out of memory for an answer");
	else if (done || exchange->session->peer_gone)
		exchange_answer(exchange, &fetch_op->answer);
	else
		ask(exchange);
	sink_free(&records);
}

/* An empty answer that came at once would only bring the same Fetch again. */
static void on_fetched(struct exchange *exchange, void *response)
{
	struct fetch_op *fetch_op = ((struct fetching *)exchange->state)->fetch_op;
	msec now = clock_now(), deadline = exchange->began + fetch_op->asked->max_wait_ms;

	if (withhold(exchange, response, now) && now < deadline &&
	    exchange->session->state == SESSION_OPEN)
		forward_later(exchange, MIN(now + MAX(now - exchange->began, HELD_RETRY), deadline),
		              ask);
	else
		answer(exchange, fetch_op, response, now);
}

static void open_fetch_op(struct exchange *exchange, const struct fetch_request *request)
{
	struct session *session = exchange->session;
	const struct config *config = session_config(session);
	struct fetching *fetching = arena_alloc(&exchange->arena, 1, sizeof(*fetching));
	struct fetch_op_setup setup = {.version = exchange->header.version,
	                               .committed_only =
	                                   session->listener->isolation == READ_COMMITTED,
	                               .answer_limit = memory_size(POOL_ANSWERS) / 4,
	                               .inflate_limit = (size_t)config->proxy.batch_max_bytes,
	                               .skip_offsets = &session->skip_offsets,
	                               .dice = XXH3_64bits(&session->id, sizeof(session->id))};

	if (!fetching ||
	    !ARRAY_RESERVE(fetching->passages, config->groups.count, &exchange->arena) ||
	    !(fetching->fetch_op =
	          fetch_op_open(request, setup, &exchange->arena, exchange->began))) {
		exchange_fail(exchange, "a Fetch request names more than %d partitions",
		              PARTITIONS_PER_FETCH_MAX);
		return;
	}
	exchange->state = fetching;
	tell_gates(exchange, fetching);
	ask(exchange);
}

void fetching_begin(struct exchange *exchange)
{
	int16_t version = exchange->header.version;
	bool linked = belongs_to_link(exchange);
	const struct fetch_request *request;

	if (!linked && version >= api_find(API_FETCH)->modern_since &&
	    exchange->session->listener->isolation == READ_UNCOMMITTED)
		forward_as_is(exchange, NULL);
	else if (linked && version > LAST_FETCH_WITH_NAMES)
		exchange_fail(exchange, "it sent Fetch v%d, which is not offered beside a [group]",
		              version);
	else if (!(request = exchange_decode(exchange)))
		return;
	else if (request->session_epoch > 0)
		exchange_answer(exchange,
		                &(struct fetch_response){.error = ERR_FETCH_SESSION_ID_NOT_FOUND});
	else
		open_fetch_op(exchange, request);
}
