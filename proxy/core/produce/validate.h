/* Checks a client's records for one partition, and makes their record set and fingerprint set. */
#ifndef PROXY_CORE_PRODUCE_VALIDATE_H
#define PROXY_CORE_PRODUCE_VALIDATE_H

#include "proxy/core/produce/precheck.h"

/* The state of validating one request. */
struct validation {
	struct buffer *frame; /* holds the records */
	struct precheck **prechecks;
	struct history *history;
	struct history_conn *conn;
	msec now;
	msec wall;          /* for records without a timestamp */
	size_t batch_limit; /* of one batch, decompressed */

	size_t inflated_bytes, fingerprint_bytes; /* totals of the request so far */
	struct topic_partition tp;
	uint64_t salt;         /* records match only those with the same salt */
	const char *complaint; /* a constant; set with every error */
};

/* These return a Kafka error. A record set that is made holds a reference on its payload. */
int16_t validate_partition(struct validation *validation, struct span topic, int32_t partition);
int16_t validate_records(struct validation *validation, struct span records,
                         struct record_set *record_set, struct fingerprint_set **fingerprints);

/* Whether the records carry a producer ID of their own. */
bool records_have_producer_id(struct span records);

#endif
