#include "proxy/runtime/courier.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/config/groups.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/accounts.h"
#include "proxy/runtime/keeper.h"
#include "proxy/runtime/shipment.h"

#define INIT_PRODUCER_ID_VERSION 1
#define CONNS_LINGER (5 * SECOND)
#define CLIENT_IDLE (10 * MINUTE)
#define EVICTION_REPORTS (10 * MINUTE)
#define CLIENTS_MAX 100000
/* However full other workers have made the tables. */
#define CLIENTS_ALWAYS_ADMITTED 256
/* The hash tables and events that a courier has besides its own struct. */
#define COURIER_OVERHEAD (2 * KIB)

/* How old the word on a topic's ID may be when a connection begins. No wipe is over so soon. */
#define TOPIC_ID_FRESH SECOND

static struct producer_ids producer_ids = {PTHREAD_MUTEX_INITIALIZER};

/* A broker connection to one broker. Each client has its own, since a broker throttles by muting
 * one. */
struct producer_conn {
	struct courier *courier;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct broker_request broker_request, log_ends_request;
	bool busy;
	msec opened_at, sent_at;
	struct producer_conn *next;
};

struct courier {
	struct producer producer;
	struct depot *depot;
	struct accounts accounts;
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

#define WHO(courier) client_key_format((courier)->name).text

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct producer_conn *conn = self;
	struct courier *courier = conn->courier;

	conn->broker_conn = NULL;
	courier->doubts_since = clock_now();
	if (!conn->busy)
		return;
	log_warning("%s: retrying a write: %s", WHO(courier), why);
	accounts_conn_failed(&courier->accounts, why, clock_now());
	conn->busy = false;
	sender_answered(&courier->producer.sender, conn->broker, NULL, clock_now());
	timer_fire_now(&courier->timer);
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
		histogram_add(&conn->courier->depot->counters->totals.round_trip,
		              now - conn->sent_at);
		timer_fire_now(&conn->courier->timer);
		sender_answered(&conn->courier->producer.sender, conn->broker, &response, now);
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

	if (!shipment_read_log_ends(broker_request, body, &conn->courier->producer.sender,
	                            clock_now()))
		broker_conn_abort(conn->broker_conn, "its ListOffsets answer is malformed");
}

static struct producer_conn *conn_to(struct courier *courier, int32_t broker)
{
	struct producer_conn *conn;

	LL_SEARCH_SCALAR(courier->conns, conn, broker, broker);
	if (!conn) {
		conn = xcalloc(1, sizeof(*conn));
		conn->courier = courier;
		conn->broker = broker;
		conn->broker_request =
		    (struct broker_request){.impatient = true, .answered = on_produced};
		conn->log_ends_request =
		    (struct broker_request){.impatient = true, .answered = on_log_ends};
		LL_PREPEND(courier->conns, conn);
	}
	if (!conn->broker_conn) {
		conn->broker_conn =
		    broker_conn_open(courier->depot->upstream, broker,
		                     (struct broker_conn_owner){on_conn_failed, conn});
		conn->opened_at = clock_now();
	}
	return conn;
}

static void send_batches(void *self, int32_t broker, const struct partition_queue *queues)
{
	struct courier *courier = self;

	if (partition_queue_txn_route(queues)) {
		keeper_deliver(
		    CONTAINER_OF(queues->inflight.record_sets, struct partition_write, record_set)
		        ->gate,
		    &courier->producer.sender, &courier->timer, broker, queues);
		return;
	}

	struct producer_conn *conn = conn_to(courier, broker);
	conn->busy = true;
	conn->sent_at = queues->inflight.sent_at;
	shipment_ask_log_ends(conn->broker_conn, &conn->log_ends_request,
	                      client_key_id(courier->name), queues);
	shipment_send(conn->broker_conn, &conn->broker_request, client_key_id(courier->name),
	              queues, courier->depot->upstream->config->proxy.request_timeout);
}

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	const struct courier *courier = self;

	return metadata_cache_leader(courier->depot->upstream->metadata_cache, tp->topic,
	                             tp->partition, error);
}

