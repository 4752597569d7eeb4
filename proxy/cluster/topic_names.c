#include "proxy/cluster/topic_names.h"

#include "proxy/cluster/broker_conn.h"
#include "proxy/core/record/heap_size.h"

/* The first version that takes an ID without a name. */
#define METADATA_VERSION 12
#define NAMES_MAX 65536
#define REQUEST_INTERVAL ((msec)50)
/* A broker that is behind may not know a new topic yet. */
#define UNKNOWN_LASTS ((msec)500)

struct topic_name {
	struct uuid id;
	char *name;      /* NULL unless it is known */
	msec unknown_at; /* when a broker last said so; or 0 */
	bool wanted;
	UT_hash_handle hh;
};

struct topic_names {
	struct upstream *upstream;
	struct topic_name *table;
	struct broker_conn *broker_conn; /* only while a request is open */
	struct broker_request broker_request;
	msec next_request;
};

static size_t entry_size(const struct topic_name *entry)
{
	return heap_size(sizeof(*entry)) + (entry->name ? heap_size(strlen(entry->name) + 1) : 0);
}

static void entry_free(struct topic_name *entry)
{
	memory_refund(POOL_TABLES, entry_size(entry));
	free(entry->name);
	free(entry);
}

static struct topic_names *names_of(struct upstream *upstream)
{
	if (!upstream->topic_names) {
		upstream->topic_names = xcalloc(1, sizeof(*upstream->topic_names));
		upstream->topic_names->upstream = upstream;
	}
	return upstream->topic_names;
}

static struct topic_name *entry_get(struct topic_names *names, struct uuid id)
{
	struct topic_name *entry;

	HASH_FIND(hh, names->table, &id, sizeof(id), entry);
	if (entry)
		return entry;
	if (HASH_COUNT(names->table) >= NAMES_MAX)
		HASH_DESTROY(names->table, entry_free);
	entry = xcalloc(1, sizeof(*entry));
	entry->id = id;
	memory_charge(POOL_TABLES, entry_size(entry));
	HASH_ADD(hh, names->table, id, sizeof(entry->id), entry);
	return entry;
}

void topic_names_learn(struct upstream *upstream, const struct metadata_response *metadata)
{
	EACH(topic, metadata->topics) {
		struct topic_name *entry =
		    uuid_is_zero(topic->id) ? NULL : entry_get(names_of(upstream), topic->id);

		if (!entry || entry->name)
			continue;
		memory_refund(POOL_TABLES, entry_size(entry));
		entry->name = topic->name.len > 0 && topic->name.len <= TOPIC_MAX_LEN
		                  ? xspandup(topic->name)
		                  : NULL;
		entry->unknown_at = clock_now();
		entry->wanted = false;
		memory_charge(POOL_TABLES, entry_size(entry));
	}
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	((struct topic_names *)self)->broker_conn = NULL;
}

static void on_metadata(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct topic_names *names =
	    CONTAINER_OF(broker_request, struct topic_names, broker_request);
	struct metadata_response metadata;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &metadata))
		topic_names_learn(names->upstream, &metadata);
	arena_free(&arena);
	broker_conn_close(names->broker_conn);
	names->broker_conn = NULL;
}

static void send_request(struct topic_names *names, msec now)
{
	struct metadata_request request = {
	    .topics.items = xcalloc(HASH_COUNT(names->table), sizeof(*request.topics.items))};

	for (const struct topic_name *entry = names->table; entry; entry = entry->hh.next) {
		if (entry->wanted)
			request.topics.items[request.topics.count++].id = entry->id;
	}
	names->next_request = now + REQUEST_INTERVAL;
	names->broker_conn =
	    broker_conn_open(names->upstream, ANY_BROKER,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = names});
	names->broker_request = (struct broker_request){.key = API_METADATA,
	                                                .version = METADATA_VERSION,
	                                                .has_timeout = true,
	                                                .answered = on_metadata};
	broker_conn_send(names->broker_conn, &names->broker_request, span_of(OWN_CLIENT_ID),
	                 &request);
	free(request.topics.items);
}

enum name_lookup topic_names_find(struct upstream *upstream, struct uuid id, struct span *name)
{
	if (uuid_is_zero(id))
		return NAME_UNKNOWN;

	struct topic_names *names = names_of(upstream);
	struct topic_name *entry = entry_get(names, id);
	if (entry->name) {
		*name = span_of(entry->name);
		return NAME_KNOWN;
	}

	msec now = clock_now();
	if (entry->unknown_at && now - entry->unknown_at < UNKNOWN_LASTS)
		return NAME_UNKNOWN;
	entry->wanted = true;
	if (!names->broker_conn && now >= names->next_request)
		send_request(names, now);
	return NAME_PENDING;
}

struct span topic_names_peek(const struct upstream *upstream, struct uuid id)
{
	struct topic_name *entry = NULL;

	if (upstream->topic_names)
		HASH_FIND(hh, upstream->topic_names->table, &id, sizeof(id), entry);
	return entry && entry->name ? span_of(entry->name) : (struct span){0};
}

void topic_names_free(struct upstream *upstream)
{
	struct topic_names *names = upstream->topic_names;

	if (!names)
		return;
	broker_conn_close(names->broker_conn);
	HASH_DESTROY(names->table, entry_free);
	free(names);
}
