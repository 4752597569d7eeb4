/* Adds a batch that an earlier home has stored to the client's history. */
#ifndef PROXY_CORE_FLEET_RECOVERED_BATCH_H
#define PROXY_CORE_FLEET_RECOVERED_BATCH_H

#include "proxy/core/retry/history.h"

/* What makes the fingerprints of stored records equal to those of their retries. */
struct recovery_rules {
	struct history *history;
	struct topic_partition tp;
	uint64_t salt;
	const char *id_header; /* that the proxy adds and the client does not; may be NULL */
	bool has_fine_timestamps;
	int64_t settled_until;
	size_t inflate_limit;
};

/*
 * The records count as answered on a connection that broke. Returns how many there are, or 0 if the
 * batch cannot be read.
 */
int32_t recovered_batch_add(const struct recovery_rules *rules, struct batch batch, msec now,
                            msec wall);

#endif
