#include "proxy/core/produce/client.h"

#include <assert.h>

#include "proxy/core/produce/logbook.h"
#include "proxy/core/produce/share.h"

/* What a client may still have waiting when memory is short. */
#define MODEST_BACKLOG (256 * KIB)

static bool topic_is_current(struct history *history, const struct topic_partition *tp, msec since)
{
	return writer_topic_is_current(&CONTAINER_OF(history, struct client, history)->writer, tp,
	                               since);
}

void client_init(struct client *client, struct client_setup setup)
{
	struct lane_context context = {.delivery_timeout = setup.config->proxy.delivery_timeout,
	                               .hooks = &share_hooks,
	                               .owner = client};

	*client = (struct client){.setup = setup};
	writer_init(&client->writer, context, setup.io, setup.self);
	history_init(&client->history, setup.histories);
	client->history.topic_is_current = topic_is_current;
}

void client_free(struct client *client, msec now)
{
	client->closing = true;
	client->setup.journal = NULL;
	writer_free(&client->writer, now);
	assert(client->origins == 0);
	history_free(&client->history);
}

struct origin *origin_open(struct client *client, const struct origin_setup *setup, msec now)
{
	struct origin *origin = xcalloc(1, sizeof(*origin));

	origin->client = client;
	origin->setup = *setup;
	origin->conn =
	    history_conn_open(&client->history,
	                      &(struct history_conn_setup){setup->id, setup->opened, setup->tcp_ack,
	                                                   setup->owner, setup->correlation},
	                      now);
	client->origins++;
	return origin;
}

void origin_lose(struct origin *origin, enum close_kind close, msec now)
{
	struct history_conn *conn = origin->conn;

	if (conn->ended)
		return;
	history_conn_end(conn, close, now);
	if (conn->close == CLOSE_ORDERLY)
		logbook_note_orderly_close(origin->client, conn, now);
}

/* A client that has given up a connection opens another, so without one there is no hurry. */
void origin_set_close_may_hide(struct origin *origin, bool may_hide)
{
	struct history_conn *conn = origin->conn;

	history_conn_set_close_may_hide(
	    conn, may_hide && conn->history->last_connect - conn->opened >= SILENCE);
}

void origin_note_correlation_id(struct origin *origin, int32_t id)
{
	origin->conn->correlation.last = id;
}

void origin_free_if_done(struct origin *origin)
{
	if (origin->conn || origin->tickets > 0)
		return;
	origin->client->origins--;
	free(origin);
}

void origin_close(struct origin *origin)
{
	origin_lose(origin, CLOSE_ORDERLY, origin->conn->last_request);
	history_conn_release(origin->conn);
	origin->conn = NULL;
	origin_free_if_done(origin);
}

/* The last quarter of the pool is kept for clients whose partitions are healthy. */
bool origin_is_full(const struct origin *origin)
{
	size_t quarter = memory_size(POOL_REQUESTS) / 4;

	return origin->backlog > quarter || (origin->client->backlog > MODEST_BACKLOG &&
	                                     !memory_has_room(POOL_REQUESTS, quarter));
}

/* A connection's first request is read before anyone knows whose it is, and so cannot be held back.
 */
bool origin_is_swamped(const struct origin *origin)
{
	return origin->requests == 1 && origin->client->backlog > memory_size(POOL_REQUESTS) / 2 &&
	       origin_is_full(origin);
}
