/* CreateTopics and DeleteTopics. */
#ifndef PROTOCOL_MESSAGES_TOPICS_H
#define PROTOCOL_MESSAGES_TOPICS_H

#include "protocol/schema.h"

struct replica_assignment {
	int32_t index;
	ARRAY_OF(int32_t) brokers;
};

struct topic_setting {
	struct span name;
	struct span value;
};

struct new_topic {
	struct span name;
	int32_t partitions;
	int16_t replicas;
	ARRAY_OF(struct replica_assignment) assignments;
	ARRAY_OF(struct topic_setting) settings;
};

struct create_topics_request {
	ARRAY_OF(struct new_topic) topics;
	int32_t timeout_ms;
	bool validate_only;
};

struct created_setting {
	struct span name;
	struct span value;
	bool read_only;
	int8_t source;
	bool sensitive;
};

struct created_topic {
	struct span name;
	struct uuid id;
	int16_t error;
	struct span error_message;
	int32_t partitions;
	int16_t replicas;
	ARRAY_OF(struct created_setting) settings;
};

struct create_topics_response {
	int32_t throttle_ms;
	ARRAY_OF(struct created_topic) topics;
};

struct doomed_topic {
	struct span name;
	struct uuid id;
};

struct delete_topics_request {
	ARRAY_OF(struct doomed_topic) topics;
	ARRAY_OF(struct span) names;
	int32_t timeout_ms;
};

struct deleted_topic {
	struct span name;
	struct uuid id;
	int16_t error;
	struct span error_message;
};

struct delete_topics_response {
	int32_t throttle_ms;
	ARRAY_OF(struct deleted_topic) topics;
};

extern const struct schema create_topics_request_schema, create_topics_response_schema;
extern const struct schema delete_topics_request_schema, delete_topics_response_schema;

#endif
