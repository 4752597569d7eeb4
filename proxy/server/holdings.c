#include "proxy/server/holdings.h"

#include "proxy/base/log.h"
#include "proxy/core/produce/recovery.h"

bool holdings_open(struct holdings *holdings, struct crew *crew, struct reason *why)
{
	const struct proxy_config *settings = &crew->config->proxy;

	if (settings->journal && !journal_file_open(&holdings->journal_file, settings, why))
		return false;
	crew->journal = settings->journal ? &holdings->journal_file.journal : NULL;
	if (crew->config->has_ids && !id_file_open(&holdings->id_file, settings, why))
		return false;
	crew->id_index = crew->config->has_ids ? &holdings->id_file.id_index : NULL;
	return !crew->config->has_links ||
	       state_instance(settings->state_dir, &crew->instance, why);
}

/* The workers have not started yet, so this thread may still reach into them. */
static struct producer *producer_named(void *owner, struct span name)
{
	struct producer *producer = producer_table_get(
	    &branch_get(crew_home(owner, name), client_key_principal(name))->producers, name);

	producer_io_wake(producer);
	return producer;
}

static void replay_journal(struct journal_file *journal_file, struct crew *crew)
{
	struct recovered found = recover(&journal_file->journal, &journal_file->contents,
	                                 producer_named, crew, clock_now());

	journal_contents_free(&journal_file->contents);
	log_notice("journal %s: %zu batches to resend, %zu unacknowledged and %zu answered records",
	           journal_file->path, found.batches, found.unacked_count, found.answered);
	if (found.malformed > 0)
		log_warning("journal %s: left out %zu malformed entries", journal_file->path,
		            found.malformed);
}

bool holdings_bind(struct holdings *holdings, struct crew *crew, const char *cluster,
                   struct reason *why)
{
	if (crew->id_index)
		id_file_bind(&holdings->id_file, cluster);
	if (crew->journal && !journal_file_bind(&holdings->journal_file, cluster, why))
		return false;
	if (crew->journal)
		replay_journal(&holdings->journal_file, crew);
	return true;
}

void holdings_close(struct holdings *holdings, const struct crew *crew)
{
	if (crew->id_index)
		id_file_close(&holdings->id_file);
	if (crew->journal)
		journal_file_close(&holdings->journal_file);
}
