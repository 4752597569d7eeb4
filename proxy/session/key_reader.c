#include "proxy/session/key_reader.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/core/fetch/record_filter.h"
#include "proxy/session/worker.h"

/* The first version in which a new leader withholds an end offset that may still be too low. */
#define LIST_OFFSETS_VERSION 5
/* The first version that can fetch from a topic with zstd. */
#define FETCH_VERSION 10
#define FETCH_BYTES ((int32_t)MIB)
/* Beyond these a check stops reading, since its client waits. */
#define READ_MAX (64 * MIB)
#define READ_TIME (2 * SECOND)
/* How long to try for the end offset. It is long, since a write would wait for that leader too. */
#define END_TIME (20 * SECOND)
#define RETRY_DELAY ((msec)50)
/* This keeps a request far below 1 MB. */
#define PARTITIONS_PER_REQUEST 1000
#define CONNS_LINGER (5 * SECOND)

struct reader_conn {
	struct tenant *tenant;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct check_task *gathered; /* for the next ListOffsets request, by partition */
	struct reader_request *requests;
	struct reader_conn *prev, *next;
};

/* A ListOffsets request for many partitions, or a Fetch request for one. */
struct reader_request {
	struct reader_conn *conn;
	struct broker_request broker_request;
	struct check_task *tasks; /* by partition */
	struct reader_request *prev, *next;
};

/* A task that reads is either on its reader's list, or part of a request. */
struct check_task {
	struct key_check *check;
	struct worker *home;
	int32_t consulted; /* how many workers it has visited */

	struct tenant *tenant; /* this and the rest are used only while it reads */
	msec not_before, deadline;
	size_t bytes_read;
	struct check_task *prev, *next;
	UT_hash_handle hh;
	/* A request must name a partition once, so its further tasks hang on the first. */
	struct check_task *same_partition;
};

/* --- What the workers know --- */

static struct worker *next_worker(const struct check_task *task)
{
	const struct proxy *proxy = task->home->proxy;

	return task->consulted < proxy->workers.count ? &proxy->workers.items[task->consulted]
	                                              : task->home;
}

static void consult_worker(void *argument)
{
	struct check_task *task = argument;
	struct worker *worker = next_worker(task);

	if (worker->stopped) {
		key_check_free(task->check);
		free(task);
	} else if (task->consulted++ < worker->proxy->workers.count) {
		key_check_consult(task->check, &worker->histories);
		loop_post(&next_worker(task)->loop, consult_worker, task);
	} else {
		key_check_finish(task->check);
		free(task);
	}
}

static void stop_reading(struct check_task *task, const char *why)
{
	const struct topic_partition *tp = &task->check->tp;

	log_info("cannot read %s-%d to see if a retry's key has changed, so the retry is written "
	         "if anyone but this proxy's clients has written there: %s",
	         tp->topic, tp->partition, why);
	DL_DELETE(task->tenant->key_reader.tasks, task);
	loop_post(&next_worker(task)->loop, consult_worker, task);
}

/* --- Answers --- */

static void continue_after(struct check_task *task, msec delay)
{
	task->not_before = clock_now() + delay;
	timer_fire_now(&task->tenant->key_reader.timer);
}

static void take_error(struct check_task *task, int16_t error)
{
	if (error == ERR_TOPIC_AUTHORIZATION_FAILED) {
		stop_reading(task, "its Kafka user lacks the ACL Read on that topic");
	} else if (error_is_definite(error) || error == ERR_OFFSET_OUT_OF_RANGE) {
		stop_reading(task, error_name(error));
	} else {
		metadata_cache_mark_stale(task->tenant->upstream.metadata_cache,
		                          task->check->tp.topic);
		continue_after(task, RETRY_DELAY);
	}
}

static void take_result(struct check_task *task, int16_t error)
{
	if (error)
		take_error(task, error);
	else
		continue_after(task, 0);
}

