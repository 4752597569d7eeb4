/* Produce and InitProducerId. */
#ifndef PROTOCOL_MESSAGES_PRODUCE_H
#define PROTOCOL_MESSAGES_PRODUCE_H

#include "protocol/schema.h"

#define LAST_PRODUCE_WITH_NAMES 12
#define ACKS_ALL (-1)
#define ACKS_LEADER 1

struct produce_partition {
	int32_t index;
	struct span records;
};

struct produce_topic {
	struct span name;
	ARRAY_OF(struct produce_partition) partitions;
	struct uuid id;
};

struct produce_request {
	struct span transactional_id;
	int16_t acks;
	int32_t timeout_ms;
	ARRAY_OF(struct produce_topic) topics;
};

struct record_error {
	int32_t index;
	struct span message;
};

typedef ARRAY_OF(struct record_error) record_error_list;

struct produced_partition {
	int32_t index;
	int16_t error;
	int64_t base_offset;
	int64_t log_append_time;
	int64_t log_start_offset;
	record_error_list record_errors;
	struct span error_message;
};

struct produced_topic {
	struct span name;
	ARRAY_OF(struct produced_partition) partitions;
	struct uuid id;
};

struct produce_response {
	ARRAY_OF(struct produced_topic) topics;
	int32_t throttle_ms;
};

struct init_producer_id_request {
	struct span transactional_id;
	int32_t transaction_timeout_ms;
	int64_t producer_id;
	int16_t producer_epoch;
};

struct init_producer_id_response {
	int32_t throttle_ms;
	int16_t error;
	int64_t producer_id;
	int16_t producer_epoch;
};

/* Reads no further than it must. A request that ends before that counts as one with acks. */
int16_t produce_request_acks(struct dialect dialect, struct cursor body);

extern const struct schema produce_request_schema, produce_response_schema;
extern const struct schema init_producer_id_request_schema, init_producer_id_response_schema;

#endif
