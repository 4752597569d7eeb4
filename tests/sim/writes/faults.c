/* Each seed picks some kinds of fault, so that most runs leave the strictest promises in force. */
#include "tests/sim/writes/sim.h"

static struct partition *some_partition(void)
{
	return &partitions[between(0, world.partition_count - 1)];
}

static struct connection *some_connection(void)
{
	const struct app *app = &world.apps[between(0, world.app_count - 1)];

	return app->connections[between(0, app->connection_count - 1)];
}

static void elect_leader(void *partition)
{
	((struct partition *)partition)->leader = between(0, BROKERS - 1);
}

static void restart_leader(void *unused)
{
	struct partition *partition = some_partition();

	trace("fault: the leader of partition %d restarts", (int)(partition - partitions));
	partition->leader = -1;
	cluster_restart(partition);
	cluster_expire_state();
	schedule(engine.now + (chance(70) ? between(0, 500) : between(0, 9000)), elect_leader,
	         partition);
}

static void stall_broker(void *unused)
{
	trace("fault: a broker stalls");
	world.stalled_until[between(0, BROKERS - 1)] = engine.now + between(100, 9000);
}

static void stall_broker_for_long(void *unused)
{
	trace("fault: a broker stalls past delivery.timeout");
	world.stalled_until[between(0, BROKERS - 1)] = engine.now + between(14000, 25000);
}

static void deny_topic(void *unused)
{
	trace("fault: an ACL is withdrawn for a while");
	some_partition()->denied_until = engine.now + between(1, 1500);
}

static void reset_connection(void *unused)
{
	struct connection *connection = some_connection();

	if (!connection)
		return;
	trace("fault: connection %d is reset", (int)connection->id);
	connection->deaf = connection->reset = true;
	schedule(engine.now + between(0, 10), app_sees_close, connection);
}

static void silence_connection(void *unused)
{
	struct connection *connection = some_connection();

	if (!connection || connection->app->style->keeps_connection ||
	    connection->app->style->no_acks)
		return;
	connection->deaf = true;
	connection->severed |= chance(50);
	trace("fault: connection %d falls silent%s", (int)connection->id,
	      connection->severed ? " both ways" : "");
}

static void delay_requests(void *unused)
{
	struct connection *connection = some_connection();

	if (!connection)
		return;
	trace("fault: the requests of connection %d are delayed", (int)connection->id);
	delay(&connection->up_clear_at, between(1000, 6000));
}

static void stop_reading(void *unused)
{
	struct connection *connection = some_connection();

	if (connection)
		connection->unread = true;
}

static void write_past_the_proxy(void *unused)
{
	cluster_append_outsider(some_partition(), (uint8_t)between(0, 1));
}

/* Message IDs outlive their topic. */
static void wipe_cluster(void *unused)
{
	if (world.has_message_ids)
		return;
	trace("fault: the cluster is wiped");
	cluster_wipe();
}

static void kill_proxy(void *unused)
{
	proxy_kill(chance(30) ? 0 : between(1, 12), false);
}

static void kill_proxy_and_journal(void *unused)
{
	proxy_kill(chance(30) ? 0 : between(1, 12), true);
}

void faults_plan(void)
{
	static const struct {
		void (*strike)(void *);
		int percent; /* of seeds */
	} kinds[] = {
	    {restart_leader, 50}, {stall_broker, 50},         {stall_broker_for_long, 8},
	    {deny_topic, 10},     {reset_connection, 35},     {silence_connection, 25},
	    {delay_requests, 25}, {kill_proxy, 45},           {kill_proxy_and_journal, 10},
	    {stop_reading, 40},   {write_past_the_proxy, 30}, {wipe_cluster, 6},
	};
	int span = chance(50) ? 1500 : 8000;

	engine.faults_end = engine.now + span;
	world.link_fault_rate = chance(50) ? between(0, 30) : 0;
	world.error_rate = chance(50) ? between(0, 30) : 0;
	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		for (int left = chance(kinds[i].percent) ? between(1, 4) : 0; left > 0; left--)
			schedule(engine.now + between(0, span), kinds[i].strike, NULL);
	}
	schedule(engine.faults_end + 30 * SECOND, proxy_spare, NULL);
}
