#include <stdarg.h>
#include <stdio.h>

#include "proxy/base/log.h"
#include "proxy/session/client_stats.h"
#include "proxy/session/correlation.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/api_versions.h"
#include "proxy/session/handlers/fetch.h"
#include "proxy/session/handlers/group.h"
#include "proxy/session/handlers/list_offsets.h"
#include "proxy/session/handlers/metadata.h"
#include "proxy/session/handlers/offsets.h"
#include "proxy/session/handlers/old_requests.h"
#include "proxy/session/handlers/produce.h"
#include "proxy/session/sasl_server.h"

/* Before Kafka 0.10, a Kerberos client sent its token without a handshake. */
#define GSSAPI_TOKEN_TAG 0x60

static bool check_header(const struct request_header *header, const struct cursor *in,
                         struct reason *why)
{
	const struct api *api = api_find(header->key);

	if ((uint16_t)header->key >> 8 == GSSAPI_TOKEN_TAG)
		return fail(why,
		            "the client seems to speak GSSAPI (Kerberos), which is not supported");
	if (!api)
		return fail(why, "unknown or unsupported API key %d", header->key);
	/* A client learns that its ApiVersions is too new from the answer to it. */
	if (header->key != API_VERSIONS &&
	    (header->version < 0 || header->version > api->max_version))
		return fail(why, "unsupported version %d of %s", header->version, api->name);
	return !in->error || fail(why, "malformed request header: %s", in->error);
}

struct request *request_new(struct session *session, struct buffer *frame, struct reason *why)
{
	struct cursor in = cursor_over(buffer_span(frame));
	struct request_header header = {.key = API_SASL_AUTHENTICATE};
	bool is_token = sasl_server_expects_token(session);

	if (!is_token)
		request_header_read(&in, &header);
	if (!check_header(&header, &in, why)) {
		buffer_unref(frame);
		return NULL;
	}

	struct request *req = xcalloc(1, sizeof(*req));
	*req = (struct request){.session = session,
	                        .header = header,
	                        .request = frame,
	                        .body = in,
	                        .is_token = is_token};
	memory_charge(POOL_REQUESTS, sizeof(*req));
	return req;
}

/* APIs that need more than old_request_forward(). */
static void (*const handlers[API_KEY_COUNT])(struct request *req) = {
    [API_FETCH] = handle_fetch,
    [API_LIST_OFFSETS] = handle_list_offsets,
    [API_METADATA] = handle_metadata,
    [API_OFFSET_COMMIT] = handle_offset_commit,
    [API_OFFSET_FETCH] = handle_offset_fetch,
    [API_FIND_COORDINATOR] = handle_find_coordinator,
    [API_JOIN_GROUP] = handle_join_group,
    [API_HEARTBEAT] = handle_heartbeat,
    [API_LEAVE_GROUP] = handle_leave_group,
    [API_SYNC_GROUP] = handle_sync_group,
    [API_VERSIONS] = handle_api_versions,
    [API_DESCRIBE_CONFIGS] = handle_describe_configs,
    [API_DESCRIBE_CLUSTER] = handle_describe_cluster,
    [API_CONSUMER_HEARTBEAT] = handle_consumer_heartbeat,
};

/* It moves before anything is forwarded, since a parked Fetch would hold up the move, and so a
 * write. */
static bool settle_in(struct request *req)
{
	struct session *session = req->session;
	struct client_key storage;

	return session->tenant ||
	       session_is_home(session,
	                       session_client_key(session, req->header.client_id, &storage));
}

bool request_begin(struct request *req, msec now)
{
	int16_t key = req->header.key;

	req->began = now;
	correlation_note_request(req);
	if (key == API_SASL_HANDSHAKE || key == API_SASL_AUTHENTICATE ||
	    (req->session->sasl && key != API_VERSIONS)) {
		sasl_server_take(req);
		return true;
	}
	if (key != API_VERSIONS && !settle_in(req))
		return false;
	client_stats_note_request(req->session, &req->header, now);
	if (key == API_PRODUCE)
		return handle_produce(req, now);
	if (req->session->state != SESSION_OPEN)
		req->unanswered = true;
	else
		(handlers[key] ? handlers[key] : old_request_forward)(req);
	return true;
}

void *request_decode(struct request *req)
{
	const struct request_header *header = &req->header;
	struct cursor in = req->body;

	if (req->decoded)
		return req->decoded;

	void *request = must(arena_alloc(&req->arena, 1, api_find(header->key)->request->size));
	if (request_read(header->key, header->version, &in, &req->arena, request))
		req->decoded = request;
	else
		request_malformed(req, &in);
	request_charge(req);
	return req->decoded;
}

void request_charge(struct request *req)
{
	memory_charge(POOL_REQUESTS, req->arena.size - req->arena_charged);
	req->arena_charged = req->arena.size;
}

void request_free(struct request *req, msec now)
{
	if (req->cancel)
		req->cancel(req, now);
	if (req->session->blocking == req)
		req->session->blocking = NULL;
	if (req->op)
		produce_op_release(req->op, now);
	if (req->answer)
		req->session->answer_bytes -= req->answer->len;
	forward_cancel(req);
	buffer_unref(req->answer);
	buffer_unref(req->request);
	memory_refund(POOL_REQUESTS, sizeof(*req) + req->arena_charged);
	arena_free(&req->arena);
	free(req);
}

void request_fail(struct request *req, const char *format, ...)
{
	struct session *session = req->session;
	struct reason why;
	va_list args;

	va_start(args, format);
	vsnprintf(why.text, sizeof(why.text), format, args);
	va_end(args);
	if (session->state == SESSION_OPEN)
		log_warning("closing %s: %s", session_format(session).text, why.text);
	req->failed = true;
	session_close(session);
}

void request_malformed(struct request *req, const struct cursor *in)
{
	request_fail(req, "malformed %s v%d request at byte %td: %s",
	             api_find(req->header.key)->name, req->header.version, in->at - in->start,
	             in->error);
}

void request_answer_with(struct request *req, struct buffer *frame)
{
	req->answer = frame;
	req->session->answer_bytes += frame->len;
	session_wake(req->session);
}

void request_answer(struct request *req, void *response)
{
	struct sink out = {0};

	response_age_errors(req->header.key, req->header.version, response);
	response_write(&req->header, response, &out);
	struct buffer *frame = buffer_adopt(POOL_ANSWERS, &out);
	if (frame)
		request_answer_with(req, frame);
	else
		request_fail(req, "out of memory for an answer");
}
