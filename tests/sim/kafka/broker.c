/* A broker's connections: one request at a time, and the ways in which one can go wrong. */
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/kafka/kafka.h"

struct kafka_conn {
	struct kafka_broker *broker;
	struct socket *socket;
	bool is_busy; /* with a request, or for good if it has fallen silent */
	struct kafka_conn *next;
};

struct kafka kafka;

bool kafka_fault_strikes(int percent)
{
	return engine.now < engine.faults_end && random_percent(&engine.brokers, percent);
}

static int broker_between(int low, int high)
{
	return random_between(&engine.brokers, low, high);
}

/* Faults strike the requests that carry work, or a connection would seldom get that far. */
static bool meets_fault(const struct kafka_request *request, int percent)
{
	return kafka_fault_strikes(request->header.key == API_PRODUCE ? percent : percent / 8);
}

static void handle(void *argument)
{
	struct kafka_request *request = argument;
	const struct kafka_broker *broker = request->broker;

	if (request->conn->socket->is_closed)
		kafka_drop(request, false);
	else if (engine.now < broker->stalled_until) /* connections resume in any order */
		schedule(broker->stalled_until + broker_between(0, 20), handle, request);
	else
		kafka.handlers[request->header.key](request);
}

static bool decode(struct kafka_request *request)
{
	struct cursor in = cursor_over(request->frame);
	struct request_header *header = &request->header;

	request_header_read(&in, header);

	const struct api *api = api_find(header->key);

	if (in.error || !api || !kafka.handlers[header->key] || header->version < api->modern_since)
		return false;
	kafka.tallies[header->key].requests++;
	kafka.tallies[header->key].bytes_in += request->frame.len;
	request->decoded = must(arena_alloc(&request->arena, 1, api->request->size));
	return request_read(header->key, header->version, &in, &request->arena, request->decoded);
}

/* A request that has been read is carried out even if its sender has left, perhaps long after. */
static void begin(struct kafka_conn *conn, struct span frame)
{
	struct kafka_request *request = world_alloc(sizeof(*request));

	*request = (struct kafka_request){.broker = conn->broker,
	                                  .conn = conn,
	                                  .socket = conn->socket,
	                                  .frame = frame,
	                                  .arrived = engine.now};
	conn->is_busy = true;
	if (frame.len > kafka.request_max_bytes) {
		trace("broker %d hangs up on a request of %zu bytes", conn->broker->id, frame.len);
		kafka_drop(request, true);
	} else if (!decode(request)) {
		broken("transparency: a broker cannot read a request with key %d, version %d",
		       request->header.key, request->header.version);
	} else if (!meets_fault(request, kafka.connection_fault_rate / 2)) {
		schedule(engine.now + broker_between(0, request->header.key == API_PRODUCE ? 8 : 1),
		         handle, request);
	} else if (broker_between(0, 1)) {
		schedule(engine.now + broker_between(1, 4000), handle, request);
	} else {
		kafka_drop(request, true);
	}
}

static void read_next(struct socket *socket)
{
	struct kafka_conn *conn = socket->owner;

	if (conn->is_busy || socket->is_closed)
		return;

	struct span frame = socket_read_frame(socket);

	if (frame.data)
		begin(conn, frame);
	else if (socket_has_ended(socket))
		socket_close(socket);
}

static void request_free(struct kafka_request *request)
{
	arena_free(&request->arena);
	free((void *)request->frame.data);
	free(request);
}

void kafka_drop(struct kafka_request *request, bool closes)
{
	struct kafka_conn *conn = request->conn;

	request_free(request);
	if (closes && !conn->socket->is_closed)
		socket_close(conn->socket);
	conn->is_busy = false;
	read_next(conn->socket);
}

/*
 * Only a request that the proxy times out may be met with silence. For the others that would be
 * an outage on a direct connection too.
 */
void kafka_answer(struct kafka_request *request, const void *response)
{
	struct socket *socket = request->conn->socket;
	struct sink out = {0};

	if (meets_fault(request, kafka.connection_fault_rate)) {
		trace("broker %d loses an answer", request->broker->id);
		if (request->header.key == API_PRODUCE && broker_between(0, 9) < 3)
			request_free(request);
		else
			kafka_drop(request, true);
		return;
	}
	response_write(&request->header, response, &out);
	kafka.tallies[request->header.key].bytes_out += out.len;
	if (!socket->is_closed)
		socket_write_frame(socket, sink_span(&out));
	sink_free(&out);
	kafka_drop(request, false);
}

static void on_accepted(struct socket *listener, struct socket *socket)
{
	struct kafka_conn *conn = world_alloc(sizeof(*conn));

	*conn = (struct kafka_conn){.broker = listener->owner, .socket = socket};
	socket->owner = conn;
	socket->changed = read_next;
	LL_PREPEND(conn->broker->conns, conn);
}

void kafka_start_broker(void *argument)
{
	struct kafka_broker *broker = argument;

	if (broker->listener)
		return;
	broker->listener = socket_new(kafka_address(broker->id).ip);
	broker->listener->accepted = on_accepted;
	broker->listener->owner = broker;
	socket_listen(broker->listener, kafka_address(broker->id));
}

void kafka_stop_broker(struct kafka_broker *broker)
{
	if (broker->listener)
		socket_close(broker->listener);
	for (struct kafka_conn *conn = broker->conns; conn; conn = conn->next) {
		if (!conn->socket->is_closed)
			socket_abort(conn->socket);
	}
	*broker = (struct kafka_broker){.id = broker->id};
}

int kafka_connections(void)
{
	int count = 0;

	for (int id = 0; id < KAFKA_BROKERS; id++) {
		for (const struct kafka_conn *conn = kafka.brokers[id].conns; conn;
		     conn = conn->next)
			count += !conn->socket->is_closed;
	}
	return count;
}

void kafka_init(void)
{
	kafka = (struct kafka){
	    .handlers = {[API_PRODUCE] = kafka_handle_produce,
	                 [API_FETCH] = kafka_handle_fetch,
	                 [API_LIST_OFFSETS] = kafka_handle_list_offsets,
	                 [API_METADATA] = kafka_handle_metadata,
	                 [API_VERSIONS] = kafka_handle_api_versions,
	                 [API_INIT_PRODUCER_ID] = kafka_handle_init_producer_id},
	    .has_topic_ids = true,
	    .request_max_bytes = 100 * MIB,
	};
	for (int id = 0; id < KAFKA_BROKERS; id++) {
		kafka.brokers[id].id = id;
		kafka_start_broker(&kafka.brokers[id]);
	}
}

void kafka_serve_fleets(void)
{
	kafka.handlers[API_CREATE_TOPICS] = kafka_handle_create_topics;
	kafka.handlers[API_DESCRIBE_PRODUCERS] = kafka_handle_describe_producers;
}
