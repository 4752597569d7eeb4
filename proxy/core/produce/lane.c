/*
 * A broker recognises a repeated batch by its sequence alone, and never by its content. So a
 * sequence that a broker may have stored is never given to other records, which would be dropped in
 * silence. Wherever that is in doubt, the lane moves to the next epoch, in which all sequences are
 * new. Where another producer may have the same ID, and so the same epochs, it moves to a new ID.
 */
#include "proxy/core/produce/lane.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/produce/collision.h"

#define MERGE_SETS 65536
/* To copy one of these, let alone compress it again, costs more than a short round trip does. */
#define LARGE_SET (128 * KIB)
#define SHORT_ROUND_TRIP ((msec)8)
/* What a record's deltas can grow by when it is renumbered, if its timestamp is near the others. */
#define MERGE_GROWTH_PER_RECORD 4

bool error_is_permanent(int16_t error)
{
	switch (error) {
	case ERR_CORRUPT_MESSAGE:
	case ERR_MESSAGE_TOO_LARGE:
	case ERR_INVALID_TOPIC:
	case ERR_RECORD_LIST_TOO_LARGE:
	case ERR_INVALID_REQUIRED_ACKS:
	case ERR_TOPIC_AUTHORIZATION_FAILED:
	case ERR_CLUSTER_AUTHORIZATION_FAILED:
	case ERR_INVALID_TIMESTAMP:
	case ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT:
	case ERR_UNSUPPORTED_COMPRESSION_TYPE:
	case ERR_INVALID_RECORD:
		return true;
	default:
		return false;
	}
}

void lane_init(struct lane *lane, struct lane_context *context, const struct topic_partition *tp)
{
	*lane = (struct lane){.context = context,
	                      .seq = NO_PRODUCER_SEQ,
	                      .merge_sets = MERGE_SETS,
	                      .merge_bytes = MERGE_BYTES,
	                      .tp = *tp};
}

void identity_drop(struct lane_context *context)
{
	producer_ids_unref(context->producer_ids, context->identity.producer_id);
	context->identity.producer_id = NO_PRODUCER_ID;
}

static void set_seq(struct lane *lane, struct producer_seq seq)
{
	producer_ids_ref(lane->context->producer_ids, seq.producer_id);
	producer_ids_unref(lane->context->producer_ids, lane->seq.producer_id);
	lane->seq = seq;
}

static void drop_producer_id(struct lane *lane)
{
	if (lane->context->identity.producer_id == lane->seq.producer_id)
		identity_drop(lane->context);
	set_seq(lane, NO_PRODUCER_SEQ);
}

static void next_epoch(struct lane *lane)
{
	if (lane->seq.producer_id == NO_PRODUCER_ID)
		return;
	lane->seq.sequence = 0;
	if (++lane->seq.epoch == INT16_MAX)
		drop_producer_id(lane);
}

void lane_retire(struct lane *lane)
{
	struct identity *identity = &lane->context->identity;

	assert(!lane_has_work(lane));
	next_epoch(lane);
	if (lane->seq.producer_id == identity->producer_id &&
	    lane->seq.epoch > identity->first_epoch)
		identity->first_epoch = lane->seq.epoch;
	set_seq(lane, NO_PRODUCER_SEQ);
}

void lane_inherit(struct lane *lane, const struct flight *flight, struct producer_seq seq)
{
	lane->flight = *flight;
	lane->flight.has_seq = lane->flight.unknown = lane->flight.journalled =
	    lane->flight.inherited = true;
	lane->flight.len = flight->payload.len;
	set_seq(lane, seq);
	lane->seq_is_inherited = true;
}

static void count_in(struct lane *lane, const struct record_set *record_set)
{
	lane->queued_sets++;
	lane->queued_bytes += record_set->plain_len;
}

void lane_append(struct lane *lane, struct record_set *record_set)
{
	DL_APPEND(lane->queue, record_set);
	count_in(lane, record_set);
}

void lane_prepend(struct lane *lane, struct record_set *record_set)
{
	DL_PREPEND(lane->queue, record_set);
	count_in(lane, record_set);
}

