/* Each seed picks some kinds of fault, so that most runs leave the strictest promises in force. */
#include "tests/sim/ids/sim.h"

/* An instance that nothing disturbs has read a record by then. */
#define READ_WITHIN (2 * SECOND)
/* Brokers that fetch only by name give no sign of a topic that was made again, but its absence. */
#define ABSENCE_NOTICED_WITHIN (6 * SECOND)

/* Returns the end of a fault that begins now. */
static msec lasting(int low, int high)
{
	msec end = engine.now + between(low, high);

	world.quiet_at = MAX(world.quiet_at, end);
	return end;
}

static int some_partition(void)
{
	return between(0, world.partition_count - 1);
}

static int some_broker(void)
{
	return between(0, KAFKA_BROKERS - 1);
}

/* --- The log --- */

static void move_log_start(struct kafka_partition *partition, int64_t start)
{
	event_counts[EVENT_RETENTION]++;
	partition->start = MAX(partition->start, start);
	trace("fault: partition %d begins at %d", partition->index, (int)partition->start);
	topic_note_retention(partition->index);
}

static void delete_records(void *unused)
{
	struct kafka_partition *partition = topic_partition(some_partition());
	const struct log *log = world.logs[partition->index];
	int64_t end = topic_exists() ? kafka_high_watermark(partition) : 0;

	while (!world.is_disturbed && end > 0 &&
	       (!log->entries[end - 1]->committed_at ||
	        engine.now - log->entries[end - 1]->committed_at < READ_WITHIN ||
	        end > kafka_last_stable_offset(partition)))
		end--;
	if (end > partition->start)
		move_log_start(partition, between((int)partition->start + 1, (int)end));
}

/* Most often the log gets past its old end at once, so that its length shows nothing. */
static void refill(int partition, int64_t end)
{
	for (int left = chance(70) ? 40 : 0; left > 0 && world.logs[partition]->length < end + 3;
	     left--)
		writer_refill(partition);
}

static void elect(void *argument)
{
	struct kafka_partition *partition = argument;

	event_counts[EVENT_ELECTIONS]++;
	kafka_elect(partition, some_broker());
	if (partition->topic == world.topic && topic_exists())
		topic_note_truncation(partition->index);
}

static void move_leader(void *unused)
{
	struct kafka_partition *partition = topic_partition(some_partition());

	trace("fault: partition %d loses its leader", partition->index);
	partition->leader = NO_BROKER;
	schedule(chance(70) ? lasting(0, 300) : lasting(0, 7000), elect, partition);
}

/* The old leader may soon be elected again, once it has followed the new one. */
static void truncate_log(void *unused)
{
	struct kafka_partition *partition = topic_partition(some_partition());
	int64_t end = partition->end;

	if (!topic_exists() || end == partition->start)
		return;

	int64_t lowest =
	    chance(50) ? MAX(partition->start, end - RECORDS_PER_WRITE) : partition->start;

	event_counts[EVENT_TRUNCATIONS]++;
	kafka_elect_unclean(partition, partition->leader == 0, between((int)lowest, (int)end - 1));
	topic_note_truncation(partition->index);
	world.cut_at = engine.now;
	world.has_lost = true;
	refill(partition->index, end);
	if (chance(40))
		schedule(lasting(50, 400), elect, partition);
	if (world.has_retention && chance(50))
		move_log_start(partition, MIN(end, kafka_high_watermark(partition)));
}

/* A truncation is hardest to notice for an instance that is away. */
static void truncate_unseen(void)
{
	if (world.has_truncations && fault_strikes(60))
		schedule(lasting(0, 10), truncate_log, NULL);
}

static void create_again(void *argument)
{
	const struct kafka_topic *old = world.topic;

	topic_create(NULL);
	EACH(partition, old->partitions)
		refill(partition->index, partition->end);
}

static void delete_topic(void *unused)
{
	if (!topic_exists())
		return;
	trace("fault: the topic is deleted");
	event_counts[EVENT_DELETIONS]++;
	topic_delete();

	int least = kafka.fetches_by_id ? 0 : ABSENCE_NOTICED_WITHIN;

	schedule(lasting(least, least + (chance(70) ? 50 : 3000)), create_again, NULL);
}

