/*
 * The state of one Fetch request whose records the proxy filters or converts. It does no I/O.
 *
 *    fetch_op_open --> fetch_op_request --> broker --> fetch_op_digest --> `answer`
 *                             ^                               |
 *                             +--- all records filtered out --+
 *
 * A consumer that gets no records fetches the same offset again, so the proxy has to skip what it
 * filters out, and remember that for the connection's next Fetch.
 *
 * The request to the broker has no fetch session. That tells the consumer to do without one too, so
 * every request names all its partitions and offsets.
 */
#ifndef PROXY_CORE_FETCH_FETCH_OP_H
#define PROXY_CORE_FETCH_FETCH_OP_H

#include "proxy/base/clock.h"
#include "proxy/core/fetch/partition_index.h"
#include "proxy/core/fetch/record_filter.h"

#define PARTITIONS_PER_FETCH_MAX 65536

/* What one connection remembers between its fetches. Empty when zeroed. */
struct skip_offsets {
	struct skip_offset *by_partition;
	/*
	 * The key of a partition that had records but got no room. It goes first next time, since a
	 * broker lets only the first partition exceed its limit.
	 */
	uint64_t starved;
};

struct fetch_op_setup {
	int16_t version; /* the consumer's */
	bool committed_only;
	size_t answer_limit, inflate_limit;
	struct skip_offsets *skip_offsets;
	uint64_t random; /* picks the first partition in versions without an order */
};

struct fetch_op {
	struct fetch_op_setup setup;
	const struct fetch_request *client_request;
	struct fetch_request request; /* to the broker */
	struct fetch_response answer; /* its records are in the last digest's sink or response */
	msec began;
	ARRAY_OF(struct partition_fetch) fetches;
	struct fetch_partition *partitions; /* of `request` */
	partition_index by_key;

	/* Records that could not be read, for the log. */
	const char *complaint;
	struct span damaged_topic;
	int32_t damaged_partition;
};

/* Returns an op that is allocated in `arena`, or NULL if the request has too many partitions. */
struct fetch_op *fetch_op_open(const struct fetch_request *client_request,
                               struct fetch_op_setup setup, struct arena *arena, msec now);
/* The version of the request to the broker. */
int16_t fetch_op_version(const struct fetch_op *fetch_op);
const struct fetch_request *fetch_op_request(struct fetch_op *fetch_op, msec now);
/* These take a partition_key(). The first gives its offset in the request to the broker, or -1. */
int64_t fetch_op_offset(const struct fetch_op *fetch_op, uint64_t key);
/* The caller has left a batch without records in the response, which not all consumers can take. */
void fetch_op_note_empty_batch(struct fetch_op *fetch_op, uint64_t key);
/* Fills in the answer, with its records in `records`. False if the proxy should fetch again. */
MUST_CHECK bool fetch_op_digest(struct fetch_op *fetch_op, struct fetch_response *response,
                                struct sink *records, msec now);

void skip_offsets_free(struct skip_offsets *skip_offsets);

#endif
