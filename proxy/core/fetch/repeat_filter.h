/* Takes the records that repeat a message ID out of what a broker sent for one partition. */
#ifndef PROXY_CORE_FETCH_REPEAT_FILTER_H
#define PROXY_CORE_FETCH_REPEAT_FILTER_H

#include "proxy/core/ids/log_index.h"

struct repeat_filter {
	struct indexed_partition partition;
	size_t inflate_limit;
	int64_t offset; /* the consumer's */

	int64_t hidden; /* records */
	bool has_empty_batch;
};

/*
 * Returns false if no batch has a repeat. Otherwise `out` gets all the batches, and those with
 * repeats look as after compaction: the other records keep their offsets.
 */
MUST_CHECK bool repeat_filter_run(struct repeat_filter *filter,
                                  const struct fetched_partition *fetched, struct sink *out);

#endif