static struct record_set *dequeue(struct lane *lane)
{
	struct record_set *record_set = lane->queue;

	DL_DELETE(lane->queue, record_set);
	lane->queued_sets--;
	lane->queued_bytes -= record_set->plain_len;
	return record_set;
}

bool lane_has_work(const struct lane *lane)
{
	return lane->queue || lane->flight.record_sets;
}

static void settle(struct lane *lane, struct record_set *record_set, const struct outcome *outcome,
                   msec now)
{
	lane->context->hooks->settled(lane->context->owner, record_set, outcome, now);
}

static void let_go(struct lane *lane)
{
	if (lane->flight.journalled)
		lane->context->hooks->release(lane->context->owner, lane);
	if (lane->seq_is_inherited)
		set_seq(lane, NO_PRODUCER_SEQ);
	lane->flight.journalled = lane->seq_is_inherited = false;
}

static void end_flight(struct lane *lane)
{
	let_go(lane);
	payload_unref(&lane->flight.payload);
	lane->flight = (struct flight){0};
}

static void settle_flight(struct lane *lane, struct outcome outcome, msec now)
{
	struct record_set *record_set, *next;

	DL_FOREACH_SAFE(lane->flight.record_sets, record_set, next) {
		int32_t count = record_set->count;

		settle(lane, record_set, &outcome, now);
		if (outcome.base_offset >= 0)
			outcome.base_offset += count;
	}
	end_flight(lane);
}

/* Puts the flight's record sets back at the front of the queue. */
static void dissolve_flight(struct lane *lane)
{
	for (const struct record_set *record_set = lane->flight.record_sets; record_set;
	     record_set = record_set->next)
		count_in(lane, record_set);
	DL_CONCAT(lane->flight.record_sets, lane->queue);
	lane->queue = lane->flight.record_sets;
	end_flight(lane);
}

/* The flight will not go again under its sequence, which is free only if nobody can have stored it.
 */
static void give_up_seq(struct lane *lane)
{
	if (lane->flight.unknown)
		next_epoch(lane);
	lane->flight.has_seq = lane->flight.unknown = false;
	lane->flight.log_end = 0;
	let_go(lane);
}

/* A higher epoch would fence the ID's other user, who would then take the one after it. */
static void give_up_producer_id(struct lane *lane)
{
	drop_producer_id(lane);
	give_up_seq(lane);
}

/* The whole cluster may be new, and then hands out the lane's producer ID a second time. */
void lane_set_topic_id(struct lane *lane, struct uuid topic_id)
{
	const struct lane_context *context = lane->context;

	if (uuid_is_zero(topic_id) || uuid_equal(topic_id, lane->topic_id))
		return;
	if (!uuid_is_zero(lane->topic_id)) {
		give_up_producer_id(lane);
		lane->plain = lane->create_time = false;
		lane->next_offset = 0;
		if (context->hooks->recreated)
			context->hooks->recreated(context->owner, &lane->tp);
	}
	lane->topic_id = topic_id;
}

void lane_set_log_end(struct lane *lane, int64_t log_end, msec now)
{
	if (!lane->flight.unknown)
		lane->flight.log_end = log_end;
	lane->log_end_at = now;
}

void lane_expire(struct lane *lane, msec now)
{
	msec too_old = now - lane->context->delivery_timeout;
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	outcome.abandoned = true;
	if (lane->flight.record_sets && lane->flight.newest_arrival <= too_old) {
		lane->flight.unknown = lane->flight.has_seq;
		give_up_seq(lane);
		settle_flight(lane, outcome, now);
	}
	while (lane->queue && lane->queue->arrived <= too_old)
		settle(lane, dequeue(lane), &outcome, now);
}

void lane_fail(struct lane *lane, const struct outcome *outcome, msec now)
{
	give_up_seq(lane);
	settle_flight(lane, *outcome, now);
	while (lane->queue)
		settle(lane, dequeue(lane), outcome, now);
}

static size_t merged_len(const struct record_set *record_set)
{
	return record_set->plain_len + (size_t)record_set->count * MERGE_GROWTH_PER_RECORD;
}

