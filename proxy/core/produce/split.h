/*
 * An old broker's size limit applied to each message, and today's applies to the batch. So a
 * message set that is refused as too large goes again in slices, as does a batch that stamped IDs
 * have enlarged. They go one after another, each halved until it fits. The first failure ends it:
 * what was stored by then is an unacked record for the client's retry.
 *
 * A slice is a partition write with a fingerprint set of its own, so the journal and the history
 * need not know of this.
 */
#ifndef PROXY_CORE_PRODUCE_SPLIT_H
#define PROXY_CORE_PRODUCE_SPLIT_H

#include "proxy/core/produce/partition_write.h"

/* Takes over a partition write that has ended so, if slices can help. It then settles after the
 * last. */
bool split_begin(struct producer *producer, struct partition_write *whole,
                 const struct outcome *outcome, msec now);
/* For a partition write that has a `whole`, once it has settled. This may free it. */
void split_continue(struct producer *producer, struct partition_write *slice,
                    const struct outcome *outcome, msec now);

#endif