static int16_t take_end(struct check_task *task, const struct listed_offset *listed)
{
	if (listed->error || listed->offset < 0)
		return (int16_t)(listed->error ? listed->error : ERR_UNKNOWN_SERVER_ERROR);
	task->check->end = listed->offset;
	task->deadline = clock_now() + READ_TIME;
	return ERR_NONE;
}

static void take_record(void *check, const struct record *record)
{
	key_check_record(check, record);
}

static int16_t take_records(struct check_task *task, struct fetch_response *response)
{
	if (response->topics.count != 1 || response->topics.items->partitions.count != 1)
		return ERR_UNKNOWN_SERVER_ERROR;

	struct fetched_partition *fetched = response->topics.items->partitions.items;
	int64_t from = task->check->position;
	struct record_filter filter = {
	    .inflate_limit = (size_t)upstream_settings(&task->tenant->upstream)->batch_max_bytes,
	    .visit = take_record,
	    .visitor = task->check,
	    .offset = from};
	int16_t error =
	    (int16_t)(fetched->error ? fetched->error : record_filter_run(&filter, fetched, NULL));

	key_check_pass(task->check, filter.offset);
	task->bytes_read += fetched->records.len;
	/* A new leader gives nothing until its high watermark has caught up. */
	return (int16_t)(error || task->check->position > from ? error : ERR_LEADER_NOT_AVAILABLE);
}

static struct check_task *find_task(struct check_task *tasks, const struct topic_partition *tp)
{
	struct check_task *found;

	HASH_FIND(hh, tasks, tp, topic_partition_size(tp), found);
	return found;
}

/* Gives a partition's tasks back to the reader, with their end offset or else with `error`. */
static void return_tasks(struct reader_request *request, struct check_task *first,
                         const struct listed_offset *listed, int16_t error)
{
	struct check_task *task, *next;

	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(request->tasks, first);
	LL_FOREACH_SAFE2(first, task, next, same_partition) {
		DL_APPEND(task->tenant->key_reader.tasks, task);
		take_result(task, (int16_t)(listed ? take_end(task, listed) : error));
	}
}

static void end_request(struct reader_request *request, int16_t error)
{
	while (request->tasks)
		return_tasks(request, request->tasks, NULL, error);
	DL_DELETE(request->conn->requests, request);
	free(request);
}

static void take_ends(struct reader_request *request, const struct listed_topic *topic)
{
	struct topic_partition tp;

	EACH(listed, topic->partitions) {
		struct check_task *first = topic_partition_make(&tp, topic->name, listed->index)
		                               ? find_task(request->tasks, &tp)
		                               : NULL;

		if (first)
			return_tasks(request, first, listed, ERR_NONE);
	}
}

static void on_ends(struct broker_request *broker_request, struct buffer *frame,
                    struct cursor *body)
{
	struct reader_request *request =
	    CONTAINER_OF(broker_request, struct reader_request, broker_request);
	struct list_offsets_response response;
	struct arena arena = {0};
	bool readable =
	    response_read(broker_request->key, broker_request->version, body, &arena, &response);

	if (readable) {
		EACH(topic, response.topics)
			take_ends(request, topic);
	}
	end_request(request, readable ? ERR_UNKNOWN_SERVER_ERROR : ERR_CORRUPT_MESSAGE);
	arena_free(&arena);
}

static void on_records(struct broker_request *broker_request, struct buffer *frame,
                       struct cursor *body)
{
	struct reader_request *request =
	    CONTAINER_OF(broker_request, struct reader_request, broker_request);
	struct fetch_response response;
	struct arena arena = {0};
	int16_t error = ERR_CORRUPT_MESSAGE;

	if (response_read(broker_request->key, broker_request->version, body, &arena, &response))
		error = take_records(request->tasks, &response);
	end_request(request, error);
	arena_free(&arena);
}

static void free_conn(struct reader_conn *conn)
{
	struct reader_request *request, *next;

	DL_FOREACH_SAFE(conn->requests, request, next)
		end_request(request, ERR_NETWORK_EXCEPTION);
	DL_DELETE(conn->tenant->key_reader.conns, conn);
	free(conn);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	free_conn(self);
}

