/* Decides which records of a fingerprint set are retries. */
#ifndef PROXY_CORE_RETRY_MATCH_H
#define PROXY_CORE_RETRY_MATCH_H

#include "proxy/core/retry/history.h"

/* The records of one fingerprint set that one rule has matched. */
struct absorbed {
	int32_t count;
	int64_t first_offset;
};

/*
 * Call this when all earlier sets of the partition have been judged, and as late as possible.
 * Retries get ENTRY_ABSORBED, unless the set is only observed, and are added to `absorbed`.
 *
 * False means that an equal record has not been stored yet, or may still turn out to be the
 * original. The next call goes on from that record.
 */
MUST_CHECK bool history_judge(struct fingerprint_set *set, msec now,
                              struct absorbed absorbed[MATCH_LEVELS]);

#endif
