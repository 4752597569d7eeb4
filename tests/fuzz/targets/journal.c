/*
 * Input: steps that write to a journal or damage it. A process then starts on that journal, sends
 * what it finds there, and takes a client's retry.
 */
#include <stdlib.h>

#include "protocol/errors.h"
#include "proxy/config/options.h"
#include "proxy/core/journal/layout.h"
#include "proxy/core/produce/journal_recovery.h"
#include "proxy/core/record/client_key.h"
#include "tests/fuzz/samples.h"

#define BOOT "boot"
#define ROUNDS_MAX 100

/* Each is followed by a 16-bit number, a 16-bit length, and that many bytes. */
enum step {
	ADD_RING_ITEM, /* the number is its age in seconds, and says whether it is acked */
	ADD_BATCH,     /* likewise its age */
	ADD_FILLER,    /* an old item as long as the number, to make the ring wrap */
	OVERWRITE,     /* at that offset */
	CUT,           /* to that size */
	STEP_COUNT,
};

struct process {
	msec now;
	struct journal journal;
	struct history_table histories;
	struct producer producer;
	const struct partition_queue *sent;
	bool wants_producer_id;
};

static const struct journal_identity identity = {.seed = 7, .boot = BOOT};

/* --- The broker, which stores all that it is sent --- */

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	return 0;
}

static void want_producer_id(void *self)
{
	((struct process *)self)->wants_producer_id = true;
}

static void send_batches(void *self, int32_t broker, const struct partition_queue *queues)
{
	((struct process *)self)->sent = queues;
}

static void answer(struct process *process)
{
	struct produced_partition results[JOURNAL_MIN_SIZE / JOURNAL_BLOCK];
	struct produced_topic topics[COUNT_OF(results)];
	struct produce_response response = {{topics, 0}};

	for (const struct partition_queue *queue = process->sent; queue; queue = queue->next) {
		int32_t i = response.topics.count++;

		results[i] = (struct produced_partition){
		    .index = queue->tp.partition,
		    .error = ERR_NONE,
		    .base_offset = 100,
		    .log_append_time = -1,
		};
		topics[i] = (struct produced_topic){span_of(queue->tp.topic), {&results[i], 1}};
	}
	process->sent = NULL;
	sender_answered(&process->producer.sender, 0, &response, process->now);
}

static void settle(struct process *process)
{
	struct sender *sender = &process->producer.sender;

	for (int round = 0; sender_busy(sender); round++) {
		assert(round < ROUNDS_MAX);
		sender_step(sender, process->now);
		if (process->wants_producer_id)
			sender_set_producer_id(sender, 1);
		process->wants_producer_id = false;
		if (process->sent)
			answer(process);
		else
			process->now += SECOND / 4;
	}
}

/* --- The proxy --- */

static void on_retry(void *self, const struct topic_partition *tp, int16_t error)
{
}

static void on_failed(void *self, struct span topic, int32_t partition,
                      const struct outcome *outcome)
{
}

static void on_degraded(void *self, const struct topic_partition *tp, const char *why)
{
}

static void on_absorbed(void *self, const struct partition_write *write, struct retry_rules rule,
                        const struct absorbed *absorbed)
{
}

static void on_identified(void *self, const struct partition_write *write,
                          const struct id_counts *counts)
{
}

static void on_wake(void *owner)
{
}

static const struct config *the_config(void)
{
	static struct config *config;
	struct reason why;

	if (config)
		return config;
	config = config_new();
	config_section(config, SECTION_LISTENER, "main");
	assert(option_set(option_find(SECTION_TOPIC, "message.id", &why),
	                  config_section(config, SECTION_TOPIC, "b"), "key", &why));
	assert(option_set(option_find(SECTION_TOPIC, "retry.match", &why),
	                  &config->topics.items->section, "content", &why));
	return config;
}

/* Making a new one would take most of each run's time. */
static struct id_index *empty_id_index(void)
{
	static _Alignas(uint64_t) uint8_t ids[8 * KIB];
	static struct id_index id_index;

	id_table_create(&id_index.table, memset(ids, 0, sizeof(ids)), sizeof(ids), identity.seed);
	if (!id_index.chains)
		id_index_init(&id_index, id_index.table);
	return &id_index;
}

static struct producer *the_producer(void *owner, struct span name)
{
	assert(client_key_format(name).text[0]);
	return &((struct process *)owner)->producer;
}

