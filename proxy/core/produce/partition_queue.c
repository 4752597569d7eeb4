/*
 * A broker recognises a repeated batch by its producer ID, epoch and sequence alone, and never by
 * its content. So a sequence that a broker may have stored is never given to other records, which
 * it would silently drop. Wherever that is uncertain, the queue moves to the next epoch, in which
 * all sequences are new. If another producer may have the same ID, and so the same epochs, the
 * queue moves to a new ID.
 */
#include "proxy/core/produce/partition_queue.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/produce/producer_id_collision.h"
#include "proxy/core/produce/refusal.h"
#include "proxy/core/produce/window.h"

#define MERGE_SETS 65536
#define SHORT_ROUND_TRIP ((msec)8)
/* What a record's deltas can grow by when it is renumbered, if its timestamp is near the others. */
#define MERGE_GROWTH_PER_RECORD 4
/* A merge that its deltas or its codec have made larger than this is undone. */
#define MERGED_BYTES_MAX (REQUEST_BYTES - 2 * KIB)

bool error_is_definite(int16_t error)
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

bool error_is_permanent(int16_t error)
{
	return error == ERR_UNKNOWN_SERVER_ERROR || error_is_definite(error);
}

void partition_queue_init(struct partition_queue *queue, struct partition_queue_context *context,
                          const struct topic_partition *tp)
{
	*queue = (struct partition_queue){
	    .context = context,
	    .seq = NO_PRODUCER_SEQ,
	    .merge_sets = MERGE_SETS,
	    .merge_bytes = MERGE_BYTES,
	    .tp = *tp,
	};
}

void partition_queue_context_drop_id(struct partition_queue_context *context)
{
	producer_ids_unref(context->producer_ids, context->assigned_id.producer_id);
	context->assigned_id.producer_id = NO_PRODUCER_ID;
}

static void set_seq(struct partition_queue *queue, struct producer_seq seq)
{
	producer_ids_ref(queue->context->producer_ids, seq.producer_id);
	producer_ids_unref(queue->context->producer_ids, queue->seq.producer_id);
	queue->seq = seq;
}

static void drop_producer_id(struct partition_queue *queue)
{
	if (queue->context->assigned_id.producer_id == queue->seq.producer_id)
		partition_queue_context_drop_id(queue->context);
	set_seq(queue, NO_PRODUCER_SEQ);
}

static void next_epoch(struct partition_queue *queue)
{
	const struct assigned_id *assigned_id = &queue->context->assigned_id;
	bool is_assigned = queue->seq.producer_id == assigned_id->producer_id;

	if (queue->seq.producer_id == NO_PRODUCER_ID)
		return;
	queue->seq.sequence = 0;
	if (++queue->seq.epoch >= (is_assigned ? assigned_id->end_epoch : INT16_MAX))
		drop_producer_id(queue);
}

void partition_queue_retire(struct partition_queue *queue)
{
	struct assigned_id *assigned_id = &queue->context->assigned_id;

	assert(!partition_queue_has_work(queue));
	assert(queue->queued_sets == 0 && queue->queued_bytes == 0);
	next_epoch(queue);
	if (queue->seq.producer_id == assigned_id->producer_id &&
	    queue->seq.epoch > assigned_id->first_epoch)
		assigned_id->first_epoch = queue->seq.epoch;
	set_seq(queue, NO_PRODUCER_SEQ);
}

static void count_own_payload(struct partition_queue *queue, struct inflight_batch *batch)
{
	batch->own_bytes = batch->payload.len;
	queue->context->batch_bytes += batch->own_bytes;
}

/* The sequence that follows the last in-flight batch. */
static struct producer_seq seq_after_window(const struct partition_queue *queue)
{
	struct producer_seq seq = queue->seq;

	EACH_BATCH(batch, queue)
		seq.sequence = sequence_after(seq.sequence, batch->count);
	return seq;
}

static struct inflight_batch *add_to_window(struct partition_queue *queue,
                                            const struct inflight_batch *batch)
{
	struct inflight_batch *last = &queue->inflight;

	while (last->next)
		last = last->next;
	if (last->record_sets)
		last = last->next = xcalloc(1, sizeof(*last));
	*last = *batch;
	return last;
}

