/*
 * Decides when an error that may pass has lasted long enough to fail a write. A brief one stays
 * hidden from the client. One that lasts must reach it, or its other writes would wait behind.
 *
 *   -1  A batch fails once it has had this four times in a row. A merge is halved instead.
 *    3  A write fails once the cluster's metadata is sure to lack its partition.
 *    5  After REFUSAL_GRACE without a leader, writes that hold up other partitions get error 6.
 *   13  So do they after a longer time in which the leader could not be reached.
 *   19  After REFUSAL_GRACE, the writes that need all replicas fail at once. This covers 20 too.
 *
 * For -1 and 3, a patient record set waits for REFUSAL_GRACE as well. The grace runs from the first
 * time that the partition gave the error, so a stream of writes waits for it only once.
 */
#ifndef PROXY_CORE_PRODUCE_REFUSAL_H
#define PROXY_CORE_PRODUCE_REFUSAL_H

#include "proxy/core/produce/partition_marks.h"
#include "proxy/core/produce/partition_queue.h"

#define LEADER_UNREACHABLE "the proxy cannot reach the partition's leader"
#define REFUSAL_GRACE (2 * SECOND)
/* For this long after error 19, a write that would queue behind the refused batch fails untried. */
#define REFUSAL_HOLDS ((msec)100)

/* Takes each answer to the in-flight batch, a success too. */
void refusal_note(struct partition_queue *queue, int16_t error, msec now);
/* Whether the batch that has just had this error must not be sent again. */
bool refusal_is_final(const struct partition_queue *queue, int16_t error);
/* When to send a batch again whose backoff would end at `backed_off`. */
msec refusal_next_attempt(const struct partition_queue *queue, msec backed_off, msec now);

/* Notes that metadata lacks the partition, or has it. */
void refusal_note_missing(struct partition_queue *queue, bool is_missing, msec now);
/* The queue's first record set fails if the partition is missing at this time or later. */
msec refusal_missing_deadline(const struct partition_queue *queue, msec now);

/* Notes that metadata names no leader, or one. True once the grace is over. */
bool refusal_note_offline(struct partition_queue *queue, bool is_offline, msec now);
/* Whether the in-flight batch has long had no answer from the partition's leader. */
bool refusal_is_unreachable(const struct partition_queue *queue, msec now);
/* Gives error 6, so that the partition's clients keep its records to themselves for a while. */
void refusal_turn_away(struct partition_queue *queue, bool is_offline, msec now);

/*
 * Call this after a batch that is to go again has had error 19 or 20. It fails what need wait no
 * longer. `topics` spares other queues of the topic a grace of their own, and may be NULL.
 */
void refusal_apply_to_replicas(struct partition_queue *queue, struct partition_marks *topics,
                               msec now);
/* Whether the partition has lacked replicas for longer than the grace. */
bool refusal_lacks_replicas(const struct partition_queue *queue);
/* Whether a record set that has just arrived must fail with error 19, without being queued. */
bool refusal_excludes(const struct partition_queue *queue, const struct record_set *record_set,
                      msec now);
/* Whether a batch that has just been filled goes with acks=1. */
bool refusal_allows_leader_only(const struct partition_queue *queue, msec now);

#endif
