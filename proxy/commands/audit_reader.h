/* Reads one topic from its leaders into a judge, up to where each partition ends at the start. */
#ifndef PROXY_COMMANDS_AUDIT_READER_H
#define PROXY_COMMANDS_AUDIT_READER_H

#include "proxy/cluster/upstream.h"
#include "proxy/core/audit/judge.h"

/* What the fetches can take: eight are open at once, and one batch may be larger than was asked. */
#define AUDIT_READER_MEMORY (16 * MIB)

struct audit_reading {
	const char *topic;
	int32_t partitions;
	msec since; /* a timestamp, or EARLIEST_OFFSET */
	size_t inflate_limit;

	/* Results. The first two count offsets. */
	int64_t expired;     /* were deleted before they could be read */
	int64_t undecided;   /* lie behind a transaction that is still open */
	int32_t incomplete;  /* partitions that were not read whole */
	struct reason fault; /* of the first of those */
	bool is_denied;
};

/* Runs the upstream's loop until the topic is read. The upstream needs a metadata cache. */
void audit_reader_run(struct upstream *upstream, struct audit_reading *reading,
                      struct judge *judge);

#endif
