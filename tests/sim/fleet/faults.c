/*
 * The faults. One that strikes an instance mostly waits for that instance's next write, since a
 * takeover is of interest only if a write is open.
 */
#include "tests/sim/fleet/sim.h"

#define FORMING_TIME 900
#define AIMING_TIME 700

/* A fault that waits for a write. */
struct aim {
	enum fault fault;
	bool is_at_claim, has_struck;
	const struct app *deafened; /* the fault waits for one more write of that app's */
	int life;
};

static struct aim *aim;
static int epochs_to_spend;

static void lasts_until(msec end)
{
	world.quiet_at = MAX(world.quiet_at, end);
}

/* Either side of a lease, and now and then longer than an instance waits for anything. */
static msec end_of_outage(void)
{
	int session = (int)world.session_timeout;
	msec end = engine.now + between(session / 2, (chance(90) ? 3 : 7) * session);

	lasts_until(end);
	return end;
}

/* --- Instances --- */

static void add_instance(void *unused)
{
	if (!world.is_over && instances_serving() < INSTANCES_MAX)
		instance_add();
}

static void restart_instance(void *process)
{
	if (!world.is_over && instances_serving() < INSTANCES_MAX)
		instance_start(process);
}

/* A fleet of one gets a successor for certain. */
static void replace(void (*start)(void *), struct process *process, msec not_before)
{
	msec at = not_before + between(10, 2 * (int)world.session_timeout);

	if (instances_serving() > 1 && chance(40))
		return;
	schedule(at, start, process);
	lasts_until(at);
}

static void drain(int life)
{
	trace("fault: proxy %d drains", world.lives[life].process->id);
	event_counts[EVENT_DRAINS]++;
	instance_drain(life);
	replace(add_instance, NULL, engine.now);
}

static void kill_instance(int life)
{
	struct process *process = world.lives[life].process;

	event_counts[EVENT_KILLS]++;
	process_kill(process);
	replace(chance(50) ? restart_instance : add_instance, process, engine.now);
}

/* A host that never came back would leave an app with acks=0 waiting for TCP to give up. */
static void lose_host(int life)
{
	struct process *process = world.lives[life].process;
	msec back_at = chance(30) ? end_of_outage() : NEVER;

	trace("fault: the host of proxy %d is lost", process->id);
	event_counts[EVENT_KILLS]++;
	world.lives[life].has_vanished = true;
	process_vanish(process, back_at);
	if (back_at == NEVER)
		replace(add_instance, NULL, engine.now);
	else
		replace(restart_instance, process, back_at);
}

static void freeze(int life)
{
	struct process *process = world.lives[life].process;
	msec end = end_of_outage();

	trace("fault: proxy %d freezes until %d", process->id, (int)(end - START_TIME));
	process->frozen_until = MAX(process->frozen_until, end);
	balancer_note_outage(life, end);
}

static int some_instance(void)
{
	int life = between(1, world.life_count);

	for (int tries = 0; tries < world.life_count; tries++) {
		life = life % world.life_count + 1;
		if (instance_serves(life) && world.lives[life].is_ready)
			return life;
	}
	return 0;
}

static void cut_from_kafka(int life)
{
	const struct process *process = world.lives[life].process;
	msec end = end_of_outage();
	int broker = chance(70) ? NO_BROKER : between(0, KAFKA_BROKERS - 1);

	trace("fault: proxy %d is cut from broker %d until %d", process->id, broker,
	      (int)(end - START_TIME));
	if (broker == NO_BROKER)
		tcp_cut(process->ip, KAFKA_NETWORK, end);
	else
		tcp_cut_hosts(process->ip, kafka_address(broker).ip, end);
}

static void cut_from_peers(int life)
{
	const struct process *process = world.lives[life].process;
	msec end = end_of_outage();
	int other = some_instance();

	trace("fault: proxy %d is cut from peers until %d", process->id, (int)(end - START_TIME));
	if (other && other != life && chance(40))
		tcp_cut_hosts(process->ip, world.lives[other].process->ip, end);
	else
		tcp_cut(process->ip, FLEET_NETWORK, end);
}

static void reset(struct connection *connection)
{
	if (!connection)
		return;
	trace("fault: connection %d is reset", connection->id);
	socket_abort(connection->socket);
	app_close(connection, true);
}

static void kill_later(void *argument)
{
	int life = (int)((struct life *)argument - world.lives);

	if (instance_serves(life))
		kill_instance(life);
}

static void reset_and_kill(int life)
{
	msec at = engine.now + between(200, 2000);

	reset(world.apps->open[0]);
	schedule(at, kill_later, &world.lives[life]);
	lasts_until(at);
}