/* --- Requests --- */

static struct reader_conn *conn_to(struct tenant *tenant, int32_t broker)
{
	struct reader_conn *found;

	DL_SEARCH_SCALAR(tenant->key_reader.conns, found, broker, broker);
	if (found)
		return found;
	found = xcalloc(1, sizeof(*found));
	*found = (struct reader_conn){.tenant = tenant, .broker = broker};
	found->broker_conn =
	    broker_conn_open(&tenant->upstream, broker,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = found});
	DL_APPEND(tenant->key_reader.conns, found);
	return found;
}

/* Moves the task from its reader's list into a table of tasks by partition. */
static void add_task(struct check_task **tasks, struct check_task *task)
{
	const struct topic_partition *tp = &task->check->tp;
	struct check_task *first = find_task(*tasks, tp);

	DL_DELETE(task->tenant->key_reader.tasks, task);
	task->same_partition = NULL;
	if (first)
		LL_PREPEND2(first->same_partition, task, same_partition);
	else
		HASH_ADD_KEYPTR(hh, *tasks, tp, topic_partition_size(tp), task);
}

static void send_request(struct reader_conn *conn, struct check_task *tasks,
                         struct broker_request broker_request, const void *body)
{
	struct reader_request *request = xcalloc(1, sizeof(*request));

	*request =
	    (struct reader_request){.conn = conn, .broker_request = broker_request, .tasks = tasks};
	request->broker_request.has_timeout = true;
	DL_APPEND(conn->requests, request);
	broker_conn_send(conn->broker_conn, &request->broker_request, span_of(OWN_CLIENT_ID), body);
}

static int by_topic(const struct check_task *a, const struct check_task *b)
{
	return strcmp(a->check->tp.topic, b->check->tp.topic);
}

static void describe_ends(struct list_offsets_request *request, const struct check_task *tasks,
                          struct arena *arena)
{
	struct offset_query *query = must(arena_alloc(arena, HASH_COUNT(tasks), sizeof(*query)));
	struct offset_query_topic *topic = NULL;

	request->topics.items = must(arena_alloc(arena, HASH_COUNT(tasks), sizeof(*topic)));
	for (const struct check_task *task = tasks; task; task = task->hh.next) {
		const struct topic_partition *tp = &task->check->tp;

		if (!topic || !span_equal(topic->name, span_of(tp->topic))) {
			topic = &request->topics.items[request->topics.count++];
			*topic = (struct offset_query_topic){span_of(tp->topic), {query, 0}};
		}
		topic->partitions.count++;
		*query++ = (struct offset_query){
		    .index = tp->partition, .leader_epoch = -1, .timestamp = LATEST_OFFSET};
	}
}

static void send_list_offsets(struct reader_conn *conn)
{
	struct list_offsets_request request = {.replica = -1, .timeout_ms = (int32_t)READ_TIME};
	struct arena arena = {0};

	HASH_SORT(conn->gathered, by_topic);
	describe_ends(&request, conn->gathered, &arena);
	send_request(conn, conn->gathered,
	             (struct broker_request){.key = API_LIST_OFFSETS,
	                                     .version = LIST_OFFSETS_VERSION,
	                                     .answered = on_ends},
	             &request);
	conn->gathered = NULL;
	arena_free(&arena);
}

static void gather_for_list_offsets(struct reader_conn *conn, struct check_task *task)
{
	add_task(&conn->gathered, task);
	if (HASH_COUNT(conn->gathered) == PARTITIONS_PER_REQUEST)
		send_list_offsets(conn);
}