bool partition_queue_can_inherit(const struct partition_queue *queue, struct producer_seq seq)
{
	struct producer_seq next = seq_after_window(queue);

	return !partition_queue_has_work(queue) ||
	       (queue->inflight.inherited && seq.producer_id == next.producer_id &&
	        seq.epoch == next.epoch && seq.sequence == next.sequence);
}

void partition_queue_inherit(struct partition_queue *queue, const struct inflight_batch *inflight,
                             struct producer_seq seq)
{
	assert(partition_queue_can_inherit(queue, seq) && inflight->record_sets);
	if (!partition_queue_has_work(queue))
		set_seq(queue, seq);

	struct inflight_batch *batch = add_to_window(queue, inflight);
	batch->has_seq = batch->unknown = batch->journalled = batch->inherited = true;
	batch->len = batch->payload.len;
	count_own_payload(queue, batch);
	queue->seq_is_inherited = true;
}

static void count_in(struct partition_queue *queue, const struct record_set *record_set)
{
	queue->queued_sets++;
	queue->queued_bytes += record_set->plain_len;
}

void partition_queue_append(struct partition_queue *queue, struct record_set *record_set)
{
	DL_APPEND(queue->unsent, record_set);
	count_in(queue, record_set);
}

void partition_queue_prepend(struct partition_queue *queue, struct record_set *record_set)
{
	DL_PREPEND(queue->unsent, record_set);
	count_in(queue, record_set);
}

static struct record_set *dequeue(struct partition_queue *queue, struct record_set *record_set)
{
	assert(queue->queued_sets > 0 && queue->queued_bytes >= record_set->plain_len);
	DL_DELETE(queue->unsent, record_set);
	queue->queued_sets--;
	queue->queued_bytes -= record_set->plain_len;
	return record_set;
}

bool partition_queue_has_work(const struct partition_queue *queue)
{
	return queue->unsent || queue->inflight.record_sets;
}

static void settle(struct partition_queue *queue, struct record_set *record_set,
                   const struct outcome *outcome, msec now)
{
	queue->context->hooks->settled(queue->context->owner, record_set, outcome, now);
}

static void release_from_journal(struct partition_queue *queue, struct inflight_batch *batch)
{
	if (batch->journalled)
		queue->context->hooks->release(queue->context->owner, batch);
	batch->journalled = false;
}

static void drop_inherited_seq(struct partition_queue *queue)
{
	if (!queue->seq_is_inherited || queue->inflight.has_seq)
		return;
	set_seq(queue, NO_PRODUCER_SEQ);
	queue->seq_is_inherited = false;
}

static void free_batch(struct partition_queue *queue, struct inflight_batch *batch)
{
	release_from_journal(queue, batch);
	queue->context->batch_bytes -= batch->own_bytes;
	payload_unref(&batch->payload);
}

/* The next batch of the window becomes the oldest. */
static void end_batch(struct partition_queue *queue)
{
	struct inflight_batch *next = queue->inflight.next;

	free_batch(queue, &queue->inflight);
	queue->inflight = next ? *next : (struct inflight_batch){0};
	queue->window.probe = NULL;
	free(next);
	drop_inherited_seq(queue);
}

static void settle_batch(struct partition_queue *queue, struct outcome outcome, msec now)
{
	struct record_set *record_set, *next;

	DL_FOREACH_SAFE(queue->inflight.record_sets, record_set, next) {
		int32_t count = record_set->count;

		settle(queue, record_set, &outcome, now);
		if (outcome.base_offset >= 0)
			outcome.base_offset += count;
	}
	end_batch(queue);
}

/* Puts a batch's record sets back at the front of the queue, and empties it. */
static void dissolve_batch(struct partition_queue *queue, struct inflight_batch *batch)
{
	assert(!batch->has_seq && !batch->next);
	for (struct record_set *record_set = batch->record_sets; record_set;
	     record_set = record_set->next) {
		record_set->in_batch = false;
		count_in(queue, record_set);
	}
	DL_CONCAT(batch->record_sets, queue->unsent);
	queue->unsent = batch->record_sets;
	free_batch(queue, batch);
	*batch = (struct inflight_batch){0};
}

static void dissolve_behind(struct partition_queue *queue, struct inflight_batch *batch)
{
	if (!batch->next)
		return;
	dissolve_behind(queue, batch->next);
	dissolve_batch(queue, batch->next);
	free(batch->next);
	batch->next = NULL;
}

