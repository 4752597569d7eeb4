/* An app's connections, and its requests and answers as bytes. */
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/writes/sim.h"

#define SETS_VERSION 2
#define BATCHES_VERSION 7
#define FIRST_WITH_SOFTWARE 3
#define TIMEOUT_MS 30000

static struct request_header header_of(struct app *app, int16_t key, int16_t version)
{
	return (struct request_header){key, version, ++app->requests, client_id_of(app->client)};
}

static void send_frame(struct connection *connection, const struct request_header *header,
                       const void *body, size_t padding)
{
	struct sink out = {0};

	request_write(header, body, &out, NULL);
	memset(must(sink_room(&out, padding + 1)), 0, padding);
	out.len += padding;
	socket_write_frame(connection->socket, sink_span(&out));
	sink_free(&out);
}

static int16_t version_of(const struct app *app)
{
	return app->sends_sets ? SETS_VERSION : BATCHES_VERSION;
}

void request_take_results(struct request *request, const struct produce_response *response)
{
	EACH(topic, response->topics) {
		EACH(result, topic->partitions)
			request->results[result->index] = *result;
	}
}

static void take_answer(struct connection *connection, struct span frame)
{
	struct request *request = connection->unanswered;
	struct cursor in = cursor_over(frame);
	int16_t version = version_of(connection->app);
	int32_t correlation_id = response_header_read(&in, API_PRODUCE, version);
	struct produce_response response;
	struct arena arena = {0};

	if (correlation_id == connection->greeting_id)
		return;
	if (!request || correlation_id != request->correlation_id ||
	    !response_read(API_PRODUCE, version, &in, &arena, &response)) {
		broken("transparency: app %d gets an answer that it cannot use",
		       connection->app->id);
		return;
	}
	LL_DELETE2(connection->unanswered, request, next_unanswered);
	request_take_results(request, &response);
	arena_free(&arena);
	app_answered(request);
}

static void on_changed(struct socket *socket)
{
	struct connection *connection = socket->owner;

	for (struct span frame; !connection->unread && (frame = socket_read_frame(socket)).data;) {
		take_answer(connection, frame);
		free((void *)frame.data);
	}
	if (socket_has_ended(socket))
		app_close(connection);
}

static void greet(struct connection *connection)
{
	struct request_header header =
	    header_of(connection->app, API_VERSIONS, FIRST_WITH_SOFTWARE);

	connection->greeting_id = header.correlation_id;
	send_frame(connection, &header,
	           &(struct api_versions_request){span_of("apache-kafka-java"), span_of("2.8.2")},
	           0);
}

struct connection *connection_open(struct app *app)
{
	struct connection *connection = world_alloc(sizeof(*connection));
	struct socket *socket = socket_new(IP(10, 0, 0, 1));
	const struct process *proxy = world.proxies[between(0, world.proxy_count - 1)];

	*connection = (struct connection){
	    .app = app, .id = ++world.connections_made, .socket = socket, .opened = engine.now};
	LL_PREPEND2(world.connections, connection, next_made);
	app->connections_made++;
	socket->owner = connection;
	socket->changed = on_changed;
	socket->is_balanced = world.balanced;
	socket_connect(socket, (struct socket_name){proxy->ip, port_of(app->client)});
	if (world.padding)
		socket->peer->window = world.padding;
	if (app->counts_on)
		greet(connection);
	trace("app %d opens connection %d", app->id, (int)connection->id);
	return connection;
}

/* The timeout, which the proxy does not use, carries the request's serial number to probes.c. */
void connection_send(struct request *request, const struct sink batches[PARTITIONS_MAX])
{
	struct connection *connection = request->connection;
	struct app *app = connection->app;
	struct request_header header = header_of(app, API_PRODUCE, version_of(app));
	struct produce_partition partitions[PARTITIONS_MAX];
	struct produce_topic topic = {span_of(TOPIC), {partitions, 0}};
	struct produce_request body = {.acks = app->style->no_acks ? 0 : ACKS_ALL,
	                               .timeout_ms = TIMEOUT_MS + ++world.requests_made,
	                               .topics = {&topic, 1}};

	for (int p = 0; p < PARTITIONS_MAX; p++) {
		if (batches[p].len > 0)
			APPEND(topic.partitions) =
			    (struct produce_partition){p, sink_span(&batches[p])};
	}
	request->correlation_id = header.correlation_id;
	request->tag = body.timeout_ms;
	LL_PREPEND2(world.requests, request, next_made);
	if (!app->style->no_acks)
		LL_APPEND2(connection->unanswered, request, next_unanswered);
	send_frame(connection, &header, &body, world.padding);
	request->arrives = connection->socket->output_clear_at;
}
