#include "protocol/messages/topics.h"

/* clang-format off */
#define STRUCT struct replica_assignment
static const struct schema replica_assignment_schema = SCHEMA(
	{FIELD(index)},
	{ARRAY(brokers, int32_schema)});
#undef STRUCT

#define STRUCT struct topic_setting
static const struct schema topic_setting_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(value), .nullable = true});
#undef STRUCT

#define STRUCT struct new_topic
static const struct schema new_topic_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(partitions)},
	{FIELD(replicas)},
	{ARRAY(assignments, replica_assignment_schema)},
	{ARRAY(settings, topic_setting_schema)});
#undef STRUCT

#define STRUCT struct create_topics_request
const struct schema create_topics_request_schema = SCHEMA(
	{ARRAY(topics, new_topic_schema)},
	{FIELD(timeout_ms)},
	{FIELD(validate_only), .since = 1});
#undef STRUCT

#define STRUCT struct created_setting
static const struct schema created_setting_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(value), .nullable = true},
	{FIELD(read_only)},
	{FIELD(source)},
	{FIELD(sensitive)});
#undef STRUCT

#define STRUCT struct created_topic
static const struct schema created_topic_schema = SCHEMA(
	{FIELD(name)},
	{FIELD(id), .since = 7},
	{ERROR(error)},
	{FIELD(error_message), .since = 1, .nullable = true},
	{FIELD(partitions), .since = 5, .absent = -1},
	{FIELD(replicas), .since = 5, .absent = -1},
	{ARRAY(settings, created_setting_schema), .since = 5, .nullable = true});
#undef STRUCT

#define STRUCT struct create_topics_response
const struct schema create_topics_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 2},
	{ARRAY(topics, created_topic_schema)});
#undef STRUCT

#define STRUCT struct doomed_topic
static const struct schema doomed_topic_schema = SCHEMA(
	{FIELD(name), .nullable = true},
	{FIELD(id)});
#undef STRUCT

#define STRUCT struct delete_topics_request
const struct schema delete_topics_request_schema = SCHEMA(
	{ARRAY(topics, doomed_topic_schema), .since = 6},
	{ARRAY(names, string_schema), .before = 6},
	{FIELD(timeout_ms)});
#undef STRUCT

#define STRUCT struct deleted_topic
static const struct schema deleted_topic_schema = SCHEMA(
	{FIELD(name), .nullable = true},
	{FIELD(id), .since = 6},
	{ERROR(error)},
	{FIELD(error_message), .since = 5, .nullable = true});
#undef STRUCT

#define STRUCT struct delete_topics_response
const struct schema delete_topics_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ARRAY(topics, deleted_topic_schema)});
#undef STRUCT
/* clang-format on */
