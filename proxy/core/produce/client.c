#include "proxy/core/produce/client.h"

#include <assert.h>

#include "proxy/core/produce/logbook.h"
#include "proxy/core/produce/share.h"

/* What a client may still have waiting when memory is short. */
#define MODEST_BACKLOG (256 * KIB)

static bool topic_is_current(struct ledger *ledger, const struct topic_partition *tp, msec since)
{
	return writer_topic_is_current(&CONTAINER_OF(ledger, struct client, ledger)->writer, tp,
	                               since);
}

void client_init(struct client *client, struct client_setup setup)
{
	struct lane_context context = {.delivery_timeout = setup.config->proxy.delivery_timeout,
	                               .hooks = &share_hooks,
	                               .owner = client};

	*client = (struct client){.setup = setup};
	writer_init(&client->writer, context, setup.io, setup.self);
	ledger_init(&client->ledger, setup.shelf);
	client->ledger.topic_is_current = topic_is_current;
}

void client_free(struct client *client, msec now)
{
	client->closing = true;
	client->setup.journal = NULL;
	writer_free(&client->writer, now);
	assert(client->origins == 0);
	ledger_free(&client->ledger);
}

struct origin *origin_open(struct client *client, const struct origin_setup *setup, msec now)
{
	struct origin *origin = xcalloc(1, sizeof(*origin));

	origin->client = client;
	origin->setup = *setup;
	origin->contact =
	    contact_open(&client->ledger,
	                 &(struct contact_setup){setup->id, setup->opened, setup->tcp_ack,
	                                         setup->owner, setup->correlation},
	                 now);
	client->origins++;
	return origin;
}

void origin_lose(struct origin *origin, enum close_kind close, msec now)
{
	struct contact *contact = origin->contact;

	if (contact->ended)
		return;
	contact_end(contact, close, now);
	if (contact->close == CLOSE_ORDERLY)
		logbook_note_orderly_close(origin->client, contact, now);
}

/* A client that has given up a connection opens another, so without one there is no hurry. */
void origin_set_close_may_hide(struct origin *origin, bool may_hide)
{
	struct contact *contact = origin->contact;

	contact_set_close_may_hide(
	    contact, may_hide && contact->ledger->last_connect - contact->opened >= SILENCE);
}

void origin_note_correlation_id(struct origin *origin, int32_t id)
{
	origin->contact->correlation.last = id;
}

void origin_free_if_done(struct origin *origin)
{
	if (origin->contact || origin->tickets > 0)
		return;
	origin->client->origins--;
	free(origin);
}

void origin_close(struct origin *origin)
{
	origin_lose(origin, CLOSE_ORDERLY, origin->contact->last_request);
	contact_release(origin->contact);
	origin->contact = NULL;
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
