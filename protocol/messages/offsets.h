/* A group's committed offsets: OffsetCommit, TxnOffsetCommit and OffsetFetch. */
#ifndef PROTOCOL_MESSAGES_OFFSETS_H
#define PROTOCOL_MESSAGES_OFFSETS_H

#include "protocol/schema.h"

#define LAST_OFFSETS_WITH_NAMES 9

struct commit_partition {
	int32_t index;
	int64_t offset;
	int32_t leader_epoch;
	int64_t timestamp;
	struct span metadata;
};

struct commit_topic {
	struct span name;
	ARRAY_OF(struct commit_partition) partitions;
	struct uuid id;
};

struct offset_commit_request {
	struct span group;
	int32_t generation;
	struct span member;
	struct span instance;
	int64_t retention_ms;
	ARRAY_OF(struct commit_topic) topics;
};

struct commit_result {
	int32_t index;
	int16_t error;
};

struct commit_result_topic {
	struct span name;
	ARRAY_OF(struct commit_result) partitions;
	struct uuid id;
};

struct offset_commit_response {
	int32_t throttle_ms;
	ARRAY_OF(struct commit_result_topic) topics;
};

/* Its response is a struct offset_commit_response. */
struct txn_offset_commit_request {
	struct span transactional_id;
	struct span group;
	int64_t producer_id;
	int16_t producer_epoch;
	int32_t generation;
	struct span member;
	struct span instance;
	ARRAY_OF(struct commit_topic) topics;
};

struct asked_topic {
	struct span name;
	ARRAY_OF(int32_t) partitions;
	struct uuid id;
};

struct asked_group {
	struct span name;
	struct span member;
	int32_t member_epoch;
	ARRAY_OF(struct asked_topic) topics;
};

struct offset_fetch_request {
	struct span group;
	ARRAY_OF(struct asked_topic) topics;
	ARRAY_OF(struct asked_group) groups;
	bool require_stable;
};

struct committed_partition {
	int32_t index;
	int64_t offset;
	int32_t leader_epoch;
	struct span metadata;
	int16_t error;
};

struct committed_topic {
	struct span name;
	ARRAY_OF(struct committed_partition) partitions;
	struct uuid id;
};

struct committed_group {
	struct span name;
	ARRAY_OF(struct committed_topic) topics;
	int16_t error;
};

struct offset_fetch_response {
	int32_t throttle_ms;
	ARRAY_OF(struct committed_topic) topics;
	int16_t error;
	ARRAY_OF(struct committed_group) groups;
};

extern const struct schema offset_commit_request_schema, offset_commit_response_schema;
extern const struct schema txn_offset_commit_request_schema, txn_offset_commit_response_schema;
extern const struct schema offset_fetch_request_schema, offset_fetch_response_schema;

#endif
