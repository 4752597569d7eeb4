/*
 * Tells from a broker's answer whether another producer uses a partition queue's producer ID.
 *
 * A broker drops a batch that has the sequence of a stored one, and reports success: error 0, the
 * stored batch's offset, and that batch's newest timestamp as the log append time. On a CreateTime
 * topic the time gives this away, since an append has none. While the topic's type is unknown, and
 * on a LogAppendTime topic, only the offset can: it lies below the log's end.
 */
#ifndef PROXY_CORE_PRODUCE_PRODUCER_ID_COLLISION_H
#define PROXY_CORE_PRODUCE_PRODUCER_ID_COLLISION_H

#include "proxy/core/produce/partition_queue.h"

/* Whether to request the log end offset just before the in-flight batch is sent. */
bool collision_needs_log_end(const struct partition_queue *queue, msec now);
/* Whether a success in fact describes another producer's batch, and not the in-flight one. */
bool collision_explains(const struct partition_queue *queue, const struct outcome *success);
/* Whether a broker would give this log append time for a repeat of the batch. */
bool is_newest_timestamp(const struct payload *payload, int64_t timestamp);

#endif
