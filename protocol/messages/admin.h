/* The admin requests that oncegate looks into. */
#ifndef PROTOCOL_MESSAGES_ADMIN_H
#define PROTOCOL_MESSAGES_ADMIN_H

#include "protocol/schema.h"

#define RESOURCE_TOPIC 2
#define RESOURCE_BROKER 4
#define RESOURCE_BROKER_LOGGER 8
#define CONFIG_SOURCE_DEFAULT 5

struct config_resource {
	int8_t type;
	struct span name;
	ARRAY_OF(struct span) keys;
};

struct describe_configs_request {
	ARRAY_OF(struct config_resource) resources;
	bool include_synonyms;
	bool include_documentation;
};

struct config_synonym {
	struct span name, value;
	int8_t source;
};

struct config_entry {
	struct span name, value;
	bool read_only;
	bool is_default;
	int8_t source;
	bool sensitive;
	ARRAY_OF(struct config_synonym) synonyms;
	int8_t type;
	struct span documentation;
};

struct described_resource {
	int16_t error;
	struct span error_message;
	int8_t type;
	struct span name;
	ARRAY_OF(struct config_entry) entries;
};

struct describe_configs_response {
	int32_t throttle_ms;
	ARRAY_OF(struct described_resource) resources;
};

/* These ask for a topic's cleanup.policy, and give it from the answer: null after an error. */
struct config_resource policy_resource(struct span topic);
struct span described_policy(const struct described_resource *resource);
bool policy_compacts(struct span policy);

/* AlterConfigs and IncrementalAlterConfigs. */
struct altered_resource {
	int16_t error;
	struct span error_message;
	int8_t type;
	struct span name;
	struct span changes; /* in a request */
};

struct alter_configs {
	int32_t throttle_ms;
	ARRAY_OF(struct altered_resource) resources;
	bool validate_only;
};

/* A response of which the proxy writes only the error, to refuse the request. */
struct refused_response {
	int32_t throttle_ms;
	bool allows_other_replica_count;
	int16_t error;
	struct span error_message, details;
};

extern const struct schema describe_configs_request_schema, describe_configs_response_schema;
extern const struct schema alter_configs_request_schema, incremental_configs_request_schema;
extern const struct schema alter_configs_response_schema;
extern const struct schema reassign_response_schema, log_dirs_response_schema;
extern const struct schema unregister_response_schema;

#endif
