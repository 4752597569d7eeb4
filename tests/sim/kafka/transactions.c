/* Transactions, as a partition's leader knows them: from the batches and markers in its log. */
#include <utlist.h>

#include "tests/sim/kafka/kafka.h"

#define AT_ATTRIBUTES 21
#define MARKER_KEY_SIZE 4
#define MARKER_VALUE_SIZE 6

static void set_producer(struct sink *batch, int attributes, struct producer_seq seq)
{
	batch->data[AT_ATTRIBUTES + 1] |= (uint8_t)attributes;
	batch_set_producer_seq(batch->data, batch->len, seq);
}

void kafka_make_transactional(struct sink *batch, int64_t producer_id)
{
	set_producer(batch, BATCH_TRANSACTIONAL, (struct producer_seq){producer_id});
}

void kafka_write_marker(struct kafka_partition *partition, int64_t producer_id, bool commits)
{
	const uint8_t key[MARKER_KEY_SIZE] = {0, 0, 0, commits}, value[MARKER_VALUE_SIZE] = {0};
	struct batch_builder builder = {0};

	batch_builder_add_plain(&builder, engine.now, (struct span){key, sizeof(key)},
	                        (struct span){value, sizeof(value)});

	struct sink batch = batch_builder_finish(&builder, CODEC_NONE);

	set_producer(&batch, BATCH_TRANSACTIONAL | BATCH_CONTROL,
	             (struct producer_seq){producer_id, 0, -1});
	kafka_store(partition, sink_span(&batch));
	sink_free(&batch);
}

bool kafka_marker_commits(const struct record *marker)
{
	return marker->key.data[MARKER_KEY_SIZE - 1];
}

static bool aborts(const struct stored_batch *stored)
{
	struct cursor in = cursor_over(stored->bytes);
	struct batch_reader reader = {0};
	struct record marker;
	struct batch batch;
	bool is_abort = batch_read(&in, &batch) &&
	                batch_reader_open(&reader, &batch, 0) == INFLATED &&
	                batch_reader_next(&reader, &marker) && !kafka_marker_commits(&marker);

	batch_reader_close(&reader);
	return is_abort;
}

static bool has_transactional_records(const struct stored_batch *batch)
{
	return (batch->attributes & (BATCH_TRANSACTIONAL | BATCH_CONTROL)) == BATCH_TRANSACTIONAL;
}

/* The marker that ends the batch's transaction, or NULL. */
static const struct stored_batch *marker_of(const struct stored_batch *batch)
{
	const struct stored_batch *marker = batch;

	while (marker &&
	       (marker->producer_id != batch->producer_id || !(marker->attributes & BATCH_CONTROL)))
		marker = marker->next;
	return marker;
}

int64_t kafka_last_stable_offset(const struct kafka_partition *partition)
{
	int64_t visible = kafka_high_watermark(partition);

	for (const struct stored_batch *batch = partition->batches;
	     kafka.has_transactions && batch && batch->offset < visible; batch = batch->next) {
		if (!has_transactional_records(batch))
			continue;

		const struct stored_batch *marker = marker_of(batch);

		if (!marker || marker->offset >= visible)
			return MAX(batch->offset, partition->start);
	}
	return visible;
}

static bool begins_transaction(const struct kafka_partition *partition,
                               const struct stored_batch *batch)
{
	const struct stored_batch *earlier = batch;

	while (earlier != partition->batches) {
		earlier = earlier->prev;
		if (earlier->producer_id == batch->producer_id)
			return earlier->attributes & BATCH_CONTROL;
	}
	return true;
}

void kafka_list_aborted(struct kafka_request *request, const struct kafka_partition *partition,
                        int64_t offset, struct fetched_partition *fetched)
{
	const struct stored_batch *batch;
	int count;

	DL_COUNT(partition->batches, batch, count);
	KAFKA_RESERVE(fetched->aborted, count, request);
	DL_FOREACH(partition->batches, batch) {
		if (!has_transactional_records(batch) || !begins_transaction(partition, batch))
			continue;

		const struct stored_batch *marker = marker_of(batch);

		if (marker && marker->offset >= offset && aborts(marker))
			APPEND(fetched->aborted) =
			    (struct aborted_transaction){batch->producer_id, batch->offset};
	}
}
