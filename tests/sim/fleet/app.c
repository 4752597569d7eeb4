/* Producers. Those that retry do so for ever, and in the records' order. */
#include <utlist.h>

#include "tests/sim/fleet/sim.h"

#define BACKOFF 100
#define SLOW_BACKOFF 2500
#define BURST 3 /* records, on average */
#define CLIENT_IDS "abcd"

static void tick(void *argument);

static void tick_at(struct app *app, msec at)
{
	if (at < app->tick_at)
		schedule(app->tick_at = at, tick, app);
}

struct span app_client_id(const struct app *app)
{
	return (struct span){(const uint8_t *)CLIENT_IDS + app->id, 1};
}

struct app *app_named(struct span client_id)
{
	return client_id.len == 1 ? &world.apps[client_id.data[0] - *CLIENT_IDS] : NULL;
}

bool app_retries(const struct app *app)
{
	return app->kind != APP_NO_RETRIES && app->kind != APP_NO_ACKS;
}

static bool has_runs(const struct app *app)
{
	return app->kind == APP_JOB || app->kind == APP_POOL;
}

static bool is_slow_pool(const struct app *app)
{
	return app->id == 0 && world.theme->has_slow_pool;
}

/* The first app is always one that a takeover can harm. */
static enum app_kind choose_kind(int id)
{
	if (id == 0 && world.theme->has_slow_pool)
		return APP_POOL;
	if (id == 0)
		return chance(65) ? APP_RETRYING : APP_RESTAMPING;
	return (enum app_kind)between(0, APP_KINDS - 1);
}

void app_init(struct app *app, int id)
{
	static const char *const names[APP_KINDS] = {"retries",    "stamps anew", "never retries",
	                                             "has acks=0", "is a job",    "is a pool"};
	static const msec timeouts[] = {1500, 2500, 12 * SECOND};

	*app = (struct app){.id = id, .host = chance(20) ? 0 : id, .tick_at = NEVER};
	app->kind = choose_kind(id);
	/* While its home stays, a retry of what was never answered is known without `content`. */
	if (app->kind == APP_RESTAMPING && !(world.theme->keeps_homes && chance(50)))
		app->topic = BY_CONTENT;
	app->in_flight = chance(30) || has_runs(app) ? 1 : 5;
	app->starts_slowly = chance(40);
	app->connection_count = has_runs(app) ? 1 : between(1, world.partition_count);
	app->run_length = is_slow_pool(app) ? 1 : has_runs(app) ? between(1, 3) : RECORDS_MAX;
	app->total = has_runs(app) ? app->run_length * between(3, 6) : between(12, RECORDS_MAX);
	app->total *= is_slow_pool(app) ? 4 : 1;
	app->timeout = timeouts[between(0, COUNT_OF(timeouts) - 1)];
	app->next_record_at = engine.now + between(1, 600);
	trace("app %d on host %d %s: topic %d, timeout %d, %d records", id, app->host,
	      names[app->kind], app->topic, (int)app->timeout, app->total);
	tick_at(app, app->next_record_at);
}

/* --- Records --- */

/* The timestamp rule does not trust a client whose clock seems to have whole seconds. */
msec app_timestamp(void)
{
	return engine.now - (engine.now % SECOND == 0);
}

static bool has_settled(const struct app *app)
{
	for (int i = 0; i < app->made; i++) {
		if (app->records[i].state < RECORD_ACKNOWLEDGED)
			return false;
	}
	return true;
}

bool app_is_done(const struct app *app)
{
	return app->made == app->total && has_settled(app);
}

static bool may_make_record(const struct app *app)
{
	return app->made < app->total &&
	       (!has_runs(app) || has_settled(app) || (is_slow_pool(app) && !app->open[0]));
}

/* The pauses spread its bursts of records until a while after the faults. */
static msec pause_of(const struct app *app)
{
	int bursts = (app->total - app->made) / MIN(app->run_length, BURST) + 1;
	msec left = engine.faults_end + world.session_timeout - engine.now;

	return between(10, (int)MAX(2 * left / bursts, 100));
}

static void make_record(struct app *app)
{
	int index = app->made++;
	struct app_record *record = &app->records[index];

	*record = (struct app_record){.value = app->kind == APP_POOL ? 0 : index % app->run_length,
	                              .partition = between(0, world.partition_count - 1),
	                              .timestamp = app_timestamp(),
	                              .made_at = engine.now,
	                              .not_before = engine.now + (chance(50) ? between(0, 20) : 0)};
	/* Content that repeats more often would pass for no retry at all. */
	if (is_slow_pool(app)) {
		record->value = index - index % 2;
		record->partition = app->records[record->value].partition;
	}
	if (app->kind == APP_JOB) {
		record->partition = app->records[record->value].partition;
		record->timestamp = app->records[record->value].timestamp;
	}
	app->next_record_at =
	    engine.now + (!has_runs(app) && chance(100 / BURST) ? pause_of(app) : between(2, 8));
	event_counts[EVENT_RECORDS]++;
}

/* --- Answers --- */

static void requeue(struct app *app, struct app_record *record)
{
	record->state = app_retries(app) ? RECORD_QUEUED : RECORD_FAILED;
	record->not_before = engine.now + (is_slow_pool(app) ? SLOW_BACKOFF : BACKOFF);
}

