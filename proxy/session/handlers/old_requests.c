#include "proxy/session/handlers/old_requests.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "protocol/messages/offsets.h"
#include "proxy/base/log.h"

static int16_t modern_version(const struct exchange *exchange)
{
	return api_find(exchange->header.key)->modern_since;
}

void old_request_forward_then(struct exchange *exchange, forward_then *then)
{
	if (exchange->header.version >= modern_version(exchange))
		forward_as_is(exchange, then);
	else if (exchange_decode(exchange))
		forward_changed(exchange, modern_version(exchange), exchange->decoded,
		                then ? then : exchange_answer);
}

void old_request_forward(struct exchange *exchange)
{
	old_request_forward_then(exchange, NULL);
}

void old_join_group(struct exchange *exchange, forward_then *then)
{
	struct join_group_request *request =
	    exchange->header.version == 0 ? exchange_decode(exchange) : NULL;

	if (request)
		request->rebalance_timeout_ms = request->session_timeout_ms;
	if (!exchange->failed)
		old_request_forward_then(exchange, then);
}

/* Version 0 kept offsets in ZooKeeper, so its clients ask any broker, and know of no coordinator.
 */
void old_offset_commit(struct exchange *exchange)
{
	const struct offset_commit_request *request;

	if (exchange->header.version > 0)
		old_request_forward(exchange);
	else if ((request = exchange_decode(exchange)))
		forward_to_coordinator(exchange, request->group, API_OFFSET_COMMIT,
		                       modern_version(exchange), request, exchange_answer);
}

void old_offsets_answer(struct exchange *exchange, void *answer)
{
	const struct offset_fetch_request *request = exchange->decoded;
	struct offset_fetch_response *response = answer;

	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			if (partition->error || partition->offset >= 0)
				continue;
			partition->error = ERR_UNKNOWN_TOPIC_OR_PARTITION;
			log_warning("%s: group \"%.*s\" has no offset for %.*s-%d; any that it "
			            "left in ZooKeeper must be carried over, see docs/clients.md",
			            session_format(exchange->session).text,
			            SPAN_ARGS(request->group), SPAN_ARGS(topic->name),
			            partition->index);
		}
	}
	exchange_answer(exchange, response);
}

void old_offset_fetch(struct exchange *exchange)
{
	struct offset_fetch_request *request;

	if (exchange->header.version > 0) {
		old_request_forward(exchange);
	} else if ((request = exchange_decode(exchange))) {
		request->topics.count = MAX(request->topics.count, 0);
		forward_to_coordinator(exchange, request->group, API_OFFSET_FETCH,
		                       modern_version(exchange), request, old_offsets_answer);
	}
}
