/*
 * Requests that the proxy reads only to route them. It takes their names and partitions and the
 * answers' errors, and keeps the rest as it came.
 */
#ifndef PROTOCOL_MESSAGES_ROUTED_H
#define PROTOCOL_MESSAGES_ROUTED_H

#include "protocol/schema.h"

/* Each table uses the members that its message has. */
struct routed_entry {
	struct span name;
	int32_t index;
	int64_t offset;
	int16_t error;
	struct span error_message, details;
	ARRAY_OF(struct routed_entry) partitions;
	ARRAY_OF(int32_t) indexes;
};

struct routed_message {
	int32_t throttle_ms;
	int16_t error;
	struct span name, details;
	ARRAY_OF(struct span) names;
	ARRAY_OF(struct routed_entry) entries;
};

struct active_producer {
	int64_t id;
	int32_t epoch, last_sequence;
	int64_t last_timestamp;
	int32_t coordinator_epoch;
	int64_t transaction_start;
};

/* The `details` of a partition in a DescribeProducers response. */
struct active_producers {
	ARRAY_OF(struct active_producer) all;
};

extern const struct schema active_producers_schema;

/* These begin with nothing that matters, with one name, and with a list of names. */
extern const struct schema unread_request_schema, named_request_schema, names_request_schema;
/* This begins with a throttle time and an error. */
extern const struct schema plain_response_schema;

extern const struct schema delete_records_request_schema, delete_records_response_schema;
extern const struct schema describe_producers_request_schema, describe_producers_response_schema;
extern const struct schema share_offsets_request_schema, share_offsets_response_schema;
extern const struct schema describe_groups_response_schema, consumer_groups_response_schema;
extern const struct schema share_groups_response_schema, streams_groups_response_schema;
extern const struct schema delete_groups_response_schema, offset_delete_response_schema;
extern const struct schema list_groups_response_schema, list_transactions_response_schema;
extern const struct schema describe_transactions_response_schema;

#endif
