/* An app's connections, and its requests and answers as bytes. */
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/fleet/sim.h"

#define TIMEOUT_MS 30000

int32_t connection_read_answer(struct span frame, struct produced_partition *result)
{
	struct cursor in = cursor_over(frame);
	int32_t correlation_id = response_header_read(&in, API_PRODUCE, PRODUCE_VERSION);
	struct produce_response response;
	struct arena arena = {0};
	bool ok = response_read(API_PRODUCE, PRODUCE_VERSION, &in, &arena, &response) &&
	          response.topics.count == 1 && response.topics.items->partitions.count == 1;

	if (ok)
		*result = *response.topics.items->partitions.items;
	arena_free(&arena);
	return ok ? correlation_id : -1;
}

static void take_answer(struct connection *connection, struct span frame)
{
	struct request *request = connection->awaited;
	struct produced_partition result;

	if (request && connection_read_answer(frame, &result) == request->correlation_id)
		app_answered(request, &result);
	else
		broken("transparency: app %d gets an answer that it cannot use",
		       connection->app->id);
}

static void on_changed(struct socket *socket)
{
	for (struct span frame; (frame = socket_read_frame(socket)).data;) {
		take_answer(socket->owner, frame);
		free((void *)frame.data);
	}
	if (socket_has_ended(socket))
		app_close(socket->owner, true);
}

struct connection *connection_open(struct app *app)
{
	int entry = balancer_choose();

	if (!entry)
		return NULL;

	struct connection *connection = world_alloc(sizeof(*connection));
	struct socket *socket = socket_new(APP_NETWORK + (uint32_t)app->host + 1);
	const struct process *process = world.lives[entry].process;

	*connection = (struct connection){.app = app,
	                                  .socket = socket,
	                                  .id = ++world.connections_made,
	                                  .entry = entry,
	                                  .opened_at = engine.now};
	LL_PREPEND(app->connections, connection);
	socket->owner = connection;
	socket->changed = on_changed;
	socket->is_balanced = world.balanced;
	socket_connect(socket, (struct socket_name){process->ip, KAFKA_PORT});
	trace("app %d opens connection %d to proxy %d", app->id, connection->id, process->id);
	return connection;
}

void connection_write(struct socket *socket, const struct request_header *header,
                      struct batch_builder *builder, const struct kafka_partition *partition,
                      struct produce_request body)
{
	struct sink batch = batch_builder_finish(builder, CODEC_NONE), out = {0};
	struct produce_partition sent = {partition->index, sink_span(&batch)};
	struct produce_topic topic = {span_of(partition->topic->name), {&sent, 1}};

	body.topics.items = &topic;
	body.topics.count = 1;
	request_write(header, &body, &out, NULL);
	socket_write_frame(socket, sink_span(&out));
	sink_free(&out);
	sink_free(&batch);
}

/*
 * A value is two bytes: the app, and a number. The timeout, which the proxy does not use, carries
 * the request's serial number to probes.c.
 */
void connection_send(struct request *request)
{
	struct app *app = request->connection->app;
	struct request_header header = {API_PRODUCE, PRODUCE_VERSION, ++app->correlation_id,
	                                app_client_id(app)};
	struct batch_builder builder = {0};

	for (int i = 0; i < request->count; i++) {
		const struct app_record *record = &app->records[request->records[i]];
		const uint8_t value[] = {(uint8_t)app->id, (uint8_t)record->value};

		batch_builder_add_plain(&builder, record->timestamp, (struct span){0},
		                        (struct span){value, sizeof(value)});
	}
	request->correlation_id = header.correlation_id;
	request->tag = TIMEOUT_MS + ++world.requests_made;
	connection_write(request->connection->socket, &header, &builder,
	                 &world.topics[app->topic]->partitions.items[request->partition],
	                 (struct produce_request){.acks = app->kind == APP_NO_ACKS ? 0 : ACKS_ALL,
	                                          .timeout_ms = request->tag});
}
