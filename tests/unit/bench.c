#include "tests/unit/bench.h"

#include "proxy/config/options.h"
#include "proxy/core/record/client_key.h"

struct bench bench;

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	*error = bench.topic_error;
	return bench.leaders[tp->partition % BENCH_PARTITIONS];
}

static void note_retry(void *self, const struct topic_partition *tp, int16_t error)
{
}

static void want_producer_id(void *self)
{
	bench.wants_producer_id = true;
}

static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, struct uuid *id)
{
	*id = bench.topic_id;
	return !bench.topic_id_is_late;
}

static void note_stamps(const struct payload *payload)
{
	struct batch_reader reader;
	struct record record;
	struct span id;

	cr_assert(payload_open(payload, &reader));
	for (size_t i = 0; i < COUNT_OF(bench.last.stamps) && batch_reader_next(&reader, &record);
	     i++) {
		if (record_header(&record, LITERAL("id"), &id))
			snprintf(bench.last.stamps[i], sizeof(*bench.last.stamps), "%.*s",
			         SPAN_ARGS(id));
	}
	batch_reader_close(&reader);
}

static void send_flights(void *self, int32_t broker, const struct lane *lanes)
{
	struct batch batch = payload_batch(&lanes->flight.payload);

	cr_assert_null(bench.in_flight[broker], "one request per broker at a time");
	bench.in_flight[broker] = lanes;
	bench.requests++;
	bench.last = (struct sent){broker, batch.seq, batch.max_timestamp, batch_codec(&batch),
	                           words_in(batch.bytes)};
	note_stamps(&lanes->flight.payload);
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	bench.failures++;
	bench.abandoned += outcome->abandoned;
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	bench.degraded++;
}

static void report_absorbed(void *self, const struct topic_partition *tp, struct retry_rules rule,
                            const struct absorbed *absorbed)
{
	bench.absorbed[rule.match] += absorbed->count;
}

static void report_identified(void *self, const struct topic_partition *tp, bool observed,
                              const struct id_counts *counts)
{
}

static void ignore(void *owner)
{
}

static const struct writer_io io = {find_leader, note_retry, want_producer_id, send_flights,
                                    find_topic_id};
static const struct client_reports reports = {report_failure, report_degraded, report_absorbed,
                                              report_identified};

struct origin *new_origin(void)
{
	struct origin_setup setup = {bench.config->listeners.items, ++bench.origins_opened,
	                             bench.now, ignore};

	return origin_open(&bench.client, &setup, bench.now);
}

void reconnect(void)
{
	origin_close(bench.origin);
	bench.origin = new_origin();
}

static struct client *the_client(void *owner, struct span name)
{
	assert_span(name, bench.client.setup.name);
	return &bench.client;
}

void start_process(const char *boot)
{
	static struct client_key storage;
	struct span name = client_key_make(&storage, &in6addr_loopback, "", LITERAL("bench"));
	struct journal_identity identity = {.seed = 7};
	struct journal_contents contents;
	struct id_table table;

	snprintf(identity.boot, sizeof(identity.boot), "%s", boot);
	journal_scan((struct span){bench.image, sizeof(bench.image)}, boot,
	             bench.now - bench.config->proxy.retry_window, &contents);
	bench.condition = contents.condition;
	if (contents.condition == JOURNAL_SOUND)
		journal_resume(&bench.journal, bench.image, sizeof(bench.image), &contents);
	else
		journal_create(&bench.journal, bench.image, sizeof(bench.image), &identity);
	if (id_table_open(&table, bench.ids, sizeof(bench.ids)) != ID_IMAGE_SOUND)
		id_table_create(&table, bench.ids, sizeof(bench.ids), identity.seed);
	id_index_init(&bench.id_index, table);
	history_table_init(&bench.histories, &bench.config->proxy, identity.seed);
	client_init(&bench.client,
	            (struct client_setup){bench.config, &io, &reports, NULL, name, &bench.histories,
	                                  &bench.journal, &bench.id_index});
	bench.recovered = recover(&bench.journal, &contents, the_client, NULL, bench.now);
	journal_contents_free(&contents);
	bench.origin = new_origin();
	step();
}

void kill_process(void)
{
	origin_lose(bench.origin, CLOSE_BROKEN, bench.now);
	origin_close(bench.origin);
	client_free(&bench.client, bench.now);
	journal_close(&bench.journal);
	id_index_free(&bench.id_index);
	memset(bench.in_flight, 0, sizeof(bench.in_flight));
}