/* The newest goes first, so that a kill leaves the journal no batch without those before it. */
static void take_seqs(struct partition_queue *queue, struct inflight_batch *batch)
{
	if (batch->next)
		take_seqs(queue, batch->next);
	batch->has_seq = batch->unknown = false;
	batch->log_end = 0;
	release_from_journal(queue, batch);
}

/*
 * Takes the sequences from the in-flight batches. They are reused only if no broker can have stored
 * one, and none can still be on its way.
 */
static void give_up_seq(struct partition_queue *queue)
{
	const struct inflight_batch *next = queue->inflight.next;

	if (queue->inflight.unknown || (next && next->has_seq))
		next_epoch(queue);
	take_seqs(queue, &queue->inflight);
	window_close(queue);
	drop_inherited_seq(queue);
}

void partition_queue_renumber(struct partition_queue *queue)
{
	give_up_seq(queue);
}

/* The later batches may be stored if the oldest is, so writing them anew could repeat them. */
static void fail_window(struct partition_queue *queue, const struct outcome *outcome, msec now)
{
	give_up_seq(queue);
	while (queue->inflight.record_sets)
		settle_batch(queue, *outcome, now);
}

/* A higher epoch would fence the ID's other user, who would then take the one after it. */
static void give_up_producer_id(struct partition_queue *queue)
{
	drop_producer_id(queue);
	give_up_seq(queue);
}

/* A new topic ID may mean a new cluster, which would assign the same producer ID a second time. */
void partition_queue_set_topic_id(struct partition_queue *queue, struct uuid topic_id)
{
	const struct partition_queue_context *context = queue->context;

	if (uuid_is_zero(topic_id) || uuid_equal(topic_id, queue->topic_id))
		return;
	if (!uuid_is_zero(queue->topic_id)) {
		give_up_producer_id(queue);
		queue->non_idempotent = queue->lacks_id = queue->create_time = false;
		queue->next_offset = 0;
		queue->refusal = (struct refusal){0};
		context->hooks->records_lost(context->owner, &queue->tp);
	}
	queue->topic_id = topic_id;
	context->hooks->identified(context->owner, queue);
}

void partition_queue_set_log_end(struct partition_queue *queue, int64_t log_end, msec now)
{
	if (!queue->inflight.unknown)
		queue->inflight.log_end = log_end;
	queue->log_end_at = now;
}

void partition_queue_expire(struct partition_queue *queue, msec now)
{
	msec too_old = now - queue->context->delivery_timeout;
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	outcome.abandoned = true;
	if (queue->inflight.record_sets && queue->inflight.newest_arrival <= too_old) {
		queue->inflight.unknown = queue->inflight.has_seq;
		fail_window(queue, &outcome, now);
	}
	while (queue->unsent && queue->unsent->arrived <= too_old)
		settle(queue, dequeue(queue, queue->unsent), &outcome, now);
}

void partition_queue_fail(struct partition_queue *queue, const struct outcome *outcome, msec now)
{
	fail_window(queue, outcome, now);
	while (queue->unsent)
		settle(queue, dequeue(queue, queue->unsent), outcome, now);
}

void partition_queue_fail_set(struct partition_queue *queue, struct record_set *record_set,
                              const struct outcome *outcome, msec now)
{
	if (record_set->in_batch)
		fail_window(queue, outcome, now);
	else
		settle(queue, dequeue(queue, record_set), outcome, now);
}

/* A batch has one codec, and one way to succeed or fail. */
static bool are_alike(const struct record_set *a, const struct record_set *b)
{
	return a->attributes == b->attributes && !(a->attributes & ~BATCH_CODEC_MASK) &&
	       a->durability == b->durability && a->has_answer == b->has_answer &&
	       a->patient == b->patient && !a->alone && !b->alone;
}

static size_t merged_len(const struct record_set *record_set)
{
	return record_set->plain_len + (size_t)record_set->count * MERGE_GROWTH_PER_RECORD;
}

static bool has_room_for(const struct partition_queue *queue, const struct inflight_batch *inflight,
                         const struct record_set *record_set, size_t len)
{
	if (!inflight->record_sets)
		return true;
	if (queue->nearby &&
	    MAX(record_set->plain_len, inflight->record_sets->plain_len) >= LARGE_SET)
		return false;
	return inflight->set_count < queue->merge_sets &&
	       len + merged_len(record_set) <= queue->merge_bytes &&
	       are_alike(record_set, inflight->record_sets);
}

