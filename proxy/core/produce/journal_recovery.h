/* Rebuilds producers from what the last process left in the journal. */
#ifndef PROXY_CORE_PRODUCE_JOURNAL_RECOVERY_H
#define PROXY_CORE_PRODUCE_JOURNAL_RECOVERY_H

#include "proxy/core/produce/producer.h"

struct recovered {
	size_t batches;                 /* to be sent again */
	size_t unacked_count, answered; /* records */
	size_t malformed;               /* items */
};

/* Finds or creates the producer with that client key. It must not evict another. */
typedef struct producer *recovery_producer(void *owner, struct span key);

/*
 * A journal that is not sound may lack acked flags and whole ring items. Its records then all count
 * as answered, and its in-flight batches are not sent again.
 */
struct recovered recover(struct journal *journal, const struct journal_contents *contents,
                         recovery_producer *get_producer, void *owner, msec now);

#endif
