/* Producers, each with the habits of one client library. */
#include <stdio.h>
#include <utlist.h>

#include "protocol/message_set.h"
#include "tests/sim/writes/sim.h"

#define FOR_EVER 1000
#define BACKOFF 100
#define BATCH_MAX 6

const struct style styles[STYLE_COUNT] = {
    [JAVA] = {"Java and kafka-python", 5, FOR_EVER, .reverses = true},
    [JAVA_WITHOUT_RETRIES] = {"Java without retries", 5, 0},
    [LIBRDKAFKA] = {"librdkafka", 100, FOR_EVER, .rebuilds = true},
    [SARAMA] = {"sarama", 5, 3, .rebuilds = true, .restamps = true},
    [KAFKA_GO] = {"kafka-go", 1, 10, .restamps = true},
    [OLD_KAFKA_GO] = {"kafka-go 0.3", 1, 10, .rebuilds = true, .restamps = true,
                      .repartitions = true},
    [AIOKAFKA] = {"aiokafka and ruby-kafka", 1, FOR_EVER},
    [PYKAFKA] = {"pykafka", 1, 3, .rebuilds = true, .undated = true, .goes_last = true},
    [KAFKAJS] = {"kafkajs", 100, 5, .restamps = true, .repartitions = true,
                 .keeps_connection = true},
    [KAFKA_NODE] = {"kafka-node", 100, 0, .restamps = true, .keeps_connection = true},
    [NO_KAFKA] = {"no-kafka", 100, 2, .undated = true, .goes_last = true, .never_times_out = true},
    [LUA] = {"lua-resty-kafka", 1, 0, .undated = true},
    [SCALA] = {"Scala", 1, 0, .undated = true, .no_acks = true},
};

static void tick(void *argument);

static void tick_at(struct app *app, msec at)
{
	if (at >= app->tick_at)
		return;
	app->tick_at = at;
	schedule(at, tick, app);
}

static void make_change_data_app(struct app *app)
{
	app->payload = PAYLOAD_CHANGES;
	app->level = MIN(app->level, MATCH_TIMESTAMP);
	app->keyed = app->own_keys = app->waits = true;
	app->sends_sets = app->fixed_timestamp = false;
	app->slice_max = LOG_MAX;
	changes_plan(app);
	if (app->restarts_before || chance(60))
		return;
	/* This library keeps its order, unless it is given an error. */
	app->style = &styles[LIBRDKAFKA];
	app->waits = false;
	app->connection_count = 1;
}

void app_init(struct app *app, int id)
{
	*app = (struct app){.id = id, .client = id, .tick_at = NEVER};
	app->style = &styles[between(0, STYLE_COUNT - 1)];
	app->payload = chance(60) ? PAYLOAD_UNIQUE : chance(50) ? PAYLOAD_CONSTANT : PAYLOAD_TOGGLE;
	app->level = between(MATCH_UNACKNOWLEDGED,
	                     app->payload == PAYLOAD_UNIQUE ? MATCH_CONTENT : MATCH_TIMESTAMP);
	app->codec = chance(96) ? CODEC_NONE : chance(50) ? CODEC_SNAPPY : CODEC_LZ4;
	app->sends_sets = app->codec == CODEC_NONE && chance(30);
	app->slice_max = app->sends_sets && chance(60) ? between(1, 3) : LOG_MAX;
	app->keyed = app->payload == PAYLOAD_TOGGLE || chance(30);
	app->own_keys = chance(50);
	app->counts_on = chance(50);
	/* An app that switches one key could not know the key's state otherwise. */
	app->waits = app->payload == PAYLOAD_TOGGLE;
	app->backdated = chance(3);
	/* Twins to the millisecond are the one thing that the timestamp rule may drop. */
	app->fixed_timestamp =
	    app->level == MATCH_UNACKNOWLEDGED && app->payload == PAYLOAD_CONSTANT && chance(30);
	app->timeout = chance(50) ? 1500 : 4000;
	app->total = chance(20) ? between(1, 4) : between(1, RECORDS_MAX);
	app->connection_count = between(1, world.partition_count);
	app->next_record_at = engine.now + between(1, 100);
	if (world.theme->shape_app)
		world.theme->shape_app(app);
	if (world.has_message_ids && id == 0)
		make_change_data_app(app);
	trace("app %d is like %s: payload %d, level %s, keyed %d, %d records", id, app->style->name,
	      app->payload, match_level_names[app->level], app->keyed, app->total);
	tick_at(app, app->next_record_at);
}

