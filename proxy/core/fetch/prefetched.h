/*
 * What leaders have answered for one connection's partitions, until a Fetch of the client takes
 * it. A result serves only a Fetch at the offset for which it was asked.
 */
#ifndef PROXY_CORE_FETCH_PREFETCHED_H
#define PROXY_CORE_FETCH_PREFETCHED_H

#include "protocol/messages/fetch.h"
#include "proxy/base/memory.h"
#include "proxy/base/table.h"

/* A result that nobody has taken by then may be out of date. */
#define PREFETCHED_LASTS (5 * SECOND)

struct prefetched {
	uint64_t key;
	int64_t offset;
	uint64_t asked_for; /* the serial of the client's Fetch */
	uint64_t arrival;   /* of the answer that it came in, among the connection's */
	msec at;
	msec not_before; /* its leader is not asked again until then */
	bool has_result;
	struct fetched_partition result; /* its offsets outlast the rest */
	struct buffer *frame;            /* that has its records, or NULL */
	UT_hash_handle hh;
};

/* A table is a pointer to its first entry, and NULL when it is empty. */
struct prefetched *prefetched_find(struct prefetched *table, uint64_t key);
struct prefetched *prefetched_get(struct prefetched **table, uint64_t key, msec now);
void prefetched_expire(struct prefetched **table, msec before);

void prefetched_set(struct prefetched *entry, const struct fetched_partition *result,
                    struct buffer *frame);
void prefetched_drop_result(struct prefetched *entry);

/* These accept NULL. News is records or an error. */
bool prefetched_serves(const struct prefetched *entry, int64_t offset);
bool prefetched_has_news(const struct prefetched *entry, int64_t offset);

#endif
