/*
 * One Fetch that the proxy looks into. It does no I/O:
 *
 *   fetch_op_open --> fetch_op_request --> the broker --> fetch_op_digest --> reading->answer
 *                          ^------ only left-out records came ------+
 *
 * A consumer that is given nothing asks for the same offset again, so the proxy has to step over
 * what it leaves out, and remember that for the connection's next Fetch.
 *
 * The broker is asked without a fetch session. That tells the consumer to do without one too, so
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
	/* A broker lets only the first partition pass its limit, so one that had to wait goes
	 * first. */
	uint64_t starved;
};

struct fetch_op_setup {
	int16_t version; /* the consumer's */
	bool committed_only;
	size_t answer_limit, inflate_limit;
	struct skip_offsets *skip_offsets;
	uint64_t dice; /* decides who goes first where the consumer's order means nothing */
};

struct fetch_op {
	struct fetch_op_setup setup;
	const struct fetch_request *client_request;
	struct fetch_request request;
	struct fetch_response answer; /* its records lie in the last digest's sink or response */
	msec began;
	ARRAY_OF(struct partition_fetch) fetches;
	struct fetch_partition *partitions; /* of `request` */
	partition_index by_key;

	/* Records that could not be read, for the log. */
	const char *complaint;
	struct span damaged_topic;
	int32_t damaged_partition;
};

/* Returns a reading that lies in `arena`, or NULL if the request names too many partitions. */
struct fetch_op *fetch_op_open(const struct fetch_request *client_request,
                               struct fetch_op_setup setup, struct arena *arena, msec now);
/* The version in which the broker is asked. */
int16_t fetch_op_version(const struct fetch_op *fetch_op);
const struct fetch_request *fetch_op_request(struct fetch_op *fetch_op, msec now);
/* The offset from which the broker was asked, or -1. */
int64_t fetch_op_offset(const struct fetch_op *fetch_op, struct span topic, int32_t partition);
/* Fills in the answer, with its records in `records`. False if the broker should be asked again. */
MUST_CHECK bool fetch_op_digest(struct fetch_op *fetch_op, struct fetch_response *response,
                                struct sink *records, msec now);

void skip_offsets_free(struct skip_offsets *skip_offsets);

#endif
