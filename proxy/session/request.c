#include "proxy/session/request.h"

#include <stdarg.h>
#include <stdio.h>

#include "proxy/base/log.h"
#include "proxy/session/session.h"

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

	struct request *req = xmalloc(sizeof(*req));
	*req = (struct request){
	    .session = session, .header = header, .frame = frame, .body = in, .is_token = is_token};
	memory_charge(POOL_REQUESTS, sizeof(*req));
	return req;
}

bool request_has_no_acks(const struct request *req)
{
	return req->header.key == API_PRODUCE &&
	       produce_request_acks(api_dialect(API_PRODUCE, req->header.version), req->body) == 0;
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

void request_unblock(struct request *req)
{
	if (req->session->blocking == req)
		req->session->blocking = NULL;
}

void request_free(struct request *req, msec now)
{
	if (req->cancel)
		req->cancel(req, now);
	request_unblock(req);
	if (req->op)
		produce_op_release(req->op, now);
	client_stats_note_end(req, now);
	if (req->answer)
		req->session->answer_bytes -= req->answer->len;
	forward_cancel(req);
	buffer_unref(req->answer);
	buffer_unref(req->frame);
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