/*
 * A wipe ends every connection. So an ID is good for as long as the line to the leader is the one
 * that was open when the cluster gave it.
 */
static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, struct uuid *id)
{
	const struct courier *courier = self;
	struct metadata_cache *metadata_cache = courier->depot->upstream->metadata_cache;
	int32_t leader = metadata_cache_last_leader(metadata_cache, tp->topic, tp->partition);
	const struct producer_conn *conn;

	LL_SEARCH_SCALAR(courier->conns, conn, broker, leader);
	struct topic_freshness freshness = {
	    .required =
	        (conn && conn->broker_conn ? conn->opened_at : clock_now()) - TOPIC_ID_FRESH,
	    .wanted = MAX(since, courier->doubts_since)};
	return metadata_cache_topic_id(metadata_cache, tp->topic, freshness, id);
}

static void note_retry(void *self, const struct topic_partition *tp, int16_t error)
{
	struct courier *courier = self;

	accounts_retry(&courier->accounts, error);
	courier->doubts_since = clock_now();
	if (error == ERR_DUPLICATE_SEQUENCE_NUMBER)
		log_warning("%s: another producer uses its producer ID on %s-%d, so the batch goes "
		            "again under a new one",
		            WHO(courier), tp->topic, tp->partition);
	else if (error != ERR_NETWORK_EXCEPTION)
		log_info("%s: retrying a write to %s-%d after error %d (%s)", WHO(courier),
		         tp->topic, tp->partition, error, error_name(error));
	metadata_cache_doubt(courier->depot->upstream->metadata_cache, tp->topic);
}

static void on_id_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct courier *courier = self;

	log_warning("%s: cannot get a producer ID yet: %s", WHO(courier), why);
	accounts_conn_failed(&courier->accounts, why, clock_now());
	courier->id_conn = NULL;
}

static void request_producer_id(struct courier *courier)
{
	struct init_producer_id_request request = {.transaction_timeout_ms = INT32_MAX};

	broker_conn_send(courier->id_conn, &courier->id_request, client_key_id(courier->name),
	                 &request);
}

/* After an error that may pass, the sender asks again by itself. */
static void on_producer_id(struct broker_request *broker_request, struct buffer *frame,
                           struct cursor *body)
{
	struct courier *courier = CONTAINER_OF(broker_request, struct courier, id_request);
	struct init_producer_id_response response;

	if (!response_read(broker_request->key, broker_request->version, body, NULL, &response)) {
		broker_conn_abort(courier->id_conn, "its InitProducerId answer is malformed");
		return;
	}
	if (!response.error &&
	    !sender_set_producer_id(&courier->producer.sender, response.producer_id)) {
		log_info("%s: producer ID %lld is still in use, so it asks for another",
		         WHO(courier), (long long)response.producer_id);
		request_producer_id(courier);
		return;
	}
	broker_conn_close(courier->id_conn);
	courier->id_conn = NULL;
	if (response.error == ERR_NONE) {
		log_info("%s writes as producer ID %lld", WHO(courier),
		         (long long)response.producer_id);
	} else if (response.error == ERR_CLUSTER_AUTHORIZATION_FAILED) {
		/* The user may write to no topic, and this is what a direct write would be told. */
		sender_refuse(&courier->producer.sender, ERR_TOPIC_AUTHORIZATION_FAILED,
		              clock_now());
	} else if (error_is_permanent(response.error)) {
		sender_refuse(&courier->producer.sender, response.error, clock_now());
	}
	timer_fire_now(&courier->timer);
}

