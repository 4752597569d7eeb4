#include <stdarg.h>
#include <stdio.h>

#include "proxy/base/log.h"
#include "proxy/session/admission.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/addresses.h"
#include "proxy/session/handlers/committing.h"
#include "proxy/session/handlers/fetching.h"
#include "proxy/session/handlers/linking.h"
#include "proxy/session/handlers/listing.h"
#include "proxy/session/handlers/old_requests.h"
#include "proxy/session/handlers/producing.h"
#include "proxy/session/handlers/versions.h"
#include "proxy/session/inventory.h"
#include "proxy/session/library.h"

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

struct exchange *exchange_new(struct session *session, struct buffer *frame, struct reason *why)
{
	struct cursor in = cursor_over(buffer_span(frame));
	struct request_header header = {.key = API_SASL_AUTHENTICATE};
	bool is_token = admission_expects_token(session);

	if (!is_token)
		request_header_read(&in, &header);
	if (!check_header(&header, &in, why)) {
		buffer_unref(frame);
		return NULL;
	}

	struct exchange *exchange = xcalloc(1, sizeof(*exchange));
	*exchange = (struct exchange){.session = session,
	                              .header = header,
	                              .request = frame,
	                              .body = in,
	                              .is_token = is_token};
	memory_charge(POOL_REQUESTS, sizeof(*exchange));
	return exchange;
}

/* APIs that need more than old_request_forward(). */
static void (*const handlers[API_KEY_COUNT])(struct exchange *exchange) = {
    [API_FETCH] = fetching_begin,
    [API_LIST_OFFSETS] = listing_begin,
    [API_METADATA] = addresses_metadata,
    [API_OFFSET_COMMIT] = committing_commit,
    [API_OFFSET_FETCH] = committing_fetch,
    [API_FIND_COORDINATOR] = addresses_find_coordinator,
    [API_JOIN_GROUP] = linking_join,
    [API_HEARTBEAT] = linking_heartbeat,
    [API_LEAVE_GROUP] = linking_leave,
    [API_SYNC_GROUP] = linking_sync,
    [API_VERSIONS] = versions_answer,
    [API_DESCRIBE_CONFIGS] = addresses_describe_configs,
    [API_DESCRIBE_CLUSTER] = addresses_describe_cluster,
    [API_CONSUMER_HEARTBEAT] = linking_consumer_heartbeat,
};

/* It moves before anything is forwarded, since a parked Fetch would hold up the move, and so a
 * write. */
static bool settle_in(struct exchange *exchange)
{
	struct session *session = exchange->session;
	struct client_key storage;

	return session->branch ||
	       session_is_home(session,
	                       session_client_key(session, exchange->header.client_id, &storage));
}

bool exchange_begin(struct exchange *exchange, msec now)
{
	int16_t key = exchange->header.key;

	exchange->began = now;
	library_note_request(exchange);
	if (key == API_SASL_HANDSHAKE || key == API_SASL_AUTHENTICATE ||
	    (exchange->session->admission && key != API_VERSIONS)) {
		admission_take(exchange);
		return true;
	}
	if (key != API_VERSIONS && !settle_in(exchange))
		return false;
	inventory_note_request(exchange->session, &exchange->header, now);
	if (key == API_PRODUCE)
		return producing_begin(exchange, now);
	if (exchange->session->state != SESSION_OPEN)
		exchange->unanswered = true;
	else
		(handlers[key] ? handlers[key] : old_request_forward)(exchange);
	return true;
}

void *exchange_decode(struct exchange *exchange)
{
	const struct request_header *header = &exchange->header;
	struct cursor in = exchange->body;

	if (exchange->decoded)
		return exchange->decoded;

	void *request =
	    must(arena_alloc(&exchange->arena, 1, api_find(header->key)->request->size));
	if (request_read(header->key, header->version, &in, &exchange->arena, request))
		exchange->decoded = request;
	else
		exchange_malformed(exchange, &in);
	exchange_charge(exchange);
	return exchange->decoded;
}

void exchange_charge(struct exchange *exchange)
{
	memory_charge(POOL_REQUESTS, exchange->arena.size - exchange->arena_charged);
	exchange->arena_charged = exchange->arena.size;
}

void exchange_free(struct exchange *exchange, msec now)
{
	if (exchange->cancel)
		exchange->cancel(exchange, now);
	if (exchange->session->blocking == exchange)
		exchange->session->blocking = NULL;
	if (exchange->op)
		produce_op_release(exchange->op, now);
	if (exchange->answer)
		exchange->session->answer_bytes -= exchange->answer->len;
	forward_cancel(exchange);
	buffer_unref(exchange->answer);
	buffer_unref(exchange->request);
	memory_refund(POOL_REQUESTS, sizeof(*exchange) + exchange->arena_charged);
	arena_free(&exchange->arena);
	free(exchange);
}

void exchange_fail(struct exchange *exchange, const char *format, ...)
{
	struct session *session = exchange->session;
	struct reason why;
	va_list args;

	va_start(args, format);
	vsnprintf(why.text, sizeof(why.text), format, args);
	va_end(args);
	if (session->state == SESSION_OPEN)
		log_warning("closing %s: %s", session_format(session).text, why.text);
	exchange->failed = true;
	session_close(session);
}

void exchange_malformed(struct exchange *exchange, const struct cursor *in)
{
	exchange_fail(exchange, "malformed %s v%d request at byte %td: %s",
	              api_find(exchange->header.key)->name, exchange->header.version,
	              in->at - in->start, in->error);
}

void exchange_answer_with(struct exchange *exchange, struct buffer *frame)
{
	exchange->answer = frame;
	exchange->session->answer_bytes += frame->len;
	session_wake(exchange->session);
}

void exchange_answer(struct exchange *exchange, void *response)
{
	struct sink out = {0};

	response_age_errors(exchange->header.key, exchange->header.version, response);
	response_write(&exchange->header, response, &out);
	struct buffer *frame = buffer_adopt(POOL_ANSWERS, &out);
	if (frame)
		exchange_answer_with(exchange, frame);
	else
		exchange_fail(exchange, "out of memory for an answer");
}
