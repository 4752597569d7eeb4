/* Reads the log. The model has no fetch sessions. */
#include "protocol/messages/fetch.h"

#include <string.h>
#include <utlist.h>

#include "tests/sim/kafka/kafka.h"

#define INFLATED_MAX (64 * MIB)

/* The batch that holds the offset, or NULL. Most readers are near the end. */
static const struct stored_batch *batch_at(const struct kafka_partition *partition, int64_t offset)
{
	const struct stored_batch *batch = partition->batches;

	if (!batch || offset >= partition->end)
		return NULL;
	for (batch = batch->prev; batch != partition->batches && batch->offset > offset;)
		batch = batch->prev;
	return batch;
}

static bool reads_committed(const struct kafka_request *request)
{
	return ((const struct fetch_request *)request->decoded)->isolation == READ_COMMITTED;
}

static int64_t visible_end(const struct kafka_request *request,
                           const struct kafka_partition *partition)
{
	return reads_committed(request) ? kafka_last_stable_offset(partition)
	                                : kafka_high_watermark(partition);
}

/* The first batch of an answer comes whole, whatever the limits. Others are left out, never cut. */
static struct span read_batches(struct kafka_request *request,
                                const struct kafka_partition *partition,
                                const struct fetch_partition *asked, size_t *total)
{
	size_t all = (size_t)((const struct fetch_request *)request->decoded)->max_bytes;
	size_t room = MIN((size_t)asked->max_bytes, all - MIN(all, *total)), len = 0;
	int64_t visible = visible_end(request, partition);
	const struct stored_batch *first = batch_at(partition, asked->offset), *end;

	for (end = first;
	     end && end->end <= visible && (len + end->bytes.len <= room || *total + len == 0);
	     end = end->next)
		len += end->bytes.len;

	uint8_t *bytes = must(arena_alloc(&request->arena, len + 1, 1)), *at = bytes;

	for (; first != end; first = first->next)
		at = mempcpy(at, first->bytes.data, first->bytes.len);
	*total += len;
	return (struct span){bytes, len};
}

static int16_t check_read(const struct kafka_partition *partition,
                          const struct fetch_partition *asked)
{
	if (kafka.denies_reads)
		return ERR_TOPIC_AUTHORIZATION_FAILED;
	if (kafka.checks_leader_epochs && asked->leader_epoch >= 0 &&
	    asked->leader_epoch != partition->leader_epoch)
		return asked->leader_epoch < partition->leader_epoch ? ERR_FENCED_LEADER_EPOCH
		                                                     : ERR_UNKNOWN_LEADER_EPOCH;
	if (asked->offset < partition->start || asked->offset > partition->end)
		return ERR_OFFSET_OUT_OF_RANGE;
	return ERR_NONE;
}

static const struct kafka_partition *partition_to_read(const struct kafka_request *request,
                                                       const struct fetch_topic *topic,
                                                       const struct fetch_partition *asked,
                                                       int16_t *error)
{
	struct span name = topic->name.data ? topic->name : kafka_topic_name(topic->id);
	const struct kafka_partition *partition =
	    kafka_led_partition(request, name, asked->index, error);

	if (!name.data)
		*error = ERR_UNKNOWN_TOPIC_ID;
	if (partition)
		*error = check_read(partition, asked);
	return *error ? NULL : partition;
}

static bool has_news(const struct kafka_request *request)
{
	int16_t error;

	EACH(topic, ((const struct fetch_request *)request->decoded)->topics) {
		EACH(asked, topic->partitions) {
			const struct kafka_partition *partition =
			    partition_to_read(request, topic, asked, &error);

			if (!partition || asked->offset < visible_end(request, partition))
				return true;
		}
	}
	return false;
}

static struct fetched_partition fetch(struct kafka_request *request,
                                      const struct fetch_topic *topic,
                                      const struct fetch_partition *asked, size_t *total)
{
	struct fetched_partition fetched = {
	    asked->index, ERR_NONE, -1, -1, -1, .preferred_replica = -1, .records = span_of("")};
	const struct kafka_partition *partition =
	    partition_to_read(request, topic, asked, &fetched.error);

	if (!partition)
		return fetched;
	fetched.high_watermark = kafka_high_watermark(partition);
	fetched.last_stable_offset = kafka_last_stable_offset(partition);
	fetched.log_start_offset = partition->start;
	fetched.records = read_batches(request, partition, asked, total);
	if (kafka.has_transactions && reads_committed(request))
		kafka_list_aborted(request, partition, asked->offset, &fetched);
	if (kafka.hooks.served)
		kafka.hooks.served(request, partition, asked->offset, &fetched);
	return fetched;
}

