/* Each seed picks some kinds of fault, so that most runs leave the strictest promises in force. */
#include <string.h>

#include "tests/sim/writes/sim.h"

/* Returns the end of a fault that begins now. The run goes on until the last has ended. */
static msec lasting(int low, int high)
{
	msec end = engine.now + between(low, high);

	world.quiet_at = MAX(world.quiet_at, end);
	return end;
}

/* --- Kafka --- */

static struct kafka_partition *some_partition(void)
{
	return &world.topic->partitions.items[between(0, world.partition_count - 1)];
}

static struct kafka_broker *some_broker(void)
{
	return &kafka.brokers[between(0, KAFKA_BROKERS - 1)];
}

static bool topic_exists(void)
{
	return kafka_find_topic(span_of(TOPIC));
}

static void elect_leader(void *partition)
{
	((struct kafka_partition *)partition)->leader = some_broker()->id;
}

static void restart_leader(void *unused)
{
	struct kafka_partition *partition = some_partition();

	trace("fault: the leader of partition %d restarts", partition->index);
	partition->leader = NO_BROKER;
	kafka_forget_producers(partition);
	world.state_expired = true;
	schedule(chance(70) ? lasting(0, 500) : lasting(0, 9000), elect_leader, partition);
}

static void end_restart(void *socket)
{
	if (!((struct socket *)socket)->is_closed)
		socket_abort(socket);
	EACH(partition, world.topic->partitions)
		kafka_forget_producers(partition);
	world.state_expired = true;
}

/* The leader goes on storing batches for a moment, and its answers are lost with it. */
void faults_note_batch(const struct kafka_request *request)
{
	if (!world.restart_rate || request->socket->loses_output ||
	    !fault_strikes(world.restart_rate))
		return;
	trace("fault: broker %d is about to restart", request->broker->id);
	request->socket->loses_output = true;
	schedule(lasting(0, 40), end_restart, request->socket);
}

/* The next batch then finds a broker that takes any sequence. */
bool faults_refuse_batch(int partition, const struct batch *batch)
{
	if (!world.refusal_rate || batch->seq.producer_id == NO_PRODUCER_ID ||
	    !fault_strikes(world.refusal_rate))
		return false;
	if (world.loses_state || (world.app_count == 1 && world.apps->backdated)) {
		trace("fault: partition %d forgets its producers", partition);
		world.topic->partitions.items[partition].producers = NULL;
	}
	return true;
}

static bool has_paused(const struct app *app)
{
	for (int i = 0; i < app->made; i++) {
		if (app->records[i].state != RECORD_ACKNOWLEDGED ||
		    engine.now - app->records[i].last_sent < 2500)
			return false;
	}
	return true;
}

/*
 * A broker with a short producer.id.expiration.ms forgets a producer that has paused. That is still
 * longer than any request can be late.
 */
static void expire_producers(void *unused)
{
	bool all_have_paused = kafka.connection_fault_rate == 0;

	for (int id = 0; id < KAFKA_BROKERS; id++)
		all_have_paused &= !kafka.brokers[id].stalled_until;
	for (int i = 0; i < world.app_count; i++)
		all_have_paused &= has_paused(&world.apps[i]);
	if (all_have_paused) {
		EACH(partition, world.topic->partitions)
			partition->producers = NULL;
	}
	if (engine.now < engine.faults_end)
		schedule(engine.now + 100, expire_producers, NULL);
}

static void stall_broker(void *unused)
{
	trace("fault: a broker stalls");
	some_broker()->stalled_until = lasting(100, 9000);
}

static void stall_broker_for_long(void *unused)
{
	trace("fault: a broker stalls past delivery.timeout");
	some_broker()->stalled_until = lasting(14000, 25000);
}

static void stall_all_brokers(int low, int high)
{
	msec end = lasting(low, high);

	trace("fault: all brokers stall");
	for (int id = 0; id < KAFKA_BROKERS; id++)
		kafka.brokers[id].stalled_until = MAX(kafka.brokers[id].stalled_until, end);
}

static void deny_topic(void *unused)
{
	trace("fault: an ACL is withdrawn for a while");
	some_partition()->denied_until = lasting(1, 1500);
}

static void regain_replicas(void *partition)
{
	((struct kafka_partition *)partition)->lacks_replicas = false;
}

