#include "proxy/runtime/producer_conn.h"

#include <assert.h>
#include <utlist.h>

#include "proxy/base/log.h"
#include "proxy/runtime/produce_encode.h"
#include "proxy/runtime/producer_table.h"

struct producer_conn {
	struct producer_io *io;
	int32_t broker;
	struct broker_conn *broker_conn; /* NULL after a failure, until the next request */
	struct broker_request produce_request, log_ends_request;
	bool busy; /* the sender waits for a response */
	msec opened_at, sent_at;
	struct producer_conn *next;
};

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_conn *conn = self;
	struct producer_io *io = conn->io;

	conn->broker_conn = NULL;
	io->topic_ids_stale_at = clock_now();
	if (!conn->busy)
		return;
	log_warning("%s: retrying a write: %s", producer_io_format(io).text, why);
	producer_stats_conn_failed(&io->stats, why, clock_now());
	conn->busy = false;
	sender_answered(&io->producer.sender, conn->broker, NULL, clock_now());
	timer_fire_now(&io->timer);
}

static void on_produced(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_conn *conn =
	    CONTAINER_OF(broker_request, struct producer_conn, produce_request);
	struct produce_response response;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &response)) {
		msec now = clock_now();

		conn->busy = false;
		histogram_add(&conn->io->table->counters->totals.round_trip, now - conn->sent_at);
		timer_fire_now(&conn->io->timer);
		sender_answered(&conn->io->producer.sender, conn->broker, &response, now);
	} else {
		broker_conn_abort(conn->broker_conn, "its Produce answer is malformed");
	}
	arena_free(&arena);
}

static void on_log_ends(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_conn *conn =
	    CONTAINER_OF(broker_request, struct producer_conn, log_ends_request);

	if (!produce_encode_read_log_ends(broker_request, body, &conn->io->producer.sender,
	                                  clock_now()))
		broker_conn_abort(conn->broker_conn, "its ListOffsets answer is malformed");
}

static struct producer_conn *conn_to(struct producer_io *io, int32_t broker)
{
	struct producer_conn *conn;

	LL_SEARCH_SCALAR(io->conns, conn, broker, broker);
	if (!conn) {
		conn = xcalloc(1, sizeof(*conn));
		conn->io = io;
		conn->broker = broker;
		conn->produce_request =
		    (struct broker_request){.has_timeout = true, .answered = on_produced};
		conn->log_ends_request =
		    (struct broker_request){.has_timeout = true, .answered = on_log_ends};
		LL_PREPEND(io->conns, conn);
	}
	if (!conn->broker_conn) {
		conn->broker_conn = broker_conn_open(
		    io->table->upstream, broker,
		    (struct broker_conn_owner){.failed = on_conn_failed, .self = conn});
		conn->opened_at = clock_now();
	}
	return conn;
}

void producer_conn_send(struct producer_io *io, int32_t broker,
                        const struct partition_queue *queues)
{
	struct producer_conn *conn = conn_to(io, broker);
	struct span client_id = client_key_id(io->key);

	assert(!conn->busy);
	conn->busy = true;
	conn->sent_at = queues->inflight.sent_at;
	produce_encode_request_log_ends(conn->broker_conn, &conn->log_ends_request, client_id,
	                                queues);
	produce_encode_send(conn->broker_conn, &conn->produce_request, client_id, queues,
	                    io->table->upstream->config->proxy.request_timeout);
}

msec producer_conn_opened_at(const struct producer_io *io, int32_t broker)
{
	const struct producer_conn *conn;

	LL_SEARCH_SCALAR(io->conns, conn, broker, broker);
	return conn && conn->broker_conn ? conn->opened_at : clock_now();
}

void producer_conn_close_all(struct producer_io *io)
{
	struct producer_conn *conn, *next;

	LL_FOREACH_SAFE(io->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		free(conn);
	}
	io->conns = NULL;
}