/* --- Brokers and the network --- */

static void stall_broker(void *unused)
{
	trace("fault: a broker stalls");
	kafka.brokers[some_broker()].stalled_until = lasting(100, 8000);
}

static void restart_broker(void *unused)
{
	struct kafka_broker *broker = &kafka.brokers[some_broker()];

	trace("fault: broker %d restarts", broker->id);
	kafka_stop_broker(broker);
	schedule(lasting(0, 4000), kafka_start_broker, broker);
}

static void cut_off_instance(void *unused)
{
	const struct process *process = some_instance()->process;

	trace("fault: proxy %d is cut off from a broker", process->id);
	tcp_cut_hosts(process->ip, kafka_address(some_broker()).ip, lasting(100, 8000));
	truncate_unseen();
}

static void lose_answers(void *unused)
{
	kafka.connection_fault_rate = between(0, 30);
}

static void give_errors(void *unused)
{
	kafka.error_rate = between(0, 30);
}

static void regain_replicas(void *partition)
{
	((struct kafka_partition *)partition)->lacks_replicas = false;
}

/* This and the next make batches fail with others behind them. */
static void lack_replicas(void *unused)
{
	trace("fault: the first partitions lack replicas");
	for (struct kafka_topic *topic = kafka.topics; topic; topic = topic->next) {
		topic->partitions.items->lacks_replicas = true;
		schedule(lasting(1000, 5000), regain_replicas, topic->partitions.items);
	}
}

static void deny_writes(void *unused)
{
	for (struct kafka_topic *topic = kafka.topics; topic; topic = topic->next)
		topic->partitions.items->denied_until = lasting(1, 1000);
	for (int i = 0; i < world.instance_count; i++)
		idempotent_excuse(&world.instances[i]);
}

/* --- Instances --- */

void faults_restart_instance(struct process *process, bool killed)
{
	struct instance *instance = instance_of(process);

	event_counts[EVENT_KILLS]++;
	instance->follower = NULL;
	instance->degraded_at = engine.now;
	schedule(lasting(0, 1500), process_start, process);
	truncate_unseen();
}

static void kill_instance(void *unused)
{
	struct process *process = some_instance()->process;

	if (chance(50))
		process_kill(process);
	else if (process->running)
		process->steps_to_live = between(1, 10);
}

static void lose_disk(void *unused)
{
	struct instance *instance = some_instance();

	trace("fault: proxy %d loses its disk", instance->process->id);
	event_counts[EVENT_LOST_DISKS]++;
	process_kill(instance->process);
	files_discard(instance->process);
	idempotent_excuse(instance);
}

static void reboot(void *unused)
{
	struct instance *instance = some_instance();

	trace("fault: the host of proxy %d reboots", instance->process->id);
	process_kill(instance->process);
	instance->process->boots++;
	idempotent_excuse(instance);
}

static void stop_kills(void *unused)
{
	for (int i = 0; i < world.instance_count; i++)
		world.instances[i].process->steps_to_live = 0;
}

/* Returns whether the seed has that kind of fault. */
static bool plan(int percent, int most, void (*strike)(void *))
{
	if (!chance(percent))
		return false;
	for (int left = between(1, most); left > 0; left--)
		schedule(engine.now + between(100, (int)(engine.faults_end - engine.now)), strike,
		         NULL);
	return true;
}

void faults_plan(void)
{
	static void (*const kinds[])(void *) = {
	    move_leader,   delete_topic, stall_broker,  restart_broker, cut_off_instance,
	    lose_answers,  give_errors,  lack_replicas, deny_writes,    kill_instance,
	    kill_instance, lose_disk,    reboot};
	int percent = chance(20) ? 0 : between(10, 35);

	world.quiet_at = engine.faults_end;
	world.has_retention = plan(40, 6, delete_records);
	world.is_disturbed = world.has_truncations = plan(2 * percent, 3, truncate_log);
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		world.is_disturbed |= plan(percent, kinds[i] == delete_topic ? 1 : 3, kinds[i]);
	schedule(engine.faults_end + 1, stop_kills, NULL);
}
