#include "proxy/core/produce/producer.h"

#include <assert.h>
#include <stdatomic.h>

#include "proxy/core/produce/journal_codec.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/core/produce/shedder.h"

/* What a client may still have waiting when memory is short. */
#define MODEST_BACKLOG (256 * KIB)

/* The backlogs of all threads' producers. */
static _Atomic size_t all_backlogs;

static bool topic_is_current(struct history *history, const struct topic_partition *tp, msec since)
{
	return sender_topic_is_current(&CONTAINER_OF(history, struct producer, history)->sender, tp,
	                               since);
}

void producer_init(struct producer *producer, struct producer_setup setup)
{
	struct partition_queue_context context = {
	    .delivery_timeout = setup.config->proxy.delivery_timeout,
	    .hooks = &partition_write_hooks,
	    .owner = producer,
	};

	*producer = (struct producer){.setup = setup};
	sender_init(&producer->sender, context, setup.io, setup.self);
	history_init(&producer->history, setup.histories);
	producer->history.topic_is_current = topic_is_current;
	if (setup.shedder)
		shedder_add(setup.shedder, producer);
}

void producer_free(struct producer *producer, msec now)
{
	producer->closing = true;
	producer->setup.journal = NULL;
	sender_free(&producer->sender, now);
	assert(producer->sources == 0);
	history_free(&producer->history);
	sequences_free(&producer->sequences);
	if (producer->setup.shedder)
		shedder_remove(producer->setup.shedder, producer);
}

struct producer_source *producer_source_open(struct producer *producer,
                                             const struct producer_source_setup *setup, msec now)
{
	struct producer_source *source = xcalloc(1, sizeof(*source));
	struct history_conn_setup conn_setup = {
	    .id = setup->id,
	    .opened = setup->opened,
	    .tcp_ack = setup->tcp_ack,
	    .owner = setup->owner,
	    .correlation = setup->correlation,
	};

	source->producer = producer;
	source->setup = *setup;
	source->conn = history_conn_open(&producer->history, &conn_setup, now);
	producer->sources++;
	return source;
}

void producer_source_lose(struct producer_source *source, enum close_kind close, msec now)
{
	struct history_conn *conn = source->conn;

	if (conn->ended)
		return;
	history_conn_end(conn, close, now);
	if (conn->close == CLOSE_ORDERLY)
		journal_codec_append_orderly_close(source->producer, conn, now);
	else
		source->producer->failed_at = now;
}

void producer_source_set_close_may_hide(struct producer_source *source, bool may_hide)
{
	history_conn_set_close_may_hide(source->conn, may_hide);
}

void producer_source_note_correlation_id(struct producer_source *source, int32_t id)
{
	source->conn->correlation.last = id;
}

void producer_source_free_if_done(struct producer_source *source)
{
	if (source->conn || source->ops > 0)
		return;
	assert(source->backlog == 0 && source->producer->sources > 0);
	source->producer->sources--;
	if (source->setup.client)
		source->producer->setup.reports->source_freed(source->setup.client);
	free(source);
}

void producer_source_close(struct producer_source *source)
{
	assert(source->conn);
	prechecks_drop(&source->prechecks);
	producer_source_lose(source, CLOSE_ORDERLY, source->conn->last_request);
	history_conn_release(source->conn);
	source->conn = NULL;
	producer_source_free_if_done(source);
}

void producer_source_add_backlog(struct producer_source *source, size_t size)
{
	source->backlog += size;
	source->producer->backlog += size;
	atomic_fetch_add_explicit(&all_backlogs, size, memory_order_relaxed);
}

void producer_source_remove_backlog(struct producer_source *source, size_t size)
{
	assert(size <= source->backlog && source->backlog <= source->producer->backlog);
	source->backlog -= size;
	source->producer->backlog -= size;
	atomic_fetch_sub_explicit(&all_backlogs, size, memory_order_relaxed);
}

/*
 * The last quarter of the pool is kept for clients whose partitions are healthy. A stuck client's
 * further connections are read all the same, since a paused one holds its unread input. The shedder
 * limits what they add, except with acks=0, where only a pause loses nothing.
 */
bool producer_source_is_full(const struct producer_source *source)
{
	const struct producer *producer = source->producer;
	size_t quarter = memory_size(POOL_REQUESTS) / 4;
	bool can_be_refused = producer->is_stuck && !source->sends_acks_0;

	if (source->backlog > quarter || (source->sends_acks_0 && shedder_is_over_share(producer)))
		return true;
	return (can_be_refused ? source->backlog : producer->backlog) > MODEST_BACKLOG &&
	       !memory_has_room(POOL_REQUESTS, quarter);
}

/* The second half is left to unfinished frames, which free their memory only by being read. */
bool producers_are_full(void)
{
	return !memory_has_room(POOL_REQUESTS, 0) && all_backlogs > memory_size(POOL_REQUESTS) / 2;
}

/*
 * A connection's first request is read before its client is known, so the connection cannot be
 * paused in time. If that client already has too much waiting, the request is refused.
 */
bool producer_source_is_over_budget(const struct producer_source *source)
{
	size_t quarter = memory_size(POOL_REQUESTS) / 4;

	return source->requests == 1 && source->producer->backlog > 2 * quarter &&
	       !memory_has_room(POOL_REQUESTS, quarter);
}