static void start(struct process *process)
{
	static const struct sender_io io = {
	    .leader = find_leader,
	    .retrying = on_retry,
	    .want_producer_id = want_producer_id,
	    .send = send_batches,
	};
	static const struct producer_reports reports = {
	    .failed = on_failed,
	    .degraded = on_degraded,
	    .absorbed = on_absorbed,
	    .identified = on_identified,
	};
	static struct client_key storage;
	struct span name = client_key_make(&storage, &in6addr_loopback, "", LITERAL("app"));

	history_table_init(&process->histories, &the_config()->proxy, identity.seed);
	producer_init(&process->producer, (struct producer_setup){
	                                      .config = the_config(),
	                                      .io = &io,
	                                      .reports = &reports,
	                                      .self = process,
	                                      .name = name,
	                                      .histories = &process->histories,
	                                      .journal = &process->journal,
	                                      .id_index = empty_id_index(),
	                                  });
}

static void stop(struct process *process)
{
	producer_free(&process->producer, process->now);
	journal_close(&process->journal);
	assert(memory_used(POOL_REQUESTS) == 0 && memory_used(POOL_TABLES) == 0);
}

enum ending {
	ANSWERED,
	UNANSWERED,
	LEFT_IN_FLIGHT,
};

static void produce(struct process *process, const char *topic_name, enum ending ending)
{
	static int64_t connections;
	struct producer_source_setup setup = {
	    .listener = the_config()->listeners.items,
	    .id = ++connections,
	    .opened = process->now,
	    .wake = on_wake,
	};
	struct producer_source *source =
	    producer_source_open(&process->producer, &setup, process->now);
	struct sink batch = sample_records(2);
	struct buffer *frame = must(buffer_adopt(POOL_REQUESTS, &batch));
	struct produce_topic topic = {span_of(topic_name),
	                              {&(struct produce_partition){0, buffer_span(frame)}, 1}};
	struct produce_op *op = produce_op_open(
	    source, &(struct produce_request){.acks = ACKS_ALL, .topics = {&topic, 1}}, frame,
	    process->now, process->now);

	if (ending == LEFT_IN_FLIGHT)
		sender_step(&process->producer.sender, process->now);
	else
		settle(process);
	if (ending == ANSWERED)
		assert(
		    produce_op_conclude(op, process->now)->topics.items->partitions.items->error ==
		    0);
	produce_op_release(op, process->now);
	buffer_unref(frame);
	producer_source_close(source);
}

/* --- The journal --- */

struct scenario {
	uint8_t *image;
	size_t size;
	bool damaged;
	struct span last_ring_item;
	int32_t batches;
};

static void take_step(struct scenario *scenario, struct journal *journal, struct cursor *input)
{
	static const uint8_t filler[JOURNAL_MIN_SIZE / 8];
	enum step step = choose(input, STEP_COUNT);
	size_t number = (uint16_t)cursor_int16(input) % JOURNAL_MIN_SIZE;
	struct span bytes = cursor_take(input, (uint16_t)cursor_int16(input));
	msec time = SOME_TIME - (msec)number * SECOND;
	struct journal_slot slot;

	/* Nothing is written to a damaged journal, which the proxy would have started anew. */
	if (!bytes.data || (scenario->damaged && step < OVERWRITE))
		return;
	if (step == ADD_FILLER)
		bytes = (struct span){filler, number % sizeof(filler)};
	if (step == ADD_RING_ITEM || step == ADD_FILLER)
		scenario->last_ring_item =
		    journal_append(journal, time, bytes, number % 2) ? bytes : (struct span){0};
	else if (step == ADD_BATCH)
		scenario->batches +=
		    journal_put_batch(journal, time, bytes, (struct checksummed){0}, 0, &slot);
	else if (step == OVERWRITE)
		memcpy(scenario->image + number, bytes.data,
		       MIN(bytes.len, JOURNAL_MIN_SIZE - number));
	else
		scenario->size = number + 1;
	scenario->damaged |= step >= OVERWRITE;
}

static void check_undamaged(const struct scenario *scenario,
                            const struct journal_contents *contents)
{
	int32_t ring_items = contents->ring_items.count;

	assert(contents->condition == JOURNAL_SOUND &&
	       contents->batches.count == scenario->batches);
	assert(same_span(ring_items > 0 ? contents->ring_items.items[ring_items - 1].body
	                                : (struct span){0},
	                 scenario->last_ring_item));
}