struct record_set *partition_queue_front(const struct partition_queue *queue)
{
	assert(partition_queue_has_work(queue));
	return queue->inflight.record_sets ? queue->inflight.record_sets : queue->unsent;
}

const struct group_config *partition_queue_txn_group(const struct partition_queue *queue)
{
	return partition_queue_front(queue)->txn_group;
}

/* Whether the queue starts with a record set that can join a batch of `len` bytes now. */
static bool dedup_front(struct partition_queue *queue, const struct inflight_batch *batch,
                        size_t len, msec now)
{
	static const int16_t errors[] = {
	    [DEDUP_TOO_LARGE] = ERR_MESSAGE_TOO_LARGE,
	    [DEDUP_OUT_OF_ORDER] = ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
	    [DEDUP_OLD_EPOCH] = ERR_INVALID_PRODUCER_EPOCH,
	};

	while (queue->unsent && has_room_for(queue, batch, queue->unsent, len)) {
		struct record_set *record_set = dequeue(queue, queue->unsent);
		enum dedup_result result =
		    queue->context->hooks->dedup(queue->context->owner, record_set, now);

		if (result == DEDUP_WRITE || result == DEDUP_WAIT) {
			partition_queue_prepend(queue, record_set);
			/* The hook may have enlarged it. */
			return result == DEDUP_WRITE &&
			       has_room_for(queue, batch, record_set, len) &&
			       record_set->txn_group == partition_queue_txn_group(queue);
		}

		struct outcome outcome = outcome_of(errors[result]);
		settle(queue, record_set, &outcome, now);
	}
	return false;
}

bool partition_queue_dedup(struct partition_queue *queue, msec now)
{
	return queue->inflight.record_sets ||
	       dedup_front(queue, &queue->inflight, BATCH_HEADER_SIZE, now);
}

static void fill_batch(struct partition_queue *queue, struct inflight_batch *inflight, msec now)
{
	size_t len = BATCH_HEADER_SIZE;

	assert(inflight->set_count == 0 && !inflight->has_seq && !inflight->journalled);
	while (dedup_front(queue, inflight, len, now)) {
		struct record_set *record_set = dequeue(queue, queue->unsent);

		DL_APPEND(inflight->record_sets, record_set);
		record_set->in_batch = true;
		inflight->set_count++;
		inflight->count += record_set->count;
		inflight->newest_arrival = MAX(inflight->newest_arrival, record_set->arrived);
		len += merged_len(record_set);
		inflight->len += record_set->payload.len;
	}
}

static bool merge(struct inflight_batch *inflight)
{
	struct batch_builder builder = {0};
	struct batch_reader reader;
	struct record record;
	enum codec codec = inflight->record_sets->attributes & BATCH_CODEC_MASK;

	sink_room(&builder.out, inflight->len);

	for (const struct record_set *record_set = inflight->record_sets;
	     record_set && !builder.out.failed; record_set = record_set->next) {
		builder.out.failed = !payload_open(&record_set->payload, &reader);
		while (!builder.out.failed && batch_reader_next(&reader, &record))
			batch_builder_add(&builder, record.timestamp, record.content);
		batch_reader_close(&reader);
	}

	struct sink batch = batch_builder_finish(&builder, codec);
	return payload_adopt(&inflight->payload, &batch);
}

static bool build_batch(struct partition_queue *queue, struct inflight_batch *inflight, msec now)
{
	fill_batch(queue, inflight, now);
	if (!inflight->record_sets || inflight->record_sets->txn_group)
		return inflight->record_sets;
	inflight->leader_only = refusal_allows_leader_only(queue, now);
	if (inflight->set_count == 1) {
		inflight->payload = payload_ref(&inflight->record_sets->payload);
	} else if (merge(inflight) && inflight->payload.len <= MERGED_BYTES_MAX) {
		count_own_payload(queue, inflight);
	} else {
		queue->merge_sets = inflight->set_count / 2;
		dissolve_batch(queue, inflight);
	}
	inflight->len = inflight->payload.len;
	return inflight->record_sets;
}