static void ask_for_producer_id(void *self)
{
	struct courier *courier = self;

	if (courier->id_conn)
		return;
	courier->id_conn = broker_conn_open(courier->depot->upstream, ANY_BROKER,
	                                    (struct broker_conn_owner){on_id_conn_failed, courier});
	courier->id_request = (struct broker_request){.key = API_INIT_PRODUCER_ID,
	                                              .version = INIT_PRODUCER_ID_VERSION,
	                                              .impatient = true,
	                                              .answered = on_producer_id};
	request_producer_id(courier);
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	struct courier *courier = self;

	topic.len = MIN(topic.len, TOPIC_MAX_LEN);
	accounts_failure(&courier->accounts, outcome, clock_now());
	if (outcome->abandoned)
		courier->abandoned_at = clock_now();
	if (outcome->abandoned)
		log_error("%s: abandoned a write to %.*s-%d, which no broker confirmed in time",
		          WHO(courier), SPAN_ARGS(topic), partition);
	else if (outcome->error == ERR_TOPIC_AUTHORIZATION_FAILED)
		log_warning("%s: a write to %.*s-%d failed with error %d (%s): its Kafka user "
		            "needs the ACL Write on that topic",
		            WHO(courier), SPAN_ARGS(topic), partition, outcome->error,
		            error_name(outcome->error));
	else
		log_warning("%s: a write to %.*s-%d failed with error %d (%s)%s%.*s", WHO(courier),
		            SPAN_ARGS(topic), partition, outcome->error, error_name(outcome->error),
		            outcome->message.len ? ": " : "", SPAN_ARGS(outcome->message));
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	struct courier *courier = self;

	accounts_degraded(&courier->accounts, &courier->producer, tp, clock_now());
	log_warning("%s: degraded on %s-%d: %s", WHO(courier), tp->topic, tp->partition, why);
}

static void report_absorbed(void *self, const struct topic_partition *tp, struct retry_rules rule,
                            const struct absorbed *absorbed)
{
	struct courier *courier = self;

	accounts_duplicates(&courier->accounts, tp, (int)rule.match, rule.observe, absorbed->count);
	log_info("%s: %s %d duplicate%s in %s-%d by rule %s, first offset %lld", WHO(courier),
	         rule.observe ? "observed" : "absorbed", absorbed->count,
	         absorbed->count == 1 ? "" : "s", tp->topic, tp->partition,
	         match_level_names[rule.match], (long long)absorbed->first_offset);
}

static void report_identified(void *self, const struct topic_partition *tp, bool observed,
                              const struct id_counts *counts)
{
	struct courier *courier = self;
	msec now = clock_now();

	if (counts->missing + counts->bad_json > 0)
		counters_degraded(courier->depot->counters, DEGRADED_ID_MISSING,
		                  now + DEGRADED_LASTS);
	if (counts->repeats > 0) {
		accounts_duplicates(&courier->accounts, tp, RULE_MESSAGE_ID, observed,
		                    (int64_t)counts->repeats);
		log_info("%s: %s %llu duplicate%s in %s-%d by rule message.id", WHO(courier),
		         observed ? "observed" : "absorbed", (unsigned long long)counts->repeats,
		         counts->repeats == 1 ? "" : "s", tp->topic, tp->partition);
	}
	if (counts->differing + counts->missing + counts->bad_json == 0 ||
	    now < courier->next_id_warning)
		return;
	courier->next_id_warning = now + MINUTE;
	log_warning("%s: a record for %s %s", WHO(courier), tp->topic,
	            counts->differing ? "repeats a message ID with another value; if that is no "
	                                "retry, the ID is not unique"
	            : counts->missing ? "has no message ID, and is written"
	                              : "is not valid JSON, and is written");
}

static void report_stored(void *self, const struct partition_write *write, msec now)
{
	struct courier *courier = self;

	accounts_stored(&courier->accounts, &courier->producer, write, now);
}

static const struct sender_io io = {find_leader, note_retry, ask_for_producer_id, send_batches,
                                    find_topic_id};
static const struct producer_reports reports = {report_failure, report_degraded, report_absorbed,
                                                report_identified, report_stored};

static void step(void *argument)
{
	struct courier *courier = argument;

	timer_set(&courier->timer, sender_step(&courier->producer.sender, clock_now()));
}

void courier_wake(struct producer *producer)
{
	timer_fire_now(&CONTAINER_OF(producer, struct courier, producer)->timer);
}

static void hang_up(struct courier *courier)
{
	struct producer_conn *conn, *next;

	LL_FOREACH_SAFE(courier->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		free(conn);
	}
	broker_conn_close(courier->id_conn);
	courier->conns = NULL;
	courier->id_conn = NULL;
}

