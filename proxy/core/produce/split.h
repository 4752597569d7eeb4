/*
 * Sends a record set in slices after a broker has refused it as too large, or if it has grown
 * beyond both REQUEST_BYTES and what its client sent.
 *
 * This is only for record sets that the proxy has enlarged: an old message set, whose size limit
 * applied to each message and now applies to the whole batch, or a batch that was given ID headers.
 * The slices go one after another, each halved until it fits. The first failure ends the write, and
 * the slices stored by then count as unacked when the client retries.
 *
 * A slice is a partition write with its own fingerprint set, so the journal and the history need
 * not know about splitting.
 */
#ifndef PROXY_CORE_PRODUCE_SPLIT_H
#define PROXY_CORE_PRODUCE_SPLIT_H

#include "proxy/core/produce/partition_write.h"

/* Takes over a failed write if slices can help. The write then settles after its last slice. */
bool split_begin(struct producer *producer, struct partition_write *whole,
                 const struct outcome *outcome, msec now);
/* Call this when a slice has settled. It may free the slice. */
void split_continue(struct producer *producer, struct partition_write *slice,
                    const struct outcome *outcome, msec now);

#endif
