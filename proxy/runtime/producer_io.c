#include "proxy/runtime/producer_io.h"

#include <stdatomic.h>

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/gate_io.h"
#include "proxy/runtime/producer_conn.h"
#include "proxy/runtime/producer_id_request.h"
#include "proxy/runtime/producer_log_lines.h"
#include "proxy/runtime/producer_table.h"
#include "proxy/runtime/term.h"

/* How old a topic's ID may be when a connection opens. No cluster is wiped and back so quickly. */
#define TOPIC_ID_FRESH SECOND
/* A producer's small allocations: its timer, ID, source and indexes, and a few for each broker. */
#define PRODUCER_OVERHEAD KIB

static struct producer_ids producer_ids = {.lock = PTHREAD_MUTEX_INITIALIZER};
static _Atomic size_t total_size;

struct client_text producer_io_format(const struct producer_io *io)
{
	return client_key_format(io->key);
}

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	const struct producer_io *io = self;

	return metadata_cache_leader(io->table->upstream->metadata_cache, tp->topic, tp->partition,
	                             error);
}

/*
 * A wipe of the cluster ends every connection. So a cached topic ID stays valid as long as the
 * connection to the leader is the one that was open when the ID was fetched.
 */
static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, bool is_strict,
                          struct uuid *id)
{
	const struct producer_io *io = self;
	struct metadata_cache *metadata_cache = io->table->upstream->metadata_cache;
	int32_t leader = metadata_cache_last_leader(metadata_cache, tp->topic, tp->partition);
	struct topic_freshness freshness = {
	    .required = producer_conn_opened_at(io, leader) - TOPIC_ID_FRESH,
	    .wanted = MAX(since, io->topic_ids_stale_at),
	    .is_strict = is_strict,
	};

	if (is_strict)
		freshness.required = freshness.wanted;
	return metadata_cache_topic_id(metadata_cache, tp->topic, freshness, id);
}

static bool is_missing(void *self, const struct topic_partition *tp, msec since, bool *confirmed)
{
	const struct producer_io *io = self;

	return metadata_cache_lacks(io->table->upstream->metadata_cache, tp->topic, tp->partition,
	                            since, confirmed);
}

/* Only a partition's leader gives these errors. */
static bool confirms_leader(int16_t error)
{
	return error == ERR_NOT_ENOUGH_REPLICAS || error == ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND;
}

static void on_retry(void *self, const struct topic_partition *tp, int16_t error)
{
	struct producer_io *io = self;

	producer_stats_retry(&io->stats, error);
	if (error == ERR_DUPLICATE_SEQUENCE_NUMBER)
		log_warning("%s: another producer uses its producer ID on %s-%d, so the batch goes "
		            "again under a new one",
		            producer_io_format(io).text, tp->topic, tp->partition);
	else if (error != ERR_NETWORK_EXCEPTION)
		log_info("%s: retrying a write to %s-%d after error %d (%s)",
		         producer_io_format(io).text, tp->topic, tp->partition, error,
		         error_name(error));
	if (io->term && error == ERR_INVALID_PRODUCER_EPOCH)
		term_note_fenced(io->term);
	if (confirms_leader(error))
		return;
	io->topic_ids_stale_at = clock_now();
	metadata_cache_mark_stale(io->table->upstream->metadata_cache, tp->topic);
}

static void want_producer_id(void *self)
{
	producer_id_request_start(self);
}

static void send_to_broker(void *self, int32_t broker, const struct partition_queue *queues)
{
	producer_conn_send(self, broker, queues);
}

static bool takes_more(void *self, int32_t broker)
{
	return producer_conn_takes_more(self, broker);
}

static void disconnect(void *self, int32_t broker)
{
	producer_conn_close(self, broker);
}

static void send_to_txn(void *self, const struct partition_queue *queues)
{
	struct producer_io *io = self;
	const struct partition_write *write =
	    CONTAINER_OF(queues->inflight.record_sets, struct partition_write, record_set);

	gate_io_deliver(write->gate, &io->producer.sender, &io->timer, queues);
}

