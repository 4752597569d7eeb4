#include "tests/unit/fixture.h"

#include "proxy/config/options.h"
#include "proxy/core/record/client_key.h"

struct fixture fixture;

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	*error = fixture.topic_error;
	return fixture.leaders[tp->partition % FIXTURE_PARTITIONS];
}

static void on_retry(void *self, const struct topic_partition *tp, int16_t error)
{
}

static void want_producer_id(void *self)
{
	fixture.wants_producer_id = true;
}

static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, bool is_strict,
                          struct uuid *id)
{
	*id = fixture.topic_id;
	return !fixture.topic_id_is_late;
}

static bool is_missing(void *self, const struct topic_partition *tp, msec since, bool *confirmed)
{
	*confirmed = fixture.is_missing && since <= fixture.now;
	return fixture.is_missing;
}

static void disconnect(void *self, int32_t broker)
{
	fixture.in_flight[broker] = NULL;
}

static void ignore_producer(struct producer *producer)
{
}

static void save_id_headers(const struct payload *payload)
{
	struct batch_reader reader;
	struct record record;
	struct span id;

	cr_assert(payload_open(payload, &reader));
	for (size_t i = 0;
	     i < COUNT_OF(fixture.last.id_headers) && batch_reader_next(&reader, &record); i++) {
		if (record_header(&record, LITERAL("id"), &id))
			snprintf(fixture.last.id_headers[i], sizeof(*fixture.last.id_headers),
			         "%.*s", SPAN_ARGS(id));
	}
	batch_reader_close(&reader);
}

static void send_batches(void *self, int32_t broker, const struct partition_queue *queues)
{
	struct batch batch = payload_batch(&queues->outgoing->payload);

	cr_assert(fixture.takes_more || !fixture.in_flight[broker]);
	fixture.in_flight[broker] = queues;
	fixture.requests++;
	fixture.last = (struct sent){
	    .broker = broker,
	    .seq = batch.seq,
	    .max_timestamp = batch.max_timestamp,
	    .codec = batch_codec(&batch),
	    .words = words_in(batch.bytes),
	};
	save_id_headers(&queues->outgoing->payload);
}

static bool takes_more(void *self, int32_t broker)
{
	return fixture.takes_more;
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	fixture.failures++;
	fixture.abandoned += outcome->abandoned;
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	fixture.degraded++;
}

static void report_absorbed(void *self, const struct partition_write *write,
                            struct retry_rules rule, const struct absorbed *absorbed)
{
	fixture.absorbed[rule.match] += absorbed->count;
}

static void report_identified(void *self, const struct partition_write *write,
                              const struct id_counts *counts)
{
}

static void ignore(void *owner)
{
}

static const struct sender_io io = {
    .leader = find_leader,
    .retrying = on_retry,
    .want_producer_id = want_producer_id,
    .send = send_batches,
    .takes_more = takes_more,
    .topic_id = find_topic_id,
    .is_missing = is_missing,
    .disconnect = disconnect,
};
static const struct producer_reports reports = {
    .failed = report_failure,
    .degraded = report_degraded,
    .absorbed = report_absorbed,
    .identified = report_identified,
};

struct producer_source *new_source(void)
{
	struct producer_source_setup setup = {
	    .listener = fixture.config->listeners.items,
	    .id = ++fixture.sources_opened,
	    .opened = fixture.now,
	    .wake = ignore,
	};

	return producer_source_open(&fixture.producer, &setup, fixture.now);
}

void reconnect(void)
{
	producer_source_close(fixture.source);
	fixture.source = new_source();
}

static struct producer *the_producer(void *owner, struct span name)
{
	assert_span(name, fixture.producer.setup.name);
	return &fixture.producer;
}

void start_process(const char *boot)
{
	static struct client_key storage;
	struct span name = client_key_make(&storage, &in6addr_loopback, "", LITERAL("bench"));
	struct journal_identity identity = {.seed = 7};
	struct journal_contents contents;
	struct id_table table;

	snprintf(identity.boot, sizeof(identity.boot), "%s", boot);
	journal_scan((struct span){fixture.image, sizeof(fixture.image)}, boot,
	             fixture.now - fixture.config->proxy.retry_window, &contents);
	fixture.condition = contents.condition;
	if (contents.condition == JOURNAL_SOUND)
		journal_resume(&fixture.journal, fixture.image, sizeof(fixture.image), &contents);
	else
		journal_create(&fixture.journal, fixture.image, sizeof(fixture.image), &identity);
	if (id_table_open(&table, fixture.ids, sizeof(fixture.ids)) != ID_IMAGE_SOUND)
		id_table_create(&table, fixture.ids, sizeof(fixture.ids), identity.seed);
	id_index_init(&fixture.id_index, table);
	history_table_init(&fixture.histories, &fixture.config->proxy, identity.seed);
	producer_init(&fixture.producer, (struct producer_setup){
	                                     .config = fixture.config,
	                                     .io = &io,
	                                     .reports = &reports,
	                                     .self = NULL,
	                                     .name = name,
	                                     .histories = &fixture.histories,
	                                     .journal = &fixture.journal,
	                                     .id_index = &fixture.id_index,
	                                     .shedder = &fixture.shedder,
	                                 });
	fixture.recovered = recover(&fixture.journal, &contents, the_producer, NULL, fixture.now);
	journal_contents_free(&contents);
	fixture.source = new_source();
	step();
}

