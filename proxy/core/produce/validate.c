#include "proxy/core/produce/validate.h"

#include <ctype.h>

#include "protocol/errors.h"
#include "protocol/message_set.h"

#define BATCH_LIMITS_PER_REQUEST 4
/* A broker ignores bytes behind a batch that are too few for the offset and length of another. */
#define IGNORED_TAIL_MAX 11

static int16_t complain(struct validation *validation, int16_t error, const char *complaint)
{
	validation->complaint = complaint;
	return error;
}

static bool is_topic_name(struct span name)
{
	for (size_t i = 0; i < name.len; i++) {
		uint8_t c = name.data[i];

		if (!isalnum(c) && c != '.' && c != '_' && c != '-')
			return false;
	}
	return true;
}

int16_t validate_partition(struct validation *validation, struct span topic, int32_t partition)
{
	if (!topic.data)
		return complain(validation, ERR_UNKNOWN_TOPIC_ID, "no topic has that ID");
	if (!is_topic_name(topic) || !topic_partition_make(&validation->tp, topic, partition))
		return complain(validation, ERR_INVALID_TOPIC, "that is not a valid topic name");
	if (partition < 0)
		return complain(validation, ERR_UNKNOWN_TOPIC_OR_PARTITION,
		                "the partition is negative");

	return ERR_NONE;
}

bool records_have_producer_id(struct span records)
{
	struct cursor in = cursor_over(records);
	struct batch batch;

	return batch_read(&in, &batch) && batch.seq.producer_id >= 0;
}

/* Clients retry after CORRUPT_MESSAGE, so that error is only for what the network may have done. */
static int16_t check_header(struct validation *validation, struct span records, struct batch *batch,
                            struct precheck *precheck)
{
	struct cursor in = cursor_over(records), whole = in;

	if (!records_next(&whole).data)
		return complain(validation, ERR_INVALID_RECORD, "there is no whole batch");
	if (!batch_read(&in, batch))
		return complain(validation, ERR_CORRUPT_MESSAGE, in.error);
	precheck_sum(precheck, batch);
	if (precheck->crc != batch->crc)
		return complain(validation, ERR_CORRUPT_MESSAGE, "the batch's CRC is wrong");
	if (cursor_left(&in) > IGNORED_TAIL_MAX)
		return complain(validation, ERR_INVALID_RECORD, "there is more than one batch");
	if (batch->count <= 0 || batch->last_offset_delta != batch->count - 1)
		return complain(validation, ERR_INVALID_RECORD,
		                "the batch's count of records is wrong");
	if (batch->attributes & (BATCH_TRANSACTIONAL | BATCH_CONTROL))
		return complain(validation, ERR_INVALID_RECORD,
		                "the batch is part of a transaction, but has no producer ID");
	return ERR_NONE;
}

/*
 * How far the next batch may inflate. The budget for the whole request keeps many small compression
 * bombs from taking more time and memory than a few large ones.
 */
static size_t allowance(const struct validation *validation)
{
	size_t budget = validation->batch_limit * BATCH_LIMITS_PER_REQUEST;

	return MIN(validation->batch_limit, budget - MIN(budget, validation->inflated_bytes));
}

/* A few compressed bytes can stand for many records, each of which the history has to hold. */
static int16_t begin_fingerprints(struct validation *validation, int32_t count,
                                  struct fingerprint_set **fingerprints)
{
	if (validation->fingerprint_bytes + fingerprints_size(count) >
	    memory_size(POOL_REQUESTS) / 2)
		return complain(validation, ERR_MESSAGE_TOO_LARGE,
		                "the request has more records than memory.limit allows");
	validation->fingerprint_bytes += fingerprints_size(count);
	if (!*fingerprints)
		*fingerprints = fingerprints_new(validation->history, validation->conn,
		                                 &validation->tp, count, validation->now);
	(*fingerprints)->arrived = validation->now;
	return ERR_NONE;
}

static int16_t check_inflation(struct validation *validation, enum inflated result, size_t inflated)
{
	validation->inflated_bytes += inflated;
	if (result == INFLATE_TOO_LARGE)
		return complain(validation, ERR_MESSAGE_TOO_LARGE,
		                "the records decompress to more than batch.max.bytes allows");
	if (result == INFLATE_CORRUPT)
		return complain(validation, ERR_INVALID_RECORD,
		                "the records cannot be decompressed");
	return ERR_NONE;
}

static int16_t adopt_built(struct validation *validation, struct batch_builder *builder,
                           enum codec codec, struct record_set *record_set)
{
	if (!record_set_adopt(record_set, builder, codec))
		return complain(validation, ERR_NOT_LEADER_OR_FOLLOWER,
		                "the proxy is out of memory");
	return ERR_NONE;
}

/* A broker expires a producer's state by record time, and would forget an undated batch at once. */
static int16_t add_timestamps(struct validation *validation, struct batch_reader reader,
                              struct record_set *record_set)
{
	struct batch_builder builder = {0};
	struct record record;

