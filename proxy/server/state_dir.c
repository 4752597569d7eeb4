#include "proxy/server/state_dir.h"

#include "proxy/base/log.h"
#include "proxy/core/produce/journal_recovery.h"

bool state_dir_open(struct state_dir *state, struct proxy *proxy, struct reason *why)
{
	const struct proxy_config *settings = &proxy->config->proxy;

	if (settings->journal && !journal_file_open(&state->journal_file, settings, why))
		return false;
	proxy->journal = settings->journal ? &state->journal_file.journal : NULL;
	if (proxy->config->has_ids && !id_file_open(&state->id_file, settings, why))
		return false;
	proxy->id_index = proxy->config->has_ids ? &state->id_file.id_index : NULL;
	return !proxy->config->has_links ||
	       state_instance(settings->state_dir, &proxy->instance, why);
}

/* The workers have not started yet, so this thread may still reach into them. */
static struct producer *producer_named(void *owner, struct span name)
{
	struct producer *producer = producer_table_get(
	    &tenant_get(proxy_home(owner, name), client_key_principal(name))->producers, name);

	producer_io_wake(producer);
	return producer;
}

static void replay_journal(struct journal_file *journal_file, struct proxy *proxy)
{
	struct recovered found = recover(&journal_file->journal, &journal_file->contents,
	                                 producer_named, proxy, clock_now());

	journal_contents_free(&journal_file->contents);
	log_notice("journal %s: %zu batches to resend, %zu unacknowledged and %zu answered records",
	           journal_file->mapped.path, found.batches, found.unacked_count, found.answered);
	if (found.malformed > 0)
		log_warning("journal %s: left out %zu malformed entries", journal_file->mapped.path,
		            found.malformed);
}

bool state_dir_bind(struct state_dir *state, struct proxy *proxy, const char *cluster,
                    struct reason *why)
{
	if (proxy->id_index)
		id_file_bind(&state->id_file, cluster);
	if (proxy->journal && !journal_file_bind(&state->journal_file, cluster, why))
		return false;
	if (proxy->journal)
		replay_journal(&state->journal_file, proxy);
	return true;
}

void state_dir_close(struct state_dir *state, const struct proxy *proxy)
{
	if (proxy->id_index)
		id_file_close(&state->id_file);
	if (proxy->journal)
		journal_file_close(&state->journal_file);
}
