#include "proxy/session/tenant.h"

#include "proxy/cluster/coordinator.h"
#include "proxy/cluster/coordinator_cache.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/cluster/partition_request.h"
#include "proxy/cluster/topic_names.h"
#include "proxy/session/handlers/produce.h"
#include "proxy/session/session.h"

#define SWEEP_INTERVAL MINUTE
#define TOKEN_MARGIN (2 * SECOND)

static void on_metadata_updated(void *owner, const char *error)
{
	struct tenant *tenant = owner;

	if (error)
		log_warning("cannot ask who leads a partition: %s", error);
	else
		producer_table_leaders_changed(&tenant->producers);
}

static void on_txn_thread_connected(struct gate_table *gates, int fd, int32_t broker)
{
	session_accept_internal(CONTAINER_OF(gates, struct tenant, gates), fd, broker);
}

static struct open_writes open_writes(struct gate_table *gates, const struct group_config *group,
                                      const struct in6_addr *ip)
{
	const struct tenant *tenant = CONTAINER_OF(gates, struct tenant, gates);
	struct open_writes writes = producer_table_open_writes(&tenant->producers, group, ip);
	msec passthrough = produce_oldest_passthrough(tenant->worker, ip);

	writes.oldest = MIN(writes.oldest, passthrough);
	return writes;
}

/* Frees an unused tenant, so that a password is kept no longer than it is needed. */
static void sweep(void *argument)
{
	struct tenant *tenant = argument;

	if (tenant->sessions > 0 || tenant->producers.producer_ios || tenant->gates.gate_ios) {
		timer_set(&tenant->sweep, clock_now() + SWEEP_INTERVAL);
		return;
	}
	HASH_DEL(tenant->worker->tenants, tenant);
	tenant_free(tenant);
}

static struct principal *principal_of(const struct tenant *tenant)
{
	const char *mark = strchrnul(tenant->name, PASSTHROUGH_MARK);

	return proxy_principal(tenant->worker->proxy, (struct span){(const uint8_t *)tenant->name,
	                                                            (size_t)(mark - tenant->name)});
}

static struct upstream upstream_for(const struct tenant *tenant)
{
	struct worker *worker = tenant->worker;
	const struct proxy *proxy = worker->proxy;
	const char *mark = strchrnul(tenant->name, PASSTHROUGH_MARK);
	struct principal *found = principal_of(tenant);
	struct upstream upstream = upstream_of(found ? found : proxy->principals, proxy->config,
	                                       &worker->loop, proxy->hasher);

	upstream.name = tenant->name;
	upstream.locked_out = !found || *mark;
	if (*mark) {
		upstream.username = mark + 1;
		upstream.password = NULL;
	}
	return upstream;
}

struct tenant *tenant_get(struct worker *worker, struct span name)
{
	struct tenant *tenant;

	HASH_FIND(hh, worker->tenants, name.data, (unsigned)name.len, tenant);
	if (tenant)
		return tenant;
	tenant = xcalloc(1, sizeof(*tenant));
	tenant->worker = worker;
	memcpy(tenant->name, name.data, name.len);
	tenant->upstream = upstream_for(tenant);
	tenant->upstream.metadata_cache =
	    metadata_cache_new(&tenant->upstream, on_metadata_updated, tenant);
	tenant->producers = (struct producer_table){
	    .upstream = &tenant->upstream,
	    .histories = &worker->histories,
	    .journal = worker->proxy->journal,
	    .id_index = worker->proxy->id_index,
	    .id_waiters = &worker->id_waiters,
	    .counters = &worker->counters,
	    .client_table = &worker->client_table,
	    .terms = worker->proxy->fleet ? &worker->terms : NULL,
	};
	producer_table_init(&tenant->producers);
	key_reader_init(tenant);
	tenant->gates = (struct gate_table){
	    .upstream = &tenant->upstream,
	    .instance = worker->proxy->instance.id,
	    .connected = on_txn_thread_connected,
	    .open_writes = open_writes,
	    .lacks_lease = handover_lacks_lease,
	    .counters = &worker->counters,
	    .drain_deadline = worker->links_deadline,
	};
	timer_init(&tenant->sweep, &worker->loop, sweep, tenant);
	timer_set(&tenant->sweep, clock_now() + SWEEP_INTERVAL);
	HASH_ADD(hh, worker->tenants, name, (unsigned)name.len, tenant);
	return tenant;
}

/* A token that is about to expire gives way to any that lasts longer. */
static bool is_better(const struct tenant *tenant, const struct login *login, msec now)
{
	msec own = tenant->upstream.token_expires;

	if (MIN(own, login->token_expires) < now + TOKEN_MARGIN && own != login->token_expires)
		return login->token_expires > own;
	return login->accepted_at > tenant->password_accepted_at;
}

void tenant_unlock(struct tenant *tenant, const struct login *login, msec now)
{
	struct upstream *upstream = &tenant->upstream;

	if (!is_better(tenant, login, now))
		return;
	tenant->password_accepted_at = login->accepted_at;
	upstream->token_expires = login->token_expires;
	if (tenant->password && strcmp(tenant->password, login->password) == 0)
		return;
	free_secret(tenant->password);
	tenant->password = xstrdup(login->password);
	upstream_pass(upstream, tenant->password, login->token_expires);
	upstream->locked_out = false;
	metadata_cache_refresh(upstream->metadata_cache);
}

/* The journal had writes of a principal that only this reload has added. */
static void take_principal(struct tenant *tenant)
{
	struct upstream *upstream = &tenant->upstream, found = upstream_for(tenant);

	upstream->principal = found.principal;
	upstream->mechanism = found.mechanism;
	upstream->username = found.username;
	upstream->password = found.password;
	upstream->locked_out = found.locked_out;
	if (!upstream->locked_out)
		metadata_cache_refresh(upstream->metadata_cache);
}

void tenant_renew(struct tenant *tenant)
{
	const struct principal *principal = principal_of(tenant);

	if (principal && principal != tenant->upstream.principal)
		take_principal(tenant);
	if (!strchr(tenant->name, PASSTHROUGH_MARK))
		upstream_renew(&tenant->upstream);
	gate_table_renew(&tenant->gates);
}

/* A locked-out user's open writes stay in the journal, so a drain does not wait for them. */
bool tenant_busy(const struct tenant *tenant)
{
	return !tenant->upstream.locked_out &&
	       (producer_table_busy(&tenant->producers) || gate_table_busy(&tenant->gates));
}

void tenant_free(struct tenant *tenant)
{
	producer_table_free(&tenant->producers);
	key_reader_free(tenant);
	gate_table_free(&tenant->gates);
	coordinators_free(&tenant->upstream);
	coordinator_cache_free(&tenant->upstream);
	partition_requests_free(&tenant->upstream);
	topic_names_free(&tenant->upstream);
	metadata_cache_free(tenant->upstream.metadata_cache);
	timer_free(&tenant->sweep);
	free_secret(tenant->password);
	explicit_bzero(&tenant->upstream.derived, sizeof(tenant->upstream.derived));
	free(tenant);
}
