#include "proxy/session/key_reader.h"

#include <assert.h>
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
#define CONNS_LINGER (5 * SECOND)

struct reader_conn {
	struct tenant *tenant;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct reader_conn *prev, *next;
};

struct check_task {
	struct key_check *check;
	struct worker *home;
	int32_t consulted; /* how many workers it has visited */

	struct tenant *tenant; /* this and the rest are used only while it reads */
	struct broker_request broker_request;
	struct reader_conn *conn; /* set while the request is in flight */
	msec not_before, deadline;
	size_t bytes_read;
	struct check_task *prev, *next;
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
	task->conn = NULL;
	task->not_before = clock_now() + delay;
	timer_fire_now(&task->tenant->key_reader.timer);
}

static void take_error(struct check_task *task, int16_t error)
{
	if (error == ERR_TOPIC_AUTHORIZATION_FAILED) {
		stop_reading(task, "its Kafka user lacks the ACL Read on that topic");
	} else if (error_is_permanent(error) || error == ERR_OFFSET_OUT_OF_RANGE) {
		stop_reading(task, error_name(error));
	} else {
		metadata_cache_mark_stale(task->tenant->upstream.metadata_cache,
		                          task->check->tp.topic);
		continue_after(task, RETRY_DELAY);
	}
}

static int16_t take_end(struct check_task *task, const struct list_offsets_response *response)
{
	if (response->topics.count != 1 || response->topics.items->partitions.count != 1)
		return ERR_UNKNOWN_SERVER_ERROR;

	const struct listed_offset *listed = response->topics.items->partitions.items;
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

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct check_task *task = CONTAINER_OF(broker_request, struct check_task, broker_request);
	struct arena arena = {0};
	union {
		struct list_offsets_response end;
		struct fetch_response records;
	} response;
	int16_t error = ERR_CORRUPT_MESSAGE;

	assert(task->conn);
	if (response_read(broker_request->key, broker_request->version, body, &arena, &response))
		error = (int16_t)(broker_request->key == API_FETCH
		                      ? take_records(task, &response.records)
		                      : take_end(task, &response.end));
	if (error)
		take_error(task, error);
	else
		continue_after(task, 0);
	arena_free(&arena);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct reader_conn *failed = self;
	struct key_reader *reader = &failed->tenant->key_reader;

	for (struct check_task *task = reader->tasks; task; task = task->next) {
		if (task->conn != failed)
			continue;
		metadata_cache_mark_stale(task->tenant->upstream.metadata_cache,
		                          task->check->tp.topic);
		continue_after(task, RETRY_DELAY);
	}
	DL_DELETE(reader->conns, failed);
	free(failed);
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

static void send_request(struct check_task *task, int16_t key, int16_t version, const void *request)
{
	task->broker_request = (struct broker_request){
	    .key = key, .version = version, .has_timeout = true, .answered = on_answer};
	broker_conn_send(task->conn->broker_conn, &task->broker_request, span_of(OWN_CLIENT_ID),
	                 request);
}

static void send_list_offsets(struct check_task *task)
{
	const struct topic_partition *tp = &task->check->tp;
	struct offset_query query = {
	    .index = tp->partition, .leader_epoch = -1, .timestamp = LATEST_OFFSET};
	struct offset_query_topic topic = {span_of(tp->topic), {&query, 1}};

	send_request(task, API_LIST_OFFSETS, LIST_OFFSETS_VERSION,
	             &(struct list_offsets_request){.replica = -1, .topics = {&topic, 1}});
}

static void send_fetch(struct check_task *task)
{
	const struct topic_partition *tp = &task->check->tp;
	struct fetch_partition partition = {.index = tp->partition,
	                                    .leader_epoch = -1,
	                                    .offset = task->check->position,
	                                    .log_start_offset = -1,
	                                    .max_bytes = FETCH_BYTES};
	struct fetch_topic topic = {.name = span_of(tp->topic), .partitions = {&partition, 1}};

	send_request(task, API_FETCH, FETCH_VERSION,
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

	if (leader < 0 && error_is_permanent(error)) {
		stop_reading(task, error_name(error));
	} else if (leader < 0) {
		task->not_before = now + RETRY_DELAY;
		timer_set(&task->tenant->key_reader.timer, task->not_before);
	} else {
		task->conn = conn_to(task->tenant, leader);
		(task->check->end < 0 ? send_list_offsets : send_fetch)(task);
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
		free(each);
	}
	reader->conns = NULL;
}

static void step(void *argument)
{
	struct key_reader *reader = argument;
	struct check_task *task, *next;
	msec now = clock_now();

	if (reader->tasks)
		reader->used_at = now;
	DL_FOREACH_SAFE(reader->tasks, task, next) {
		if (!task->conn)
			step_task(task, now);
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
