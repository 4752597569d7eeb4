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
static struct precheck *begin(const struct precheck *last, const struct arrival *arrival,
                              const struct topic_partition *tp, const struct batch *batch)
{
	if (batch_codec(batch) != CODEC_NONE || batch->seq.producer_id >= 0 || batch->count <= 0)
		return NULL;

	size_t size = fingerprints_size(batch->count) + heap_size(sizeof(*last));
	size_t total_size = size + (last ? last->total_size : 0);
	if (total_size > arrival->frame_len ||
	    !memory_has_room(POOL_REQUESTS, size + memory_size(POOL_REQUESTS) / 2))
		return NULL;

	struct precheck *precheck = xcalloc(1, sizeof(*precheck));
	precheck->total_size = total_size;
	precheck->fingerprints =
	    fingerprints_new(arrival->conn->history, arrival->conn, tp, batch->count, arrival->now);
	return precheck;
}

static struct precheck *last_of(const struct precheck *list)
{
	assert(!list || list->prev);
	return list ? list->prev : NULL;
}

static void check_batch(struct precheck **prechecks, const struct arrival *arrival,
                        const struct topic_partition *tp, struct span records)
{
	struct precheck *last = last_of(*prechecks);
	size_t position = (size_t)(records.data - arrival->start.data);
	struct batch batch;

	if ((last && position < last->position) || !batch_read_start(records, &batch))
		return;
	if (!last || position > last->position) {
		last = begin(last, arrival, tp, &batch);
		if (!last)
			return;
		last->position = position;
		DL_APPEND(*prechecks, last);
	}
	advance(last, &batch);
}

/* The first partition without records is the one whose records are `rest`, and have no end yet. */
static void check_batches(struct precheck **prechecks, const struct arrival *arrival,
                          const struct produce_request *request, struct span rest)
{
	struct topic_partition tp;

	EACH(topic, request->topics) {
		EACH(partition, topic->partitions) {
			bool is_whole = partition->records.data;

			if (topic_partition_make(&tp, topic->name, partition->index))
				check_batch(prechecks, arrival, &tp,
				            is_whole ? partition->records : rest);
			if (!is_whole)
				return;
		}
	}
}

/* The decoding fails where the bytes end, and leaves all that it has read up to there. */
void prechecks_advance(struct precheck **prechecks, const struct arrival *arrival)
{
	struct cursor in = cursor_over(arrival->start);
	struct request_header header;
	struct produce_request request;
	struct arena arena = {0};

	request_header_read(&in, &header);
	if (in.error || header.key != API_PRODUCE || header.version < 0 ||
	    header.version > LAST_PRODUCE_WITH_NAMES)
		return;
	if (!request_read(API_PRODUCE, header.version, &in, &arena, &request))
		check_batches(prechecks, arrival, &request,
		              (struct span){in.at, (size_t)(in.end - in.at)});
	arena_free(&arena);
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
