/*
 * Decides when a partition may have further batches in flight behind its oldest.
 *
 * A broker that has state for the producer stores a batch only right after the one before it, so
 * the window keeps its order. A broker without state takes any sequence. So the window opens only
 * on a recent success, which shows that this leader has state and will not expire it, and any other
 * answer closes it. The batches then go again one at a time, oldest first.
 *
 * A restarted broker remembers only its last batch, and gives error 45 for earlier ones that it
 * has. The queue then sends each later batch as a probe. If the broker calls one a repeat, it has
 * all that came before. If it calls none so, they are all written under a new producer ID.
 */
#ifndef PROXY_CORE_PRODUCE_WINDOW_H
#define PROXY_CORE_PRODUCE_WINDOW_H

#include "proxy/core/produce/partition_queue.h"

/* A broker remembers five batches of a producer. */
#define WINDOW_MAX 5
/* A record that is no older than this keeps the broker from expiring its producer's state. */
#define RECENT_RECORD MINUTE

/* Whether so many waiting bytes are worth a request of their own, in place of a later merge. */
bool window_pays(size_t bytes);

/* Call this before the in-flight batch is settled. */
void window_note_success(struct partition_queue *queue, msec now);
/* Call this before a queue that awaits no answer is sent. */
void window_note_leader(struct partition_queue *queue, int32_t broker);
/* The batches behind the oldest may be stored, and their answers no longer count. */
void window_close(struct partition_queue *queue);

/* Whether one more batch may follow those that await their answers. */
bool window_has_room(const struct partition_queue *queue, msec now);
bool window_admits(const struct record_set *record_set, msec now);
/* Where the probe lies if nobody else has written since the last success. */
int64_t window_earliest_probe_offset(const struct partition_queue *queue);
/* Whether the answer to the probe shows that the broker had it, and so all batches before it. */
bool window_probe_is_proof(const struct partition_queue *queue, const struct outcome *answer);

#endif
