#include "proxy/session/fetching.h"

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/session/forward.h"

static void on_fetched(struct exchange *exchange, void *response);

static void ask(struct exchange *exchange)
{
	struct reading *reading = exchange->state;

	forward_changed(exchange, reading_version(reading), reading_request(reading, clock_now()),
	                on_fetched);
}

static void on_fetched(struct exchange *exchange, void *response)
{
	struct reading *reading = exchange->state;
	struct sink records = {0};
	bool done = reading_digest(reading, response, &records, clock_now());

	if (reading->complaint)
		log_error("%s: cannot read a batch of %.*s-%d: %s",
		          session_format(exchange->session).text, SPAN_ARGS(reading->damaged_topic),
		          reading->damaged_partition, reading->complaint);
	if (records.failed)
		exchange_fail(exchange, "out of memory for an answer");
	else if (done || exchange->session->peer_gone)
		exchange_answer(exchange, &reading->answer);
	else
		ask(exchange);
	sink_free(&records);
}

static void open_reading(struct exchange *exchange, const struct fetch_request *request)
{
	struct session *session = exchange->session;
	struct reading_setup setup = {
	    .version = exchange->header.version,
	    .committed_only = session->listener->isolation == READ_COMMITTED,
	    .answer_limit = memory_size(POOL_ANSWERS) / 4,
	    .inflate_limit = (size_t)session->worker->crew->config->proxy.batch_max_bytes,
	    .bookmarks = &session->bookmarks,
	    .dice = XXH3_64bits(&session->id, sizeof(session->id))};

	exchange->state = reading_open(request, setup, &exchange->arena, clock_now());
	if (exchange->state)
		ask(exchange);
	else
		exchange_fail(exchange, "a Fetch request names more than %d partitions",
		              PARTITIONS_PER_FETCH_MAX);
}

void fetching_begin(struct exchange *exchange)
{
	const struct fetch_request *request;

	if (exchange->header.version >= api_find(API_FETCH)->modern_since &&
	    exchange->session->listener->isolation == READ_UNCOMMITTED)
		forward_as_is(exchange, NULL);
	else if (!(request = exchange_decode(exchange)))
		return;
	else if (request->session_epoch > 0)
		exchange_answer(exchange,
		                &(struct fetch_response){.error = ERR_FETCH_SESSION_ID_NOT_FOUND});
	else
		open_reading(exchange, request);
}