static void (*const instance_faults[FAULT_COUNT])(int life) = {
    [DRAIN_INSTANCE] = drain,          [KILL_INSTANCE] = kill_instance,
    [LOSE_HOST] = lose_host,           [FREEZE_INSTANCE] = freeze,
    [CUT_FROM_KAFKA] = cut_from_kafka, [CUT_FROM_PEERS] = cut_from_peers,
    [RESET_AND_KILL] = reset_and_kill};

static int instances_ready(void)
{
	int count = 0;

	for (int life = 1; life <= world.life_count; life++)
		count += instance_serves(life) && world.lives[life].is_ready;
	return count;
}

static void strike_instance(void *argument)
{
	const struct aim *struck = argument;
	int life = struck->life;

	if (!life || !instance_serves(life) || !world.lives[life].is_ready || world.is_over ||
	    (world.theme->is_timed && instances_ready() < 2))
		return;
	world.struck_at = engine.now;
	if (struck->fault != DRAIN_INSTANCE && !world.lives[life].was_struck) {
		world.lives[life].was_struck = true;
		world.lives[life].struck_at = engine.now;
	}
	world.struck[struck->fault]++;
	instance_faults[struck->fault](life);
}

static void stop_aiming(void *argument)
{
	struct aim *missed = argument;

	if (missed->has_struck)
		return;
	missed->has_struck = true;
	missed->life = some_instance();
	strike_instance(missed);
}

static void take_aim(enum fault fault)
{
	aim = world_alloc(sizeof(*aim));
	*aim = (struct aim){fault, .is_at_claim = chance(world.theme->late_claim)};

	msec limit = aim->is_at_claim ? 3 * world.session_timeout : chance(85) ? AIMING_TIME : 0;

	schedule(engine.now + limit, stop_aiming, aim);
	lasts_until(engine.now + limit);
}

/* --- Kafka --- */

static void elect(struct kafka_partition *partition, int leader)
{
	event_counts[EVENT_TRUNCATED] += (uint64_t)kafka_elect(partition, leader);
	partition->followers_stalled_until =
	    MIN(partition->followers_stalled_until, engine.now + 50);
}

static void move_leader(void *argument)
{
	struct kafka_partition *partition = argument;
	int other = (partition->leader + 1) % KAFKA_BROKERS;

	if (kafka.brokers[other].listener)
		elect(partition, other);
}

/* What lands before the new home is there must outlast its first look, or be lost meanwhile. */
static void slow_followers(struct kafka_partition *partition)
{
	msec end = engine.now + world.session_timeout + between(0, 2000);

	trace("fault: the followers of %s-%d stall until %d", partition->topic->name,
	      partition->index, (int)(end - START_TIME));
	world.kafka_is_slow = true;
	partition->followers_stalled_until = MAX(partition->followers_stalled_until, end);
	if (chance(35))
		schedule(engine.now + between(0, (int)(end - engine.now)), move_leader, partition);
	lasts_until(end);
}

static void deafen(const struct app *app)
{
	trace("fault: the answers to app %d are lost", app->id);
	for (int i = 0; i < app->connection_count; i++) {
		if (app->open[i])
			app->open[i]->socket->peer->loses_output = true;
	}
}

msec faults_note_write(int life, struct kafka_partition *partition, const struct app *app)
{
	bool is_claim = !app;

	if (!aim || aim->has_struck || aim->is_at_claim != is_claim || !instance_serves(life) ||
	    (aim->deafened && aim->deafened != app))
		return 0;
	if (app && !aim->deafened && app->kind != APP_NO_ACKS &&
	    chance(world.theme->lost_answers)) {
		deafen(aim->deafened = app);
		return 0;
	}
	aim->has_struck = true;
	aim->life = life;
	schedule(engine.now + between(0, 10), strike_instance, aim);
	if (chance(world.theme->slow_followers))
		slow_followers(partition);
	if (!chance(is_claim ? 70 : world.theme->late_batch))
		return 0;

	msec delay = world.session_timeout + between(-200, chance(40) ? 600 : 2500);

	trace("fault: a broker keeps a write of proxy %d for %d ms", world.lives[life].process->id,
	      (int)delay);
	world.kafka_is_slow = true;
	lasts_until(engine.now + delay);
	return delay;
}

static void stall(struct kafka_broker *broker, msec end)
{
	trace("fault: broker %d stalls until %d", broker->id, (int)(end - START_TIME));
	broker->stalled_until = MAX(broker->stalled_until, end);
}

static void stall_broker(void)
{
	stall(&kafka.brokers[between(0, KAFKA_BROKERS - 1)], end_of_outage());
}

