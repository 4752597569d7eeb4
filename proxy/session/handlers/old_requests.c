#include "proxy/session/handlers/old_requests.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "protocol/messages/offsets.h"
#include "proxy/base/log.h"
#include "proxy/session/session.h"

static int16_t modern_version(const struct request *req)
{
	return api_find(req->header.key)->modern_since;
}

void old_request_forward_then(struct request *req, forward_then *then)
{
	if (req->header.version >= modern_version(req))
		forward_as_is(req, then);
	else if (request_decode(req))
		forward_changed(req, modern_version(req), req->decoded,
		                then ? then : request_answer);
}

void old_request_forward(struct request *req)
{
	old_request_forward_then(req, NULL);
}

void old_join_group(struct request *req, forward_then *then)
{
	struct join_group_request *request = req->header.version == 0 ? request_decode(req) : NULL;

	if (request)
		request->rebalance_timeout_ms = request->session_timeout_ms;
	if (!req->failed)
		old_request_forward_then(req, then);
}

/*
 * Version 0 kept offsets in ZooKeeper, so its clients send it to any broker, not the coordinator.
 */
void old_offset_commit(struct request *req)
{
	const struct offset_commit_request *request;

	if (req->header.version > 0)
		old_request_forward(req);
	else if ((request = request_decode(req)))
		forward_to_coordinator(req, request->group, API_OFFSET_COMMIT, modern_version(req),
		                       request, request_answer);
}

void old_offsets_answer(struct request *req, void *answer)
{
	const struct offset_fetch_request *request = req->decoded;
	struct offset_fetch_response *response = answer;

	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			if (partition->error || partition->offset >= 0)
				continue;
			partition->error = ERR_UNKNOWN_TOPIC_OR_PARTITION;
			log_warning("%s: group \"%.*s\" has no offset for %.*s-%d; any that it "
			            "left in ZooKeeper must be carried over, see docs/clients.md",
			            session_format(req->session).text, SPAN_ARGS(request->group),
			            SPAN_ARGS(topic->name), partition->index);
		}
	}
	request_answer(req, response);
}

void old_offset_fetch(struct request *req)
{
	struct offset_fetch_request *request;

	if (req->header.version > 0) {
		old_request_forward(req);
	} else if ((request = request_decode(req))) {
		request->topics.count = MAX(request->topics.count, 0);
		forward_to_coordinator(req, request->group, API_OFFSET_FETCH, modern_version(req),
		                       request, old_offsets_answer);
	}
}