static bool has_room_for(const struct lane *lane, const struct record_set *record_set, size_t len)
{
	const struct flight *flight = &lane->flight;

	if (!flight->record_sets)
		return true;
	if (lane->nearby && MAX(record_set->plain_len, flight->record_sets->plain_len) >= LARGE_SET)
		return false;
	return !flight->record_sets->alone && flight->set_count < lane->merge_sets &&
	       len + merged_len(record_set) <= lane->merge_bytes &&
	       record_set->attributes == flight->record_sets->attributes &&
	       !(record_set->attributes & ~BATCH_CODEC_MASK);
}

const struct record_set *lane_front(const struct lane *lane)
{
	return lane->flight.record_sets ? lane->flight.record_sets : lane->queue;
}

int32_t lane_detour(const struct lane *lane)
{
	return lane_front(lane)->detour;
}

/* Whether the queue starts with a record set that can join a flight of `len` bytes now. */
static bool screen_front(struct lane *lane, size_t len, msec now)
{
	struct outcome nothing_to_write = outcome_of(ERR_NONE);

	while (lane->queue && has_room_for(lane, lane->queue, len)) {
		struct record_set *record_set = dequeue(lane);
		enum screening screening =
		    lane->context->hooks->screen(lane->context->owner, record_set, now);

		if (screening != SCREEN_DONE) {
			lane_prepend(lane, record_set);
			return screening == SCREEN_WRITE && record_set->detour == lane_detour(lane);
		}
		settle(lane, record_set, &nothing_to_write, now);
	}
	return false;
}

bool lane_screen(struct lane *lane, msec now)
{
	return lane->flight.record_sets || screen_front(lane, BATCH_HEADER_SIZE, now);
}

static void board(struct lane *lane, msec now)
{
	struct flight *flight = &lane->flight;
	size_t len = BATCH_HEADER_SIZE;

	while (screen_front(lane, len, now)) {
		struct record_set *record_set = dequeue(lane);

		DL_APPEND(flight->record_sets, record_set);
		flight->set_count++;
		flight->count += record_set->count;
		flight->newest_arrival = MAX(flight->newest_arrival, record_set->arrived);
		len += merged_len(record_set);
		flight->len += record_set->payload.len;
	}
}

static bool merge(struct flight *flight)
{
	struct batch_builder builder = {0};
	struct batch_reader reader;
	struct record record;
	enum codec codec = flight->record_sets->attributes & BATCH_CODEC_MASK;

	sink_room(&builder.out, flight->len);

	for (const struct record_set *record_set = flight->record_sets;
	     record_set && !builder.out.failed; record_set = record_set->next) {
		builder.out.failed = !payload_open(&record_set->payload, &reader);
		while (!builder.out.failed && batch_reader_next(&reader, &record))
			batch_builder_add(&builder, record.timestamp, record.content);
		batch_reader_close(&reader);
	}

	struct sink batch = batch_builder_finish(&builder, codec);
	return payload_adopt(&flight->payload, &batch);
}

static bool build_flight(struct lane *lane, msec now)
{
	struct flight *flight = &lane->flight;

	board(lane, now);
	if (!flight->record_sets || flight->record_sets->detour)
		return flight->record_sets;
	if (flight->set_count == 1)
		flight->payload = payload_ref(&flight->record_sets->payload);
	else if (!merge(flight))
		dissolve_flight(lane);
	flight->len = flight->payload.len;
	return flight->record_sets;
}

bool lane_takes_identity(const struct lane *lane)
{
	if (lane->plain || lane->flight.has_seq || (lane_has_work(lane) && lane_detour(lane)))
		return false;
	return lane->seq.producer_id == NO_PRODUCER_ID ||
	       lane->seq.producer_id != lane->context->identity.producer_id;
}

bool lane_needs_identity(const struct lane *lane)
{
	return lane->context->identity.producer_id == NO_PRODUCER_ID && lane_takes_identity(lane);
}

