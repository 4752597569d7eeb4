#include "proxy/core/produce/partition_write.h"

#include <assert.h>

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/journal_codec.h"
#include "proxy/core/produce/message_id.h"
#include "proxy/core/produce/shedder.h"
#include "proxy/core/produce/split.h"
#include "proxy/core/retry/match.h"

static void report_absorbed(const struct producer *producer, const struct partition_write *write,
                            const struct absorbed absorbed[MATCH_LEVELS])
{
	const struct producer_setup *setup = &producer->setup;

	for (enum match_level rule = 0; rule < MATCH_LEVELS; rule++) {
		if (absorbed[rule].count > 0 && write->adopted.state)
			setup->reports->resent(setup->self, write, absorbed[rule].count);
		else if (absorbed[rule].count > 0)
			setup->reports->absorbed(
			    setup->self, write,
			    (struct retry_rules){rule, write->fingerprints->rules.observe},
			    &absorbed[rule]);
	}
}

static bool is_new(const void *fingerprints, int32_t index)
{
	return !(((const struct fingerprint_set *)fingerprints)->entries[index].flags &
	         ENTRY_ABSORBED);
}

static bool route_output(struct partition_write *write, msec now)
{
	if (!write->gate || write->is_routed)
		return true;

	enum output_route route = gate_route_output(write->gate, write->record_set.arrived, now);
	if (route == ROUTE_TO_TRANSACTION)
		write->record_set.txn_group = write->gate->config;
	return write->is_routed = route != ROUTE_LATER;
}

/* A takeover aborts the last home's transaction, so its outputs have no originals to look for. */
static bool may_judge(const struct producer *producer, const struct partition_write *write,
                      msec now)
{
	return !producer->setup.may_judge || write->record_set.txn_group ||
	       producer->setup.may_judge(producer->setup.self, write, now);
}

/* False if that has to wait. */
static bool match_retries(struct producer *producer, struct partition_write *write, msec now)
{
	struct absorbed absorbed[MATCH_LEVELS] = {0};

	if (!route_output(write, now) || !may_judge(producer, write, now))
		return false;

	bool judged = history_judge(write->fingerprints, now, absorbed);
	report_absorbed(producer, write, absorbed);
	return judged && (write->fingerprints->absorbed == 0 || may_judge(producer, write, now));
}

/* The history gives the records' offsets, as far as it still has them. */
static enum dedup_result absorb_whole(struct producer *producer, struct partition_write *write,
                                      msec now)
{
	struct fingerprint_set *fingerprints = write->fingerprints;

	fingerprints->rules.match = MATCH_CONTENT;
	if (!match_retries(producer, write, now))
		return DEDUP_WAIT;
	if (fingerprints->absorbed < fingerprints->count)
		producer->setup.reports->resent(producer->setup.self, write,
		                                fingerprints->count - fingerprints->absorbed);
	for (int32_t i = 0; i < fingerprints->count; i++) {
		if (is_new(fingerprints, i))
			fingerprints_skip_entry(fingerprints, i);
	}
	return DEDUP_DONE;
}

/* With its sequence hashed in, a record has the content of no other than its own original. */
static enum dedup_result check_sequence(struct producer *producer, struct partition_write *write,
                                        msec now)
{
	switch (adopted_batch_judge(&write->adopted)) {
	case SEQUENCE_STORED:
		return absorb_whole(producer, write, now);
	case SEQUENCE_OPEN:
		return DEDUP_WAIT;
	case SEQUENCE_OUT_OF_ORDER:
		return DEDUP_OUT_OF_ORDER;
	case SEQUENCE_OLD_EPOCH:
		return DEDUP_OLD_EPOCH;
	default:
		if (write->adopted.is_doubtful)
			write->fingerprints->rules.match = MATCH_CONTENT;
		return DEDUP_WRITE;
	}
}

static enum dedup_result dedup(void *owner, struct record_set *record_set, msec now)
{
	struct partition_write *write =
	    CONTAINER_OF(record_set, struct partition_write, record_set);
	enum dedup_result result =
	    write->adopted.state ? check_sequence(owner, write, now) : DEDUP_WRITE;

	if (result != DEDUP_WRITE || write->deduped)
		return result;
	if (!match_retries(owner, write, now) || !message_id_apply(owner, write, now))
		return DEDUP_WAIT;

	int32_t count = write->fingerprints->count - write->fingerprints->absorbed;
	write->op->source->has_absorbed |= count < record_set->count;
	if (count == 0)
		return DEDUP_DONE;
	if ((count < record_set->count &&
	     !record_set_select(record_set, is_new, write->fingerprints)) ||
	    (write->rules && write->rules->id_header &&
	     !add_id_header(record_set, write->rules->id_header,
	                    write->fingerprints->conn->wall_offset)))
		return DEDUP_WAIT;
	write->deduped = true;
	if (record_set->payload.len <= write->size_limit || record_set->count == 1 ||
	    record_set->txn_group)
		return DEDUP_WRITE;
	record_set->outgrown = true;
	return DEDUP_TOO_LARGE;
}

static void degraded(void *owner, const struct topic_partition *tp, const char *why)
{
	const struct producer_setup *setup = &((struct producer *)owner)->setup;

	setup->reports->degraded(setup->self, tp, why);
}

static void records_lost(void *owner, const struct topic_partition *tp)
{
	history_forget_stored(&((struct producer *)owner)->history, tp);
}

/* The history can outlast the queue, and the next queue must notice if the topic is another. */
static void identified(void *owner, const struct partition_queue *queue)
{
	struct history_partition *partition =
	    history_partition(&((struct producer *)owner)->history, &queue->tp);

	if (partition)
		partition->topic_id = queue->topic_id;
}

