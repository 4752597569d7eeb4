#include "proxy/runtime/producer_stats.h"

#include "protocol/errors.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/core/produce/refusal.h"
#include "proxy/core/retry/fingerprint.h"
#include "proxy/stats/outputs.h"

static bool is_non_idempotent(const struct producer *producer, const struct topic_partition *tp)
{
	const struct partition_queue *queue = sender_find_queue(&producer->sender, tp);

	return queue && queue->non_idempotent;
}

/* The rule that is set, or the weaker one that is left to a client which cannot meet it. */
static enum protection retry_protection(const struct fingerprint_set *fingerprints)
{
	bool has_no_acks = fingerprints->answer == ANSWER_SUCCESS;

	if (fingerprints->rules.observe)
		return PROTECTION_OBSERVE;
	if (fingerprints->rules.match != MATCH_CONTENT && has_no_acks)
		return PROTECTION_BROKER_RETRIES;
	if (fingerprints->rules.match == MATCH_TIMESTAMP &&
	    !fingerprints->conn->has_fine_timestamps)
		return (enum protection)MATCH_UNACKNOWLEDGED;
	return (enum protection)fingerprints->rules.match;
}

/* A write from the journal has no op, and so no connection that would show its library. */
static struct client_info *client_of(struct producer_stats *stats,
                                     const struct partition_write *write)
{
	struct client_info *info = write->op ? write->op->source->setup.client : NULL;

	return info ? info : client_table_find(stats->clients, stats->name);
}

static struct topic_writes *topic_of(struct client_info *info, const struct partition_write *write)
{
	return write->op && write->fingerprints ? client_info_topic(info, write->topic) : NULL;
}

static void record_protections(struct client_info *info, const struct partition_write *write)
{
	client_info_note_protection(info, write->adopted.state
	                                      ? (enum protection)RULE_SEQUENCE
	                                      : retry_protection(write->fingerprints));
	if (write->rules && write->rules->id.kind && !write->observes_ids)
		client_info_note_protection(info, (enum protection)RULE_MESSAGE_ID);
	if (write->record_set.txn_group)
		client_info_note_protection(info, PROTECTION_TRANSACTION);
}

static void learn(struct client_info *info, const struct producer *producer,
                  const struct partition_write *write, msec now)
{
	struct topic_writes *writes = topic_of(info, write);

	if (writes)
		topic_writes_note_stored(writes, write, &info->library, &info->table->samples, now);
	if (write->deduped)
		outputs_note_records(info, write->record_set.count);
	if (!write->deduped || !config_latest(producer->setup.config)->has_observed_traces)
		return;

	struct batch batch = payload_batch(&write->record_set.payload);
	outputs_trace(info, producer->setup.config, write->fingerprints->partition->tp.topic,
	              &batch, now);
}

/* A write that was absorbed whole never has `deduped` set. */
void producer_stats_stored(struct producer_stats *stats, const struct producer *producer,
                           const struct partition_write *write, msec now)
{
	struct client_info *info = client_of(stats, write);

	if (write->op && write->fingerprints) {
		record_protections(info, write);
		if (stats->has_non_idempotent_queues &&
		    is_non_idempotent(producer, &write->fingerprints->partition->tp))
			client_info_note_protection(info, PROTECTION_DEGRADED);
		if (stats->clients->learns)
			learn(info, producer, write, now);
	}
	if (!write->deduped)
		return;

	struct topic_totals *topic = counters_topic(stats->counters, write->topic);
	topic->records += write->record_set.count;
	topic->bytes += (int64_t)write->record_set.plain_len;
	info->records += write->record_set.count;
	histogram_add(&stats->counters->totals.write_time, now - write->record_set.arrived);
}

void producer_stats_duplicates(struct producer_stats *stats, const struct partition_write *write,
                               int rule, bool observed, int64_t count)
{
	struct client_info *info = client_of(stats, write);
	struct topic_writes *writes = observed ? topic_of(info, write) : NULL;

	counters_topic(stats->counters, write->topic)->duplicates[observed][rule] += count;
	info->duplicates[observed] += count;
	if (writes)
		topic_writes_note_observed(writes, write, count);
	if (!observed)
		counters_absorbed(stats->counters, clock_now() / MINUTE, count);
}