	while (batch_reader_next(&reader, &record))
		batch_builder_add(&builder,
		                  record.timestamp == NO_TIMESTAMP ? validation->wall
		                                                   : record.timestamp,
		                  record.content);
	return adopt_built(validation, &builder, batch_codec(&reader.batch), record_set);
}

static int16_t take_records(struct validation *validation, const struct batch_reader *opened,
                            struct record_set *record_set, struct precheck *precheck)
{
	const struct batch *batch = &opened->batch;
	struct batch_reader reader = *opened;

	precheck_hash(precheck, &reader, validation->salt);
	if (reader.in.error)
		return complain(validation, ERR_INVALID_RECORD, reader.in.error);
	if (precheck->has_undated)
		return add_timestamps(validation, *opened, record_set);

	record_set->count = batch->count;
	record_set->attributes = batch->attributes;
	record_set->plain_len = cursor_left(&opened->in);
	record_set->payload = (struct payload){
	    .buffer = buffer_ref(validation->frame),
	    .bytes = (uint8_t *)batch->bytes.data,
	    .len = batch->bytes.len,
	};
	return ERR_NONE;
}

static int16_t take_batch(struct validation *validation, struct span records,
                          struct record_set *record_set, struct precheck *precheck)
{
	struct batch_reader reader;
	struct batch batch;
	int16_t error = check_header(validation, records, &batch, precheck);

	if (error)
		return error;
	enum inflated result = batch_reader_open(&reader, &batch, allowance(validation));
	error = check_inflation(validation, result, reader.inflated.len);
	if (!error && (size_t)batch.count > cursor_left(&reader.in))
		error = complain(validation, ERR_INVALID_RECORD,
		                 "the batch's count of records is wrong");
	if (!error)
		error = begin_fingerprints(validation, batch.count, &precheck->fingerprints);
	if (!error)
		error = take_records(validation, &reader, record_set, precheck);
	batch_reader_close(&reader);
	return error;
}

static int16_t convert_set(struct validation *validation, struct set_reader *reader,
                           struct batch_builder *builder, bool *undated)
{
	struct record record;

	while (set_reader_next(reader, &record)) {
		*undated |= record.timestamp == NO_TIMESTAMP;
		batch_builder_add_plain(
		    builder, record.timestamp == NO_TIMESTAMP ? validation->wall : record.timestamp,
		    record.key, record.value);
	}

	int16_t error = check_inflation(
	    validation, reader->too_large ? INFLATE_TOO_LARGE : INFLATED, reader->spent);
	if (!error && reader->in.error)
		return complain(validation, ERR_CORRUPT_MESSAGE, reader->in.error);
	return error;
}

/* The arrival time is ours, and must not pass for a timestamp that a retry would repeat. */
static void record_converted(const struct validation *validation,
                             const struct batch_builder *builder, bool undated,
                             struct fingerprint_set *fingerprints)
{
	struct batch_reader reader = batch_builder_reader(builder);
	struct record record;

	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if (undated && record.timestamp == validation->wall)
			record.timestamp = NO_TIMESTAMP;
		fingerprints_record(fingerprints, i, &record, validation->salt);
	}
}

/* A message set becomes one batch, so that it succeeds or fails whole, as on an old broker. */
static int16_t take_set(struct validation *validation, struct span records,
                        struct record_set *record_set, struct fingerprint_set **fingerprints)
{
	struct batch_builder builder = {0};
	struct set_reader reader;
	bool undated = false;

	sink_room(&builder.out, BATCH_HEADER_SIZE + records.len);
	set_reader_open(&reader, records, allowance(validation));
	int16_t error = convert_set(validation, &reader, &builder, &undated);
	set_reader_close(&reader);
	if (!error)
		error = begin_fingerprints(validation, builder.count, fingerprints);
	if (!error) {
		record_converted(validation, &builder, undated, *fingerprints);
		error = adopt_built(validation, &builder, reader.codec, record_set);
	}
	sink_free(&builder.out);
	record_set->outgrown = record_set->payload.len > reader.largest;
	return error;
}

/* A precheck has no salt. */
static struct precheck find_precheck(const struct validation *validation, struct span records)
{
	if (!records.data || validation->salt)
		return (struct precheck){0};
	return prechecks_take(validation->prechecks,
	                      (size_t)(records.data - validation->frame->data), &validation->tp);
}

int16_t validate_records(struct validation *validation, struct span records,
                         struct record_set *record_set, struct fingerprint_set **fingerprints)
{
	int magic = records_magic(records);
	int16_t error;

	if (magic == 0 || magic == 1) {
		error = take_set(validation, records, record_set, fingerprints);
	} else {
		struct precheck precheck = find_precheck(validation, records);

		error = take_batch(validation, records, record_set, &precheck);
		*fingerprints = precheck.fingerprints;
	}
	if (error && *fingerprints) {
		fingerprints_discard(*fingerprints);
		*fingerprints = NULL;
	}
	return error;
}
