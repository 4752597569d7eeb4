#include "proxy/runtime/producer_io.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/config/groups.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/gate_io.h"
#include "proxy/runtime/produce_encode.h"
#include "proxy/runtime/producer_stats.h"

#define INIT_PRODUCER_ID_VERSION 1
#define CONNS_LINGER (5 * SECOND)
#define CLIENT_IDLE (10 * MINUTE)
#define EVICTION_REPORTS (10 * MINUTE)
#define CLIENTS_MAX 100000
/* However full other workers have made the tables. */
#define CLIENTS_ALWAYS_ADMITTED 256
/* The hash tables and events that a producer has besides its own struct. */
#define PRODUCER_OVERHEAD (2 * KIB)

/* How old the word on a topic's ID may be when a connection begins. No wipe is over so soon. */
#define TOPIC_ID_FRESH SECOND

static struct producer_ids producer_ids = {PTHREAD_MUTEX_INITIALIZER};

/* A broker connection to one broker. Each client has its own, since a broker throttles by muting
 * one. */
struct producer_conn {
	struct producer_io *producer_io;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct broker_request broker_request, log_ends_request;
	bool busy;
	msec opened_at, sent_at;
	struct producer_conn *next;
};

struct producer_io {
	struct producer producer;
	struct producer_table *producers;
	struct producer_stats stats;
	struct timer timer;
	struct producer_conn *conns;
	struct broker_conn *id_conn; /* while it asks for a producer ID */
	struct broker_request id_request;
	msec used_at, next_id_warning;
	msec abandoned_at; /* when it last gave up a write */
	msec doubts_since; /* it wants topic IDs that are no older than this */
	UT_hash_handle hh;
	struct span name; /* its bytes follow the struct */
};

#define WHO(producer_io) client_key_format((producer_io)->name).text

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_conn *conn = self;
	struct producer_io *producer_io = conn->producer_io;

	conn->broker_conn = NULL;
	producer_io->doubts_since = clock_now();
	if (!conn->busy)
		return;
	log_warning("%s: retrying a write: %s", WHO(producer_io), why);
	producer_stats_conn_failed(&producer_io->stats, why, clock_now());
	conn->busy = false;
	sender_answered(&producer_io->producer.sender, conn->broker, NULL, clock_now());
	timer_fire_now(&producer_io->timer);
}

static void on_produced(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_conn *conn =
	    CONTAINER_OF(broker_request, struct producer_conn, broker_request);
	struct produce_response response;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &response)) {
		msec now = clock_now();

		conn->busy = false;
		histogram_add(&conn->producer_io->producers->counters->totals.round_trip,
		              now - conn->sent_at);
		timer_fire_now(&conn->producer_io->timer);
		sender_answered(&conn->producer_io->producer.sender, conn->broker, &response, now);
	} else {
		broker_conn_abort(conn->broker_conn, "its Produce answer is malformed");
	}
	arena_free(&arena);
}

static void on_log_ends(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct producer_conn *conn =
	    CONTAINER_OF(broker_request, struct producer_conn, log_ends_request);

	if (!produce_encode_read_log_ends(broker_request, body, &conn->producer_io->producer.sender,
	                                  clock_now()))
		broker_conn_abort(conn->broker_conn, "its ListOffsets answer is malformed");
}

static struct producer_conn *conn_to(struct producer_io *producer_io, int32_t broker)
{
	struct producer_conn *conn;

	LL_SEARCH_SCALAR(producer_io->conns, conn, broker, broker);
	if (!conn) {
		conn = xcalloc(1, sizeof(*conn));
		conn->producer_io = producer_io;
		conn->broker = broker;
		conn->broker_request =
		    (struct broker_request){.impatient = true, .answered = on_produced};
		conn->log_ends_request =
		    (struct broker_request){.impatient = true, .answered = on_log_ends};
		LL_PREPEND(producer_io->conns, conn);
	}
	if (!conn->broker_conn) {
		conn->broker_conn =
		    broker_conn_open(producer_io->producers->upstream, broker,
		                     (struct broker_conn_owner){on_conn_failed, conn});
		conn->opened_at = clock_now();
	}
	return conn;
}

static void send_to_txn(void *self, const struct partition_queue *queues)
{
	struct producer_io *producer_io = self;
	const struct partition_write *write =
	    CONTAINER_OF(queues->inflight.record_sets, struct partition_write, record_set);

	gate_io_deliver(write->gate, &producer_io->producer.sender, &producer_io->timer, queues);
}

