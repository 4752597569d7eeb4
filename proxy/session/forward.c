#include "proxy/session/forward.h"

#include "proxy/base/log.h"
#include "proxy/session/addresses.h"

#define FORWARDED_BYTES_MAX (8 * MIB)
#define FORWARDED_COUNT_MAX 1024
#define WAITING_ANSWERS_MAX MIB
#define RETRY_DELAY ((msec)100)

struct forwarding {
	struct call call;
	struct exchange *exchange;
	struct buffer *frame; /* as the broker gets it */
	struct link *link;    /* NULL while it waits to be asked again */
	int attempts;
	msec give_up_at;
};

struct route {
	bool any_broker;
	/* Answers are decoded and encoded again from this version on, which drops tagged fields. */
	int16_t edited_since;
	bool (*edit)(struct session *session, void *response);
};

static bool keep(struct session *session, void *response)
{
	return true;
}

static const struct route routes[API_KEY_COUNT] = {
    [API_PRODUCE] = {.edit = keep, .edited_since = 10},
    [API_METADATA] = {.edit = addresses_in_metadata, .any_broker = true},
    [API_FIND_COORDINATOR] = {.edit = addresses_in_coordinators, .any_broker = true},
    [API_DESCRIBE_CLUSTER] = {.edit = addresses_in_cluster, .any_broker = true},
    [API_DESCRIBE_CONFIGS] = {.edit = addresses_in_configs},
};

void forward_cancel(struct exchange *exchange)
{
	struct forwarding *forwarding = exchange->forwarding;

	if (!forwarding)
		return;
	exchange->session->forwarded_bytes -= forwarding->frame->len;
	exchange->session->forwarded_count--;
	buffer_release(forwarding->frame);
	free(forwarding);
	exchange->forwarding = NULL;
}

static void edit_answer(struct exchange *exchange, const struct call *call, struct cursor *body)
{
	const struct api *api = api_find(call->key);
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, api->response->size));

	if (!response_read(call->key, call->version, body, &arena, response))
		exchange_fail(exchange, "the broker's %s answer is malformed: %s", api->name,
		              body->error);
	else if (!routes[call->key].edit(exchange->session, response))
		exchange_fail(exchange, "the broker belongs to another cluster");
	else
		exchange_answer(exchange, response);
	arena_free(&arena);
}

static void on_answer(struct call *call, struct buffer *frame, struct cursor *body)
{
	struct exchange *exchange = CONTAINER_OF(call, struct forwarding, call)->exchange;
	const struct route *route = &routes[call->key];

	if (route->edit && call->version >= route->edited_since)
		edit_answer(exchange, call, body);
	else
		exchange_answer_with(exchange, buffer_hold(frame));
	forward_cancel(exchange);
	forward_pace(exchange->session, false);
}

static void on_link_failed(void *self, struct link *link, const char *why)
{
	struct session *session = self;
	msec now = clock_now();

	*(link == session->own_link ? &session->own_link : &session->spare_link) = NULL;
	for (struct exchange *exchange = session->exchanges; exchange; exchange = exchange->next) {
		struct forwarding *forwarding = exchange->forwarding;

		if (!forwarding || forwarding->link != link)
			continue;
		forwarding->link = NULL;
		if (!routes[forwarding->call.key].any_broker || now >= forwarding->give_up_at) {
			exchange_fail(exchange, "its %s request failed: %s",
			              api_find(forwarding->call.key)->name, why);
			continue;
		}
		log_debug("%s: asking another broker: %s", session_format(session).text, why);
		session->retry_at = forwarding->attempts > 1 ? now + RETRY_DELAY : now;
		session_kick(session);
	}
}

static struct link *choose_link(struct session *session, const struct forwarding *forwarding)
{
	struct upstream *upstream = &session->worker->upstream;
	struct link_owner owner = {on_link_failed, session, .for_client = true};
	bool elsewhere = routes[forwarding->call.key].any_broker && session->broker != ANY_BROKER &&
	                 (forwarding->attempts > 0 ||
	                  !directory_is_live(&upstream->principal->directory, session->broker));
	struct link **link = elsewhere ? &session->spare_link : &session->own_link;
	int32_t broker = elsewhere ? ANY_BROKER : session->broker;