void app_init_process(struct app *app, int id, int client)
{
	*app = (struct app){.id = id,
	                    .client = client,
	                    .style = &styles[LIBRDKAFKA],
	                    .payload = PAYLOAD_EVENTS,
	                    .level = MATCH_TIMESTAMP,
	                    .waits = true,
	                    .slice_max = LOG_MAX,
	                    .timeout = 4000,
	                    .tick_at = NEVER,
	                    .start_delay = between(10, 2000),
	                    .connection_count = 1};
}

void app_start(struct app *app)
{
	app->next_record_at = engine.now + app->start_delay;
	tick_at(app, app->next_record_at);
}

int app_value(const struct app *app, int record)
{
	if (app->payload == PAYLOAD_EVENTS || app->payload == PAYLOAD_CHANGES)
		return app->values[record];
	if (app->payload == PAYLOAD_UNIQUE)
		return record;
	return app->payload == PAYLOAD_TOGGLE ? record % 2 : 0;
}

static int key_of(const struct app *app, int value)
{
	int first = app->own_keys ? KEYS_PER_APP * (app->id + 1) : 0;

	if (app->payload == PAYLOAD_CHANGES)
		return first + value % CHANGED_KEYS;
	return first + (app->payload == PAYLOAD_UNIQUE ? value % KEYS_PER_APP : 0);
}

/* The value is three bytes: the client, the number, and whether brokers refuse it. */
struct record app_record(const struct app *app, int value, struct record_bytes *bytes)
{
	*bytes = (struct record_bytes){
	    (uint8_t)key_of(app, value),
	    {(uint8_t)app->client, (uint8_t)value, app->records[value].poison}};

	struct record record = {.key = {app->keyed ? &bytes->key : NULL, app->keyed}};
	if (app->changes[value].is_tombstone)
		bytes->value[1] = TOMBSTONE;
	else
		record.value = (struct span){bytes->value, sizeof(bytes->value)};
	return record;
}

/* Only an app with keys of its own sends tombstones. */
struct record_bytes app_bytes_of(const struct record *record)
{
	uint8_t key = record->key.data ? *record->key.data : 0;
	struct record_bytes bytes = {key, {(uint8_t)(key / KEYS_PER_APP - 1), TOMBSTONE}};

	if (record->value.data)
		memcpy(bytes.value, record->value.data, sizeof(bytes.value));
	return bytes;
}

static msec stamp(const struct app *app)
{
	if (app->payload == PAYLOAD_EVENTS)
		return pool_timestamp(app_value(app, app->made));
	if (app->style->undated)
		return NO_TIMESTAMP;
	if (app->fixed_timestamp)
		return START_TIME + 1;
	return engine.now - (app->backdated ? 48 * HOUR : 0);
}

static bool may_make_record(const struct app *app)
{
	return app->made < app->total && (!app->waits || app->made == 0 ||
	                                  app->records[app->made - 1].state >= RECORD_ACKNOWLEDGED);
}

static int choose_partition(const struct app *app)
{
	if (app->payload == PAYLOAD_EVENTS)
		return pool_partition(app_value(app, app->made));
	if (app->is_sticky && app->payload == PAYLOAD_UNIQUE)
		return app->made * world.partition_count / app->total;
	return app->payload == PAYLOAD_TOGGLE || app->payload == PAYLOAD_CHANGES
	           ? 0
	           : between(0, world.partition_count - 1);
}

static void make_record(struct app *app)
{
	bool pauses = app->payload != PAYLOAD_EVENTS && chance(app->bursts ? 6 : 25);

	if (app->made > 0 && app->made == app->restarts_before && app->connections[0])
		app_close(app->connections[0]);
	app->records[app->made] =
	    (struct app_record){.copies = app->records[app->made].copies,
	                        .partition = choose_partition(app),
	                        .rank = ++app->ranks,
	                        .poison = app->payload == PAYLOAD_UNIQUE && between(0, 299) == 0,
	                        .timestamp = stamp(app),
	                        .not_before = engine.now + (chance(50) ? between(0, 20) : 0),
	                        .offset = -1};
	app->made++;
	app->next_record_at = engine.now + between(1, pauses ? 1200 : 5);
	if (app->made == app->pauses_before)
		app->next_record_at += (app->bursts ? 3 : 2) * SECOND;
	event_counts[EVENT_RECORDS]++;
}