static void send_batches(void *self, int32_t broker, const struct partition_queue *queues)
{
	struct producer_io *producer_io = self;
	struct producer_conn *conn = conn_to(producer_io, broker);
	conn->busy = true;
	conn->sent_at = queues->inflight.sent_at;
	produce_encode_ask_log_ends(conn->broker_conn, &conn->log_ends_request,
	                            client_key_id(producer_io->name), queues);
	produce_encode_send(conn->broker_conn, &conn->broker_request,
	                    client_key_id(producer_io->name), queues,
	                    producer_io->producers->upstream->config->proxy.request_timeout);
}

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	const struct producer_io *producer_io = self;

	return metadata_cache_leader(producer_io->producers->upstream->metadata_cache, tp->topic,
	                             tp->partition, error);
}

/*
 * A wipe ends every connection. So an ID is good for as long as the line to the leader is the one
 * that was open when the cluster gave it.
 */
static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, struct uuid *id)
{
	const struct producer_io *producer_io = self;
	struct metadata_cache *metadata_cache = producer_io->producers->upstream->metadata_cache;
	int32_t leader = metadata_cache_last_leader(metadata_cache, tp->topic, tp->partition);
	const struct producer_conn *conn;

	LL_SEARCH_SCALAR(producer_io->conns, conn, broker, leader);
	struct topic_freshness freshness = {
	    .required =
	        (conn && conn->broker_conn ? conn->opened_at : clock_now()) - TOPIC_ID_FRESH,
	    .wanted = MAX(since, producer_io->doubts_since)};
	return metadata_cache_topic_id(metadata_cache, tp->topic, freshness, id);
}

static void note_retry(void *self, const struct topic_partition *tp, int16_t error)
{
	struct producer_io *producer_io = self;

	producer_stats_retry(&producer_io->stats, error);
	producer_io->doubts_since = clock_now();
	if (error == ERR_DUPLICATE_SEQUENCE_NUMBER)
		log_warning("%s: another producer uses its producer ID on %s-%d, so the batch goes "
		            "again under a new one",
		            WHO(producer_io), tp->topic, tp->partition);
	else if (error != ERR_NETWORK_EXCEPTION)
		log_info("%s: retrying a write to %s-%d after error %d (%s)", WHO(producer_io),
		         tp->topic, tp->partition, error, error_name(error));
	metadata_cache_doubt(producer_io->producers->upstream->metadata_cache, tp->topic);
}

static void on_id_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_io *producer_io = self;

	log_warning("%s: cannot get a producer ID yet: %s", WHO(producer_io), why);
	producer_stats_conn_failed(&producer_io->stats, why, clock_now());
	producer_io->id_conn = NULL;
}

static void request_producer_id(struct producer_io *producer_io)
{
	struct init_producer_id_request request = {.transaction_timeout_ms = INT32_MAX};

	broker_conn_send(producer_io->id_conn, &producer_io->id_request,
	                 client_key_id(producer_io->name), &request);
}

/* After an error that may pass, the sender asks again by itself. */
static void on_producer_id(struct broker_request *broker_request, struct buffer *frame,
                           struct cursor *body)
{
	struct producer_io *producer_io =
	    CONTAINER_OF(broker_request, struct producer_io, id_request);
	struct init_producer_id_response response;

	if (!response_read(broker_request->key, broker_request->version, body, NULL, &response)) {
		broker_conn_abort(producer_io->id_conn, "its InitProducerId answer is malformed");
		return;
	}
	if (!response.error &&
	    !sender_set_producer_id(&producer_io->producer.sender, response.producer_id)) {
		log_info("%s: producer ID %lld is still in use, so it asks for another",
		         WHO(producer_io), (long long)response.producer_id);
		request_producer_id(producer_io);
		return;
	}
	broker_conn_close(producer_io->id_conn);
	producer_io->id_conn = NULL;
	if (response.error == ERR_NONE) {
		log_info("%s writes as producer ID %lld", WHO(producer_io),
		         (long long)response.producer_id);
	} else if (response.error == ERR_CLUSTER_AUTHORIZATION_FAILED) {
		/* The user may write to no topic, and this is what a direct write would be told. */
		sender_refuse(&producer_io->producer.sender, ERR_TOPIC_AUTHORIZATION_FAILED,
		              clock_now());
	} else if (error_is_permanent(response.error)) {
		sender_refuse(&producer_io->producer.sender, response.error, clock_now());
	}
	timer_fire_now(&producer_io->timer);
}