void kill_process(void)
{
	producer_source_lose(fixture.source, CLOSE_BROKEN, fixture.now);
	producer_source_close(fixture.source);
	producer_free(&fixture.producer, fixture.now);
	shedder_free(&fixture.shedder);
	journal_close(&fixture.journal);
	id_index_free(&fixture.id_index);
	memset(fixture.in_flight, 0, sizeof(fixture.in_flight));
}

void restart(void)
{
	kill_process();
	start_process(THIS_BOOT);
}

void configure(enum section_kind kind, const char *name, const char *key, const char *value)
{
	struct reason why;

	cr_assert(option_set(option_find(kind, key, &why),
	                     config_section(fixture.config, kind, name), value, &why));
}

void fixture_start(void)
{
	fixture = (struct fixture){
	    .config = config_new(),
	    .now = SOME_TIME,
	    .acks = ACKS_ALL,
	    .format = 2,
	    .timestamp = SOME_TIME,
	    .log_append_time = -1,
	    .shedder = {.wake = ignore_producer},
	};
	config_section(fixture.config, SECTION_LISTENER, "main");
	start_process(THIS_BOOT);
}

void fixture_stop(void)
{
	kill_process();
	config_free(fixture.config);
	for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
		if (memory_used(pool) != 0)
			abort(); /* Criterion's assertions do not work in a teardown */
	}
}

struct produce_op *enqueue(const char *words)
{
	struct sink batch = fixture.format == 2 ? batch_of(words, fixture.timestamp, fixture.codec)
	                                        : set_of(words, fixture.format, 0, fixture.codec);
	struct buffer *frame = must(buffer_adopt(POOL_REQUESTS, &batch));
	struct produce_partition partition = {fixture.partition, buffer_span(frame)};
	struct produce_topic topic = {LITERAL("topic"), {&partition, 1}};
	struct produce_request request = {.acks = fixture.acks, .topics = {&topic, 1}};
	struct produce_op *op =
	    produce_op_open(fixture.source, &request, frame, fixture.now, fixture.now);

	buffer_unref(frame);
	return op;
}

void step(void)
{
	struct sender *sender = &fixture.producer.sender;

	sender_step(sender, fixture.now);
	if (!fixture.wants_producer_id)
		return;
	fixture.wants_producer_id = false;
	if (fixture.producer_id_error)
		sender_refuse(sender, fixture.producer_id_error, fixture.now);
	else
		sender_set_producer_id(sender, FIRST_PRODUCER_ID + fixture.producer_ids++);
	sender_step(sender, fixture.now);
}

struct produce_op *produce(const char *words)
{
	struct produce_op *op = enqueue(words);

	step();
	return op;
}

void send_and_forget(const char *words)
{
	fixture.acks = 0;
	produce_op_release(produce(words), fixture.now);
	fixture.acks = ACKS_ALL;
}

void wait_for(msec duration)
{
	fixture.now += duration;
	step();
}

static void append_to_log(const struct partition_queue *queue)
{
	size_t len = strlen(fixture.log);

	snprintf(fixture.log + len, sizeof(fixture.log) - len, "%s%s", len ? " " : "",
	         words_in(payload_batch(&queue->inflight.payload).bytes).text);
}

static void respond(int16_t error, bool is_last)
{
	struct produced_partition results[FIXTURE_PARTITIONS];
	struct produced_topic topic = {LITERAL("topic"), {results, 0}};
	struct produce_response response = {{&topic, 1}, fixture.throttle_ms};
	const struct partition_queue *queue = fixture.in_flight[fixture.last.broker];

	cr_assert_not_null(queue, "nothing is in flight");
	for (; queue; queue = queue->next) {
		int64_t *end = &fixture.log_end[queue->tp.partition % FIXTURE_PARTITIONS];

		results[topic.partitions.count++] = (struct produced_partition){
		    .index = queue->tp.partition,
		    .error = error,
		    .base_offset = *end,
		    .log_append_time = fixture.log_append_time,
		};
		*end += error ? 0 : queue->inflight.count;
		if (!error)
			append_to_log(queue);
	}
	if (is_last)
		fixture.in_flight[fixture.last.broker] = NULL;
	(is_last ? sender_answered : sender_answered_in_part)(
	    &fixture.producer.sender, fixture.last.broker,
	    error == ERR_NETWORK_EXCEPTION ? NULL : &response, fixture.now);
	step();
}

void answer(int16_t error)
{
	respond(error, true);
}

void answer_in_part(int16_t error)
{
	respond(error, false);
}

void answer_and_wait(int16_t error)
{
	answer(error);
	wait_for(SECOND);
}

struct produced_partition reply(struct produce_op *op)
{
	cr_assert(produce_op_is_due(op, fixture.now));

	struct produced_partition result =
	    *produce_op_conclude(op, fixture.now)->topics.items->partitions.items;
	produce_op_release(op, fixture.now);
	return result;
}

void settle_all(void)
{
	step();
	while (fixture.in_flight[fixture.last.broker])
		answer(ERR_NONE);
}

struct produced_partition write_and_reply(const char *words)
{
	struct produce_op *op = enqueue(words);

	settle_all();
	return reply(op);
}

void write_unanswered(const char *words)
{
	struct produce_op *op = enqueue(words);

	settle_all();
	produce_op_release(op, fixture.now);
	reconnect();
}
