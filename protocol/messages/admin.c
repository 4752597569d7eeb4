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
/* clang-format on */
