#include "proxy/produce/intake.h"

#include <ctype.h>

#include "protocol/errors.h"

#define BATCH_LIMITS_PER_REQUEST 4

struct intake intake_begin(struct buffer *frame, size_t batch_limit, msec wall)
{
	return (struct intake){.frame = frame,
	                       .wall = wall,
	                       .batch_limit = batch_limit,
	                       .budget = batch_limit * BATCH_LIMITS_PER_REQUEST};
}

static int16_t complain(struct intake *intake, int16_t error, const char *complaint)
{
	intake->complaint = complaint;
	return error;
}

static bool is_topic_name(struct span name)
{
	for (size_t i = 0; i < name.len; i++) {
		uint8_t c = name.data[i];

		if (!isalnum(c) && c != '.' && c != '_' && c != '-')
			return false;
	}
	return name.len > 0 && name.len <= TOPIC_MAX_LEN;
}

int16_t intake_place(struct intake *intake, struct span topic, int32_t partition,
                     struct place *place)
{
	if (!is_topic_name(topic))
		return complain(intake, ERR_INVALID_TOPIC, "that is not a valid topic name");
	if (partition < 0)
		return complain(intake, ERR_UNKNOWN_TOPIC_OR_PARTITION,
		                "the partition is negative");
	place->partition = partition;
	*(char *)mempcpy(place->topic, topic.data, topic.len) = '\0';
	return ERR_NONE;
}

bool records_are_stamped(struct span records)
{
	struct cursor in = cursor_over(records);
	struct batch batch;

	return batch_read(&in, &batch) && batch.stamp.producer_id >= 0;
}

static int16_t check_header(struct intake *intake, struct span records, struct batch *batch)
{
	struct cursor in = cursor_over(records);

	if (records.len == 0)
		return complain(intake, ERR_INVALID_RECORD, "there is no batch");
	if (!batch_read(&in, batch))
		return complain(intake, ERR_CORRUPT_MESSAGE, in.error);
	if (!batch_crc_ok(batch))
		return complain(intake, ERR_CORRUPT_MESSAGE, "the batch's CRC is wrong");
	if (cursor_left(&in) > 0)
		return complain(intake, ERR_INVALID_RECORD, "there is more than one batch");
	if (batch->count <= 0 || batch->last_offset_delta != batch->count - 1)
		return complain(intake, ERR_INVALID_RECORD,
		                "the batch's count of records is wrong");
	if (batch->count > RECORDS_PER_BATCH_MAX)
		return complain(intake, ERR_MESSAGE_TOO_LARGE,
		                "the batch has over 1,000,000 records");
	if (batch->attributes & (BATCH_TRANSACTIONAL | BATCH_CONTROL))
		return complain(intake, ERR_INVALID_RECORD,
		                "the batch is part of a transaction, but has no producer ID");
	return ERR_NONE;
}

static int16_t check_inflation(struct intake *intake, enum inflated result, size_t inflated)
{
	intake->budget -= MIN(intake->budget, inflated);
	if (result == INFLATE_TOO_LARGE)
		return complain(intake, ERR_MESSAGE_TOO_LARGE,
		                "the records decompress to more than batch.max.bytes allows");
	if (result == INFLATE_CORRUPT)
		return complain(intake, ERR_CORRUPT_MESSAGE, "the records cannot be decompressed");
	return ERR_NONE;
}

static int16_t adopt_built(struct intake *intake, struct batch_builder *builder, enum codec codec,
                           struct part *part)
{
	part->count = builder->count;
	part->attributes = (int16_t)codec;
	part->plain_len = builder->out.len - BATCH_HEADER_SIZE;

	struct sink batch = batch_builder_finish(builder, codec);
	if (!payload_adopt(&part->payload, &batch))
		return complain(intake, ERR_NOT_LEADER_OR_FOLLOWER, "the proxy is out of memory");
	return ERR_NONE;
}

/* A broker expires a producer's state by record time, and would forget an undated batch at once. */
static int16_t add_timestamps(struct intake *intake, struct batch_reader reader, struct part *part)
{
	struct batch_builder builder = {0};
	struct record record;

	while (batch_reader_next(&reader, &record))
		batch_builder_add(
		    &builder, record.timestamp == NO_TIMESTAMP ? intake->wall : record.timestamp,
		    record.content);
	return adopt_built(intake, &builder, batch_codec(&reader.batch), part);
}

static int16_t take_records(struct intake *intake, const struct batch_reader *opened,
                            struct part *part)
{
	const struct batch *batch = &opened->batch;
	struct batch_reader reader = *opened;
	struct record record;
	bool undated = false;

	while (batch_reader_next(&reader, &record))
		undated |= record.timestamp == NO_TIMESTAMP;
	if (reader.in.error)
		return complain(intake, ERR_INVALID_RECORD, reader.in.error);
	if (undated)
		return add_timestamps(intake, *opened, part);

	part->count = batch->count;
	part->attributes = batch->attributes;
	part->plain_len = cursor_left(&opened->in);
	part->payload = (struct payload){buffer_hold(intake->frame), (uint8_t *)batch->bytes.data,
	                                 batch->bytes.len};
	return ERR_NONE;
}

int16_t intake_part(struct intake *intake, struct span records, struct part *part)
{
	struct batch_reader reader;
	struct batch batch;
	int16_t error = check_header(intake, records, &batch);

	if (error)
		return error;
	enum inflated result =
	    batch_reader_open(&reader, &batch, MIN(intake->batch_limit, intake->budget));
	error = check_inflation(intake, result, reader.inflated.len);
	if (!error)
		error = take_records(intake, &reader, part);
	batch_reader_close(&reader);
	return error;
}
