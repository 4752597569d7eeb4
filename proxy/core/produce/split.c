#include "proxy/core/produce/split.h"

#include "protocol/errors.h"

struct split {
	/* Positioned after the records that are stored, and sent. `stored` owns the bytes. */
	struct batch_reader stored, sent;
	int32_t entry; /* the whole write's first fingerprint that is not stored yet */
	int32_t count; /* of records stored */
	size_t limit;  /* of a slice, uncompressed */
	struct outcome outcome;
};

static bool can_shrink(const struct record_set *record_set, const struct outcome *outcome)
{
	return record_set->count > 1 && (outcome->error == ERR_MESSAGE_TOO_LARGE ||
	                                 outcome->error == ERR_RECORD_LIST_TOO_LARGE);
}

static void finish(struct producer *producer, struct partition_write *whole, struct outcome outcome,
                   msec now)
{
	outcome.first_sent = whole->split->count;
	memory_refund(POOL_REQUESTS, whole->split->stored.inflated.len);
	batch_reader_close(&whole->split->stored);
	free(whole->split);
	whole->split = NULL;
	partition_write_settle(producer, whole, &outcome, now);
}

static bool cut(struct split *split, struct record_set *record_set)
{
	struct batch_reader next = split->sent = split->stored;
	struct batch_builder builder = {0};
	struct record record;

	while (batch_reader_next(&next, &record) &&
	       (builder.count == 0 || (size_t)(next.in.at - split->stored.in.at) <= split->limit)) {
		batch_builder_add(&builder, record.timestamp, record.content);
		split->sent = next;
	}
	return record_set_adopt(record_set, &builder, batch_codec(&next.batch));
}

static void send_next(struct producer *producer, struct partition_write *whole, msec now)
{
	struct record_set record_set = {.arrived = whole->record_set.arrived,
	                                .alone = true,
	                                .has_answer = whole->record_set.has_answer,
	                                .patient = whole->record_set.patient,
	                                .durability = whole->record_set.durability,
	                                .txn_group = whole->record_set.txn_group};

	if (!cut(whole->split, &record_set)) {
		finish(producer, whole, outcome_of(ERR_NOT_LEADER_OR_FOLLOWER), now);
		return;
	}

	struct partition_write *slice =
	    produce_op_add_write(whole->op, whole->topic, whole->result);
	slice->record_set = record_set;
	slice->whole = whole;
	slice->queue = whole->queue;
	slice->gate = whole->gate;
	slice->deduped = true;
	slice->fingerprints =
	    fingerprints_copy_pending(whole->fingerprints, whole->split->entry, record_set.count);
	partition_queue_prepend(slice->queue, &slice->record_set);
}

bool split_begin(struct producer *producer, struct partition_write *whole,
                 const struct outcome *outcome, msec now)
{
	struct batch_reader reader;

	if (!whole->record_set.outgrown || !can_shrink(&whole->record_set, outcome) ||
	    !payload_open(&whole->record_set.payload, &reader))
		return false;
	whole->split = xcalloc(1, sizeof(*whole->split));
	whole->split->stored = reader;
	whole->split->limit = MIN(whole->record_set.plain_len / 2, MERGE_BYTES);
	memory_charge(POOL_REQUESTS, reader.inflated.len);
	send_next(producer, whole, now);
	return true;
}

static void count_stored(struct partition_write *whole, int32_t count,
                         const struct outcome *outcome)
{
	struct split *split = whole->split;

	if (split->count == 0)
		split->outcome = *outcome;
	else if (outcome->base_offset != split->outcome.base_offset + split->count)
		split->outcome.base_offset = -1; /* another producer's records lie between */
	split->outcome.message = (struct span){0};
	split->outcome.throttle_ms = outcome->throttle_ms;
	split->count += count;
	split->stored = split->sent;
	split->entry = fingerprints_drop_pending(whole->fingerprints, split->entry, count);
}

void split_continue(struct producer *producer, struct partition_write *slice,
                    const struct outcome *outcome, msec now)
{
	struct partition_write *whole = slice->whole;
	struct split *split = whole->split;

	if (outcome->error == ERR_NONE)
		count_stored(whole, slice->record_set.count, outcome);
	else if (can_shrink(&slice->record_set, outcome))
		split->limit = slice->record_set.plain_len / 2;
	else {
		finish(producer, whole, *outcome, now);
		return;
	}
	if (split->count < whole->record_set.count)
		send_next(producer, whole, now);
	else
		finish(producer, whole, split->outcome, now);
}
