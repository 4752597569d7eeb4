/* Fetch, and the requests that say where to fetch from: ListOffsets and OffsetForLeaderEpoch. */
#ifndef PROTOCOL_MESSAGES_FETCH_H
#define PROTOCOL_MESSAGES_FETCH_H

#include "protocol/schema.h"

#define LAST_FETCH_WITH_NAMES 12
/* Later versions differ only in tagged fields, which name brokers or are for followers. */
#define LAST_FETCH_WITHOUT_ADDRESSES 15

/* As an epoch of a fetch session: none is wanted. An epoch above 0 marks a partial request. */
#define NO_FETCH_SESSION (-1)

/* In place of a timestamp. */
#define LATEST_OFFSET (-1)
#define EARLIEST_OFFSET (-2)

enum {
	READ_UNCOMMITTED,
	READ_COMMITTED,
};

struct fetch_partition {
	int32_t index;
	int32_t leader_epoch;
	int64_t offset;
	int32_t last_fetched_epoch;
	int64_t log_start_offset;
	int32_t max_bytes;
};

struct fetch_topic {
	struct span name;
	struct uuid id;
	ARRAY_OF(struct fetch_partition) partitions;
};

struct forgotten_topic {
	struct span name;
	struct uuid id;
	ARRAY_OF(int32_t) partitions;
};

struct fetch_request {
	int32_t replica;
	int32_t max_wait_ms;
	int32_t min_bytes;
	int32_t max_bytes;
	int8_t isolation;
	int32_t session_id;
	int32_t session_epoch;
	ARRAY_OF(struct fetch_topic) topics;
	ARRAY_OF(struct forgotten_topic) forgotten;
	struct span rack;
};

struct aborted_transaction {
	int64_t producer_id;
	int64_t first_offset;
	bool ended; /* for the reader to note that it has passed the marker */
};

struct fetched_partition {
	int32_t index;
	int16_t error;
	int64_t high_watermark;
	int64_t last_stable_offset;
	int64_t log_start_offset;
	ARRAY_OF(struct aborted_transaction) aborted;
	int32_t preferred_replica;
	struct span records;
};

struct fetched_topic {
	struct span name;
	struct uuid id;
	ARRAY_OF(struct fetched_partition) partitions;
};

struct fetch_response {
	int32_t throttle_ms;
	int16_t error;
	int32_t session_id;
	ARRAY_OF(struct fetched_topic) topics;
};

/* What a Fetch response with one topic has before its first partition. */
struct fetch_head {
	int32_t throttle_ms;
	int16_t error;
	int32_t session_id;
	int32_t topics;
	struct span name;
	struct uuid id;
	int32_t partitions;
};

/* False unless the response has exactly one topic. */
MUST_CHECK bool fetch_head_read(struct dialect dialect, struct cursor *in, struct fetch_head *head);
/* Writes what can take the head's place, so that the response has the `others` too. */
void fetch_head_write(struct dialect dialect, struct fetch_head head,
                      const struct fetch_response *others, struct sink *out);

struct offset_query {
	int32_t index;
	int32_t leader_epoch;
	int64_t timestamp;
	int32_t max_offsets;
};

struct offset_query_topic {
	struct span name;
	ARRAY_OF(struct offset_query) partitions;
};

struct list_offsets_request {
	int32_t replica;
	int8_t isolation;
	ARRAY_OF(struct offset_query_topic) topics;
	int32_t timeout_ms;
};

struct listed_offset {
	int32_t index;
	int16_t error;
	ARRAY_OF(int64_t) offsets; /* descending */
	int64_t timestamp;
	int64_t offset;
	int32_t leader_epoch;
};

struct listed_topic {
	struct span name;
	ARRAY_OF(struct listed_offset) partitions;
};

struct list_offsets_response {
	int32_t throttle_ms;
	ARRAY_OF(struct listed_topic) topics;
};

struct epoch_query {
	int32_t index;
	int32_t current_epoch;
	int32_t epoch;
};

struct epoch_query_topic {
	struct span name;
	ARRAY_OF(struct epoch_query) partitions;
};

struct epoch_end_request {
	int32_t replica;
	ARRAY_OF(struct epoch_query_topic) topics;
};

struct epoch_end {
	int16_t error;
	int32_t index;
	int32_t epoch;
	int64_t offset;
};

struct epoch_end_topic {
	struct span name;
	ARRAY_OF(struct epoch_end) partitions;
};

struct epoch_end_response {
	int32_t throttle_ms;
	ARRAY_OF(struct epoch_end_topic) topics;
};

extern const struct schema fetch_request_schema, fetch_response_schema;
extern const struct schema list_offsets_request_schema, list_offsets_response_schema;
extern const struct schema epoch_end_request_schema, epoch_end_response_schema;

#endif
