#include "proxy/core/produce/producer_id_collision.h"

#include "protocol/errors.h"

/* A busy LogAppendTime partition is not worth a second request for every batch. */
#define LOG_END_INTERVAL ((msec)100)

static bool has_producer_id(const struct partition_queue *queue)
{
	return queue->inflight.has_seq && !queue->non_idempotent;
}

/* If an earlier attempt may have been stored, the log end may already include this batch. */
bool collision_needs_log_end(const struct partition_queue *queue, msec now)
{
	return has_producer_id(queue) && !queue->create_time && !queue->inflight.unknown &&
	       (queue->seq.sequence == 0 || now - queue->log_end_at >= LOG_END_INTERVAL);
}

/* The broker takes the newest timestamp from the records, as some clients get the header wrong. */
bool is_newest_timestamp(const struct payload *payload, int64_t timestamp)
{
	struct batch_reader reader;
	struct record record;
	int64_t newest = NO_TIMESTAMP;

	if (payload_batch(payload).max_timestamp == timestamp)
		return true;

	bool readable = payload_open(payload, &reader);
	while (readable && batch_reader_next(&reader, &record))
		newest = MAX(newest, record.timestamp);
	batch_reader_close(&reader);
	return newest == timestamp;
}

bool collision_explains(const struct partition_queue *queue, const struct outcome *success)
{
	const struct inflight_batch *inflight = &queue->inflight;

	if (!has_producer_id(queue))
		return false;
	if (success->error == ERR_DUPLICATE_SEQUENCE_NUMBER)
		return !inflight->unknown;
	if (success->base_offset >= 0 && success->base_offset < inflight->log_end)
		return true;
	if (!queue->create_time || success->log_append_time == NO_TIMESTAMP)
		return false;
	return !inflight->unknown ||
	       !is_newest_timestamp(&inflight->payload, success->log_append_time);
}
