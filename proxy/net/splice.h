/*
 * Passes a large frame from one stream to another, piece by piece as the receiver takes it. Between
 * plain sockets the pieces stay in the kernel. What the receiver does not take at once is moved to
 * its output, so one pipe serves a whole thread.
 */
#ifndef PROXY_NET_SPLICE_H
#define PROXY_NET_SPLICE_H

#include "proxy/net/stream.h"

/*
 * Follows stream_hand_over(), and moves nothing while `to` has output unsent. Nothing else may be
 * written there until STREAM_FRAME says that the frame is through.
 */
MUST_CHECK enum stream_status splice_frame(struct stream *from, struct stream *to,
                                           const struct loop *loop, msec now, struct reason *why);

#endif