void app_close(struct connection *connection, bool has_failed)
{
	struct app *app = connection->app;

	if (connection->closed_at)
		return;
	trace("app %d closes connection %d", app->id, connection->id);
	connection->closed_at = engine.now;
	connection->has_failed = has_failed;
	for (const struct request *open = connection->awaited; open; open = open->next_awaited) {
		promises_check_failure(open);
		for (int i = 0; i < open->count; i++)
			requeue(app, &app->records[open->records[i]]);
	}
	connection->awaited = NULL;
	for (int i = 0; i < app->connection_count; i++) {
		if (app->open[i] == connection)
			app->open[i] = NULL;
	}
	/* Nothing that it has queued leaves if the connection has never come about. */
	if (!connection->socket->is_connected)
		connection->socket->loses_output = true;
	if (!connection->socket->is_closed)
		socket_close(connection->socket);
	tick_at(app, engine.now + BACKOFF);
}

/* A process closes in good order once it has read all its answers. */
static void end_run(struct app *app, struct connection *connection)
{
	app_close(connection, false);
	app->correlation_id = 0;
	app->next_record_at = engine.now + pause_of(app);
}

void app_answered(struct request *request, const struct produced_partition *result)
{
	struct app *app = request->connection->app;

	trace("app %d gets %s for record %d, at offset %d", app->id, error_name(result->error),
	      request->records[0], (int)result->base_offset);
	request->has_answer = request->connection->has_had_answer = true;
	LL_DELETE2(request->connection->awaited, request, next_awaited);
	if (result->error)
		promises_check_failure(request);
	for (int i = 0; i < request->count; i++) {
		struct app_record *record = &app->records[request->records[i]];

		record->state = RECORD_ACKNOWLEDGED;
		record->acknowledged_at = engine.now;
		record->offset = result->base_offset < 0 ? -1 : result->base_offset + i;
		record->got_error |= result->error != ERR_NONE;
		if (result->error)
			requeue(app, record);
	}
	if (has_runs(app) && !request->connection->awaited &&
	    (is_slow_pool(app) || (app->made % app->run_length == 0 && has_settled(app))))
		end_run(app, request->connection);
	tick_at(app, engine.now);
}

/* --- Requests --- */

/* The index of the first in the partition's queue if it may go now, or -1. */
static int next_to_send(struct app *app, int partition)
{
	for (int i = 0; i < app->made; i++) {
		const struct app_record *record = &app->records[i];

		if (record->state != RECORD_QUEUED || record->partition != partition)
			continue;
		if (record->not_before <= engine.now)
			return i;
		tick_at(app, record->not_before);
		if (!is_slow_pool(app))
			break;
	}
	return -1;
}

static void fill(struct request *request)
{
	struct app *app = request->connection->app;
	int room =
	    app->starts_slowly && !request->connection->has_had_answer ? 1 : between(1, BATCH_MAX);

	for (int index; room-- > 0 && (index = next_to_send(app, request->partition)) >= 0;) {
		struct app_record *record = &app->records[index];

		record->state = app->kind == APP_NO_ACKS ? RECORD_ACKNOWLEDGED : RECORD_SENT;
		if (app->kind == APP_RESTAMPING)
			record->timestamp = app_timestamp();
		record->connection = request->connection;
		request->records[request->count++] = index;
		trace("app %d sends record %d to partition %d on connection %d", app->id, index,
		      request->partition, request->connection->id);
	}
}

static int window_of(const struct connection *connection)
{
	const struct app *app = connection->app;

	return app->starts_slowly && !connection->has_had_answer ? 1 : app->in_flight;
}

static bool send_request(struct app *app, int partition)
{
	struct connection **slot = &app->open[partition % app->connection_count];
	struct request *request;
	int open = 0;

	if (*slot)
		LL_COUNT2((*slot)->awaited, request, open, next_awaited);
	if ((open > 0 && open >= window_of(*slot)) || next_to_send(app, partition) < 0)
		return false;
	if (!*slot && !(*slot = connection_open(app))) {
		tick_at(app, engine.now + BACKOFF);
		return false;
	}
	request = world_alloc(sizeof(*request));
	*request =
	    (struct request){.connection = *slot, .partition = partition, .sent_at = engine.now};
	fill(request);
	LL_PREPEND(app->requests, request);
	if (app->kind != APP_NO_ACKS)
		LL_APPEND2((*slot)->awaited, request, next_awaited);
	connection_send(request);
	return true;
}

static void watch_timeouts(struct app *app)
{
	for (int i = 0; i < app->connection_count; i++) {
		const struct request *oldest = app->open[i] ? app->open[i]->awaited : NULL;

		if (oldest && engine.now >= oldest->sent_at + app->timeout)
			app_close(app->open[i], true);
		else if (oldest)
			tick_at(app, oldest->sent_at + app->timeout);
	}
}

static void tick(void *argument)
{
	struct app *app = argument;

	if (app->tick_at != engine.now)
		return;
	app->tick_at = NEVER;
	if (engine.now >= app->next_record_at && may_make_record(app))
		make_record(app);
	watch_timeouts(app);
	for (int partition = 0; partition < world.partition_count; partition++) {
		while (send_request(app, partition))
			continue;
	}
	watch_timeouts(app);
	if (may_make_record(app))
		tick_at(app, MAX(app->next_record_at, engine.now + 1));
}