void restart(void)
{
	kill_process();
	start_process(THIS_BOOT);
}

void configure(enum section_kind kind, const char *name, const char *key, const char *value)
{
	struct reason why;

	cr_assert(option_set(option_find(kind, key, &why), config_section(bench.config, kind, name),
	                     value, &why));
}

void bench_start(void)
{
	bench = (struct bench){.config = config_new(),
	                       .now = SOME_TIME,
	                       .acks = ACKS_ALL,
	                       .format = 2,
	                       .timestamp = SOME_TIME,
	                       .log_append_time = -1};
	config_section(bench.config, SECTION_LISTENER, "main");
	start_process(THIS_BOOT);
}

void bench_stop(void)
{
	kill_process();
	config_free(bench.config);
	for (enum pool pool = 0; pool < POOL_COUNT; pool++) {
		if (memory_used(pool) != 0)
			abort(); /* Criterion's assertions do not work in a teardown */
	}
}

struct ticket *queue(const char *words)
{
	struct sink batch = bench.format == 2 ? batch_of(words, bench.timestamp, bench.codec)
	                                      : set_of(words, bench.format, 0, bench.codec);
	struct buffer *frame = must(buffer_adopt(POOL_REQUESTS, &batch));
	struct produce_partition partition = {bench.partition, buffer_span(frame)};
	struct produce_topic topic = {LITERAL("topic"), {&partition, 1}};
	struct produce_request request = {.acks = bench.acks, .topics = {&topic, 1}};
	struct ticket *ticket = ticket_open(bench.origin, &request, frame, bench.now, bench.now);

	buffer_unref(frame);
	return ticket;
}

void step(void)
{
	struct writer *writer = &bench.client.writer;

	writer_step(writer, bench.now);
	if (!bench.wants_producer_id)
		return;
	bench.wants_producer_id = false;
	if (bench.producer_id_error)
		writer_refuse(writer, bench.producer_id_error, bench.now);
	else
		writer_set_producer_id(writer, FIRST_PRODUCER_ID + bench.producer_ids++);
	writer_step(writer, bench.now);
}

struct ticket *produce(const char *words)
{
	struct ticket *ticket = queue(words);

	step();
	return ticket;
}

void send_and_forget(const char *words)
{
	bench.acks = 0;
	ticket_release(produce(words), bench.now);
	bench.acks = ACKS_ALL;
}

void wait_for(msec duration)
{
	bench.now += duration;
	step();
}

static void append_to_log(const struct lane *lane)
{
	size_t len = strlen(bench.log);

	snprintf(bench.log + len, sizeof(bench.log) - len, "%s%s", len ? " " : "",
	         words_in(payload_batch(&lane->flight.payload).bytes).text);
}

void answer(int16_t error)
{
	struct produced_partition results[BENCH_PARTITIONS];
	struct produced_topic topic = {LITERAL("topic"), {results, 0}};
	struct produce_response response = {{&topic, 1}, bench.throttle_ms};
	const struct lane *lane = bench.in_flight[bench.last.broker];

	cr_assert_not_null(lane, "nothing is in flight");
	for (; lane; lane = lane->next) {
		int64_t *end = &bench.log_end[lane->tp.partition % BENCH_PARTITIONS];

		results[topic.partitions.count++] = (struct produced_partition){
		    lane->tp.partition, error, *end, bench.log_append_time};
		*end += error ? 0 : lane->flight.count;
		if (!error)
			append_to_log(lane);
	}
	bench.in_flight[bench.last.broker] = NULL;
	writer_answered(&bench.client.writer, bench.last.broker,
	                error == ERR_NETWORK_EXCEPTION ? NULL : &response, bench.now);
	step();
}

void answer_and_wait(int16_t error)
{
	answer(error);
	wait_for(SECOND);
}

struct produced_partition reply(struct ticket *ticket)
{
	cr_assert(ticket_is_due(ticket, bench.now));

	struct produced_partition result =
	    *ticket_conclude(ticket, bench.now)->topics.items->partitions.items;
	ticket_release(ticket, bench.now);
	return result;
}

void settle_all(void)
{
	step();
	while (bench.in_flight[bench.last.broker])
		answer(ERR_NONE);
}

struct produced_partition write_and_reply(const char *words)
{
	struct ticket *ticket = queue(words);

	settle_all();
	return reply(ticket);
}

void write_unanswered(const char *words)
{
	struct ticket *ticket = queue(words);

	settle_all();
	ticket_release(ticket, bench.now);
	reconnect();
}