static size_t courier_size(const struct courier *courier)
{
	return sizeof(*courier) + courier->name.len + COURIER_OVERHEAD;
}

static void courier_free(struct courier *courier)
{
	if (sender_busy(&courier->producer.sender))
		log_warning("%s: stopping with unconfirmed writes%s", WHO(courier),
		            courier->depot->journal ? "; those that were sent stay in the journal"
		                                    : "");
	hang_up(courier);
	producer_free(&courier->producer, clock_now());
	client_table_unref(courier->depot->client_table, courier->accounts.info);
	free(courier->accounts.broker_conn_error);
	timer_free(&courier->timer);
	memory_refund(POOL_TABLES, courier_size(courier));
	free(courier);
}

static void dismiss(struct depot *depot, struct courier *courier)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(depot->couriers, courier);
	courier_free(courier);
}

static bool in_use(const struct courier *courier)
{
	return courier->producer.sources > 0 || sender_busy(&courier->producer.sender);
}

/* The oldest idle one, and if possible one without credits, whose retries are nearly sure to come.
 */
static struct courier *choose_victim(const struct depot *depot)
{
	struct courier *victim = NULL;

	for (struct courier *courier = depot->couriers; courier; courier = courier->hh.next) {
		if (in_use(courier))
			continue;
		if (history_unacked(&courier->producer.history) == 0)
			return courier;
		victim = victim ? victim : courier;
	}
	return victim;
}

static struct courier *find(const struct depot *depot, struct span name)
{
	struct courier *courier;

	HASH_FIND(hh, depot->couriers, name.data, (unsigned)name.len, courier);
	return courier;
}

bool depot_admits(struct depot *depot, struct span name)
{
	if (find(depot, name) || (HASH_COUNT(depot->couriers) < CLIENTS_MAX &&
	                          memory_has_room(POOL_TABLES, COURIER_OVERHEAD)))
		return true;

	struct courier *victim = choose_victim(depot);
	if (!victim)
		return HASH_COUNT(depot->couriers) < CLIENTS_ALWAYS_ADMITTED;

	size_t unacked_count = history_unacked(&victim->producer.history);
	depot->histories->evicted_unacked += unacked_count;
	depot->histories->evicted_answered += victim->producer.history.entries - unacked_count;
	dismiss(depot, victim);
	return true;
}

static struct courier *courier_new(struct depot *depot, struct span name)
{
	struct courier *courier = xcalloc(1, sizeof(*courier) + name.len);
	struct sender *sender = &courier->producer.sender;

	courier->depot = depot;
	courier->name = (struct span){memcpy(courier + 1, name.data, name.len), name.len};
	courier->accounts =
	    (struct accounts){depot->counters, client_table_ref(depot->client_table, name)};
	memory_charge(POOL_TABLES, courier_size(courier));
	producer_init(&courier->producer,
	              (struct producer_setup){depot->upstream->config, &io, &reports, courier,
	                                      courier->name, depot->histories, depot->journal,
	                                      depot->id_index});
	sender->context.producer_ids = &producer_ids;
	/* The history's records are true only of the topic whose ID the partition queue has. */
	sender->queue_idle =
	    MAX(sender->queue_idle, 2 * depot->upstream->config->proxy.retry_window);
	timer_init(&courier->timer, depot->upstream->loop, step, courier);
	HASH_ADD_KEYPTR(hh, depot->couriers, courier->name.data, (unsigned)name.len, courier);
	return courier;
}

struct producer *depot_client(struct depot *depot, struct span name)
{
	struct courier *courier = find(depot, name);

	if (!courier)
		courier = courier_new(depot, name);
	courier->used_at = clock_now();
	/* A new connection may bring retries, which a topic that was made again does not hold. */
	if (courier->producer.history.sets)
		courier->doubts_since =
		    MAX(courier->doubts_since, courier->used_at - TOPIC_ID_FRESH);
	timer_set(&depot->sweep, courier->used_at + SECOND);
	return &courier->producer;
}

