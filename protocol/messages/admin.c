#include "protocol/messages/admin.h"

/* clang-format off */
#define STRUCT struct config_resource
static const struct schema config_resource_schema = SCHEMA(
	{FIELD(type)},
	{FIELD(name)},
	{ARRAY(keys, string_schema), .nullable = true});
#undef STRUCT

#define STRUCT struct describe_configs_request
const struct schema describe_configs_request_schema = SCHEMA(
	{ARRAY(resources, config_resource_schema)},
	{FIELD(include_synonyms), .since = 1},
	{FIELD(include_documentation), .since = 3});
#undef STRUCT

#define STRUCT struct config_synonym
static const struct schema config_synonym_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(value), .nullable = true},
	{FIELD(source)});
#undef STRUCT

#define STRUCT struct config_entry
static const struct schema config_entry_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(value), .nullable = true},
	{FIELD(read_only)},
	{FIELD(is_default), .before = 1},
	{FIELD(source), .since = 1, .absent = -1},
	{FIELD(sensitive)},
	{ARRAY(synonyms, config_synonym_schema), .since = 1},
	{FIELD(type), .since = 3},
	{FIELD(documentation), .since = 3, .nullable = true});
#undef STRUCT

#define STRUCT struct described_resource
static const struct schema described_resource_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(error_message), .nullable = true},
	{FIELD(type)},
	{FIELD(name)},
	{ARRAY(entries, config_entry_schema)});
#undef STRUCT

#define STRUCT struct describe_configs_response
const struct schema describe_configs_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ARRAY(resources, described_resource_schema)});
#undef STRUCT

static const struct schema change_layout = LAYOUT(
	{WIRE(STRING, name)},
	{WIRE(STRING, value), .nullable = true});
static const struct schema changes_layout = BARE_LAYOUT({WIRE_ARRAY(changes, change_layout)});
static const struct schema operation_layout = LAYOUT(
	{WIRE(STRING, name)},
	{WIRE(INT8, operation)},
	{WIRE(STRING, value), .nullable = true});
static const struct schema operations_layout = BARE_LAYOUT({WIRE_ARRAY(changes, operation_layout)});

#define STRUCT struct altered_resource
static const struct schema altered_schema = SCHEMA(
	{FIELD(type)},
	{FIELD(name)},
	{KEPT(changes, changes_layout)});
static const struct schema incrementally_altered_schema = SCHEMA(
	{FIELD(type)},
	{FIELD(name)},
	{KEPT(changes, operations_layout)});
static const struct schema alter_result_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(error_message), .nullable = true},
	{FIELD(type)},
	{FIELD(name)});
#undef STRUCT

#define STRUCT struct alter_configs
const struct schema alter_configs_request_schema = SCHEMA(
	{ARRAY(resources, altered_schema)},
	{FIELD(validate_only)});
const struct schema incremental_configs_request_schema = SCHEMA(
	{ARRAY(resources, incrementally_altered_schema)},
	{FIELD(validate_only)});
const struct schema alter_configs_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ARRAY(resources, alter_result_schema)});
#undef STRUCT

/* These arrays are only ever written empty, so their elements need no description. */
static const struct schema no_results_layout = BARE_LAYOUT({WIRE_ARRAY(results, int32_schema)});

#define STRUCT struct refused_response
const struct schema reassign_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{FIELD(allows_other_replica_count), .since = 1},
	{ERROR(error)},
	{ERROR_MESSAGE(error_message)},
	{KEPT(details, no_results_layout)});
const struct schema log_dirs_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error), .since = 3},
	{KEPT(details, no_results_layout)});
const struct schema unregister_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{ERROR_MESSAGE(error_message)});
#undef STRUCT
/* clang-format on */

struct config_resource policy_resource(struct span topic)
{
	static const char name[] = "cleanup.policy";
	static struct span key = {(const uint8_t *)name, sizeof(name) - 1};

	return (struct config_resource){.type = RESOURCE_TOPIC, .name = topic, .keys = {&key, 1}};
}

struct span described_policy(const struct described_resource *resource)
{
	return !resource->error && resource->entries.count == 1 ? resource->entries.items->value
	                                                        : (struct span){0};
}

bool policy_compacts(struct span policy)
{
	return policy.data && memmem(policy.data, policy.len, "compact", strlen("compact"));
}