static void requeue(struct app *app, struct app_record *record, bool retriable)
{
	const struct style *style = app->style;

	record->state =
	    retriable && record->attempts <= style->retries ? RECORD_QUEUED : RECORD_FAILED;
	record->not_before = engine.now + BACKOFF;
	tick_at(app, record->not_before);
	if (style->goes_last)
		record->rank = ++app->ranks;
	if (style->reverses)
		record->rank = (int)(record - app->records) - record->batch * RECORDS_MAX;
	if (style->rebuilds || style->repartitions)
		record->batch = 0;
	if (style->repartitions && !app->keyed && record->state == RECORD_QUEUED)
		record->partition = between(0, world.partition_count - 1);
}

static void give_up(struct request *request)
{
	struct app *app = request->connection->app;

	LL_DELETE2(request->connection->awaited, request, next_awaited);
	request->given_up = true;
	for (int i = 0; i < request->count; i++)
		requeue(app, &app->records[request->records[i]], true);
}

void app_close(struct connection *connection)
{
	struct app *app = connection->app;

	if (connection->socket->is_closed)
		return;
	trace("app %d closes connection %d", app->id, (int)connection->id);
	limits_note_close(connection);
	while (connection->awaited)
		give_up(connection->awaited);
	for (int i = 0; i < app->connection_count; i++) {
		if (app->connections[i] == connection)
			app->connections[i] = NULL;
	}
	(connection->reset ? socket_abort : socket_close)(connection->socket);
	tick_at(app, engine.now + BACKOFF);
}

static void close_later(void *connection)
{
	app_close(connection);
}

static bool is_retriable(int16_t error)
{
	return error == ERR_NOT_LEADER_OR_FOLLOWER || error == ERR_UNKNOWN_TOPIC_OR_PARTITION ||
	       error == ERR_NOT_ENOUGH_REPLICAS || error == ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND;
}

static void take_result(struct request *request, int index, int partition)
{
	struct app *app = request->connection->app;
	struct app_record *record = &app->records[index];
	struct produced_partition *result = &request->results[partition];

	if (result->error) {
		app->got_error = true;
		if (request->is_first)
			request->connection->partitions_sent &= ~(1U << partition);
		requeue(app, record, is_retriable(result->error));
		return;
	}
	record->state = RECORD_ACKNOWLEDGED;
	record->offset = result->base_offset < 0 ? -1 : result->base_offset++;
	promises_check_success(app, index);
	if (app->made == app->pauses_before)
		app->next_record_at = engine.now + 2 * SECOND;
}

void app_answered(struct request *request)
{
	struct app *app = request->connection->app;

	trace("app %d %s the answer to its request of %d", app->id,
	      request->given_up ? "ignores" : "gets", (int)(request->sent_at - START_TIME));
	if (request->given_up)
		return;
	request->has_answer = true;
	LL_DELETE2(request->connection->awaited, request, next_awaited);
	for (int i = 0; i < request->count; i++)
		take_result(request, request->records[i], request->partitions[i]);
	faults_note_answer(request->connection);
	tick_at(app, engine.now);
}

/* The first in the partition's queue, if it may go now. */
static struct app_record *next_to_send(struct app *app, int partition)
{
	struct app_record *first = NULL;

	for (struct app_record *record = app->records; record < app->records + app->made;
	     record++) {
		if (record->state == RECORD_QUEUED && record->partition == partition &&
		    (!first || record->rank < first->rank))
			first = record;
	}
	if (first && first->not_before > engine.now)
		tick_at(app, first->not_before);
	return first && first->not_before <= engine.now ? first : NULL;
}

static void add_change(const struct app *app, int change, struct record record,
                       struct batch_builder *builder)
{
	const uint8_t id = (uint8_t)app->changes[change].id;
	struct batch_builder plain = {0};

	batch_builder_add_plain(&plain, record.timestamp, record.key, record.value);

	struct batch_reader reader = batch_builder_reader(&plain);
	if (batch_reader_next(&reader, &record))
		batch_builder_add_headed(builder, &record, span_of(ID_HEADER_NAME),
		                         (struct span){&id, 1});
	sink_free(&plain.out);
}

static void encode(const struct app *app, int index, struct batch_builder *builder,
                   struct sink *set)
{
	struct record_bytes bytes;
	struct record record = app_record(app, app_value(app, index), &bytes);

	record.timestamp = app->records[index].timestamp;
	if (app->payload == PAYLOAD_CHANGES)
		add_change(app, app_value(app, index), record, builder);
	else if (app->sends_sets)
		message_write(app->style->undated ? 0 : 1, &record, set);
	else
		batch_builder_add_plain(builder, record.timestamp, record.key, record.value);
}

