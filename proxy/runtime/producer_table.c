#include "proxy/runtime/producer_table.h"

#include "proxy/base/log.h"
#include "proxy/config/groups.h"
#include "proxy/runtime/term.h"

#define CONNS_LINGER (5 * SECOND)
#define PRODUCER_IDLE (10 * MINUTE)
#define EVICTION_REPORTS (10 * MINUTE)
/* Clients give a batch up long before this. */
#define SEQUENCES_KEPT HOUR
#define PRODUCERS_MAX 100000
/* A table may have this many producers even if other workers have used up the memory pool. */
#define PRODUCERS_GUARANTEED 256
/* How many producers are looked at to find one to evict. */
#define VICTIMS_MAX 256
/* A client that has had no error for this long has stopped retrying, one way or the other. */
#define REFUSALS_END (3 * SECOND)
#define REFUSAL_KEPT MINUTE

static void remove_producer(struct producer_table *table, struct producer_io *io)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(table->producer_ios, io);
	producer_io_free(io);
}

static bool in_use(const struct producer_io *io)
{
	return io->producer.sources > 0 || sender_busy(&io->producer.sender);
}

/* A former producer is filed under the address of its term, which is shorter than any client key.
 */
static void add_producer(struct producer_table *table, struct producer_io *io)
{
	if (io->is_former)
		HASH_ADD_PTR(table->producer_ios, term, io);
	else
		HASH_ADD_KEYPTR(hh, table->producer_ios, io->key.data, (unsigned)io->key.len, io);
}

void producer_table_set_aside(struct producer_io *io)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(io->table->producer_ios, io);
	io->is_former = true;
	add_producer(io->table, io);
}

/*
 * Returns an old idle producer, if possible one without unacked records, since their retries are
 * nearly sure to come. Those that must stay go to the back, out of the way of the next search.
 */
static struct producer_io *choose_victim(struct producer_table *table, msec now)
{
	struct producer_io *io = table->producer_ios, *victim = NULL, *next;

	for (unsigned left = MIN(HASH_COUNT(io), VICTIMS_MAX); io && left > 0; left--, io = next) {
		next = io->hh.next;
		if (in_use(io) || now - io->refused_at < REFUSAL_KEPT) {
			/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no
			 * prev */
			HASH_DEL(table->producer_ios, io);
			add_producer(table, io);
		} else if (history_unacked(&io->producer.history) == 0) {
			return io;
		} else if (!victim) {
			victim = io;
		}
	}
	return victim;
}

static struct producer_io *find(const struct producer_table *table, struct span key)
{
	struct producer_io *io;

	HASH_FIND(hh, table->producer_ios, key.data, (unsigned)key.len, io);
	return io;
}

struct producer *producer_table_find(const struct producer_table *table, struct span key)
{
	struct producer_io *io = find(table, key);

	return io ? &io->producer : NULL;
}

/* Only what cannot be evicted keeps a newcomer out. Queues and histories make room for it. */
bool producer_table_has_room(struct producer_table *table, struct span key)
{
	bool is_at_cap = HASH_COUNT(table->producer_ios) >= PRODUCERS_MAX ||
	                 producer_io_total_size() >= memory_size(POOL_TABLES) / 4 * 3;

	if (find(table, key) || (!is_at_cap && memory_has_room(POOL_TABLES, 0)))
		return true;

	struct producer_io *victim = choose_victim(table, clock_now());
	if (!victim)
		return !is_at_cap || HASH_COUNT(table->producer_ios) < PRODUCERS_GUARANTEED;

	size_t unacked = history_unacked(&victim->producer.history);
	table->histories->evicted_unacked += unacked;
	table->histories->evicted_answered += victim->producer.history.entries - unacked;
	remove_producer(table, victim);
	return true;
}

struct producer *producer_table_get(struct producer_table *table, struct span key)
{
	struct producer_io *io = find(table, key);

	if (!io) {
		io = producer_io_new(table, key);
		add_producer(table, io);
	}
	producer_io_client_connected(io);
	timer_set(&table->sweep, io->used_at + SECOND);
	return &io->producer;
}

static void count_evictions(struct producer_table *table, msec now)
{
	struct history_table *histories = table->histories;
	struct counters *counters = table->counters;

	if (histories->evicted_answered > 0)
		counters_degraded(counters, DEGRADED_ANSWERED_EVICTED, now + DEGRADED_LASTS);
	if (histories->evicted_unacked > 0)
		counters_degraded(counters, DEGRADED_UNACKED_EVICTED, now + DEGRADED_LASTS);
	counters->totals.evicted[false] += (int64_t)histories->evicted_answered;
	counters->totals.evicted[true] += (int64_t)histories->evicted_unacked;
	table->evicted_answered += histories->evicted_answered;
	table->evicted_unacked += histories->evicted_unacked;
	histories->evicted_answered = histories->evicted_unacked = 0;
}

static void report_evictions(struct producer_table *table, msec now)
{
	if (now < table->next_report || table->evicted_answered + table->evicted_unacked == 0)
		return;
	log_write(
	    NULL, table->evicted_unacked ? LOG_WARNING : LOG_INFO,
	    "forgot %llu unacknowledged and %llu answered records before the end of retry.window, "
	    "so their retries would be written again; a higher memory.limit keeps more",
	    (unsigned long long)table->evicted_unacked,
	    (unsigned long long)table->evicted_answered);
	table->evicted_answered = table->evicted_unacked = 0;
	table->next_report = now + EVICTION_REPORTS;
}

