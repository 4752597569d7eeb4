/*
 * An old broker's size limit applied to each message, and today's applies to the batch. So a
 * message set that is refused as too large goes again in slices, as does a batch that stamped IDs
 * have enlarged. They go one after another, each halved until it fits. The first failure ends it:
 * what was stored by then is an unacked record for the client's retry.
 *
 * A slice is a share with a fingerprint set of its own, so the journal and the history need not
 * know of this.
 */
#ifndef PROXY_CORE_PRODUCE_SLICES_H
#define PROXY_CORE_PRODUCE_SLICES_H

#include "proxy/core/produce/share.h"

/* Takes over a share that has ended so, if slices can help. It then settles after the last. */
bool slices_begin(struct client *client, struct share *whole, const struct outcome *outcome,
                  msec now);
/* For a share that has a `whole`, once it has settled. This may free it. */
void slices_continue(struct client *client, struct share *slice, const struct outcome *outcome,
                     msec now);

#endif