bool partition_queue_takes_new_id(const struct partition_queue *queue)
{
	if (queue->non_idempotent || queue->inflight.has_seq ||
	    (partition_queue_has_work(queue) && partition_queue_txn_group(queue)))
		return false;
	return queue->seq.producer_id == NO_PRODUCER_ID ||
	       queue->seq.producer_id != queue->context->assigned_id.producer_id;
}

bool partition_queue_needs_producer_id(const struct partition_queue *queue)
{
	return queue->context->assigned_id.producer_id == NO_PRODUCER_ID &&
	       partition_queue_takes_new_id(queue);
}

bool partition_queue_prepare(struct partition_queue *queue, msec now)
{
	const struct assigned_id *assigned_id = &queue->context->assigned_id;
	struct inflight_batch *inflight = &queue->inflight;

	if (partition_queue_needs_producer_id(queue) ||
	    (!inflight->record_sets && !build_batch(queue, inflight, now)))
		return false;
	inflight->sent_at = now;
	if (queue->window.probe)
		queue->window.probe->sent_at = now;
	if (partition_queue_txn_group(queue))
		return true;
	if (!inflight->has_seq) {
		if (partition_queue_takes_new_id(queue))
			set_seq(queue,
			        (struct producer_seq){.producer_id = assigned_id->producer_id,
			                              .epoch = assigned_id->first_epoch});
		batch_set_producer_seq(inflight->payload.bytes, inflight->payload.len,
		                       queue->non_idempotent ? NO_PRODUCER_SEQ : queue->seq);
		inflight->has_seq = true;
	}
	inflight->journalled = inflight->journalled || queue->context->hooks->journal(
	                                                   queue->context->owner, queue, inflight);
	return inflight->journalled;
}

/* If the journal has no room, the window stays shut until the next success has made some. */
const struct inflight_batch *partition_queue_extend(struct partition_queue *queue, msec now)
{
	struct inflight_batch batch = {.sent_at = now};

	if (!window_has_room(queue, now) || !dedup_front(queue, &batch, BATCH_HEADER_SIZE, now) ||
	    !window_admits(queue->unsent, now) || !build_batch(queue, &batch, now))
		return NULL;
	batch_set_producer_seq(batch.payload.bytes, batch.payload.len, seq_after_window(queue));
	if (!queue->context->hooks->journal(queue->context->owner, queue, &batch)) {
		dissolve_batch(queue, &batch);
		queue->window.open_until = 0;
		return NULL;
	}
	batch.has_seq = batch.journalled = true;
	return add_to_window(queue, &batch);
}

/*
 * Between two batches, and with no error to show it, a topic can be deleted and made again, or a
 * new leader can lack what only the old one had.
 */
static void learn_from_success(struct partition_queue *queue, const struct outcome *success,
                               msec now)
{
	if (!queue->inflight.has_seq || success->base_offset < 0)
		return;
	if (success->base_offset < queue->next_offset)
		queue->topic_id_stale_at = now;
	if (success->base_offset < queue->next_offset && queue->inflight.leader_only)
		queue->context->hooks->records_lost(queue->context->owner, &queue->tp);
	queue->next_offset = success->base_offset + queue->inflight.count;
	queue->create_time |= success->log_append_time == NO_TIMESTAMP;
}

static void succeed(struct partition_queue *queue, struct outcome outcome, msec now)
{
	const struct inflight_batch *inflight = &queue->inflight;

	learn_from_success(queue, &outcome, now);
	/* For a duplicate the broker returns the batch's newest timestamp, even with CreateTime. */
	if (inflight->unknown &&
	    outcome.log_append_time == payload_batch(&inflight->payload).max_timestamp)
		outcome.log_append_time = -1;
	if (inflight->has_seq && !queue->non_idempotent)
		queue->seq.sequence = sequence_after(queue->seq.sequence, inflight->count);
	window_note_success(queue, now);
	queue->stored_at = now;
	queue->nearby = now - inflight->sent_at < SHORT_ROUND_TRIP;
	queue->merge_sets = MIN(queue->merge_sets * 2, MERGE_SETS);
	outcome.error = ERR_NONE;
	outcome.leader_only = inflight->leader_only;
	settle_batch(queue, outcome, now);
}

