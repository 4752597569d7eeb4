/*
 * The follower's connections to leaders. Each has at most one Fetch and one ListOffsets open, for
 * all the partitions that were due. No Fetch waits for records, since a write may be waiting for
 * the next.
 */
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/runtime/follower_internal.h"

/* The first version in which a new leader withholds an end offset that may still be too low. */
#define LIST_OFFSETS_VERSION 5
/* The first version that can fetch from a topic with zstd. */
#define FETCH_BY_NAME 10
#define FETCH_BYTES (4 * MIB)

struct leader_request {
	struct follower_conn *conn;
	struct broker_request broker_request;
	struct partition_reader *readers; /* those of one topic are together */
	bool is_sent;
};

struct follower_conn {
	struct follower *follower;
	int32_t broker;
	uint64_t serial;
	struct broker_conn *broker_conn;
	struct leader_request list_offsets, fetch;
	struct follower_conn *prev, *next;
};

void follower_conns_withdraw(struct partition_reader *reader)
{
	if (reader->request)
		DL_DELETE(reader->request->readers, reader);
	reader->request = NULL;
}

/* --- Answers --- */

/* Takes the partition out of the request. NULL if it is not part of that. */
static struct partition_reader *answered_reader(struct leader_request *request,
                                                const struct followed_topic *topic, int32_t index)
{
	if (!topic || index < 0 || index >= topic->partitions.count ||
	    topic->partitions.items[index]->request != request)
		return NULL;
	follower_conns_withdraw(topic->partitions.items[index]);
	return topic->partitions.items[index];
}

static void take_offsets(struct leader_request *request, const struct listed_topic *topic, msec now)
{
	const struct followed_topic *followed =
	    followed_topic_find(request->conn->follower, topic->name);

	EACH(listed, topic->partitions) {
		struct partition_reader *reader = answered_reader(request, followed, listed->index);

		if (reader)
			followed_topic_take_result(
			    reader, followed_partition_listed(&reader->log, listed, now),
			    listed->error, now);
	}
}

static const struct followed_topic *topic_of(const struct leader_request *request,
                                             const struct fetched_topic *fetched)
{
	const struct partition_reader *reader = request->readers;

	if (fetched->name.data)
		return followed_topic_find(request->conn->follower, fetched->name);
	while (reader && !uuid_equal(reader->topic->id, fetched->id))
		reader = reader->next;
	return reader ? reader->topic : NULL;
}

static void take_records(struct leader_request *request, const struct fetched_topic *topic,
                         msec now, msec wall)
{
	const struct followed_topic *followed = topic_of(request, topic);

	EACH(fetched, topic->partitions) {
		struct partition_reader *reader =
		    answered_reader(request, followed, fetched->index);

		if (!reader)
			continue;
		if (!fetched->error && reader->log.step == FOLLOW_READ) {
			reader->progress_at = now;
			reader->answered = reader->attempt.ticket;
			reader->error = ERR_NONE;
		}
		followed_topic_take_result(
		    reader,
		    followed_partition_fetched(&reader->log, fetched, reader->attempt, now, wall),
		    fetched->error, now);
	}
}

/* A throttled broker leaves all partitions out. */
static void end_request(struct leader_request *request, int16_t error)
{
	for (struct partition_reader *reader; (reader = request->readers);) {
		follower_conns_withdraw(reader);
		followed_partition_failed(&reader->log);
		followed_topic_take_result(reader, FOLLOW_FAILED, error, clock_now());
	}
	request->is_sent = false;
	timer_fire_now(&request->conn->follower->timer);
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct leader_request *request =
	    CONTAINER_OF(broker_request, struct leader_request, broker_request);
	union {
		struct fetch_response fetch;
		struct list_offsets_response list_offsets;
	} response;
	struct arena arena = {0};
	msec now = clock_now(), wall = clock_wall();

	if (!response_read(broker_request->key, broker_request->version, body, &arena, &response)) {
		broker_conn_abort(request->conn->broker_conn, "its answer is malformed");
	} else if (broker_request->key == API_FETCH) {
		EACH(topic, response.fetch.topics)
			take_records(request, topic, now, wall);
	} else {
		EACH(topic, response.list_offsets.topics)
			take_offsets(request, topic, now);
	}
	end_request(request, ERR_REQUEST_TIMED_OUT);
	arena_free(&arena);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct follower_conn *conn = self;

	end_request(&conn->list_offsets, ERR_NETWORK_EXCEPTION);
	end_request(&conn->fetch, ERR_NETWORK_EXCEPTION);
	DL_DELETE(conn->follower->conns, conn);
	free(conn);
}

/* --- Requests --- */

static struct follower_conn *conn_to(struct follower *follower, int32_t broker)
{
	struct follower_conn *conn;