static void shed(void *argument)
{
	struct producer_table *table = argument;

	timer_set(&table->shed, shedder_step(&table->shedder, clock_now()));
}

/* A link may still ask a former producer whether it has given writes up. */
static bool is_obsolete(const struct producer_io *io, msec now)
{
	if (io->is_former)
		return now - MAX(io->abandoned_at, io->refused_at) > REFUSAL_KEPT;
	if (io->producer.sequences.states)
		return false;
	return now - io->used_at > PRODUCER_IDLE && !io->producer.history.sets;
}

static void sweep(void *argument)
{
	struct producer_table *table = argument;
	struct producer_io *io, *next;
	msec now = clock_now();

	if (table->shed.due == NEVER)
		shed(table);
	sender_table_tidy(&table->senders, now);
	history_table_tidy(table->histories, now);
	count_evictions(table, now);
	report_evictions(table, now);
	HASH_ITER(hh, table->producer_ios, io, next) {
		history_tidy(&io->producer.history, now);
		sequences_expire(&io->producer.sequences, now - SEQUENCES_KEPT);
		if (io->term)
			timer_set(&io->timer, term_step(io->term, now));
		if (in_use(io))
			io->used_at = now;
		else if (is_obsolete(io, now))
			remove_producer(table, io);
		else if (now - io->used_at > CONNS_LINGER)
			producer_io_disconnect(io);
	}
	if (table->producer_ios)
		timer_set(&table->sweep, now + SECOND);
}

void producer_table_leaders_changed(struct producer_table *table)
{
	for (struct producer_io *io = table->producer_ios; io; io = io->hh.next) {
		if (io->producer.sender.awaits_metadata) {
			sender_wake_delayed(&io->producer.sender);
			timer_fire_now(&io->timer);
		}
	}
}

bool producer_table_busy(const struct producer_table *table)
{
	for (const struct producer_io *io = table->producer_ios; io; io = io->hh.next) {
		if (sender_busy(&io->producer.sender) ||
		    (io->term && term_is_busy(io->term, clock_now())))
			return true;
	}
	return false;
}

void producer_table_note_refusal(struct producer_io *io, struct span topic, msec now)
{
	const struct config *config = config_latest(io->table->upstream->config);

	if (config->groups.count == 0 || io->refused_at == now)
		return;

	char *client_id = xspandup(client_key_id(io->key)), *name = xspandup(topic);
	EACH(group, config->groups) {
		if (group_may_write(group, client_id, name))
			io->refused_at = now;
	}
	free(client_id);
	free(name);
}

/*
 * The proxy cannot tell whether a refused write was retried or given up. So it counts as open while
 * refusals go on, and then as abandoned. That costs the app one rewind, and not one for each retry.
 */
static void add_failed_writes(const struct producer_io *io, struct open_writes *writes)
{
	writes->abandoned_at = MAX(writes->abandoned_at, io->abandoned_at);
	if (clock_now() - io->refused_at < REFUSALS_END)
		writes->oldest = 0;
	else
		writes->abandoned_at = MAX(writes->abandoned_at, io->refused_at);
}

static void add_open_writes(const struct producer_io *io, const struct group_config *group,
                            struct open_writes *writes)
{
	const struct sender *sender = &io->producer.sender;
	char *client_id = xspandup(client_key_id(io->key));

	if (group_may_write(group, client_id, NULL))
		add_failed_writes(io, writes);
	for (const struct partition_queue *queue = sender_busy(sender) ? sender->queues : NULL;
	     queue; queue = queue->hh.next) {
		if (partition_queue_has_work(queue) &&
		    group_may_write(group, client_id, queue->tp.topic))
			writes->oldest = MIN(writes->oldest, partition_queue_front(queue)->arrived);
	}
	free(client_id);
}

struct open_writes producer_table_open_writes(const struct producer_table *table,
                                              const struct group_config *group,
                                              const struct in6_addr *ip)
{
	struct open_writes writes = {.oldest = NEVER};

	for (const struct producer_io *io = table->producer_ios; io; io = io->hh.next) {
		if (client_key_is_at(io->key, ip))
			add_open_writes(io, group, &writes);
	}
	return writes;
}

void producer_table_snapshot(const struct producer_table *table, struct snapshot *snapshot)
{
	for (const struct producer_io *io = table->producer_ios; io; io = io->hh.next)
		producer_stats_snapshot(&io->stats, &io->producer, table->upstream->metadata_cache,
		                        snapshot);
}

void producer_table_init(struct producer_table *table)
{
	timer_init(&table->sweep, table->upstream->loop, sweep, table);
	timer_init(&table->shed, table->upstream->loop, shed, table);
	table->shedder.wake = producer_io_wake;
}

void producer_table_free(struct producer_table *table)
{
	HASH_DESTROY(table->producer_ios, producer_io_free);
	sender_table_free(&table->senders);
	shedder_free(&table->shedder);
	timer_free(&table->sweep);
	timer_free(&table->shed);
}