/* Halves a refused merge until the bad record set is alone, so that only its request fails. */
static void handle_refusal(struct partition_queue *queue, const struct outcome *outcome, msec now)
{
	const struct inflight_batch *inflight = &queue->inflight;

	give_up_seq(queue);
	dissolve_behind(queue, &queue->inflight);
	if (inflight->set_count == 1) {
		settle_batch(queue, *outcome, now);
		return;
	}
	if (outcome->error == ERR_MESSAGE_TOO_LARGE || outcome->error == ERR_RECORD_LIST_TOO_LARGE)
		queue->merge_bytes = MIN(queue->merge_bytes, inflight->len / 2);
	queue->merge_sets = inflight->set_count / 2;
	dissolve_batch(queue, &queue->inflight);
}

/* Whether the broker knows sequences or epochs of this producer ID that the queue never sent. */
static bool error_rejects_producer_id(int16_t error)
{
	return error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER || error == ERR_INVALID_PRODUCER_EPOCH;
}

/* The offsets of the batches before the probe are known only if they fill the room before it. */
static void succeed_up_to_probe(struct partition_queue *queue, const struct outcome *answer,
                                msec now)
{
	const struct record_set *last = queue->window.probe->record_sets;
	bool has_no_gaps = answer->base_offset == window_earliest_probe_offset(queue);
	struct outcome outcome = outcome_of(ERR_NONE);

	while (queue->inflight.record_sets != last) {
		outcome.base_offset = has_no_gaps ? queue->next_offset : -1;
		succeed(queue, outcome, now);
	}
	succeed(queue, *answer, now);
}

/* Moves on to the next probe. Without one, no batch of the window is known to be stored. */
static void probe_behind(struct partition_queue *queue, const struct inflight_batch *batch)
{
	queue->window.probe = batch->next;
	if (!batch->next || !batch->next->has_seq)
		give_up_producer_id(queue);
}

/* A broker checks the content before the sequence, so a refusal says nothing of the others. */
static bool is_verdict_on_probe(int16_t error)
{
	return error == ERR_NONE || error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER ||
	       error_is_definite(error);
}

static bool probe_answered(struct partition_queue *queue, struct outcome *answer, msec now)
{
	if (window_probe_is_proof(queue, answer)) {
		succeed_up_to_probe(queue, answer, now);
		return false;
	}
	if (answer->error == ERR_NONE)
		give_up_producer_id(queue);
	else
		probe_behind(queue, queue->window.probe);
	answer->error = ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
	queue->inflight.failures++;
	return true;
}

bool partition_queue_answered(struct partition_queue *queue, struct outcome *answer, msec now)
{
	struct inflight_batch *inflight = &queue->inflight;
	int16_t error = answer->error;
	bool says_stored = error == ERR_NONE || error == ERR_DUPLICATE_SEQUENCE_NUMBER;

	assert(inflight->record_sets);
	assert(inflight->has_seq || partition_queue_txn_group(queue));
	if (queue->window.probe && is_verdict_on_probe(error))
		return probe_answered(queue, answer, now);
	refusal_note(queue, error, now);
	if (says_stored && !collision_explains(queue, answer)) {
		succeed(queue, *answer, now);
		return false;
	}
	window_close(queue);
	if (says_stored) {
		answer->error = ERR_DUPLICATE_SEQUENCE_NUMBER;
		/* A topic that was changed to LogAppendTime gives the same answer. */
		queue->create_time = false;
		give_up_producer_id(queue);
	} else if (error == ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT && inflight->has_seq &&
	           !queue->non_idempotent) {
		give_up_seq(queue);
		queue->non_idempotent = true;
		queue->context->hooks->degraded(queue->context->owner, &queue->tp,
		                                "the topic's message format has no producer IDs, "
		                                "so a retry can repeat records");
	} else if (refusal_is_final(queue, error)) {
		inflight->unknown |= error == ERR_UNKNOWN_SERVER_ERROR && inflight->has_seq;
		handle_refusal(queue, answer, now);
		return false;
	} else if (error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER && inflight->unknown) {
		probe_behind(queue, inflight);
	} else if (error_rejects_producer_id(error)) {
		give_up_producer_id(queue);
	} else if (error == ERR_UNKNOWN_PRODUCER_ID) {
		inflight->unknown = true;
		give_up_seq(queue);
	} else if (error != ERR_NOT_ENOUGH_REPLICAS && error != ERR_UNKNOWN_TOPIC_ID) {
		inflight->unknown = inflight->has_seq;
	}
	inflight->failures++;
	return true;
}