static bool journal_batch(void *owner, struct partition_queue *queue, struct inflight_batch *batch)
{
	struct producer *producer = owner;
	enum put_result result = journal_codec_put_batch(producer, queue, batch);

	if (result == PUT_TOO_LARGE)
		producer->setup.reports->degraded(
		    producer->setup.self, &queue->tp,
		    "a batch is too large for the journal, so a crash "
		    "can repeat it; raise journal.size");
	if (result == PUT_TOO_LARGE && batch->set_count > 1)
		queue->merge_bytes = MIN(queue->merge_bytes, batch->len / 2);
	if (result == PUT_LATER)
		shedder_note_journal_wait(queue, batch->sent_at);
	return result != PUT_LATER;
}

static void release(void *owner, struct inflight_batch *batch)
{
	journal_codec_release_batch(owner, batch);
}

static void retire_if_done(struct partition_write *write, msec now)
{
	if (write->fingerprints && write->settled && write->fingerprints->answer != ANSWER_OPEN) {
		fingerprints_retire(write->fingerprints, now);
		write->fingerprints = NULL;
	}
}

static void settle_fingerprints(struct fingerprint_set *fingerprints, struct outcome *outcome)
{
	if (outcome->error) {
		fingerprints_failed(fingerprints);
		return;
	}
	fingerprints->leader_only |= outcome->leader_only;
	fingerprints_stored(fingerprints, outcome->base_offset);
	outcome->base_offset = fingerprints_base_offset(fingerprints);
}

/*
 * Copies the broker's record errors, with the indexes that their records have in the client's
 * batch. That has the absorbed records too. The caller frees the items.
 */
static record_error_list renumber_record_errors(const struct partition_write *write,
                                                const struct outcome *outcome)
{
	const struct fingerprint_set *fingerprints = write->fingerprints;
	int32_t *indexes = xcalloc((size_t)fingerprints->count, sizeof(*indexes)), sent = 0;
	record_error_list errors = {
	    xcalloc((size_t)outcome->record_errors.count, sizeof(*errors.items))};

	for (int32_t i = 0; i < fingerprints->count; i++) {
		if (is_new(fingerprints, i))
			indexes[sent++] = i;
	}
	EACH(error, outcome->record_errors) {
		if (error->index >= 0 && error->index < sent - outcome->first_sent)
			errors.items[errors.count++] = (struct record_error){
			    indexes[outcome->first_sent + error->index], error->message};
	}
	free(indexes);
	return errors;
}

void partition_write_settle(struct producer *producer, struct partition_write *write,
                            const struct outcome *written, msec now)
{
	struct outcome outcome = *written;
	record_error_list renumbered = {0};

	assert(!write->settled && !write->split);
	write->settled = true;

	if (outcome.error && !producer->closing && !write->whole)
		producer->setup.reports->failed(producer->setup.self, write->topic,
		                                write->partition, &outcome);
	if (!outcome.error && !write->whole && producer->setup.reports->stored)
		producer->setup.reports->stored(producer->setup.self, write, now);
	if (!outcome.error && write->deduped && write->queue)
		shedder_note_stored(producer, &write->queue->tp);
	if (outcome.record_errors.count > 0 && write->op && !write->whole)
		outcome.record_errors = renumbered = renumber_record_errors(write, &outcome);
	if (write->fingerprints)
		settle_fingerprints(write->fingerprints, &outcome);
	adopted_batch_settled(&write->adopted, outcome.error == ERR_NONE);
	message_id_settled(write, outcome.error == ERR_NONE, now);
	payload_unref(&write->record_set.payload);
	/* A crash aborts the transaction, so its records must not be remembered across one. */
	if (write->fingerprints && !write->record_set.txn_group)
		journal_codec_append_fingerprints(producer, write->fingerprints, now);
	if (write->gate && !write->whole)
		gate_output_settled(write->gate, now);
	retire_if_done(write, now);
	if (write->whole)
		split_continue(producer, write, &outcome, now);
	else if (write->op)
		produce_op_write_settled(write, &outcome);
	else
		free(write);
	free(renumbered.items);
}

static void settled(void *owner, struct record_set *record_set, const struct outcome *outcome,
                    msec now)
{
	struct partition_write *write =
	    CONTAINER_OF(record_set, struct partition_write, record_set);

	if (!split_begin(owner, write, outcome, now))
		partition_write_settle(owner, write, outcome, now);
}

static void answer_early(void *owner, struct record_set *record_set, int16_t error)
{
	produce_op_answer_early(CONTAINER_OF(record_set, struct partition_write, record_set),
	                        error);
}

/* A write from the journal has no client. */
static void misdirected(void *owner, struct record_set *record_set)
{
	const struct partition_write *write =
	    CONTAINER_OF(record_set, struct partition_write, record_set);

	if (write->op)
		produce_op_report_stale_metadata(write);
}

void partition_write_answered(struct producer *producer, struct partition_write *write,
                              bool delivered, msec now)
{
	bool success = delivered && write->result->error == ERR_NONE;

	if (!write->fingerprints)
		return;
	if (success && !write->record_set.txn_group)
		journal_codec_set_acked(producer, write->fingerprints);
	fingerprints_answered(write->fingerprints, success ? ANSWER_SUCCESS : ANSWER_NEVER,
	                      delivered, now);
	retire_if_done(write, now);
}

const struct partition_queue_hooks partition_write_hooks = {
    .dedup = dedup,
    .journal = journal_batch,
    .release = release,
    .settled = settled,
    .answer_early = answer_early,
    .misdirected = misdirected,
    .degraded = degraded,
    .records_lost = records_lost,
    .identified = identified,
};