static void count_evictions(struct depot *depot, msec now)
{
	struct history_table *histories = depot->histories;
	struct counters *counters = depot->counters;

	if (histories->evicted_answered > 0)
		counters_degraded(counters, DEGRADED_ANSWERED_EVICTED, now + DEGRADED_LASTS);
	if (histories->evicted_unacked > 0)
		counters_degraded(counters, DEGRADED_UNACKED_EVICTED, now + DEGRADED_LASTS);
	counters->totals.evicted[false] += (int64_t)histories->evicted_answered;
	counters->totals.evicted[true] += (int64_t)histories->evicted_unacked;
	depot->evicted_answered += histories->evicted_answered;
	depot->evicted_unacked += histories->evicted_unacked;
	histories->evicted_answered = histories->evicted_unacked = 0;
}

static void report_evictions(struct depot *depot, msec now)
{
	if (now < depot->next_report || depot->evicted_answered + depot->evicted_unacked == 0)
		return;
	log_write(
	    NULL, depot->evicted_unacked ? LOG_WARNING : LOG_INFO,
	    "forgot %llu unacknowledged and %llu answered records before the end of retry.window, "
	    "so their retries would be written again; a higher memory.limit keeps more",
	    (unsigned long long)depot->evicted_unacked,
	    (unsigned long long)depot->evicted_answered);
	depot->evicted_answered = depot->evicted_unacked = 0;
	depot->next_report = now + EVICTION_REPORTS;
}

static void sweep(void *argument)
{
	struct depot *depot = argument;
	struct courier *courier, *next;
	msec now = clock_now();

	history_table_tidy(depot->histories, now);
	count_evictions(depot, now);
	report_evictions(depot, now);
	HASH_ITER(hh, depot->couriers, courier, next) {
		history_tidy(&courier->producer.history, now);
		if (in_use(courier))
			courier->used_at = now;
		else if (now - courier->used_at > CLIENT_IDLE && !courier->producer.history.sets)
			dismiss(depot, courier);
		else if (now - courier->used_at > CONNS_LINGER)
			hang_up(courier);
	}
	if (depot->couriers)
		timer_set(&depot->sweep, now + SECOND);
}

void depot_nudge(struct depot *depot)
{
	for (struct courier *courier = depot->couriers; courier; courier = courier->hh.next) {
		if (courier->producer.sender.resting) {
			sender_nudge(&courier->producer.sender);
			timer_fire_now(&courier->timer);
		}
	}
}

bool depot_busy(const struct depot *depot)
{
	for (const struct courier *courier = depot->couriers; courier; courier = courier->hh.next) {
		if (sender_busy(&courier->producer.sender))
			return true;
	}
	return false;
}

static void survey_courier(const struct courier *courier, const struct group_config *group,
                           struct open_writes *writes)
{
	char *client_id = xspandup(client_key_id(courier->name));

	if (group_may_write(group, client_id, NULL))
		writes->abandoned_at = MAX(writes->abandoned_at, courier->abandoned_at);
	for (const struct partition_queue *queue = courier->producer.sender.queues; queue;
	     queue = queue->hh.next) {
		if (partition_queue_has_work(queue) &&
		    group_may_write(group, client_id, queue->tp.topic))
			writes->oldest = MIN(writes->oldest, partition_queue_front(queue)->arrived);
	}
	free(client_id);
}

struct open_writes depot_open_writes(const struct depot *depot, const struct group_config *group,
                                     const struct in6_addr *ip)
{
	struct open_writes writes = {NEVER};

	for (const struct courier *courier = depot->couriers; courier; courier = courier->hh.next) {
		if (client_key_is_at(courier->name, ip))
			survey_courier(courier, group, &writes);
	}
	return writes;
}

void depot_survey(const struct depot *depot, struct snapshot *snapshot)
{
	for (const struct courier *courier = depot->couriers; courier; courier = courier->hh.next)
		accounts_survey(&courier->accounts, &courier->producer,
		                depot->upstream->metadata_cache, snapshot);
}

void depot_init(struct depot *depot)
{
	timer_init(&depot->sweep, depot->upstream->loop, sweep, depot);
}

void depot_free(struct depot *depot)
{
	HASH_DESTROY(depot->couriers, courier_free);
	timer_free(&depot->sweep);
}
