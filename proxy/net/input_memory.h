/*
 * Shares out memory among the frames that are still coming in, on all threads. A peer can stop at
 * any point, so those frames must never leave a pool without room for one that is complete:
 *
 * - Input that waits for its turn takes a quarter of the pool, and after that a small read each.
 * - Frames whose peers have yet to send the rest take half.
 * - The remainder goes only to frames that lie whole in their sockets.
 */
#ifndef PROXY_NET_INPUT_MEMORY_H
#define PROXY_NET_INPUT_MEMORY_H

#include "proxy/base/memory.h"

#define INBOX_SIZE (64 * KIB)

/* What one stream holds, in bytes. */
struct input_share {
	size_t arriving; /* the buffer of a frame that is being read */
	size_t waiting;  /* all else */
};

/* Replaces `*share`, and corrects the pool's totals by the difference. */
void input_memory_hold(enum pool pool, struct input_share *share, struct input_share held);

/* How much a stream may read before it knows what is coming. At most INBOX_SIZE. */
size_t input_memory_inbox_size(enum pool pool);
/* Whether there is memory for such a read, or for a frame that it has brought in whole. */
bool input_memory_allows_small(enum pool pool);
/* Whether there are `more` bytes for a larger frame. */
bool input_memory_allows(enum pool pool, size_t more, bool has_arrived);
/*
 * Whether the pool holds little but input that waits, so that waiting would free nothing. One frame
 * may then overdraw it by all of its length.
 */
bool input_memory_is_stuck(enum pool pool);
/* Whether unfinished input holds enough of the pool to be the cause of a shortage. */
bool input_memory_is_crowded(enum pool pool);

#endif