/* Whatever it started from, a process settles all its writes and leaves a sound journal. */
static void run_process(uint8_t *image, struct journal_contents *contents)
{
	struct process process = {SOME_TIME};

	if (contents->condition == JOURNAL_SOUND)
		journal_resume(&process.journal, image, JOURNAL_MIN_SIZE, contents);
	else
		journal_create(&process.journal, image, JOURNAL_MIN_SIZE, &identity);
	start(&process);
	recover(&process.journal, contents, the_producer, &process, SOME_TIME);
	journal_contents_free(contents);
	produce(&process, "b", ANSWERED);
	produce(&process, "a", ANSWERED);
	stop(&process);
	journal_scan((struct span){image, JOURNAL_MIN_SIZE}, BOOT, 0, contents);
	assert(contents->condition == JOURNAL_SOUND && contents->batches.count == 0);
}

void fuzz(struct cursor *input)
{
	struct scenario scenario = {xcalloc(1, JOURNAL_MIN_SIZE), JOURNAL_MIN_SIZE};
	struct journal_contents contents;
	struct journal journal;

	journal_create(&journal, scenario.image, scenario.size, &identity);
	while (cursor_left(input) > 0)
		take_step(&scenario, &journal, input);
	journal_close(&journal);

	/* A copy of its true size, so that ASan sees a read past a cut. */
	uint8_t *file = memcpy(must(malloc(scenario.size)), scenario.image, scenario.size);
	journal_scan((struct span){file, scenario.size}, BOOT, 0, &contents);
	free(file);
	if (!scenario.damaged)
		check_undamaged(&scenario, &contents);
	if (contents.condition != JOURNAL_TOO_NEW)
		run_process(scenario.image, &contents);
	journal_contents_free(&contents);
	free(scenario.image);
}

static void put_step(enum step step, int number, struct span bytes, struct sink *steps)
{
	sink_int8(steps, (int8_t)step);
	sink_int16(steps, (int16_t)number);
	sink_int16(steps, (int16_t)bytes.len);
	sink_put(steps, bytes.data, bytes.len);
}

/* Steps that write what a real client has left. */
static struct sink record_steps(const char *open_topic)
{
	uint8_t *image = xcalloc(1, JOURNAL_MIN_SIZE);
	struct journal_contents contents;
	struct process process = {SOME_TIME};
	struct sink steps = {0};

	journal_create(&process.journal, image, JOURNAL_MIN_SIZE, &identity);
	start(&process);
	produce(&process, "a", UNANSWERED);
	produce(&process, "a", ANSWERED);
	produce(&process, open_topic, LEFT_IN_FLIGHT);
	stop(&process);
	journal_scan((struct span){image, JOURNAL_MIN_SIZE}, BOOT, 0, &contents);
	/* One ring item for each settled write, and one for the answered connection's close. */
	assert(contents.batches.count == 1 && contents.ring_items.count == 3);
	EACH(item, contents.ring_items)
		put_step(ADD_RING_ITEM, item->acked, item->body, &steps);
	put_step(ADD_BATCH, 0, contents.batches.items->body, &steps);
	journal_contents_free(&contents);
	free(image);
	return steps;
}

void make_seeds(void)
{
	struct layout layout = layout_of(JOURNAL_MIN_SIZE);
	const size_t places[] = {AT_FORMAT,
	                         AT_SIZE + 4,
	                         AT_BOOT,
	                         AT_TAIL,
	                         AT_HEAD,
	                         layout.directory_at,
	                         layout.blocks_at,
	                         layout.ring_at,
	                         layout.ring_at + ITEM_TIME,
	                         layout.blocks_at + ITEM_TIME};
	struct sink steps = record_steps("b");

	for (int i = 0; i < 8; i++)
		put_step(ADD_FILLER, 2500, LITERAL(""), &steps);
	add_seed((struct span){0}, &steps);
	steps = record_steps("b");
	add_seed((struct span){0}, &steps);
	steps = record_steps("c");
	add_seed((struct span){0}, &steps);
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		steps = record_steps("b");
		put_step(OVERWRITE, (int)places[i], LITERAL("\0\0\0\10"), &steps);
		add_seed((struct span){0}, &steps);
	}
}
