/* What a courier counts of its client's writes, for the metrics and the inventory. */
#ifndef PROXY_RUNTIME_ACCOUNTS_H
#define PROXY_RUNTIME_ACCOUNTS_H

#include "proxy/cluster/metadata_cache.h"
#include "proxy/core/produce/producer.h"
#include "proxy/stats/snapshot.h"

struct accounts {
	struct counters *counters;
	struct client_info *info;
	bool has_plain_queues;
	char *broker_conn_error; /* the last; may be NULL */
	msec broker_conn_failed_at;
};

void accounts_stored(struct accounts *accounts, const struct producer *producer,
                     const struct partition_write *write, msec now);
void accounts_duplicates(struct accounts *accounts, const struct topic_partition *tp, int rule,
                         bool observed, int64_t count);
void accounts_retry(struct accounts *accounts, int16_t error);
void accounts_failure(struct accounts *accounts, const struct outcome *outcome, msec now);
void accounts_degraded(struct accounts *accounts, const struct producer *producer,
                       const struct topic_partition *tp, msec now);
void accounts_conn_failed(struct accounts *accounts, const char *why, msec now);

/* Adds the client's open writes. */
void accounts_survey(const struct accounts *accounts, const struct producer *producer,
                     const struct metadata_cache *metadata_cache, struct snapshot *snapshot);

#endif