static void stall_cluster(void)
{
	msec end = end_of_outage();

	for (int id = 0; id < KAFKA_BROKERS; id++)
		stall(&kafka.brokers[id], end);
}

static void fail_over(void *argument)
{
	const struct kafka_broker *dead = argument;
	int other = (dead->id + 1) % KAFKA_BROKERS;

	for (struct kafka_topic *topic = kafka.topics; topic; topic = topic->next) {
		EACH(partition, topic->partitions) {
			if (partition->leader == dead->id)
				elect(partition, other);
		}
	}
	if (coordinator.broker == dead->id) {
		coordinator.broker = other;
		coordinator_fail_until(engine.now + between(0, 300));
	}
}

static void kill_broker(void)
{
	struct kafka_broker *broker = &kafka.brokers[between(0, KAFKA_BROKERS - 1)];
	msec noticed_at = engine.now + between(0, 2 * (int)world.session_timeout);
	msec back_at = noticed_at + between(1, 1500);

	if (!kafka.brokers[0].listener || !kafka.brokers[1].listener)
		return;
	trace("fault: broker %d dies until %d", broker->id, (int)(back_at - START_TIME));
	kafka_stop_broker(broker);
	if (coordinator.broker == broker->id)
		coordinator_fail_until(noticed_at);
	schedule(noticed_at, fail_over, broker);
	schedule(back_at, kafka_start_broker, broker);
	lasts_until(back_at);
}

static void move_some_leader(void)
{
	struct kafka_topic *fleet = kafka_find_topic(span_of(FLEET_TOPIC));
	struct kafka_topic *topic = fleet && chance(30) ? fleet : world.topics[world.apps->topic];

	move_leader(&topic->partitions.items[between(0, topic->partitions.count - 1)]);
}

static void fail_coordinator(void)
{
	msec end = end_of_outage();

	trace("fault: there is no coordinator until %d", (int)(end - START_TIME));
	coordinator_fail_until(end);
}

/* A broker that has forgotten a producer makes it take its next epoch. */
static void spend_epochs(void)
{
	epochs_to_spend = between(1, 4);
	trace("fault: brokers answer 59 to the next %d batches of app 0", epochs_to_spend);
}

int16_t faults_refuse(const struct app *app, int partition)
{
	if (app != world.apps || partition > 0 || epochs_to_spend == 0)
		return ERR_NONE;
	epochs_to_spend--;
	return ERR_UNKNOWN_PRODUCER_ID;
}

int16_t faults_first_epoch(const struct app *app, int16_t first, int16_t end)
{
	if (app != world.apps || first > 0 || world.theme->weights[SPEND_EPOCHS] == 0)
		return first;
	return (int16_t)(end - between(1, 3));
}

/* --- The plan --- */

static void reset_connection(void)
{
	reset(world.apps[between(0, world.app_count - 1)].open[0]);
}

static void add_now(void)
{
	trace("fault: an instance is added");
	world.struck_at = engine.now;
	add_instance(NULL);
}

static enum fault choose_fault(void)
{
	const int *weights = world.theme->weights;
	int total = 0, fault = 0;

	for (int i = 0; i < FAULT_COUNT; i++)
		total += weights[i];
	for (int left = between(0, total - 1); left >= weights[fault]; fault++)
		left -= weights[fault];
	return (enum fault)fault;
}

static void strike(void *unused)
{
	static void (*const others[FAULT_COUNT])(void) = {
	    [ADD_INSTANCE] = add_now,         [STALL_BROKER] = stall_broker,
	    [STALL_CLUSTER] = stall_cluster,  [KILL_BROKER] = kill_broker,
	    [MOVE_LEADER] = move_some_leader, [FAIL_COORDINATOR] = fail_coordinator,
	    [SPEND_EPOCHS] = spend_epochs,    [RESET_CONNECTION] = reset_connection};
	enum fault fault = choose_fault();

	if (instance_faults[fault]) {
		take_aim(fault);
		return;
	}
	world.struck[fault]++;
	world.kafka_is_slow |= fault >= STALL_BROKER && fault <= FAIL_COORDINATOR;
	others[fault]();
}

void faults_plan(void)
{
	const struct theme *theme = world.theme;
	int span = (int)(engine.faults_end - engine.now);

	aim = NULL;
	epochs_to_spend = 0;
	world.quiet_at = engine.faults_end;
	if (chance(theme->unreliable_brokers)) {
		world.kafka_is_slow = true;
		kafka.connection_fault_rate = between(0, 12);
		kafka.error_rate = between(0, 10);
	}
	for (int left = between(theme->least_faults, theme->most_faults); left > 0; left--)
		schedule(engine.now + between(FORMING_TIME, span), strike, NULL);
}
