#include "proxy/server/holdings.h"

#include "proxy/base/log.h"
#include "proxy/core/produce/recovery.h"

bool holdings_open(struct holdings *holdings, struct crew *crew, struct reason *why)
{
	const struct proxy_config *settings = &crew->config->proxy;

	if (settings->journal && !store_open(&holdings->store, settings, why))
		return false;
	crew->journal = settings->journal ? &holdings->store.journal : NULL;
	if (crew->config->has_ids && !archive_open(&holdings->archive, settings, why))
		return false;
	crew->registry = crew->config->has_ids ? &holdings->archive.registry : NULL;
	return !crew->config->has_links ||
	       state_instance(settings->state_dir, &crew->instance, why);
}

/* The workers have not started yet, so this thread may still reach into them. */
static struct client *client_named(void *owner, struct span name)
{
	struct client *client = depot_client(
	    &branch_get(crew_home(owner, name), client_key_principal(name))->depot, name);

	courier_wake(client);
	return client;
}

static void replay_journal(struct store *store, struct crew *crew)
{
	struct recovered found =
	    recover(&store->journal, &store->survey, client_named, crew, clock_now());

	journal_survey_free(&store->survey);
	log_notice("journal %s: %zu batches to resend, %zu unacknowledged and %zu answered records",
	           store->path, found.flights, found.credits, found.answered);
	if (found.malformed > 0)
		log_warning("journal %s: left out %zu malformed entries", store->path,
		            found.malformed);
}

bool holdings_bind(struct holdings *holdings, struct crew *crew, const char *cluster,
                   struct reason *why)
{
	if (crew->registry)
		archive_bind(&holdings->archive, cluster);
	if (crew->journal && !store_bind(&holdings->store, cluster, why))
		return false;
	if (crew->journal)
		replay_journal(&holdings->store, crew);
	return true;
}

void holdings_close(struct holdings *holdings, const struct crew *crew)
{
	if (crew->registry)
		archive_close(&holdings->archive);
	if (crew->journal)
		store_close(&holdings->store);
}
