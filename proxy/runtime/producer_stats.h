/* Counts one producer's writes, for the metrics and the table of clients. */
#ifndef PROXY_RUNTIME_PRODUCER_STATS_H
#define PROXY_RUNTIME_PRODUCER_STATS_H

#include "proxy/cluster/metadata_cache.h"
#include "proxy/core/produce/producer.h"
#include "proxy/stats/snapshot.h"

struct producer_stats {
	struct counters *counters;
	struct client_table *clients;
	struct span name; /* the client key */
	bool has_non_idempotent_queues;
	char *broker_conn_error; /* the last; may be NULL */
	msec broker_conn_failed_at;
};

void producer_stats_stored(struct producer_stats *stats, const struct producer *producer,
                           const struct partition_write *write, msec now);
void producer_stats_duplicates(struct producer_stats *stats, const struct partition_write *write,
                               int rule, bool observed, int64_t count);
void producer_stats_identified(struct producer_stats *stats, const struct partition_write *write,
                               const struct id_counts *counts);
void producer_stats_retry(struct producer_stats *stats, int16_t error);
void producer_stats_failure(struct producer_stats *stats, const struct outcome *outcome, msec now);
void producer_stats_degraded(struct producer_stats *stats, const struct producer *producer,
                             const struct topic_partition *tp, msec now);
void producer_stats_conn_failed(struct producer_stats *stats, const char *why, msec now);

/* Adds the producer's unsettled writes to the snapshot. */
void producer_stats_snapshot(const struct producer_stats *stats, const struct producer *producer,
                             const struct metadata_cache *metadata_cache,
                             struct snapshot *snapshot);

#endif
