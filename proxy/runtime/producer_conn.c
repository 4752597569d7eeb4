#include "proxy/runtime/producer_conn.h"

#include <assert.h>
#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/runtime/produce_encode.h"
#include "proxy/runtime/producer_table.h"

/* A round can begin below this, and then add several. */
#define OPEN_REQUESTS_MAX 6

/* A Produce request in flight, with the ListOffsets request that may go ahead of it. */
struct leader_request {
	struct producer_conn *conn;
	struct broker_request produce, log_ends;
	msec sent_at;
	struct leader_request *prev, *next;
};

struct producer_conn {
	struct producer_io *io;
	int32_t broker;
	struct broker_conn *broker_conn; /* NULL after a failure, until the next round */
	int16_t version; /* of Produce; 0 until the broker has said which it speaks */
	int32_t correlation_id;
	const struct partition_queue *unsent; /* a round that waits for the version */
	struct leader_request *requests;
	msec opened_at;
	struct producer_conn *next;
};

static bool has_round(const struct producer_conn *conn)
{
	return conn->unsent || conn->requests;
}

/* The broker connection must be closed, or have failed. */
static void reset(struct producer_conn *conn)
{
	struct leader_request *request, *next;

	DL_FOREACH_SAFE(conn->requests, request, next)
		free(request);
	*conn = (struct producer_conn){.io = conn->io, .broker = conn->broker, .next = conn->next};
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_conn *conn = self;
	struct producer_io *io = conn->io;
	bool had_round = has_round(conn);

	reset(conn);
	io->topic_ids_stale_at = clock_now();
	if (!had_round)
		return;
	log_warning("%s: retrying a write: %s", producer_io_format(io).text, why);
	producer_stats_conn_failed(&io->stats, why, clock_now());
	sender_answered(&io->producer.sender, conn->broker, NULL, clock_now());
	timer_fire_now(&io->timer);
}

static void take_response(struct leader_request *request, const struct produce_response *response)
{
	struct producer_conn *conn = request->conn;
	struct sender *sender = &conn->io->producer.sender;
	msec now = clock_now();

	histogram_add(&conn->io->table->counters->totals.round_trip, now - request->sent_at);
	DL_DELETE(conn->requests, request);
	free(request);
	timer_fire_now(&conn->io->timer);
	if (conn->requests)
		sender_answered_in_part(sender, conn->broker, response, now);
	else
		sender_answered(sender, conn->broker, response, now);
}

static void on_produced(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct leader_request *request =
	    CONTAINER_OF(broker_request, struct leader_request, produce);
	struct produce_response response;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &response))
		take_response(request, &response);
	else
		broker_conn_abort(request->conn->broker_conn, "its Produce answer is malformed");
	arena_free(&arena);
}

static void on_log_ends(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_conn *conn =
	    CONTAINER_OF(broker_request, struct leader_request, log_ends)->conn;

	if (!produce_encode_read_log_ends(broker_request, body, &conn->io->producer.sender,
	                                  clock_now()))
		broker_conn_abort(conn->broker_conn, "its ListOffsets answer is malformed");
}

static void send_request(struct producer_conn *conn, struct span client_id, queue_list queues)
{
	struct leader_request *request = xmalloc(sizeof(*request));
	msec timeout = upstream_settings(conn->io->table->upstream)->request_timeout;

	conn->correlation_id = (conn->correlation_id + 1) & 0xffffff;
	*request = (struct leader_request){
	    .conn = conn,
	    .sent_at = queues.items[0]->outgoing->sent_at,
	    .produce = {.key = API_PRODUCE,
	                .version = conn->version,
	                .correlation_id = conn->correlation_id,
	                .has_timeout = true,
	                .answered = on_produced},
	    .log_ends = {.has_timeout = true, .answered = on_log_ends},
	};
	DL_APPEND(conn->requests, request);
	produce_encode_request_log_ends(conn->broker_conn, &request->log_ends, client_id, queues,
	                                timeout);
	produce_encode_send(conn->broker_conn, &request->produce, client_id, queues, timeout);
}

static void send_round(struct producer_conn *conn)
{
	struct span client_id = client_key_id(conn->io->key);
	queue_list queues = produce_encode_sort(conn->unsent), rest = queues;

	conn->unsent = NULL;
	while (rest.count > 0)
		send_request(conn, client_id, produce_encode_next_request(&rest, client_id));
	free(queues.items);
}

static void on_ready(void *self)
{
	struct producer_conn *conn = self;
	struct versions versions;
	struct sink features = {0};

	brokers_versions(upstream_brokers(conn->io->table->upstream), conn->broker, &versions,
	                 &features);
	sink_free(&features);
	conn->version = produce_encode_version(&versions);
	if (conn->version < 0)
		broker_conn_abort(conn->broker_conn,
		                  "it offers no version of Produce that oncegate speaks");
	else if (conn->unsent)
		send_round(conn);
}

static struct producer_conn *find_conn(const struct producer_io *io, int32_t broker)
{
	struct producer_conn *conn;

	LL_SEARCH_SCALAR(io->conns, conn, broker, broker);
	return conn;
}

static struct producer_conn *conn_to(struct producer_io *io, int32_t broker)
{
	struct producer_conn *conn = find_conn(io, broker);

	if (!conn) {
		conn = xcalloc(1, sizeof(*conn));
		conn->io = io;
		conn->broker = broker;
		LL_PREPEND(io->conns, conn);
	}
	if (!conn->broker_conn) {
		conn->broker_conn = broker_conn_open(
		    io->table->upstream, broker,
		    (struct broker_conn_owner){
		        .failed = on_conn_failed, .self = conn, .ready = on_ready});
		conn->opened_at = clock_now();
	}
	return conn;
}

void producer_conn_send(struct producer_io *io, int32_t broker,
                        const struct partition_queue *queues)
{
	struct producer_conn *conn = conn_to(io, broker);

	assert(!conn->unsent);
	conn->unsent = queues;
	if (conn->version > 0)
		send_round(conn);
}

bool producer_conn_takes_more(const struct producer_io *io, int32_t broker)
{
	const struct producer_conn *conn = find_conn(io, broker);
	const struct leader_request *request;
	int count;

	DL_COUNT(conn->requests, request, count);
	return count > 0 && count < OPEN_REQUESTS_MAX;
}

msec producer_conn_opened_at(const struct producer_io *io, int32_t broker)
{
	const struct producer_conn *conn = find_conn(io, broker);

	return conn && conn->broker_conn ? conn->opened_at : clock_now();
}

void producer_conn_close(struct producer_io *io, int32_t broker)
{
	struct producer_conn *conn = find_conn(io, broker);

	broker_conn_close(conn->broker_conn);
	reset(conn);
}

void producer_conn_close_all(struct producer_io *io)
{
	struct producer_conn *conn, *next;

	LL_FOREACH_SAFE(io->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		reset(conn);
		free(conn);
	}
	io->conns = NULL;
}
