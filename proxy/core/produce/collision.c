#include "proxy/core/produce/collision.h"

#include "protocol/errors.h"

/* A busy LogAppendTime partition is not worth a second request for every batch. */
#define LOG_END_INTERVAL ((msec)100)

static bool has_producer_id(const struct lane *lane)
{
	return lane->flight.has_seq && !lane->plain;
}

/* After an attempt that may have been stored, the log's end may lie beyond the flight itself. */
bool collision_needs_log_end(const struct lane *lane, msec now)
{
	return has_producer_id(lane) && !lane->create_time && !lane->flight.unknown &&
	       (lane->seq.sequence == 0 || now - lane->log_end_at >= LOG_END_INTERVAL);
}

/* The broker goes by the records, and some clients leave the batch's header wrong. */
static bool is_newest_timestamp(const struct payload *payload, int64_t timestamp)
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

bool collision_explains(const struct lane *lane, const struct outcome *success)
{
	const struct flight *flight = &lane->flight;

	if (!has_producer_id(lane))
		return false;
	if (success->error == ERR_DUPLICATE_SEQUENCE_NUMBER)
		return !flight->unknown;
	if (success->base_offset >= 0 && success->base_offset < flight->log_end)
		return true;
	if (!lane->create_time || success->log_append_time == NO_TIMESTAMP)
		return false;
	return !flight->unknown || !is_newest_timestamp(&flight->payload, success->log_append_time);
}