static void ask_for_producer_id(void *self)
{
	struct producer_io *producer_io = self;

	if (producer_io->id_conn)
		return;
	producer_io->id_conn =
	    broker_conn_open(producer_io->producers->upstream, ANY_BROKER,
	                     (struct broker_conn_owner){on_id_conn_failed, producer_io});
	producer_io->id_request = (struct broker_request){.key = API_INIT_PRODUCER_ID,
	                                                  .version = INIT_PRODUCER_ID_VERSION,
	                                                  .impatient = true,
	                                                  .answered = on_producer_id};
	request_producer_id(producer_io);
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	struct producer_io *producer_io = self;

	topic.len = MIN(topic.len, TOPIC_MAX_LEN);
	producer_stats_failure(&producer_io->stats, outcome, clock_now());
	if (outcome->abandoned)
		producer_io->abandoned_at = clock_now();
	if (outcome->abandoned)
		log_error("%s: abandoned a write to %.*s-%d, which no broker confirmed in time",
		          WHO(producer_io), SPAN_ARGS(topic), partition);
	else if (outcome->error == ERR_TOPIC_AUTHORIZATION_FAILED)
		log_warning("%s: a write to %.*s-%d failed with error %d (%s): its Kafka user "
		            "needs the ACL Write on that topic",
		            WHO(producer_io), SPAN_ARGS(topic), partition, outcome->error,
		            error_name(outcome->error));
	else
		log_warning("%s: a write to %.*s-%d failed with error %d (%s)%s%.*s",
		            WHO(producer_io), SPAN_ARGS(topic), partition, outcome->error,
		            error_name(outcome->error), outcome->message.len ? ": " : "",
		            SPAN_ARGS(outcome->message));
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	struct producer_io *producer_io = self;

	producer_stats_degraded(&producer_io->stats, &producer_io->producer, tp, clock_now());
	log_warning("%s: degraded on %s-%d: %s", WHO(producer_io), tp->topic, tp->partition, why);
}

static void report_absorbed(void *self, const struct topic_partition *tp, struct retry_rules rule,
                            const struct absorbed *absorbed)
{
	struct producer_io *producer_io = self;

	producer_stats_duplicates(&producer_io->stats, tp, (int)rule.match, rule.observe,
	                          absorbed->count);
	log_info("%s: %s %d duplicate%s in %s-%d by rule %s, first offset %lld", WHO(producer_io),
	         rule.observe ? "observed" : "absorbed", absorbed->count,
	         absorbed->count == 1 ? "" : "s", tp->topic, tp->partition,
	         match_level_names[rule.match], (long long)absorbed->first_offset);
}

static void report_identified(void *self, const struct topic_partition *tp, bool observed,
                              const struct id_counts *counts)
{
	struct producer_io *producer_io = self;
	msec now = clock_now();

	if (counts->missing + counts->bad_json > 0)
		counters_degraded(producer_io->producers->counters, DEGRADED_ID_MISSING,
		                  now + DEGRADED_LASTS);
	if (counts->repeats > 0) {
		producer_stats_duplicates(&producer_io->stats, tp, RULE_MESSAGE_ID, observed,
		                          (int64_t)counts->repeats);
		log_info("%s: %s %llu duplicate%s in %s-%d by rule message.id", WHO(producer_io),
		         observed ? "observed" : "absorbed", (unsigned long long)counts->repeats,
		         counts->repeats == 1 ? "" : "s", tp->topic, tp->partition);
	}
	if (counts->differing + counts->missing + counts->bad_json == 0 ||
	    now < producer_io->next_id_warning)
		return;
	producer_io->next_id_warning = now + MINUTE;
	log_warning("%s: a record for %s %s", WHO(producer_io), tp->topic,
	            counts->differing ? "repeats a message ID with another value; if that is no "
	                                "retry, the ID is not unique"
	            : counts->missing ? "has no message ID, and is written"
	                              : "is not valid JSON, and is written");
}

static void report_stored(void *self, const struct partition_write *write, msec now)
{
	struct producer_io *producer_io = self;

	producer_stats_stored(&producer_io->stats, &producer_io->producer, write, now);
}

static const struct sender_io io = {find_leader,  note_retry,    ask_for_producer_id,
                                    send_batches, find_topic_id, send_to_txn};
static const struct producer_reports reports = {report_failure, report_degraded, report_absorbed,
                                                report_identified, report_stored};

static void step(void *argument)
{
	struct producer_io *producer_io = argument;

	timer_set(&producer_io->timer, sender_step(&producer_io->producer.sender, clock_now()));
}

void producer_io_wake(struct producer *producer)
{
	timer_fire_now(&CONTAINER_OF(producer, struct producer_io, producer)->timer);
}

static void hang_up(struct producer_io *producer_io)
{
	struct producer_conn *conn, *next;

	LL_FOREACH_SAFE(producer_io->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		free(conn);
	}
	broker_conn_close(producer_io->id_conn);
	producer_io->conns = NULL;
	producer_io->id_conn = NULL;
}