static void send_fetch(struct reader_conn *conn, struct check_task *task)
{
	const struct topic_partition *tp = &task->check->tp;
	struct fetch_partition partition = {.index = tp->partition,
	                                    .leader_epoch = -1,
	                                    .offset = task->check->position,
	                                    .log_start_offset = -1,
	                                    .max_bytes = FETCH_BYTES};
	struct fetch_topic topic = {.name = span_of(tp->topic), .partitions = {&partition, 1}};
	struct check_task *tasks = NULL;

	add_task(&tasks, task);
	send_request(conn, tasks,
	             (struct broker_request){
	                 .key = API_FETCH, .version = FETCH_VERSION, .answered = on_records},
	             &(struct fetch_request){.replica = -1,
	                                     .max_bytes = FETCH_BYTES,
	                                     .session_epoch = NO_FETCH_SESSION,
	                                     .topics = {&topic, 1}});
}

static void send_next(struct check_task *task, msec now)
{
	const struct topic_partition *tp = &task->check->tp;
	int16_t error;
	int32_t leader = metadata_cache_leader(task->tenant->upstream.metadata_cache, tp->topic,
	                                       tp->partition, &error);

	if (leader < 0 && error_is_definite(error)) {
		stop_reading(task, error_name(error));
	} else if (leader < 0) {
		task->not_before = now + RETRY_DELAY;
		timer_set(&task->tenant->key_reader.timer, task->not_before);
	} else if (task->check->end < 0) {
		gather_for_list_offsets(conn_to(task->tenant, leader), task);
	} else {
		send_fetch(conn_to(task->tenant, leader), task);
	}
}

static void step_task(struct check_task *task, msec now)
{
	struct key_reader *reader = &task->tenant->key_reader;
	struct key_check *check = task->check;

	if (check->end >= 0 && key_check_next(check) == check->end) {
		DL_DELETE(reader->tasks, task);
		key_check_finish(check);
		free(task);
	} else if (task->bytes_read >= READ_MAX) {
		stop_reading(task, "too much has been written since");
	} else if (now >= task->deadline) {
		stop_reading(task, "its leader is too slow");
	} else if (now < task->not_before) {
		timer_set(&reader->timer, task->not_before);
	} else {
		send_next(task, now);
	}
}

static void close_conns(struct key_reader *reader)
{
	struct reader_conn *each, *next;

	DL_FOREACH_SAFE(reader->conns, each, next) {
		broker_conn_close(each->broker_conn);
		free_conn(each);
	}
}

static void step(void *argument)
{
	struct key_reader *reader = argument;
	struct check_task *task, *next;
	msec now = clock_now();

	if (reader->tasks)
		reader->used_at = now;
	DL_FOREACH_SAFE(reader->tasks, task, next)
		step_task(task, now);
	for (struct reader_conn *conn = reader->conns; conn; conn = conn->next) {
		if (conn->gathered)
			send_list_offsets(conn);
		if (conn->requests)
			reader->used_at = now;
	}
	if (now - reader->used_at >= CONNS_LINGER)
		close_conns(reader);
	else
		timer_set(&reader->timer, reader->used_at + CONNS_LINGER);
}

void key_reader_begin(struct history *history, struct key_check *check)
{
	struct worker *worker = CONTAINER_OF(history->histories, struct worker, histories);
	struct span producer = CONTAINER_OF(history, struct producer, history)->setup.name;
	struct tenant *tenant = tenant_get(worker, client_key_principal(producer));
	struct check_task *task = xcalloc(1, sizeof(*task));

	*task = (struct check_task){
	    .check = check, .home = worker, .tenant = tenant, .deadline = clock_now() + END_TIME};
	DL_APPEND(tenant->key_reader.tasks, task);
	timer_fire_now(&tenant->key_reader.timer);
}

void key_reader_init(struct tenant *tenant)
{
	timer_init(&tenant->key_reader.timer, tenant->upstream.loop, step, &tenant->key_reader);
}

void key_reader_free(struct tenant *tenant)
{
	struct key_reader *reader = &tenant->key_reader;
	struct check_task *task, *next;

	close_conns(reader);
	DL_FOREACH_SAFE(reader->tasks, task, next) {
		key_check_free(task->check);
		free(task);
	}
	timer_free(&reader->timer);
}
