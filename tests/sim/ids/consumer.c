/* Consumers of any age. They rewind while the faults last, and then read everything once more. */
#include "protocol/message_set.h"
#include "tests/sim/ids/sim.h"

#define FIRST_WITH_BATCHES 4
#define FIRST_WITH_EMPTY_BATCHES 5

static void poll_next(void *argument);

static void seek(struct reading *reading, int64_t offset)
{
	trace("%s seeks to %d@%d", reading->consumer->clients->id, reading->partition, (int)offset);
	reading->position = offset;
	reading->moved_at = engine.now;
	reading->is_at_end = false;
	memset(reading->last_of_key, 0, sizeof(reading->last_of_key));
}

void consumer_served(const struct kafka_request *request, const struct kafka_partition *partition,
                     int64_t offset, const struct fetched_partition *fetched)
{
	for (int i = 0; i < world.consumer_count; i++) {
		struct reading *reading = &world.consumers[i].readings[partition->index];
		struct cursor in = cursor_over(fetched->records);
		struct batch batch;

		if (!span_equal(request->header.client_id, span_of(world.consumers[i].clients->id)))
			continue;

		struct view *view = world_alloc(sizeof(*view));

		*view = (struct view){world.logs[partition->index],
		                      partition->start,
		                      fetched->high_watermark,
		                      offset,
		                      offset,
		                      engine.now,
		                      reading->views};
		while (cursor_left(&in) > 0 && batch_read(&in, &batch))
			view->to = batch_end_offset(&batch);
		trace("%s is served %d@%d to %d, of %d to %d", reading->consumer->clients->id,
		      partition->index, (int)offset, (int)view->to, (int)view->start,
		      (int)view->watermark);
		reading->views = view;
	}
}

/* --- Answers --- */

static void move_to(struct reading *reading, int64_t offset)
{
	promises_check_skipped(reading, offset);
	reading->position = MAX(reading->position, offset);
}

static void take_record(struct reading *reading, const struct record *record)
{
	if (record->offset < reading->position)
		return;
	move_to(reading, record->offset);

	const struct message_plan *message = promises_check_delivered(reading, record);

	if (message)
		reading->last_of_key[message->key] = message;
	reading->position++;
}

/* As in Java's consumer, a transaction is aborted from its first offset up to its marker. */
static bool is_aborted(struct fetched_partition *fetched, const struct batch *batch)
{
	bool is_listed = false;

	EACH(txn, fetched->aborted) {
		if (txn->producer_id != batch->seq.producer_id || txn->ended ||
		    txn->first_offset >= batch_end_offset(batch))
			continue;
		txn->ended = batch->attributes & BATCH_CONTROL;
		is_listed = true;
	}
	return is_listed;
}

static void take_batch(struct reading *reading, const struct batch *batch, bool is_skipped)
{
	struct batch_reader reader;
	struct record record;

	if (batch_reader_open(&reader, batch, MIB) != INFLATED)
		cursor_fail(&reader.in, "it cannot be opened");
	while (!is_skipped && batch_reader_next(&reader, &record))
		take_record(reading, &record);
	if (reader.in.error ||
	    (batch->count == 0 && reading->consumer->version < FIRST_WITH_EMPTY_BATCHES))
		broken("transparency: %s cannot read a batch", reading->consumer->clients->id);
	batch_reader_close(&reader);
	if (batch->count > 0)
		promises_check_batch(reading, batch);
	move_to(reading, batch_end_offset(batch));
}

static void take_batches(struct reading *reading, struct fetched_partition *fetched)
{
	struct cursor in = cursor_over(fetched->records);
	struct batch batch;

	while (cursor_left(&in) > 0 && batch_read(&in, &batch))
		take_batch(reading, &batch,
		           is_aborted(fetched, &batch) || (batch.attributes & BATCH_CONTROL));
}

static void take_messages(struct reading *reading, struct span set)
{
	struct set_reader reader;
	struct record record;

	set_reader_open(&reader, set, MIB);
	while (set_reader_next(&reader, &record))
		take_record(reading, &record);
	set_reader_close(&reader);
}

/* Only a record moves an old consumer on, so it stays behind while the proxy fetches at the end. */
static bool is_at_end(const struct reading *reading, const struct fetched_partition *fetched)
{
	const struct log *log = world.logs[reading->partition];
	const struct view *view = reading->views;

	return reading->position == log->length ||
	       (reading->consumer->version < FIRST_WITH_EMPTY_BATCHES &&
	        fetched->records.len == 0 && view && view->at > reading->moved_at &&
	        view->from == log->length);
}

static void find_leader(struct reading *reading)
{
	reading->leader = MAX(topic_partition(reading->partition)->leader, 0);
}

static void take_partition(struct reading *reading, struct fetched_partition *fetched)
{
	int64_t from = reading->position;

	if (fetched->error == ERR_OFFSET_OUT_OF_RANGE)
		seek(reading, topic_partition(reading->partition)->start);
	if (fetched->error) {
		find_leader(reading);
		return;
	}
	if (reading->consumer->version < FIRST_WITH_BATCHES)
		take_messages(reading, fetched->records);
	else
		take_batches(reading, fetched);
	if (reading->position > from) {
		trace("%s reads from %d@%d to %d", reading->consumer->clients->id,
		      reading->partition, (int)from, (int)reading->position);
		reading->moved_at = engine.now;
	}
	reading->is_at_end = is_at_end(reading, fetched);
}