static bool may_send(void *self, msec now)
{
	const struct producer_io *io = self;

	return !io->term || term_may_send(io->term, now);
}

static bool may_judge(void *self, const struct partition_write *write, msec now)
{
	return term_may_judge(((struct producer_io *)self)->term, write, now);
}

static void await_ids(void *self)
{
	struct producer_io *io = self;

	id_waiters_add(io->table->id_waiters, &io->id_waiter);
}

static void on_ids_read(struct id_waiter *waiter)
{
	struct producer_io *io = CONTAINER_OF(waiter, struct producer_io, id_waiter);

	sender_wake_delayed(&io->producer.sender);
	timer_fire_now(&io->timer);
}

static const struct sender_io sender_io = {
    .leader = find_leader,
    .retrying = on_retry,
    .want_producer_id = want_producer_id,
    .send = send_to_broker,
    .takes_more = takes_more,
    .topic_id = find_topic_id,
    .send_to_txn = send_to_txn,
    .is_missing = is_missing,
    .disconnect = disconnect,
    .may_send = may_send,
};

static void step(void *argument)
{
	struct producer_io *io = argument;
	msec now = clock_now();

	if (io->term)
		term_withdraw_if_lost(io->term, now);
	timer_set(&io->timer, sender_step(&io->producer.sender, now));
	if (io->term)
		timer_set(&io->timer, term_step(io->term, now));
}

void producer_io_wake(struct producer *producer)
{
	timer_fire_now(&CONTAINER_OF(producer, struct producer_io, producer)->timer);
}

void producer_io_client_connected(struct producer_io *io)
{
	io->used_at = clock_now();
	/* It may bring retries, which must not be absorbed if the topic was recreated. */
	if (io->producer.history.sets)
		io->topic_ids_stale_at = MAX(io->topic_ids_stale_at, io->used_at - TOPIC_ID_FRESH);
}

void producer_io_disconnect(struct producer_io *io)
{
	producer_conn_close_all(io);
	producer_id_request_close(io);
}

static size_t producer_io_size(const struct producer_io *io)
{
	return heap_size(sizeof(*io) + io->key.len) + PRODUCER_OVERHEAD;
}

size_t producer_io_total_size(void)
{
	return total_size;
}

struct producer_io *producer_io_new(struct producer_table *table, struct span key)
{
	const struct config *config = table->upstream->config;
	struct producer_io *io = xcalloc(1, sizeof(*io) + key.len);
	struct sender *sender = &io->producer.sender;

	io->table = table;
	io->id_waiter.wake = on_ids_read;
	io->key = (struct span){memcpy(io + 1, key.data, key.len), key.len};
	io->stats.counters = table->counters;
	io->stats.clients = table->client_table;
	io->stats.name = io->key;
	memory_charge(POOL_TABLES, producer_io_size(io));
	total_size += producer_io_size(io);

	struct producer_setup setup = {
	    .config = config,
	    .io = &sender_io,
	    .reports = &producer_log_reports,
	    .self = io,
	    .name = io->key,
	    .histories = table->histories,
	    .journal = table->journal,
	    .id_index = table->id_index,
	    .await_ids = await_ids,
	    .shedder = &table->shedder,
	    .may_judge = table->terms ? may_judge : NULL,
	};
	producer_init(&io->producer, setup);
	sender->context.producer_ids = &producer_ids;
	sender->table = &table->senders;
	timer_init(&io->timer, table->upstream->loop, step, io);
	io->term = table->terms ? term_new(table->terms, io) : NULL;
	return io;
}

void producer_io_free(struct producer_io *io)
{
	if (sender_busy(&io->producer.sender))
		log_warning("%s: stopping with unconfirmed writes%s", producer_io_format(io).text,
		            io->table->journal ? "; those that were sent stay in the journal" : "");
	producer_io_disconnect(io);
	producer_free(&io->producer, clock_now());
	id_waiter_cancel(&io->id_waiter);
	term_free(io->term);
	free(io->stats.broker_conn_error);
	timer_free(&io->timer);
	memory_refund(POOL_TABLES, producer_io_size(io));
	total_size -= producer_io_size(io);
	free(io);
}