	DL_SEARCH_SCALAR(follower->conns, conn, broker, broker);
	if (conn)
		return conn;
	conn = xcalloc(1, sizeof(*conn));
	*conn = (struct follower_conn){.follower = follower,
	                               .broker = broker,
	                               .serial = ++follower->conns_opened,
	                               .list_offsets.conn = conn,
	                               .fetch.conn = conn};
	conn->broker_conn =
	    broker_conn_open(&follower->upstream, broker,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = conn});
	DL_APPEND(follower->conns, conn);
	return conn;
}

/* Another leader, or another connection, may mean a log that was cut back. */
bool follower_conns_gather(struct partition_reader *reader, int32_t leader, msec now)
{
	struct follower_conn *conn = conn_to(reader->topic->follower, leader);

	if (reader->conn_serial != conn->serial)
		followed_partition_failed(&reader->log);
	reader->conn_serial = conn->serial;
	reader->argument = followed_partition_next(&reader->log, now, clock_wall());

	struct leader_request *request =
	    followed_partition_fetches(&reader->log) ? &conn->fetch : &conn->list_offsets;
	if (request->is_sent)
		return false;
	reader->request = request;
	reader->attempt = (struct follow_attempt){now, reader->topic->ticket};
	DL_APPEND(request->readers, reader);
	return true;
}

static void send_body(struct leader_request *request, int16_t key, int16_t version,
                      const void *body)
{
	request->is_sent = true;
	request->broker_request = (struct broker_request){
	    .key = key, .version = version, .has_timeout = true, .answered = on_answer};
	broker_conn_send(request->conn->broker_conn, &request->broker_request,
	                 span_of(OWN_CLIENT_ID), body);
}

static bool begins_topic(const struct leader_request *request,
                         const struct partition_reader *reader)
{
	return reader == request->readers || reader->prev->topic != reader->topic;
}

static void send_list_offsets(struct leader_request *request, size_t count)
{
	struct offset_query *queries = xcalloc(count, sizeof(*queries)), *query = queries;
	struct list_offsets_request body = {
	    .replica = -1, .topics.items = xcalloc(count, sizeof(struct offset_query_topic))};

	for (const struct partition_reader *each = request->readers; each; each = each->next) {
		if (begins_topic(request, each))
			body.topics.items[body.topics.count++] =
			    (struct offset_query_topic){span_of(each->topic->name), {query, 0}};
		body.topics.items[body.topics.count - 1].partitions.count++;
		*query++ = (struct offset_query){.index = each->log.indexed.index,
		                                 .leader_epoch = -1,
		                                 .timestamp = each->argument};
	}
	send_body(request, API_LIST_OFFSETS, LIST_OFFSETS_VERSION, &body);
	free(body.topics.items);
	free(queries);
}

/* The partitions share the room, so that one with a backlog does not starve those behind it. */
static void send_fetch(struct leader_request *request, size_t count, size_t backlogs)
{
	size_t room = MIN(FETCH_BYTES, memory_answer_limit());
	struct fetch_partition *partitions = xcalloc(count, sizeof(*partitions)),
	                       *partition = partitions;
	struct fetch_request body = {.replica = -1,
	                             .max_bytes = (int32_t)(2 * room),
	                             .session_epoch = NO_FETCH_SESSION,
	                             .topics.items = xcalloc(count, sizeof(struct fetch_topic))};
	bool is_by_id = followed_topic_has_id(request->readers->topic);

	for (const struct partition_reader *each = request->readers; each; each = each->next) {
		if (begins_topic(request, each))
			body.topics.items[body.topics.count++] =
			    (struct fetch_topic){.name = span_of(each->topic->name),
			                         .id = each->topic->id,
			                         .partitions = {partition, 0}};
		body.topics.items[body.topics.count - 1].partitions.count++;
		*partition++ = (struct fetch_partition){
		    .index = each->log.indexed.index,
		    .leader_epoch = each->log.leader_epoch,
		    .offset = each->argument,
		    .last_fetched_epoch = -1,
		    .log_start_offset = -1,
		    .max_bytes = (int32_t)(each->log.has_more ? room / backlogs : room)};
	}
	send_body(request, API_FETCH, is_by_id ? FETCH_BY_ID : FETCH_BY_NAME, &body);
	free(body.topics.items);
	free(partitions);
}

static void send_gathered(struct leader_request *request)
{
	size_t count = 0, backlogs = 0;

	if (request->is_sent || !request->readers)
		return;
	for (const struct partition_reader *each = request->readers; each; each = each->next) {
		count++;
		backlogs += each->log.has_more;
	}
	if (request == &request->conn->fetch)
		send_fetch(request, count, MAX(backlogs, 1));
	else
		send_list_offsets(request, count);
}

void follower_conns_send(struct follower *follower)
{
	for (struct follower_conn *conn = follower->conns; conn; conn = conn->next) {
		send_gathered(&conn->list_offsets);
		send_gathered(&conn->fetch);
	}
}

void follower_conns_close(struct follower *follower)
{
	struct follower_conn *conn, *next;

	DL_FOREACH_SAFE(follower->conns, conn, next) {
		broker_conn_close(conn->broker_conn);
		free(conn);
	}
	follower->conns = NULL;
}