static void on_fetched(struct call *call, void *argument)
{
	struct fetch_response *response = argument;
	struct consumer *consumer = call->client->owner;

	for (int i = 0; !response && i < world.partition_count; i++)
		find_leader(&consumer->readings[i]);
	for (int i = 0; response && i < response->topics.count; i++) {
		EACH(fetched, response->topics.items[i].partitions)
			take_partition(&consumer->readings[fetched->index], fetched);
	}
	schedule(engine.now + (consumer->is_in_last_pass ? 1 : between(1, 400)), poll_next,
	         consumer);
}

/* --- Requests --- */

static struct fetch_partition ask(struct reading *reading)
{
	if (reading->asked != reading->position)
		reading->asked_since = engine.now;
	reading->asked = reading->position;
	return (struct fetch_partition){.index = reading->partition,
	                                .leader_epoch = -1,
	                                .offset = reading->position,
	                                .last_fetched_epoch = -1,
	                                .log_start_offset = -1,
	                                .max_bytes = reading->consumer->max_bytes};
}

static void send_fetch(struct consumer *consumer)
{
	int broker = is_single() ? 0 : consumer->turn++ % KAFKA_BROKERS;
	struct fetch_partition partitions[PARTITIONS_MAX];
	struct fetch_topic topic = {span_of(TOPIC), world.topic->id, {partitions, 0}};
	struct fetch_request request = {.replica = -1,
	                                .max_wait_ms = 300,
	                                .min_bytes = 1,
	                                .max_bytes = MIB,
	                                .isolation = consumer->isolation,
	                                .session_epoch = NO_FETCH_SESSION,
	                                .topics = {&topic, 1}};

	for (int i = 0; i < world.partition_count; i++) {
		if (is_single() || consumer->readings[i].leader == broker)
			APPEND(topic.partitions) = ask(&consumer->readings[i]);
	}
	if (topic.partitions.count == 0)
		schedule(engine.now + 50, poll_next, consumer);
	else
		call_set_timeout(client_call(&consumer->clients[broker], API_FETCH,
		                             consumer->version, &request, on_fetched));
}

/* Applications go back to a commit, which is an offset at which they have fetched before. */
static void rewind_one(struct consumer *consumer)
{
	struct reading *reading = &consumer->readings[between(0, world.partition_count - 1)];
	const struct view *view = reading->views;

	for (int back = between(0, 10); view && back > 0; back--)
		view = view->earlier;
	event_counts[EVENT_REWINDS]++;
	seek(reading, view && chance(50) ? view->from : between(0, (int)reading->position));
}

static void begin_last_pass(struct consumer *consumer)
{
	consumer->is_in_last_pass = true;
	for (int i = 0; i < world.partition_count; i++)
		seek(&consumer->readings[i], topic_partition(i)->start);
}

static bool has_read_all(const struct consumer *consumer)
{
	for (int i = 0; i < world.partition_count; i++) {
		if (!consumer->readings[i].is_at_end)
			return false;
	}
	return consumer->is_in_last_pass;
}

static void finish(struct consumer *consumer)
{
	for (int i = 0; i < world.partition_count; i++) {
		move_to(&consumer->readings[i], world.logs[i]->length);
		promises_check_keys(&consumer->readings[i]);
	}
	consumer->is_done = true;
}

static void poll_next(void *argument)
{
	struct consumer *consumer = argument;

	if (fault_strikes(20))
		rewind_one(consumer);
	if (world.writers_are_done && !consumer->is_in_last_pass)
		begin_last_pass(consumer);
	if (has_read_all(consumer))
		finish(consumer);
	else
		send_fetch(consumer);
}

void consumer_start(struct consumer *consumer)
{
	static const int16_t versions[] = {0, 2, 3, 4, 5, 10, 11, 12, 13, 17};

	consumer->instance = some_instance();
	consumer->version =
	    versions[between(0, COUNT_OF(versions) - (kafka.fetches_by_id ? 1 : 3))];
	consumer->isolation = consumer->version >= FIRST_WITH_BATCHES && chance(60)
	                          ? READ_COMMITTED
	                          : READ_UNCOMMITTED;
	consumer->gets_only_committed = consumer->isolation || world.listeners_read_committed;
	consumer->max_bytes = chance(40) ? between(100, 600) : (int32_t)MIB;
	client_init(consumer->clients, consumer, consumer->instance);
	for (int broker = KAFKA_BROKERS - 1; broker >= 0 && !is_single(); broker--) {
		consumer->clients[broker] = consumer->clients[0];
		consumer->clients[broker].address.port += 1 + broker;
	}
	for (int i = 0; i < world.partition_count; i++)
		consumer->readings[i] = (struct reading){consumer, i};
	trace("%s fetches with version %d, isolation %d", consumer->clients->id, consumer->version,
	      consumer->isolation);
	schedule(engine.now + between(0, 3000), poll_next, consumer);
}
