#include "proxy/core/produce/precheck.h"

#include <assert.h>
#include <utlist.h>

void precheck_sum(struct precheck *precheck, const struct batch *batch)
{
	struct span covered = batch_checksummed(batch).bytes;
	struct span more = {covered.data + precheck->summed, covered.len - precheck->summed};

	assert(precheck->summed <= covered.len);
	precheck->crc = crc32c_add(precheck->crc, more);
	precheck->summed = covered.len;
}

void precheck_hash(struct precheck *precheck, struct batch_reader *reader, uint64_t salt)
{
	struct record record;

	cursor_take(&reader->in, precheck->records_len);
	reader->left -= precheck->records;
	while (batch_reader_next(reader, &record)) {
		fingerprints_record(precheck->fingerprints, precheck->records++, &record, salt);
		precheck->has_undated |= record.timestamp == NO_TIMESTAMP;
		precheck->records_len = (size_t)(reader->in.at - reader->in.start);
	}
}

static void advance(struct precheck *precheck, const struct batch *batch)
{
	struct batch_reader reader;

	precheck_sum(precheck, batch);
	if (batch_reader_open(&reader, batch, 0) == INFLATED)
		precheck_hash(precheck, &reader, 0);
	batch_reader_close(&reader);
}

/* A header can claim any count, so a frame's prechecks get no more memory than the frame has. */
static struct precheck *begin(const struct precheck *last, struct history_conn *conn,
                              const struct topic_partition *tp, const struct batch *batch,
                              size_t frame_len, msec now)
{
	if (batch_codec(batch) != CODEC_NONE || batch->seq.producer_id >= 0 || batch->count <= 0)
		return NULL;

	size_t size = fingerprints_size(batch->count) + heap_size(sizeof(*last));
	size_t total_size = size + (last ? last->total_size : 0);
	if (total_size > frame_len ||
	    !memory_has_room(POOL_REQUESTS, size + memory_size(POOL_REQUESTS) / 2))
		return NULL;

	struct precheck *precheck = xcalloc(1, sizeof(*precheck));
	precheck->total_size = total_size;
	precheck->fingerprints = fingerprints_new(conn->history, conn, tp, batch->count, now);
	return precheck;
}

static void check_batch(struct precheck **prechecks, struct history_conn *conn,
                        const struct arriving_request *arriving, const struct topic_partition *tp,
                        struct span records, msec now)
{
	struct precheck *last = *prechecks ? (*prechecks)->prev : NULL;
	size_t position = (size_t)(records.data - arriving->arrived.data);
	struct batch batch;

	if ((last && position < last->position) || !batch_read_start(records, &batch))
		return;
	if (!last || position > last->position) {
		last = begin(last, conn, tp, &batch, arriving->frame_len, now);
		if (!last)
			return;
		last->position = position;
		DL_APPEND(*prechecks, last);
	}
	advance(last, &batch);
}

/* The first partition without records is the one in which the decoding has stopped. */
void prechecks_advance(struct precheck **prechecks, struct history_conn *conn,
                       const struct arriving_request *arriving, msec now)
{
	struct topic_partition tp;

	EACH(topic, arriving->request.topics) {
		EACH(partition, topic->partitions) {
			bool is_whole = partition->records.data;

			if (topic_partition_make(&tp, topic->name, partition->index))
				check_batch(prechecks, conn, arriving, &tp,
				            is_whole ? partition->records : arriving->rest, now);
			if (!is_whole)
				return;
		}
	}
}

static struct precheck take_first(struct precheck **prechecks)
{
	struct precheck *first = *prechecks, copy = *first;

	DL_DELETE(*prechecks, first);
	free(first);
	return copy;
}

static bool is_for(const struct precheck *precheck, size_t position,
                   const struct topic_partition *tp)
{
	const struct topic_partition *own = &precheck->fingerprints->partition->tp;

	return precheck->position == position && own->partition == tp->partition &&
	       strcmp(own->topic, tp->topic) == 0;
}

struct precheck prechecks_take(struct precheck **prechecks, size_t position,
                               const struct topic_partition *tp)
{
	while (*prechecks && (*prechecks)->position <= position) {
		struct precheck first = take_first(prechecks);

		if (is_for(&first, position, tp))
			return first;
		fingerprints_discard(first.fingerprints);
	}
	return (struct precheck){0};
}

void prechecks_drop(struct precheck **prechecks)
{
	while (*prechecks)
		fingerprints_discard(take_first(prechecks).fingerprints);
}