static void lack_replicas(void *unused)
{
	struct kafka_partition *partition = some_partition();

	trace("fault: partition %d lacks replicas", partition->index);
	partition->lacks_replicas = true;
	schedule(lasting(100, 6000), regain_replicas, partition);
}

static void write_past_the_proxy(void *unused)
{
	if (topic_exists())
		topic_append_outsider(some_partition()->index, (uint8_t)between(0, 1),
		                      NO_PRODUCER_SEQ);
}

/* Message IDs outlive their topic, so this and a wipe spare the seeds that have them. */
static void recreate_topic(void *unused)
{
	if (world.has_message_ids || !topic_exists())
		return;
	trace("fault: the topic is deleted, and soon made again");
	topic_delete();
	if (chance(50))
		stall_all_brokers(1000, 5000);
	schedule(chance(50) ? lasting(0, 100) : lasting(0, 4000), topic_create, NULL);
}

static void lose_answers(void *unused)
{
	kafka.connection_fault_rate = between(0, 30);
}

static void give_errors(void *unused)
{
	kafka.error_rate = between(0, 30);
}

/* The outsider may have kept a producer ID from before. */
static void start_wiped_cluster(void *unused)
{
	for (int id = 0; id < KAFKA_BROKERS; id++)
		kafka_start_broker(&kafka.brokers[id]);
	topic_create(NULL);
	if (chance(50))
		topic_append_outsider(0, 0, (struct producer_seq){between(1, 3)});
}

static void wipe_cluster(void *unused)
{
	if (world.has_message_ids || !topic_exists())
		return;
	trace("fault: the cluster is wiped");
	for (int id = 0; id < KAFKA_BROKERS; id++)
		kafka_stop_broker(&kafka.brokers[id]);
	kafka.last_producer_id = 0;
	topic_delete();
	limits_note_wipe();
	schedule(lasting(1100, 2000), start_wiped_cluster, NULL);
}

/* --- Connections --- */

/* Picks one of an app's connections, or NULL. */
static struct connection *some_connection(void)
{
	const struct app *app = &world.apps[between(0, world.app_count - 1)];

	return app->connections[between(0, app->connection_count - 1)];
}

static void close_connection(void *connection)
{
	app_close(connection);
}

/* Answers either never reach the app's host, or reach it and are never read. */
static void reset(struct connection *connection)
{
	trace("fault: connection %d is reset", (int)connection->id);
	connection->deaf = connection->reset = connection->unread = true;
	connection->socket->peer->loses_output |= chance(30);
	schedule(lasting(0, 100), close_connection, connection);
}

static void silence(struct connection *connection, bool both_ways)
{
	if (connection->app->style->keeps_connection || connection->app->style->no_acks ||
	    connection->socket->is_closed)
		return;
	trace("fault: connection %d falls silent%s", (int)connection->id,
	      both_ways ? " both ways" : "");
	connection->deaf = connection->socket->peer->loses_output = true;
	connection->socket->loses_output = connection->severed |= both_ways;
}

static void reset_connection(void *unused)
{
	struct connection *connection = some_connection();

	if (connection)
		reset(connection);
}

static void silence_connection(void *unused)
{
	struct connection *connection = some_connection();

	if (connection)
		silence(connection, chance(50));
}

static void sever(void *connection)
{
	silence(connection, true);
}

void faults_note_request(struct connection *connection)
{
	if (world.stalls_last_request && connection->app->made == connection->app->total &&
	    fault_strikes(50))
		stall_all_brokers(1100, 2000);
	if (connection->deaf || !fault_strikes(world.cut_rate))
		return;
	if (chance(50)) {
		reset(connection);
		return;
	}
	silence(connection, false);
	if (chance(50))
		schedule(engine.now + between(4, 100), sever, connection);
}

/* The app leaves just before its answer. That is likeliest if the record is written again. */
void faults_note_append(const struct app *app, int value)
{
	if (world.append_cut_rate && app->connections[0] &&
	    (app->records[value].copies == 2 ? chance(50) : fault_strikes(world.append_cut_rate)))
		schedule(engine.now, close_connection, app->connections[0]);
}

