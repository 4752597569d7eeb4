#include "proxy/core/produce/slices.h"

#include "protocol/errors.h"

struct slices {
	struct batch_reader stored,
	    sent;      /* each stands after those records; `stored` owns the bytes */
	int32_t entry; /* in the whole's fingerprint set, after the stored ones */
	int32_t count; /* of the stored ones */
	size_t limit;  /* of a slice, uncompressed */
	struct outcome outcome;
};

static bool can_shrink(const struct record_set *record_set, const struct outcome *outcome)
{
	return record_set->count > 1 && (outcome->error == ERR_MESSAGE_TOO_LARGE ||
	                                 outcome->error == ERR_RECORD_LIST_TOO_LARGE);
}

static void finish(struct client *client, struct share *whole, struct outcome outcome, msec now)
{
	memory_refund(POOL_REQUESTS, whole->slices->stored.inflated.len);
	batch_reader_close(&whole->slices->stored);
	free(whole->slices);
	whole->slices = NULL;
	share_settle(client, whole, &outcome, now);
}

static bool cut(struct slices *slices, struct record_set *record_set)
{
	struct batch_reader next = slices->sent = slices->stored;
	struct batch_builder builder = {0};
	struct record record;

	while (
	    batch_reader_next(&next, &record) &&
	    (builder.count == 0 || (size_t)(next.in.at - slices->stored.in.at) <= slices->limit)) {
		batch_builder_add(&builder, record.timestamp, record.content);
		slices->sent = next;
	}
	return record_set_adopt(record_set, &builder, batch_codec(&next.batch));
}

static void send_next(struct client *client, struct share *whole, msec now)
{
	struct record_set record_set = {.arrived = whole->record_set.arrived,
	                                .alone = true,
	                                .detour = whole->record_set.detour};

	if (!cut(whole->slices, &record_set)) {
		finish(client, whole, outcome_of(ERR_NOT_LEADER_OR_FOLLOWER), now);
		return;
	}

	struct share *slice = ticket_add_share(whole->ticket, whole->topic, whole->result);
	slice->record_set = record_set;
	slice->whole = whole;
	slice->gate = whole->gate;
	slice->screened = true;
	slice->fingerprints =
	    fingerprints_copy_pending(whole->fingerprints, whole->slices->entry, record_set.count);
	lane_prepend(writer_lane(&client->writer, &whole->fingerprints->partition->tp),
	             &slice->record_set);
}

bool slices_begin(struct client *client, struct share *whole, const struct outcome *outcome,
                  msec now)
{
	struct batch_reader reader;

	if (!whole->record_set.outgrown || !can_shrink(&whole->record_set, outcome) ||
	    !payload_open(&whole->record_set.payload, &reader))
		return false;
	whole->slices = xcalloc(1, sizeof(*whole->slices));
	whole->slices->stored = reader;
	whole->slices->limit = MIN(whole->record_set.plain_len / 2, MERGE_BYTES);
	memory_charge(POOL_REQUESTS, reader.inflated.len);
	send_next(client, whole, now);
	return true;
}

static void note_stored(struct share *whole, int32_t count, const struct outcome *outcome)
{
	struct slices *slices = whole->slices;

	if (slices->count == 0)
		slices->outcome = *outcome;
	else if (outcome->base_offset != slices->outcome.base_offset + slices->count)
		slices->outcome.base_offset = -1; /* another producer's records lie between */
	slices->outcome.message = (struct span){0};
	slices->outcome.throttle_ms = outcome->throttle_ms;
	slices->count += count;
	slices->stored = slices->sent;
	slices->entry = fingerprints_drop_pending(whole->fingerprints, slices->entry, count);
}

void slices_continue(struct client *client, struct share *slice, const struct outcome *outcome,
                     msec now)
{
	struct share *whole = slice->whole;
	struct slices *slices = whole->slices;

	if (outcome->error == ERR_NONE)
		note_stored(whole, slice->record_set.count, outcome);
	else if (can_shrink(&slice->record_set, outcome))
		slices->limit = slice->record_set.plain_len / 2;
	else {
		finish(client, whole, *outcome, now);
		return;
	}
	if (slices->count < whole->record_set.count)
		send_next(client, whole, now);
	else
		finish(client, whole, slices->outcome, now);
}