void producer_stats_identified(struct producer_stats *stats, const struct partition_write *write,
                               const struct id_counts *counts)
{
	struct topic_writes *writes = topic_of(client_of(stats, write), write);

	if (writes)
		topic_writes_note_ids(writes, write, counts);
}

void producer_stats_retry(struct producer_stats *stats, int16_t error)
{
	stats->counters->totals.retries[error > 0 && error < ERROR_CODES ? error : 0]++;
}

void producer_stats_failure(struct producer_stats *stats, const struct outcome *outcome, msec now)
{
	stats->counters->totals.failures[outcome->abandoned]++;
	if (outcome->abandoned)
		counters_degraded(stats->counters, DEGRADED_WRITE_ABANDONED, now + DEGRADED_LASTS);
}

void producer_stats_degraded(struct producer_stats *stats, const struct producer *producer,
                             const struct topic_partition *tp, msec now)
{
	if (is_non_idempotent(producer, tp))
		stats->has_non_idempotent_queues = true;
	else
		counters_degraded(stats->counters, DEGRADED_BATCH_TOO_LARGE, now + DEGRADED_LASTS);
}

void producer_stats_conn_failed(struct producer_stats *stats, const char *why, msec now)
{
	free(stats->broker_conn_error);
	stats->broker_conn_error = xstrdup(why);
	stats->broker_conn_failed_at = now;
}

/* --- Open writes --- */

static void explain(struct stuck_partition *stuck, const struct producer_stats *stats,
                    const struct partition_queue *queue,
                    const struct metadata_cache *metadata_cache)
{
	struct reason *error = &stuck->last_error;

	if (queue->last_error && queue->last_error != ERR_NETWORK_EXCEPTION)
		fail(error, "error %d (%s)", queue->last_error, error_name(queue->last_error));
	else if (stats->broker_conn_failed_at >= partition_queue_front(queue)->arrived)
		fail(error, "%s", stats->broker_conn_error);

	int32_t leader = partition_queue_txn_group(queue)
	                     ? 0
	                     : metadata_cache_known_leader(metadata_cache, queue->tp.topic,
	                                                   queue->tp.partition, error);
	if (partition_queue_txn_group(queue))
		fail(&stuck->waits_for, "its transaction");
	else if (leader < 0 || (queue->awaits_topic_id && !queue->inflight.record_sets))
		fail(&stuck->waits_for, "a leader");
	else if (partition_queue_needs_producer_id(queue))
		fail(&stuck->waits_for, "a producer ID");
	else if (queue->inflight.record_sets ||
	         CONTAINER_OF(queue->unsent, struct partition_write, record_set)->deduped)
		fail(&stuck->waits_for,
		     queue->inflight.record_sets && !queue->inflight.journalled
		         ? "room in the journal"
		         : "broker %d",
		     leader);
	else
		fail(&stuck->waits_for, "an earlier copy, or its group");
}

void producer_stats_snapshot(const struct producer_stats *stats, const struct producer *producer,
                             const struct metadata_cache *metadata_cache, struct snapshot *snapshot)
{
	snapshot->counters.totals.journal_blocks += (int64_t)producer->journal_blocks;
	for (const struct partition_queue *queue = producer->sender.queues; queue;
	     queue = queue->hh.next) {
		msec age = partition_queue_has_work(queue)
		               ? snapshot->taken_at - partition_queue_front(queue)->arrived
		               : 0;
		struct stuck_partition *stuck =
		    age >= STUCK_AFTER ? snapshot_add_stuck(snapshot, producer->setup.name) : NULL;

		snapshot_note_degraded(snapshot,
		                       queue->lacks_id ? DEGRADED_PRODUCER_ID_MISSING
		                                       : DEGRADED_TOPIC_FORMAT,
		                       queue->non_idempotent);
		/* One topic that lacks replicas must not keep the proxy unready for all others. */
		snapshot->counters.totals.inherited +=
		    queue->inflight.inherited && !refusal_lacks_replicas(queue);
		snapshot->oldest_write_age = MAX(snapshot->oldest_write_age, age);
		if (!stuck)
			continue;
		stuck->tp = queue->tp;
		stuck->age = age;
		stuck->batches = queue->queued_sets;
		EACH_BATCH(batch, queue)
			stuck->batches += batch->set_count;
		explain(stuck, stats, queue, metadata_cache);
	}
}
