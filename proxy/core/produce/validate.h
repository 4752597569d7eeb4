/* Checks the records that a client sent for one partition, and makes a record set and a fingerprint
 * set of them. */
#ifndef PROXY_CORE_PRODUCE_VALIDATE_H
#define PROXY_CORE_PRODUCE_VALIDATE_H

#include "proxy/core/retry/history.h"

/* For one request. */
struct validation {
	struct buffer *frame; /* which the records lie in */
	struct history *history;
	struct history_conn *conn;
	msec now;
	msec wall;          /* for records without a timestamp */
	size_t batch_limit; /* of one batch, decompressed */

	size_t inflated_bytes, fingerprint_bytes; /* totals of the request so far */
	struct topic_partition tp;
	uint64_t salt;         /* records match only those with the same */
	const char *complaint; /* set with every error */
};

/* These return a Kafka error. A record set that is made holds a reference on its payload. */
int16_t validate_partition(struct validation *validation, struct span topic, int32_t partition);
int16_t validate_records(struct validation *validation, struct span records,
                         struct record_set *record_set, struct fingerprint_set **fingerprints);

/* Whether the records carry a producer ID of their own. */
bool records_have_producer_id(struct span records);

#endif
