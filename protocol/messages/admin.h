/* The admin requests that oncegate looks into. */
#ifndef PROTOCOL_MESSAGES_ADMIN_H
#define PROTOCOL_MESSAGES_ADMIN_H

#include "protocol/schema.h"

#define RESOURCE_TOPIC 2
#define RESOURCE_BROKER 4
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

extern const struct schema describe_configs_request_schema, describe_configs_response_schema;

#endif