	if (!*link)
		*link = link_open(
		    upstream,
		    broker == ANY_BROKER && forwarding->attempts > 1 ? ANY_ADDRESS : broker, owner);
	return *link;
}

static void attempt(struct session *session, struct forwarding *forwarding)
{
	forwarding->link = choose_link(session, forwarding);
	forwarding->attempts++;
	output_frame(link_call(forwarding->link, &forwarding->call), forwarding->frame);
}

/* Takes over the reference on `frame`. */
static void start(struct exchange *exchange, struct buffer *frame, msec now)
{
	struct session *session = exchange->session;
	const struct request_header *header = &exchange->header;
	struct forwarding *forwarding = xcalloc(1, sizeof(*forwarding));

	forwarding->call = (struct call){.key = header->key,
	                                 .version = header->version,
	                                 .correlation_id = header->correlation_id,
	                                 .impatient = routes[header->key].any_broker,
	                                 .answered = on_answer};
	forwarding->exchange = exchange;
	forwarding->frame = frame;
	forwarding->give_up_at = now + session->worker->crew->config->proxy.answer_timeout;
	exchange->forwarding = forwarding;
	session->forwarded_bytes += frame->len;
	session->forwarded_count++;
	attempt(session, forwarding);
}

/* A broker closes the link on a malformed request, which must not send us round the cluster. */
static bool is_well_formed(struct exchange *exchange)
{
	const struct request_header *header = &exchange->header;
	struct cursor in = exchange->body;
	struct arena arena = {0};
	void *request = must(arena_alloc(&arena, 1, api_find(header->key)->request->size));

	if (!request_read(header->key, header->version, &in, &arena, request))
		exchange_malformed(exchange, &in);
	arena_free(&arena);
	return !exchange->failed;
}

void forward_begin(struct exchange *exchange, msec now)
{
	if (!routes[exchange->header.key].any_broker || is_well_formed(exchange))
		start(exchange, buffer_hold(exchange->request), now);
}

void forward_changed(struct exchange *exchange, const void *request, msec now)
{
	struct sink out = {0};

	request_write(&exchange->header, request, &out, NULL);
	struct buffer *frame = buffer_adopt(POOL_REQUESTS, &out);
	if (frame)
		start(exchange, frame, now);
	else
		exchange_fail(exchange, "out of memory for a request");
}

void forward_retry(struct session *session, msec now)
{
	if (session->retry_at == 0)
		return;
	if (now < session->retry_at) {
		alarm_set(&session->alarm, session->retry_at);
		return;
	}
	session->retry_at = 0;
	for (struct exchange *exchange = session->exchanges; exchange; exchange = exchange->next) {
		if (exchange->forwarding && !exchange->forwarding->link && !exchange->failed)
			attempt(session, exchange->forwarding);
	}
}

bool forward_is_full(const struct session *session)
{
	return session->forwarded_count >= FORWARDED_COUNT_MAX ||
	       session->forwarded_bytes >
	           MIN(FORWARDED_BYTES_MAX, memory_size(POOL_REQUESTS) / 8) ||
	       session->answer_bytes > WAITING_ANSWERS_MAX;
}

void forward_pace(struct session *session, bool client_is_behind)
{
	const struct exchange *first = session->exchanges;
	const struct link *needed = first && first->forwarding ? first->forwarding->link : NULL;
	bool crowded = session->answer_bytes > WAITING_ANSWERS_MAX;

	link_pause(session->own_link, client_is_behind || (crowded && session->own_link != needed));
	link_pause(session->spare_link,
	           client_is_behind || (crowded && session->spare_link != needed));
}

void forward_hang_up(struct session *session)
{
	link_close(session->own_link);
	link_close(session->spare_link);
	session->own_link = session->spare_link = NULL;
}