static size_t producer_io_size(const struct producer_io *producer_io)
{
	return sizeof(*producer_io) + producer_io->name.len + PRODUCER_OVERHEAD;
}

static void producer_io_free(struct producer_io *producer_io)
{
	if (sender_busy(&producer_io->producer.sender))
		log_warning("%s: stopping with unconfirmed writes%s", WHO(producer_io),
		            producer_io->producers->journal
		                ? "; those that were sent stay in the journal"
		                : "");
	hang_up(producer_io);
	producer_free(&producer_io->producer, clock_now());
	client_table_unref(producer_io->producers->client_table, producer_io->stats.info);
	free(producer_io->stats.broker_conn_error);
	timer_free(&producer_io->timer);
	memory_refund(POOL_TABLES, producer_io_size(producer_io));
	free(producer_io);
}

static void dismiss(struct producer_table *producers, struct producer_io *producer_io)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(producers->producer_ios, producer_io);
	producer_io_free(producer_io);
}

static bool in_use(const struct producer_io *producer_io)
{
	return producer_io->producer.sources > 0 || sender_busy(&producer_io->producer.sender);
}

/* The oldest idle one, and if possible one without credits, whose retries are nearly sure to come.
 */
static struct producer_io *choose_victim(const struct producer_table *producers)
{
	struct producer_io *victim = NULL;

	for (struct producer_io *producer_io = producers->producer_ios; producer_io;
	     producer_io = producer_io->hh.next) {
		if (in_use(producer_io))
			continue;
		if (history_unacked(&producer_io->producer.history) == 0)
			return producer_io;
		victim = victim ? victim : producer_io;
	}
	return victim;
}

static struct producer_io *find(const struct producer_table *producers, struct span name)
{
	struct producer_io *producer_io;

	HASH_FIND(hh, producers->producer_ios, name.data, (unsigned)name.len, producer_io);
	return producer_io;
}

bool producer_table_has_room(struct producer_table *producers, struct span name)
{
	if (find(producers, name) || (HASH_COUNT(producers->producer_ios) < CLIENTS_MAX &&
	                              memory_has_room(POOL_TABLES, PRODUCER_OVERHEAD)))
		return true;

	struct producer_io *victim = choose_victim(producers);
	if (!victim)
		return HASH_COUNT(producers->producer_ios) < CLIENTS_ALWAYS_ADMITTED;

	size_t unacked_count = history_unacked(&victim->producer.history);
	producers->histories->evicted_unacked += unacked_count;
	producers->histories->evicted_answered += victim->producer.history.entries - unacked_count;
	dismiss(producers, victim);
	return true;
}

static struct producer_io *producer_io_new(struct producer_table *producers, struct span name)
{
	struct producer_io *producer_io = xcalloc(1, sizeof(*producer_io) + name.len);
	struct sender *sender = &producer_io->producer.sender;

	producer_io->producers = producers;
	producer_io->name = (struct span){memcpy(producer_io + 1, name.data, name.len), name.len};
	producer_io->stats = (struct producer_stats){
	    producers->counters, client_table_ref(producers->client_table, name)};
	memory_charge(POOL_TABLES, producer_io_size(producer_io));
	producer_init(&producer_io->producer,
	              (struct producer_setup){producers->upstream->config, &io, &reports,
	                                      producer_io, producer_io->name, producers->histories,
	                                      producers->journal, producers->id_index});
	sender->context.producer_ids = &producer_ids;
	/* The history's records are true only of the topic whose ID the partition queue has. */
	sender->queue_idle =
	    MAX(sender->queue_idle, 2 * producers->upstream->config->proxy.retry_window);
	timer_init(&producer_io->timer, producers->upstream->loop, step, producer_io);
	HASH_ADD_KEYPTR(hh, producers->producer_ios, producer_io->name.data, (unsigned)name.len,
	                producer_io);
	return producer_io;
}

struct producer *producer_table_get(struct producer_table *producers, struct span name)
{
	struct producer_io *producer_io = find(producers, name);

	if (!producer_io)
		producer_io = producer_io_new(producers, name);
	producer_io->used_at = clock_now();
	/* A new connection may bring retries, which a topic that was made again does not hold. */
	if (producer_io->producer.history.sets)
		producer_io->doubts_since =
		    MAX(producer_io->doubts_since, producer_io->used_at - TOPIC_ID_FRESH);
	timer_set(&producers->sweep, producer_io->used_at + SECOND);
	return &producer_io->producer;
}