bool lane_prepare(struct lane *lane, msec now)
{
	const struct identity *identity = &lane->context->identity;
	struct flight *flight = &lane->flight;

	if (lane_needs_identity(lane) || (!flight->record_sets && !build_flight(lane, now)))
		return false;
	flight->sent_at = now;
	if (lane_detour(lane))
		return true;
	if (!flight->has_seq) {
		if (lane_takes_identity(lane))
			set_seq(lane, (struct producer_seq){identity->producer_id,
			                                    identity->first_epoch, 0});
		batch_set_producer_seq(flight->payload.bytes, flight->payload.len,
		                       lane->plain ? NO_PRODUCER_SEQ : lane->seq);
		flight->has_seq = true;
	}
	flight->journalled =
	    flight->journalled || lane->context->hooks->slot(lane->context->owner, lane);
	return flight->journalled;
}

/* A topic can be deleted and made again between two batches, with no error to show it. */
static void learn_from_success(struct lane *lane, const struct outcome *success, msec now)
{
	if (!lane->flight.has_seq || success->base_offset < 0)
		return;
	if (success->base_offset < lane->next_offset)
		lane->doubted_at = now;
	lane->next_offset = success->base_offset + lane->flight.count;
	lane->create_time |= success->log_append_time == NO_TIMESTAMP;
}

static void succeed(struct lane *lane, struct outcome outcome, msec now)
{
	const struct flight *flight = &lane->flight;

	learn_from_success(lane, &outcome, now);
	/* A recognised repeat has its own newest timestamp here, even on a CreateTime topic. */
	if (flight->unknown &&
	    outcome.log_append_time == payload_batch(&flight->payload).max_timestamp)
		outcome.log_append_time = -1;
	if (flight->has_seq && !lane->plain)
		lane->seq.sequence = sequence_after(lane->seq.sequence, flight->count);
	lane->nearby = now - flight->sent_at < SHORT_ROUND_TRIP;
	lane->merge_sets = MIN(lane->merge_sets * 2, MERGE_SETS);
	outcome.error = ERR_NONE;
	settle_flight(lane, outcome, now);
}

/* Halves a refused merge until the guilty record set stands alone, so that only its request fails.
 */
static void refuse(struct lane *lane, const struct outcome *outcome, msec now)
{
	const struct flight *flight = &lane->flight;

	give_up_seq(lane);
	if (flight->set_count == 1 || flight->inherited) {
		settle_flight(lane, *outcome, now);
		return;
	}
	if (outcome->error == ERR_MESSAGE_TOO_LARGE || outcome->error == ERR_RECORD_LIST_TOO_LARGE)
		lane->merge_bytes = MIN(lane->merge_bytes, flight->len / 2);
	lane->merge_sets = flight->set_count / 2;
	dissolve_flight(lane);
}

/* The broker has other sequences or epochs for this producer ID than the lane has sent. */
static bool error_rejects_producer_id(int16_t error)
{
	return error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER || error == ERR_INVALID_PRODUCER_EPOCH;
}

bool lane_answered(struct lane *lane, struct outcome *answer, msec now)
{
	struct flight *flight = &lane->flight;
	int16_t error = answer->error;
	bool says_stored = error == ERR_NONE || error == ERR_DUPLICATE_SEQUENCE_NUMBER;

	assert(flight->has_seq || lane_detour(lane));
	if (says_stored && !collision_explains(lane, answer)) {
		succeed(lane, *answer, now);
		return false;
	}
	if (says_stored) {
		answer->error = ERR_DUPLICATE_SEQUENCE_NUMBER;
		/* A topic that was changed to LogAppendTime gives the same answer. */
		lane->create_time = false;
		give_up_producer_id(lane);
	} else if (error == ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT && flight->has_seq && !lane->plain) {
		give_up_seq(lane);
		lane->plain = true;
		lane->context->hooks->degraded(lane->context->owner, &lane->tp);
	} else if (error_is_permanent(error)) {
		refuse(lane, answer, now);
		return false;
	} else if (error_rejects_producer_id(error)) {
		give_up_producer_id(lane);
	} else if (error == ERR_UNKNOWN_PRODUCER_ID) {
		flight->unknown = true;
		give_up_seq(lane);
	} else if (error != ERR_NOT_ENOUGH_REPLICAS && error != ERR_UNKNOWN_TOPIC_ID) {
		flight->unknown = flight->has_seq;
	}
	flight->failures++;
	return true;
}
