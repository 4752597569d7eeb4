#include "proxy/cluster/partition_request.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/table.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/cluster/metadata_cache.h"

#define PRODUCE_VERSION 8
/* The first version in which a new leader withholds an end offset that may still be too low. */
#define LIST_OFFSETS_VERSION 5
/* The first version that can fetch from a topic with zstd. */
#define FETCH_VERSION 10
#define FETCH_BYTES ((int32_t)(256 * KIB))
/* A Produce holds up the requests behind it, so it does not wait long for followers. */
#define PRODUCE_TIMEOUT SECOND
#define LEADER_POLL ((msec)5)
#define LEADER_WAIT ((msec)250)
/* Further requests wait in the proxy, where equal ones can join them. */
#define IN_FLIGHT_MAX 16
#define CONNS_LINGER (30 * SECOND)

struct partition_request {
	partition_request_done *done; /* NULL once cancelled */
	void *owner;
	struct partition_request *prev, *next;
};

/* One request to a broker, for all that have asked the same. */
struct shared_request {
	struct partition_query query;
	struct partition_request *askers;
	struct sink batch;
	msec give_up_at; /* if it has no leader by then */
	struct leader_conn *conn;
	struct broker_request broker_request;
	struct shared_request *prev, *next;
	UT_hash_handle hh;
};

struct leader_conn {
	struct partition_requests *requests;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct shared_request *waiting, *sent;
	int sent_count;
	struct leader_conn *prev, *next;
};

struct partition_requests {
	struct upstream *upstream;
	struct shared_request *joinable; /* by query, until they are sent */
	struct shared_request *unrouted;
	struct leader_conn *conns;
	struct timer timer;
	msec used_at;
	int8_t isolation;
	int32_t fetch_bytes;
};

static void close_to_others(struct partition_requests *requests, struct shared_request *shared)
{
	if (shared->hh.tbl)
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
		HASH_DEL(requests->joinable, shared);
	shared->hh.tbl = NULL;
}

/* The request must be on no list. */
static void finish(struct partition_requests *requests, struct shared_request *shared,
                   const struct partition_response *response)
{
	struct partition_request *asker, *next;

	close_to_others(requests, shared);
	DL_FOREACH_SAFE(shared->askers, asker, next) {
		if (asker->done)
			asker->done(asker->owner, response);
		free(asker);
	}
	sink_free(&shared->batch);
	free(shared);
}

static void finish_all(struct partition_requests *requests, struct shared_request *list)
{
	struct shared_request *shared, *next;

	DL_FOREACH_SAFE(list, shared, next)
		finish(requests, shared,
		       &(struct partition_response){.error = ERR_NETWORK_EXCEPTION});
}

/* --- Responses --- */

#define ONLY_PARTITION(topics)                                                                     \
	((topics).count == 1 && (topics).items->partitions.count == 1                              \
	     ? (topics).items->partitions.items                                                    \
	     : NULL)

static void read_producers(const struct routed_entry *partition, struct arena *arena,
                           struct partition_response *out)
{
	struct cursor in = cursor_over(partition->details);

	schema_read(&active_producers_schema, api_dialect(API_DESCRIBE_PRODUCERS, 0), &in, arena,
	            &out->producers);
	out->error = (int16_t)(in.error ? ERR_CORRUPT_MESSAGE : partition->error);
}

static void read_partition(int16_t key, const void *decoded, struct arena *arena,
                           struct partition_response *out)
{
	const struct produced_partition *produced;
	const struct fetched_partition *fetched;
	const struct listed_offset *listed;
	const struct routed_entry *described;

	if (key == API_PRODUCE &&
	    (produced = ONLY_PARTITION(((const struct produce_response *)decoded)->topics)))
		*out = (struct partition_response){produced->error, produced->base_offset};
	else if (key == API_LIST_OFFSETS &&
	         (listed = ONLY_PARTITION(((const struct list_offsets_response *)decoded)->topics)))
		*out = (struct partition_response){listed->error, listed->offset};
	else if (key == API_FETCH &&
	         (fetched = ONLY_PARTITION(((const struct fetch_response *)decoded)->topics)))
		*out = (struct partition_response){fetched->error, .fetched = *fetched};
	else if (key == API_DESCRIBE_PRODUCERS &&
	         (described = ONLY_PARTITION(((const struct routed_message *)decoded)->entries)))
		read_producers(described, arena, out);
}

