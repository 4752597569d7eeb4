#include "proxy/session/handlers/txn_backoff.h"

#include "protocol/errors.h"
#include "protocol/messages/produce.h"
#include "proxy/core/produce/partition_queue.h"
#include "proxy/session/session.h"

/* The default of retry.backoff.ms in Kafka's clients. */
#define BACKOFF_MAX ((msec)100)
/* An operation ends at most this fraction of its time later than it could have. */
#define BACKOFF_DIVISOR 8

/* `gate_io` is NULL for plain writes, which name no link. */
static msec retry_at(const struct gate_io *gate_io)
{
	msec now = clock_now();

	return now + (gate_io ? MIN((now - gate_io->operated_at) / BACKOFF_DIVISOR, BACKOFF_MAX)
	                      : BACKOFF_MAX);
}

static struct gate_io *link_of(const struct request *req, struct span transactional_id)
{
	return gate_table_find_id(&req->session->tenant->gates, transactional_id);
}

/* --- Produce --- */

static void note_retriable(int16_t *error, void *retriable)
{
	*(bool *)retriable |= *error != ERR_NONE && !error_is_permanent(*error);
}

static void drop_answer(struct request *req, msec now)
{
	buffer_unref(req->state);
}

static void send_answer(struct request *req)
{
	req->cancel = NULL;
	request_answer_with(req, req->state);
}

static void answer_at(struct request *req, const struct produce_response *response, msec when)
{
	struct sink out = {0};

	response_write(&req->header, response, &out);
	if (!(req->state = buffer_adopt(POOL_ANSWERS, &out))) {
		request_fail(req, "out of memory for an answer");
		return;
	}
	req->cancel = drop_answer;
	forward_later(req, when, send_answer);
}

static void on_produced(struct request *req, void *response)
{
	const struct produce_request *request;
	bool retriable = false;

	schema_visit_errors(&produce_response_schema, response, note_retriable, &retriable);
	if (!retriable)
		request_answer(req, response);
	else if ((request = request_decode(req)))
		answer_at(req, response, retry_at(link_of(req, request->transactional_id)));
}

void txn_backoff_produce(struct request *req)
{
	forward_as_is(req, on_produced);
}

/* --- The transaction coordinator --- */

static void forward(struct request *req)
{
	forward_as_is(req, NULL);
}

/* An operation needs each of these requests once, and both begin with the transactional ID. */
void handle_txn_request(struct request *req)
{
	const struct request_header *header = &req->header;
	struct gate_io *gate_io = NULL;

	if (req->session->internal) {
		struct cursor in = req->body;
		struct span id;

		schema_read(&string_schema, api_dialect(header->key, header->version), &in, NULL,
		            &id);
		gate_io = link_of(req, id);
	}
	if (gate_io && gate_io->last_txn_key == header->key)
		forward_later(req, retry_at(gate_io), forward);
	else
		forward(req);
	if (gate_io)
		gate_io->last_txn_key = header->key;
}
