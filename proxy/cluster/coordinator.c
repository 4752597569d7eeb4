#include "proxy/cluster/coordinator.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/table.h"

#define FIND_COORDINATOR_VERSION 1
#define RETRY_DELAY ((msec)100)
/* Longer than the usual time between commits. */
#define CONN_IDLE (90 * SECOND)
#define IDLE_CONNS_MAX 1024

struct coordinator_request {
	struct request_header header;
	struct buffer *frame; /* NULL if there was no memory for it */
	msec deadline;
	coordinator_request_done *done; /* NULL once cancelled */
	void *owner;
	struct coordinator_request *prev, *next;
};

struct coordinator_conn {
	struct upstream *upstream;
	struct coordinator_request *requests;
	struct timer timer;
	struct broker_conn *broker_conn;
	struct broker_request broker_request;
	bool found; /* `broker_conn` is to the coordinator; else to any broker */
	bool in_flight;
	msec next_try, used_at;
	struct reason last_error;
	UT_hash_handle hh;
	struct span group; /* its bytes follow the struct */
};

static void finish_first(struct coordinator_conn *conn, void *response)
{
	struct coordinator_request *request = conn->requests;

	DL_DELETE(conn->requests, request);
	if (request->done)
		request->done(request->owner, response, conn->last_error.text);
	buffer_unref(request->frame);
	free(request);
}

static void start_over(struct coordinator_conn *conn)
{
	conn->broker_conn = NULL;
	conn->found = conn->in_flight = false;
	conn->next_try = clock_now() + RETRY_DELAY;
	timer_fire_now(&conn->timer);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct coordinator_conn *conn = self;

	fail(&conn->last_error, "%s", why);
	start_over(conn);
}

static void connect_to(struct coordinator_conn *conn, int32_t broker)
{
	broker_conn_close(conn->broker_conn);
	conn->broker_conn =
	    broker_conn_open(conn->upstream, broker,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = conn});
}

static void note_coordinator_error(int16_t *error, void *coordinator_error)
{
	if (error_is_of_coordinator(*error))
		*(int16_t *)coordinator_error = *error;
}

/*
 * If FindCoordinator is refused, the same broker gets the request, and so gives the proper error.
 */
static void on_coordinator_found(struct coordinator_conn *conn,
                                 const struct coordinator *coordinator)
{
	conn->found = true;
	if (coordinator->error)
		return;
	brokers_learn_node(upstream_brokers(conn->upstream), &coordinator->node);
	connect_to(conn, coordinator->node.id);
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct coordinator_conn *conn =
	    CONTAINER_OF(broker_request, struct coordinator_conn, broker_request);
	const struct schema *schema = api_find(broker_request->key)->response;
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, schema->size));
	bool valid =
	    response_read(broker_request->key, broker_request->version, body, &arena, response);
	int16_t coordinator_error = ERR_NONE;

	assert(conn->in_flight && conn->requests);
	if (valid)
		schema_visit_errors(schema, response, note_coordinator_error, &coordinator_error);
	if (!valid || coordinator_error) {
		broker_conn_abort(conn->broker_conn, valid ? error_name(coordinator_error)
		                                           : "its answer is malformed");
	} else {
		conn->in_flight = false;
		timer_fire_now(&conn->timer);
		if (conn->found)
			finish_first(conn, response);
		else
			on_coordinator_found(conn,
			                     &((struct find_coordinator_response *)response)->only);
	}
	arena_free(&arena);
}

static void send_first(struct coordinator_conn *conn)
{
	const struct request_header *header = &conn->requests->header;

	assert(!conn->in_flight);
	conn->in_flight = true;
	conn->broker_request = (struct broker_request){
	    .key = header->key,
	    .version = header->version,
	    .correlation_id = header->correlation_id,
	    .has_timeout = true,
	    .negotiates = true,
	    .answered = on_answer,
	};
	if (conn->found) {
		output_frame(broker_conn_enqueue(conn->broker_conn, &conn->broker_request),
		             conn->requests->frame);
		return;
	}
	connect_to(conn, ANY_BROKER);
	conn->broker_request.key = API_FIND_COORDINATOR;
	conn->broker_request.version = FIND_COORDINATOR_VERSION;
	broker_conn_send(conn->broker_conn, &conn->broker_request, span_of(OWN_CLIENT_ID),
	                 &(struct find_coordinator_request){.key = conn->group});
}

static void conn_free(struct coordinator_conn *conn)
{
	broker_conn_close(conn->broker_conn);
	while (conn->requests)
		finish_first(conn, NULL);
	timer_free(&conn->timer);
	free(conn);
}

static bool must_give_up(const struct coordinator_request *request, msec now)
{
	return !request->done || !request->frame || now >= request->deadline;
}

static void step(void *argument)
{
	struct coordinator_conn *conn = argument;
	struct upstream *upstream = conn->upstream;
	msec now = clock_now();

	if (conn->in_flight)
		return;
	while (conn->requests && must_give_up(conn->requests, now))
		finish_first(conn, NULL);
	if (conn->requests && now >= conn->next_try) {
		send_first(conn);
	} else if (conn->requests) {
		timer_set(&conn->timer, conn->next_try);
	} else if (conn->broker_conn && now < conn->used_at + CONN_IDLE &&
	           HASH_COUNT(upstream->coordinators) <= IDLE_CONNS_MAX) {
		timer_set(&conn->timer, conn->used_at + CONN_IDLE);
	} else {
		HASH_DEL(upstream->coordinators, conn);
		conn_free(conn);
	}
}

static struct coordinator_conn *conn_to(struct upstream *upstream, struct span group)
{
	struct coordinator_conn *conn;

	HASH_FIND(hh, upstream->coordinators, group.data, (unsigned)group.len, conn);
	if (conn)
		return conn;
	conn = xcalloc(1, sizeof(*conn) + group.len);
	conn->upstream = upstream;
	conn->group = (struct span){memcpy(conn + 1, group.data, group.len), group.len};
	fail(&conn->last_error, "the coordinator is too slow");
	timer_init(&conn->timer, upstream->loop, step, conn);
	HASH_ADD_KEYPTR(hh, upstream->coordinators, conn->group.data, (unsigned)group.len, conn);
	return conn;
}

struct coordinator_request *coordinator_request_start(struct upstream *upstream, struct span group,
                                                      const struct request_header *header,
                                                      const void *body,
                                                      coordinator_request_done *done, void *owner)
{
	struct coordinator_conn *conn = conn_to(upstream, group);
	struct coordinator_request *request = xcalloc(1, sizeof(*request));
	struct sink out = {0};

	conn->used_at = clock_now();
	request_write(header, body, &out, NULL);
	*request = (struct coordinator_request){
	    .header = *header,
	    .frame = buffer_adopt(POOL_REQUESTS, &out),
	    .deadline = conn->used_at + upstream_settings(upstream)->answer_timeout,
	    .done = done,
	    .owner = owner,
	};
	DL_APPEND(conn->requests, request);
	timer_fire_now(&conn->timer);
	return request;
}

void coordinator_request_cancel(struct coordinator_request *request)
{
	if (request)
		request->done = NULL;
}

void coordinators_free(struct upstream *upstream)
{
	HASH_DESTROY(upstream->coordinators, conn_free);
}