static bool may_have_moved(int16_t error)
{
	return error == ERR_NOT_LEADER_OR_FOLLOWER || error == ERR_UNKNOWN_TOPIC_OR_PARTITION ||
	       error == ERR_LEADER_NOT_AVAILABLE || error == ERR_KAFKA_STORAGE_ERROR ||
	       error == ERR_REQUEST_TIMED_OUT;
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct shared_request *shared =
	    CONTAINER_OF(broker_request, struct shared_request, broker_request);
	struct partition_requests *requests = shared->conn->requests;
	struct partition_response response = {.error = ERR_CORRUPT_MESSAGE};
	int16_t key = broker_request->key;
	struct arena arena = {0};
	void *decoded = must(arena_alloc(&arena, 1, api_find(key)->response->size));

	if (response_read(key, broker_request->version, body, &arena, decoded))
		read_partition(key, decoded, &arena, &response);
	if (may_have_moved(response.error))
		metadata_cache_mark_stale(requests->upstream->metadata_cache,
		                          shared->query.tp.topic);
	DL_DELETE(shared->conn->sent, shared);
	shared->conn->sent_count--;
	timer_fire_now(&requests->timer);
	finish(requests, shared, &response);
	arena_free(&arena);
}

static void conn_free(struct leader_conn *conn)
{
	DL_DELETE(conn->requests->conns, conn);
	finish_all(conn->requests, conn->sent);
	finish_all(conn->requests, conn->waiting);
	free(conn);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct leader_conn *conn = self;

	for (const struct shared_request *shared = conn->sent; shared; shared = shared->next)
		metadata_cache_mark_stale(conn->requests->upstream->metadata_cache,
		                          shared->query.tp.topic);
	conn_free(conn);
}

/* --- Requests --- */

static void send_body(struct shared_request *shared, int16_t version, const void *body)
{
	shared->broker_request = (struct broker_request){.key = shared->query.key,
	                                                 .version = version,
	                                                 .has_timeout = true,
	                                                 .answered = on_answer};
	broker_conn_send(shared->conn->broker_conn, &shared->broker_request, span_of(OWN_CLIENT_ID),
	                 body);
}

static void send_produce(struct shared_request *shared, struct span name, int32_t index)
{
	struct produce_partition partition = {index, sink_span(&shared->batch)};
	struct produce_topic topic = {name, {&partition, 1}};

	send_body(shared, PRODUCE_VERSION,
	          &(struct produce_request){.acks = ACKS_ALL,
	                                    .timeout_ms = (int32_t)PRODUCE_TIMEOUT,
	                                    .topics = {&topic, 1}});
}

static void send_fetch(struct shared_request *shared, struct span name, int32_t index)
{
	const struct partition_requests *requests = shared->conn->requests;
	struct fetch_partition partition = {.index = index,
	                                    .leader_epoch = -1,
	                                    .offset = shared->query.argument,
	                                    .log_start_offset = -1,
	                                    .max_bytes = requests->fetch_bytes};
	struct fetch_topic topic = {.name = name, .partitions = {&partition, 1}};

	send_body(shared, FETCH_VERSION,
	          &(struct fetch_request){.replica = -1,
	                                  .max_bytes = requests->fetch_bytes,
	                                  .isolation = requests->isolation,
	                                  .session_epoch = NO_FETCH_SESSION,
	                                  .topics = {&topic, 1}});
}

static void send_list_offsets(struct shared_request *shared, struct span name, int32_t index)
{
	struct offset_query query = {
	    .index = index, .leader_epoch = -1, .timestamp = shared->query.argument};
	struct offset_query_topic topic = {name, {&query, 1}};

	send_body(shared, LIST_OFFSETS_VERSION,
	          &(struct list_offsets_request){.replica = -1, .topics = {&topic, 1}});
}

static void send_describe_producers(struct shared_request *shared, struct span name, int32_t index)
{
	struct routed_entry topic = {.name = name, .indexes = {&index, 1}};

	send_body(shared, 0, &(struct routed_message){.entries = {&topic, 1}});
}

static void send_waiting(struct leader_conn *conn)
{
	while (conn->waiting && conn->sent_count < IN_FLIGHT_MAX) {
		struct shared_request *shared = conn->waiting;
		int16_t key = shared->query.key;

		close_to_others(conn->requests, shared);
		DL_DELETE(conn->waiting, shared);
		DL_APPEND(conn->sent, shared);
		conn->sent_count++;
		(key == API_PRODUCE        ? send_produce
		 : key == API_FETCH        ? send_fetch
		 : key == API_LIST_OFFSETS ? send_list_offsets
		                           : send_describe_producers)(
		    shared, span_of(shared->query.tp.topic), shared->query.tp.partition);
	}
}

static struct leader_conn *conn_to(struct partition_requests *requests, int32_t broker)
{
	struct leader_conn *conn;