static void count_evictions(struct producer_table *producers, msec now)
{
	struct history_table *histories = producers->histories;
	struct counters *counters = producers->counters;

	if (histories->evicted_answered > 0)
		counters_degraded(counters, DEGRADED_ANSWERED_EVICTED, now + DEGRADED_LASTS);
	if (histories->evicted_unacked > 0)
		counters_degraded(counters, DEGRADED_UNACKED_EVICTED, now + DEGRADED_LASTS);
	counters->totals.evicted[false] += (int64_t)histories->evicted_answered;
	counters->totals.evicted[true] += (int64_t)histories->evicted_unacked;
	producers->evicted_answered += histories->evicted_answered;
	producers->evicted_unacked += histories->evicted_unacked;
	histories->evicted_answered = histories->evicted_unacked = 0;
}

static void report_evictions(struct producer_table *producers, msec now)
{
	if (now < producers->next_report ||
	    producers->evicted_answered + producers->evicted_unacked == 0)
		return;
	log_write(
	    NULL, producers->evicted_unacked ? LOG_WARNING : LOG_INFO,
	    "forgot %llu unacknowledged and %llu answered records before the end of retry.window, "
	    "so their retries would be written again; a higher memory.limit keeps more",
	    (unsigned long long)producers->evicted_unacked,
	    (unsigned long long)producers->evicted_answered);
	producers->evicted_answered = producers->evicted_unacked = 0;
	producers->next_report = now + EVICTION_REPORTS;
}

static void sweep(void *argument)
{
	struct producer_table *producers = argument;
	struct producer_io *producer_io, *next;
	msec now = clock_now();

	history_table_tidy(producers->histories, now);
	count_evictions(producers, now);
	report_evictions(producers, now);
	HASH_ITER(hh, producers->producer_ios, producer_io, next) {
		history_tidy(&producer_io->producer.history, now);
		if (in_use(producer_io))
			producer_io->used_at = now;
		else if (now - producer_io->used_at > CLIENT_IDLE &&
		         !producer_io->producer.history.sets)
			dismiss(producers, producer_io);
		else if (now - producer_io->used_at > CONNS_LINGER)
			hang_up(producer_io);
	}
	if (producers->producer_ios)
		timer_set(&producers->sweep, now + SECOND);
}

void producer_table_nudge(struct producer_table *producers)
{
	for (struct producer_io *producer_io = producers->producer_ios; producer_io;
	     producer_io = producer_io->hh.next) {
		if (producer_io->producer.sender.resting) {
			sender_nudge(&producer_io->producer.sender);
			timer_fire_now(&producer_io->timer);
		}
	}
}

bool producer_table_busy(const struct producer_table *producers)
{
	for (const struct producer_io *producer_io = producers->producer_ios; producer_io;
	     producer_io = producer_io->hh.next) {
		if (sender_busy(&producer_io->producer.sender))
			return true;
	}
	return false;
}

static void survey_producer(const struct producer_io *producer_io, const struct group_config *group,
                            struct open_writes *writes)
{
	char *client_id = xspandup(client_key_id(producer_io->name));

	if (group_may_write(group, client_id, NULL))
		writes->abandoned_at = MAX(writes->abandoned_at, producer_io->abandoned_at);
	for (const struct partition_queue *queue = producer_io->producer.sender.queues; queue;
	     queue = queue->hh.next) {
		if (partition_queue_has_work(queue) &&
		    group_may_write(group, client_id, queue->tp.topic))
			writes->oldest = MIN(writes->oldest, partition_queue_front(queue)->arrived);
	}
	free(client_id);
}

struct open_writes producer_table_open_writes(const struct producer_table *producers,
                                              const struct group_config *group,
                                              const struct in6_addr *ip)
{
	struct open_writes writes = {NEVER};

	for (const struct producer_io *producer_io = producers->producer_ios; producer_io;
	     producer_io = producer_io->hh.next) {
		if (client_key_is_at(producer_io->name, ip))
			survey_producer(producer_io, group, &writes);
	}
	return writes;
}

void producer_table_snapshot(const struct producer_table *producers, struct snapshot *snapshot)
{
	for (const struct producer_io *producer_io = producers->producer_ios; producer_io;
	     producer_io = producer_io->hh.next)
		producer_stats_snapshot(&producer_io->stats, &producer_io->producer,
		                        producers->upstream->metadata_cache, snapshot);
}

void producer_table_init(struct producer_table *producers)
{
	timer_init(&producers->sweep, producers->upstream->loop, sweep, producers);
}

void producer_table_free(struct producer_table *producers)
{
	HASH_DESTROY(producers->producer_ios, producer_io_free);
	timer_free(&producers->sweep);
}
