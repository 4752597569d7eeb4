#include "proxy/session/branch.h"

#include "proxy/cluster/coordinator.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/session/handlers/producing.h"
#include "proxy/session/session.h"

#define SWEEP_INTERVAL MINUTE

static void on_metadata_updated(void *owner, const char *error)
{
	struct branch *branch = owner;

	if (error)
		log_warning("cannot ask who leads a partition: %s", error);
	else
		producer_table_nudge(&branch->producers);
}

static void on_txn_thread_connected(struct gate_table *gates, int fd, int32_t broker)
{
	session_accept_own(CONTAINER_OF(gates, struct branch, gates), fd, broker);
}

static struct open_writes open_writes(struct gate_table *gates, const struct group_config *group,
                                      const struct in6_addr *ip)
{
	const struct branch *branch = CONTAINER_OF(gates, struct branch, gates);
	struct open_writes writes = producer_table_open_writes(&branch->producers, group, ip);
	msec passing = producing_oldest_passing(branch->worker, ip);

	writes.oldest = MIN(writes.oldest, passing);
	return writes;
}

/* A password is kept no longer than it is needed. */
static void sweep(void *argument)
{
	struct branch *branch = argument;

	if (branch->sessions > 0 || branch->producers.producer_ios || branch->gates.gate_ios) {
		timer_set(&branch->sweep, clock_now() + SWEEP_INTERVAL);
		return;
	}
	HASH_DEL(branch->worker->branches, branch);
	branch_free(branch);
}

static struct upstream upstream_for(const struct branch *branch)
{
	struct worker *worker = branch->worker;
	const struct crew *crew = worker->crew;
	const char *mark = strchrnul(branch->name, PASSTHROUGH_MARK);
	struct span own_name = {(const uint8_t *)branch->name, (size_t)(mark - branch->name)};
	struct principal *found = NULL;

	EACH(principal, crew->principals) {
		if (span_equal(span_of(principal->config->name), own_name))
			found = principal;
	}

	struct upstream upstream = upstream_of(found ? found : crew->principals.items, crew->config,
	                                       &worker->loop, crew->hasher);
	upstream.name = branch->name;
	upstream.locked_out = !found || *mark;
	if (*mark) {
		upstream.username = mark + 1;
		upstream.password = NULL;
	}
	return upstream;
}

struct branch *branch_get(struct worker *worker, struct span name)
{
	struct branch *branch;

	HASH_FIND(hh, worker->branches, name.data, (unsigned)name.len, branch);
	if (branch)
		return branch;
	branch = xcalloc(1, sizeof(*branch));
	branch->worker = worker;
	memcpy(branch->name, name.data, name.len);
	branch->upstream = upstream_for(branch);
	branch->upstream.metadata_cache =
	    metadata_cache_new(&branch->upstream, on_metadata_updated, branch);
	branch->producers = (struct producer_table){&branch->upstream,     &worker->histories,
	                                            worker->crew->journal, worker->crew->id_index,
	                                            &worker->counters,     &worker->client_table};
	producer_table_init(&branch->producers);
	key_reader_init(branch);
	branch->gates = (struct gate_table){
	    &branch->upstream, worker->crew->instance.id, on_txn_thread_connected,
	    open_writes,       &worker->counters,         .drain_deadline = worker->links_deadline};
	timer_init(&branch->sweep, &worker->loop, sweep, branch);
	timer_set(&branch->sweep, clock_now() + SWEEP_INTERVAL);
	HASH_ADD(hh, worker->branches, name, (unsigned)name.len, branch);
	return branch;
}

void branch_unlock(struct branch *branch, const char *password, msec accepted_at)
{
	struct upstream *upstream = &branch->upstream;

	if (accepted_at < branch->password_accepted_at)
		return;
	branch->password_accepted_at = accepted_at;
	if (branch->password && strcmp(branch->password, password) == 0)
		return;
	free_secret(branch->password);
	upstream->password = branch->password = xstrdup(password);
	upstream->derived = (struct scram_secret){0};
	upstream->locked_out = false;
	metadata_cache_refresh(upstream->metadata_cache);
}

void branch_renew(struct branch *branch)
{
	if (!strchr(branch->name, PASSTHROUGH_MARK))
		upstream_renew(&branch->upstream);
}

/* What a locked-out user has open stays in the journal, and is nothing to wait for. */
bool branch_busy(const struct branch *branch)
{
	return !branch->upstream.locked_out &&
	       (producer_table_busy(&branch->producers) || gate_table_busy(&branch->gates));
}

void branch_free(struct branch *branch)
{
	producer_table_free(&branch->producers);
	key_reader_free(branch);
	gate_table_free(&branch->gates);
	coordinators_free(&branch->upstream);
	metadata_cache_free(branch->upstream.metadata_cache);
	timer_free(&branch->sweep);
	free_secret(branch->password);
	explicit_bzero(&branch->upstream.derived, sizeof(branch->upstream.derived));
	free(branch);
}