	DL_SEARCH_SCALAR(requests->conns, conn, broker, broker);
	if (conn)
		return conn;
	conn = xcalloc(1, sizeof(*conn));
	*conn = (struct leader_conn){.requests = requests, .broker = broker};
	conn->broker_conn =
	    broker_conn_open(requests->upstream, broker,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = conn});
	DL_APPEND(requests->conns, conn);
	return conn;
}

static void route(struct partition_requests *requests, struct shared_request *shared, msec now)
{
	const struct topic_partition *tp = &shared->query.tp;
	int16_t error;
	int32_t leader = metadata_cache_leader(requests->upstream->metadata_cache, tp->topic,
	                                       tp->partition, &error);

	if (leader >= 0) {
		shared->conn = conn_to(requests, leader);
		DL_APPEND(shared->conn->waiting, shared);
	} else if (error || now >= shared->give_up_at) {
		error = (int16_t)(error ? error : ERR_LEADER_NOT_AVAILABLE);
		finish(requests, shared, &(struct partition_response){.error = error});
	} else {
		DL_APPEND(requests->unrouted, shared);
		timer_set(&requests->timer, now + LEADER_POLL);
	}
}

static void close_conns(struct partition_requests *requests)
{
	struct leader_conn *conn, *next;

	DL_FOREACH_SAFE(requests->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		conn_free(conn);
	}
}

static void step(void *argument)
{
	struct partition_requests *requests = argument;
	struct shared_request *unrouted = requests->unrouted, *shared, *next;
	msec now = clock_now();

	requests->unrouted = NULL;
	DL_FOREACH_SAFE(unrouted, shared, next)
		route(requests, shared, now);
	for (struct leader_conn *conn = requests->conns; conn; conn = conn->next) {
		send_waiting(conn);
		if (conn->sent)
			requests->used_at = now;
	}
	if (now - requests->used_at >= CONNS_LINGER)
		close_conns(requests);
	else
		timer_set(&requests->timer, requests->used_at + CONNS_LINGER);
}

static struct shared_request *shared_request_for(struct partition_requests *requests,
                                                 const struct partition_query *query,
                                                 struct span batch)
{
	struct shared_request *shared = xcalloc(1, sizeof(*shared)), *equal = NULL;
	unsigned size = offsetof(struct partition_query, tp) + topic_partition_size(&query->tp);

	/* The fields are copied one by one, since the padding is part of the hash key. */
	shared->query.key = query->key;
	shared->query.argument = query->argument;
	shared->query.tp = query->tp;
	HASH_FIND(hh, requests->joinable, &shared->query, size, equal);
	if (equal) {
		free(shared);
		return equal;
	}
	if (batch.data)
		sink_put(&shared->batch, batch.data, batch.len);
	else
		HASH_ADD(hh, requests->joinable, query, size, shared);
	shared->give_up_at = clock_now() + LEADER_WAIT;
	DL_APPEND(requests->unrouted, shared);
	return shared;
}

static struct partition_requests *requests_of(struct upstream *upstream)
{
	struct partition_requests *requests = upstream->partition_requests;

	if (!requests) {
		requests = upstream->partition_requests = xcalloc(1, sizeof(*requests));
		requests->upstream = upstream;
		requests->fetch_bytes = FETCH_BYTES;
		timer_init(&requests->timer, upstream->loop, step, requests);
	}
	return requests;
}

void partition_requests_set_fetch(struct upstream *upstream, int8_t isolation, int32_t max_bytes)
{
	struct partition_requests *requests = requests_of(upstream);

	requests->isolation = isolation;
	requests->fetch_bytes = max_bytes;
}

struct partition_request *partition_request_start(struct upstream *upstream,
                                                  const struct partition_query *query,
                                                  struct span batch, partition_request_done *done,
                                                  void *owner)
{
	struct partition_requests *requests = requests_of(upstream);
	struct partition_request *request = xcalloc(1, sizeof(*request));
	struct shared_request *shared = shared_request_for(requests, query, batch);

	*request = (struct partition_request){.done = done, .owner = owner};
	DL_APPEND(shared->askers, request);
	timer_fire_now(&requests->timer);
	return request;
}

void partition_request_cancel(struct partition_request *request)
{
	if (request)
		request->done = NULL;
}

void partition_requests_free(struct upstream *upstream)
{
	struct partition_requests *requests = upstream->partition_requests;

	if (!requests)
		return;
	close_conns(requests);
	finish_all(requests, requests->unrouted);
	timer_free(&requests->timer);
	free(requests);
	upstream->partition_requests = NULL;
}