static void answer_fetch(struct kafka_request *request)
{
	const struct fetch_request *asked = request->decoded;
	struct fetch_response response = {0};
	size_t total = 0;

	KAFKA_RESERVE(response.topics, asked->topics.count, request);
	EACH(topic, asked->topics) {
		struct fetched_topic fetched = {topic->name, topic->id};

		KAFKA_RESERVE(fetched.partitions, topic->partitions.count, request);
		EACH(partition, topic->partitions)
			APPEND(fetched.partitions) = fetch(request, topic, partition, &total);
		APPEND(response.topics) = fetched;
	}
	kafka_answer(request, &response);
}

static msec deadline_of(const struct kafka_request *request)
{
	return request->arrived + ((const struct fetch_request *)request->decoded)->max_wait_ms;
}

static void answer_due_fetches(void *unused)
{
	struct kafka_request *request, *next;

	DL_FOREACH_SAFE(kafka.waiting_fetches, request, next) {
		if (engine.now < deadline_of(request) && !has_news(request))
			continue;
		DL_DELETE(kafka.waiting_fetches, request);
		answer_fetch(request);
	}
}

void kafka_wake_fetches(void)
{
	if (kafka.waiting_fetches)
		schedule(engine.now, answer_due_fetches, NULL);
}

void kafka_handle_fetch(struct kafka_request *request)
{
	if (has_news(request)) {
		answer_fetch(request);
		return;
	}
	DL_APPEND(kafka.waiting_fetches, request);
	schedule(deadline_of(request), answer_due_fetches, NULL);
}

/* Finds the batch's first record that is at least as late. */
static void search_batch(const struct stored_batch *stored, int64_t timestamp, int64_t start,
                         struct listed_offset *found)
{
	struct cursor in = cursor_over(stored->bytes);
	struct batch_reader reader = {0};
	struct record record;
	struct batch batch;
	bool readable =
	    batch_read(&in, &batch) && batch_reader_open(&reader, &batch, INFLATED_MAX) == INFLATED;

	while (readable && found->offset < 0 && batch_reader_next(&reader, &record)) {
		if (record.timestamp < timestamp || record.offset < start)
			continue;
		found->timestamp = record.timestamp;
		found->offset = record.offset;
	}
	batch_reader_close(&reader);
}

/* A new leader names no end until its high watermark has reached that of the old one for sure. */
static void find_offset(const struct kafka_partition *partition, int64_t timestamp,
                        struct listed_offset *found)
{
	int64_t visible = kafka_high_watermark(partition);

	found->leader_epoch = partition->leader_epoch;
	if (timestamp < 0)
		found->offset = timestamp == EARLIEST_OFFSET ? partition->start : visible;
	for (const struct stored_batch *batch = partition->batches;
	     batch && batch->end <= visible && found->offset < 0; batch = batch->next) {
		if (batch->max_timestamp >= timestamp)
			search_batch(batch, timestamp, partition->start, found);
	}
	if (visible < partition->epoch_start && (timestamp == LATEST_OFFSET || found->offset < 0)) {
		found->error = ERR_OFFSET_NOT_AVAILABLE;
		found->offset = -1;
	}
}

void kafka_handle_list_offsets(struct kafka_request *request)
{
	const struct list_offsets_request *asked = request->decoded;
	struct list_offsets_response response = {0};

	KAFKA_RESERVE(response.topics, asked->topics.count, request);
	EACH(topic, asked->topics) {
		struct listed_topic listed = {topic->name};

		KAFKA_RESERVE(listed.partitions, topic->partitions.count, request);
		EACH(query, topic->partitions) {
			struct listed_offset found = {query->index, .timestamp = -1, .offset = -1};
			const struct kafka_partition *partition =
			    kafka_led_partition(request, topic->name, query->index, &found.error);

			if (partition)
				find_offset(partition, query->timestamp, &found);
			APPEND(listed.partitions) = found;
		}
		APPEND(response.topics) = listed;
	}
	kafka_answer(request, &response);
}