static void fill_batch(struct app *app, struct request *request, int partition, struct sink *batch)
{
	struct app_record *record = next_to_send(app, partition);
	struct batch_builder builder = {0};
	int sealed = record ? record->batch : 0, room = sealed ? BATCH_MAX : between(1, BATCH_MAX);

	app->batches++;
	for (; record && record->batch == sealed && room-- > 0;
	     record = next_to_send(app, partition)) {
		int index = (int)(record - app->records);

		record->state = RECORD_SENT;
		record->last_sent = engine.now;
		if (record->attempts++ == 0)
			record->first_sent = engine.now;
		record->batch = sealed ? sealed : app->batches;
		if (app->style->restamps)
			record->timestamp = stamp(app);
		encode(app, index, &builder, batch);
		request->partitions[request->count] = partition;
		request->records[request->count++] = index;
		trace("app %d sends record %d to partition %d", app->id, index, partition);
	}
	if (builder.count > 0)
		*batch = batch_builder_finish(&builder, app->codec);
}

static bool is_first_for_a_partition(const struct request *request)
{
	struct connection *connection = request->connection;
	unsigned before = connection->partitions_sent;

	for (int i = 0; i < request->count; i++)
		connection->partitions_sent |= 1U << request->partitions[i];
	return connection->partitions_sent != before;
}

static void note_sent(struct app *app, struct request *request)
{
	for (int i = 0; i < request->count; i++) {
		struct app_record *record = &app->records[request->records[i]];

		record->connection = request->connection->id;
		record->attempt_number = ++app->attempts;
		if (app->style->no_acks)
			record->state = RECORD_ACKNOWLEDGED;
	}
	request->is_first = is_first_for_a_partition(request);
	if (!app->style->no_acks)
		LL_APPEND2(request->connection->awaited, request, next_awaited);
}

static bool send_request(struct app *app, int slot)
{
	struct connection **connection = &app->connections[slot];
	struct request draft = {.sent_at = engine.now}, *request;
	struct sink batches[PARTITIONS_MAX] = {0};
	int open = 0;

	if (*connection)
		LL_COUNT2((*connection)->awaited, request, open, next_awaited);
	for (int p = slot; p < world.partition_count && open < app->style->in_flight;
	     p += app->connection_count)
		fill_batch(app, &draft, p, &batches[p]);
	if (draft.count == 0)
		return false;
	if (!*connection)
		*connection = connection_open(app);
	draft.connection = *connection;
	request = memcpy(world_alloc(sizeof(draft)), &draft, sizeof(draft));
	note_sent(app, request);
	connection_send(request, batches);
	faults_note_request(*connection);
	for (int p = 0; p < PARTITIONS_MAX; p++)
		sink_free(&batches[p]);
	return true;
}

static void watch_timeouts(struct app *app, struct connection *connection)
{
	/* Even a client without a timeout has an operator, who restarts it in the end. */
	msec timeout = app->style->never_times_out ? 20 * SECOND : app->timeout;

	while (connection && connection->awaited) {
		if (engine.now < connection->awaited->sent_at + timeout) {
			tick_at(app, connection->awaited->sent_at + timeout);
			return;
		}
		app->retried_while_open |= app->style->keeps_connection;
		if (app->style->keeps_connection)
			give_up(connection->awaited);
		else
			app_close(connection);
	}
}

static void kill_process(void *process)
{
	process_kill(process);
}

/* A process closes in good order once it has read all its answers. */
static void end_process(struct app *app)
{
	app->done = true;
	if (app->connections[0])
		schedule(engine.now + app->lingers, close_later, app->connections[0]);
	if (world.kills_between_processes && app->successor)
		schedule(engine.now + app->lingers + 8, kill_process, world.proxies[0]);
	if (app->successor)
		app_start(app->successor);
}

static void tick(void *argument)
{
	struct app *app = argument;

	if (app->tick_at != engine.now)
		return;
	app->tick_at = NEVER;
	if (engine.now >= app->next_record_at && may_make_record(app))
		make_record(app);
	for (int slot = 0; slot < app->connection_count; slot++) {
		watch_timeouts(app, app->connections[slot]);
		while (send_request(app, slot))
			continue;
		watch_timeouts(app, app->connections[slot]);
	}
	if (may_make_record(app))
		tick_at(app, MAX(app->next_record_at, engine.now + 1));
	if (app->payload == PAYLOAD_EVENTS && !app->done && app_is_done(app))
		end_process(app);
}

bool app_is_done(const struct app *app)
{
	for (int i = 0; i < app->made; i++) {
		if (app->records[i].state < RECORD_ACKNOWLEDGED)
			return false;
	}
	return app->made == app->total;
}
