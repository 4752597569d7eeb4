/* Gives the judge the committed records of a partition's Fetch answers, in any format. */
#ifndef PROXY_CORE_AUDIT_LOG_SCAN_H
#define PROXY_CORE_AUDIT_LOG_SCAN_H

#include "protocol/messages/fetch.h"
#include "proxy/core/audit/judge.h"

struct log_scan {
	struct judge *judge;
	struct judged_partition partition;
	size_t inflate_limit;
	int64_t offset, end; /* of what is still to be read */

	/* The last batch that could not be read whole. The scan goes on behind it. */
	const char *complaint;
	int64_t complaint_offset;
};

/* Moves the offset past all that is whole in the answer, but not beyond the end. */
void log_scan_take(struct log_scan *scan, const struct fetched_partition *fetched);

#endif