/* Only once for each app, since a client that keeps doing this is taken for a pool. */
void faults_note_answer(struct connection *connection)
{
	if (connection->deaf || connection->awaited || connection->app->was_reset_idle ||
	    !fault_strikes(world.cut_rate))
		return;
	trace("fault: connection %d is reset while it is idle", (int)connection->id);
	connection->reset = connection->app->was_reset_idle = true;
	app_close(connection);
}

static void delay_requests(void *unused)
{
	struct connection *connection = some_connection();

	if (!connection)
		return;
	trace("fault: the requests of connection %d are delayed", (int)connection->id);

	msec end = lasting(1000, 6000);

	connection->socket->output_clear_at = MAX(connection->socket->output_clear_at, end);
}

/* --- The proxy --- */

/* A reboot brings back an older state of the file; other damage hits a byte that is in use. */
static void spoil_journal(struct process *proxy)
{
	struct span journal = files_read(proxy, "journal");
	uint8_t *ring = (uint8_t *)journal.data + world.ring_at;
	bool reboots = chance(50) || world.ring_used == 0;

	trace("fault: the journal is %s", reboots ? "from before a reboot" : "damaged");
	world.forgot = true;
	proxy->boots += reboots;
	for (size_t at = 0; reboots && at < world.ring_used; at += sizeof(uint32_t)) {
		if (memcmp(ring + at, "done", sizeof(uint32_t)) == 0 && chance(50))
			mempcpy(ring + at, "open", sizeof(uint32_t));
	}
	if (!reboots)
		ring[between(0, (int)world.ring_used)] ^= (uint8_t)between(1, UINT8_MAX);
	files_write(proxy, "journal", journal);
}

void faults_restart_proxy(struct process *proxy, bool killed)
{
	event_counts[killed ? EVENT_CRASHES : EVENT_DRAINS]++;
	if (killed && world.spoils_journal)
		spoil_journal(proxy);
	limits_note_restart(proxy, killed);
	schedule(lasting(1, 1500), process_start, proxy);
}

static struct process *some_proxy(void)
{
	return world.proxies[between(0, world.proxy_count - 1)];
}

static void plan_kill(bool spoils_journal)
{
	struct process *proxy = some_proxy();

	world.spoils_journal = spoils_journal;
	if (chance(30))
		process_kill(proxy);
	else if (proxy->running)
		proxy->steps_to_live = between(1, 20);
}

static void kill_proxy(void *unused)
{
	plan_kill(false);
}

static void kill_proxy_and_journal(void *unused)
{
	plan_kill(world.proxy_count == 1);
}

static void drain_proxy(void *unused)
{
	process_drain(some_proxy());
}

static bool lasts(enum fault fault)
{
	return fault == LOSE_ANSWERS || fault == GIVE_ERRORS;
}

void faults_plan(void)
{
	static void (*const strikes[FAULT_COUNT])(void *) = {
	    [RESTART_LEADER] = restart_leader,
	    [STALL_BROKER] = stall_broker,
	    [STALL_FOR_LONG] = stall_broker_for_long,
	    [DENY_TOPIC] = deny_topic,
	    [LACK_REPLICAS] = lack_replicas,
	    [BYPASS_PROXY] = write_past_the_proxy,
	    [RECREATE_TOPIC] = recreate_topic,
	    [WIPE_CLUSTER] = wipe_cluster,
	    [LOSE_ANSWERS] = lose_answers,
	    [GIVE_ERRORS] = give_errors,
	    [RESET_CONNECTION] = reset_connection,
	    [SILENCE_CONNECTION] = silence_connection,
	    [DELAY_REQUESTS] = delay_requests,
	    [KILL_PROXY] = kill_proxy,
	    [SPOIL_JOURNAL] = kill_proxy_and_journal,
	    [DRAIN_PROXY] = drain_proxy,
	    [EXPIRE_PRODUCERS] = expire_producers,
	};
	int span = chance(50) ? 1500 : 8000;

	world.quiet_at = engine.faults_end = engine.now + span;
	for (enum fault fault = 0; fault < FAULT_COUNT; fault++) {
		for (int left = chance(world.theme->faults[fault]) ? between(1, 4) : 0; left > 0;
		     left--)
			schedule(engine.now + between(1, lasts(fault) ? 1 : span), strikes[fault],
			         NULL);
	}
	for (int left = world.outsider_writes; left > 0; left--)
		schedule(engine.now + between(1, 12000), write_past_the_proxy, NULL);
}
