#include "proxy/cluster/coordinator_cache.h"

#include <xxhash.h>

#include "protocol/errors.h"
#include "proxy/base/table.h"
#include "proxy/cluster/broker_conn.h"

#define FIND_COORDINATOR_VERSION 1
#define ENTRIES_MAX 65536
#define OPEN_REQUESTS_MAX 64
#define RETRY_DELAY ((msec)100)
#define REFUSAL_LASTS SECOND
/* Any broker can answer, so one that hangs is soon left for another. */
#define FIND_TIMEOUT (2 * SECOND)

/* Two keys with one hash would only be sent to the wrong broker, which says so. */
struct cached_coordinator {
	uint64_t hash;
	int32_t broker;
	msec not_before, refused_until;
	struct coordinator_cache *cache;
	struct broker_request broker_request;
	bool is_asked;
	UT_hash_handle hh;
};

struct coordinator_cache {
	struct upstream *upstream;
	struct cached_coordinator *table;
	struct broker_conn *broker_conn;
	int open_requests;
};

static void entry_free(struct cached_coordinator *entry)
{
	memory_refund(POOL_TABLES, sizeof(*entry));
	free(entry);
}

static void forget_all(struct coordinator_cache *cache)
{
	broker_conn_close(cache->broker_conn);
	HASH_DESTROY(cache->table, entry_free);
	*cache = (struct coordinator_cache){.upstream = cache->upstream};
}

static struct cached_coordinator *entry_get(struct upstream *upstream, struct coordinator_key key)
{
	uint64_t hash = XXH3_64bits_withSeed(key.name.data, key.name.len, (uint64_t)key.type);
	struct cached_coordinator *entry;

	if (!upstream->coordinator_cache) {
		upstream->coordinator_cache = xcalloc(1, sizeof(*upstream->coordinator_cache));
		upstream->coordinator_cache->upstream = upstream;
	}

	struct coordinator_cache *cache = upstream->coordinator_cache;
	HASH_FIND(hh, cache->table, &hash, sizeof(hash), entry);
	if (entry)
		return entry;
	if (HASH_COUNT(cache->table) >= ENTRIES_MAX)
		forget_all(cache);
	entry = xcalloc(1, sizeof(*entry));
	*entry = (struct cached_coordinator){
	    .hash = hash, .broker = COORDINATOR_PENDING, .cache = cache};
	memory_charge(POOL_TABLES, sizeof(*entry));
	HASH_ADD(hh, cache->table, hash, sizeof(entry->hash), entry);
	return entry;
}

static void end_request(struct cached_coordinator *entry)
{
	entry->is_asked = false;
	entry->not_before = clock_now() + RETRY_DELAY;
	entry->cache->open_requests--;
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct coordinator_cache *cache = self;

	cache->broker_conn = NULL;
	for (struct cached_coordinator *entry = cache->table; entry; entry = entry->hh.next) {
		if (entry->is_asked)
			end_request(entry);
	}
}

static void on_found(struct broker_request *broker_request, struct buffer *frame,
                     struct cursor *body)
{
	struct cached_coordinator *entry =
	    CONTAINER_OF(broker_request, struct cached_coordinator, broker_request);
	struct find_coordinator_response response;
	struct arena arena = {0};
	bool is_valid =
	    response_read(broker_request->key, broker_request->version, body, &arena, &response);
	int16_t error = response.only.error;

	end_request(entry);
	if (is_valid && !error && response.only.node.id >= 0) {
		brokers_learn_node(upstream_brokers(entry->cache->upstream), &response.only.node);
		entry->broker = response.only.node.id;
	} else if (!error_is_of_coordinator(error)) {
		entry->refused_until = clock_now() + REFUSAL_LASTS;
	}
	arena_free(&arena);
}

static void ask(struct cached_coordinator *entry, struct coordinator_key key)
{
	struct coordinator_cache *cache = entry->cache;

	if (!cache->broker_conn)
		cache->broker_conn = broker_conn_open(
		    cache->upstream, ANY_BROKER,
		    (struct broker_conn_owner){.failed = on_conn_failed, .self = cache});
	entry->is_asked = true;
	cache->open_requests++;
	entry->broker_request = (struct broker_request){
	    .key = API_FIND_COORDINATOR,
	    .version = FIND_COORDINATOR_VERSION,
	    .has_timeout = true,
	    .timeout = FIND_TIMEOUT,
	    .answered = on_found,
	};
	broker_conn_send(cache->broker_conn, &entry->broker_request, span_of(OWN_CLIENT_ID),
	                 &(struct find_coordinator_request){.key = key.name, .key_type = key.type});
}

int32_t coordinator_cache_find(struct upstream *upstream, struct coordinator_key key)
{
	struct cached_coordinator *entry = entry_get(upstream, key);
	msec now = clock_now();

	if (entry->broker >= 0)
		return entry->broker;
	if (now < entry->refused_until)
		return brokers_pick(upstream_brokers(upstream));
	if (!entry->is_asked && now >= entry->not_before &&
	    entry->cache->open_requests < OPEN_REQUESTS_MAX)
		ask(entry, key);
	return COORDINATOR_PENDING;
}

void coordinator_cache_learn(struct upstream *upstream, struct coordinator_key key, int32_t broker)
{
	entry_get(upstream, key)->broker = broker;
}

void coordinator_cache_forget(struct upstream *upstream, struct coordinator_key key)
{
	coordinator_cache_learn(upstream, key, COORDINATOR_PENDING);
}

void coordinator_cache_free(struct upstream *upstream)
{
	if (upstream->coordinator_cache)
		forget_all(upstream->coordinator_cache);
	free(upstream->coordinator_cache);
}
