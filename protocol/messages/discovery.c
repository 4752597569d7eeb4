#include "protocol/messages/discovery.h"

/* clang-format off */
#define STRUCT struct api_versions_request
const struct schema api_versions_request_schema = SCHEMA(
	{FIELD(software_name), .since = 3},
	{FIELD(software_version), .since = 3});
#undef STRUCT

#define STRUCT struct api_range
static const struct schema api_range_schema = SCHEMA(
	{FIELD(key)},
	{FIELD(min)},
	{FIELD(max)});
#undef STRUCT

#define STRUCT struct api_versions_response
const struct schema api_versions_response_schema = SCHEMA(
	{ERROR(error)},
	{ARRAY(apis, api_range_schema)},
	{FIELD(throttle_ms), .since = 1},
	{TAGS(features), .since = 3});
#undef STRUCT

#define STRUCT struct metadata_name
static const struct schema metadata_name_schema = SCHEMA(
	{FIELD(id), .since = 10},
	{FIELD(name), .nullable = true});
#undef STRUCT

#define STRUCT struct metadata_request
const struct schema metadata_request_schema = SCHEMA(
	{ARRAY(topics, metadata_name_schema), .nullable = true},
	{FIELD(allow_auto_create), .since = 4, .absent = true},
	{FIELD(include_cluster_operations), .since = 8, .before = 11},
	{FIELD(include_topic_operations), .since = 8});
#undef STRUCT

#define STRUCT struct metadata_broker
static const struct schema metadata_broker_schema = SCHEMA(
	{FIELD(node.id)},
	{FIELD(node.host)},
	{FIELD(node.port)},
	{FIELD(rack), .since = 1, .nullable = true});
#undef STRUCT

#define STRUCT struct metadata_partition
static const struct schema metadata_partition_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(index)},
	{FIELD(leader)},
	{FIELD(leader_epoch), .since = 7, .absent = -1},
	{ARRAY(replicas, int32_schema)},
	{ARRAY(in_sync, int32_schema)},
	{ARRAY(offline, int32_schema), .since = 5});
#undef STRUCT

#define STRUCT struct metadata_topic
static const struct schema metadata_topic_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(name), .nullable = true},
	{FIELD(id), .since = 10},
	{FIELD(internal), .since = 1},
	{ARRAY(partitions, metadata_partition_schema)},
	{FIELD(operations), .since = 8, .absent = INT32_MIN});
#undef STRUCT

#define STRUCT struct metadata_response
const struct schema metadata_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 3},
	{ARRAY(brokers, metadata_broker_schema)},
	{FIELD(cluster_id), .since = 2, .nullable = true},
	{FIELD(controller), .since = 1, .absent = -1},
	{ARRAY(topics, metadata_topic_schema)},
	{FIELD(operations), .since = 8, .before = 11, .absent = INT32_MIN},
	{ERROR(error), .since = 13});
#undef STRUCT

#define STRUCT struct find_coordinator_request
const struct schema find_coordinator_request_schema = SCHEMA(
	{FIELD(key), .before = 4},
	{FIELD(key_type), .since = 1},
	{ARRAY(keys, string_schema), .since = 4});
#undef STRUCT

#define STRUCT struct coordinator
static const struct schema coordinator_schema = SCHEMA(
	{FIELD(key)},
	{FIELD(node.id)},
	{FIELD(node.host)},
	{FIELD(node.port)},
	{ERROR(error)},
	{FIELD(error_message), .nullable = true});
#undef STRUCT

#define STRUCT struct find_coordinator_response
const struct schema find_coordinator_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{FIELD(only.error), .before = 4},
	{FIELD(only.error_message), .since = 1, .before = 4, .nullable = true},
	{FIELD(only.node.id), .before = 4, .absent = -1},
	{FIELD(only.node.host), .before = 4},
	{FIELD(only.node.port), .before = 4},
	{ARRAY(coordinators, coordinator_schema), .since = 4});
#undef STRUCT

#define STRUCT struct describe_cluster_request
const struct schema describe_cluster_request_schema = SCHEMA(
	{FIELD(include_operations)},
	{FIELD(endpoint_type), .since = 1, .absent = 1},
	{FIELD(include_fenced), .since = 2});
#undef STRUCT

#define STRUCT struct described_broker
static const struct schema described_broker_schema = SCHEMA(
	{FIELD(node.id)},
	{FIELD(node.host)},
	{FIELD(node.port)},
	{FIELD(rack), .nullable = true},
	{FIELD(fenced), .since = 2});
#undef STRUCT

#define STRUCT struct describe_cluster_response
const struct schema describe_cluster_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{FIELD(error_message), .nullable = true},
	{FIELD(endpoint_type), .since = 1, .absent = 1},
	{FIELD(cluster_id)},
	{FIELD(controller)},
	{ARRAY(brokers, described_broker_schema)},
	{FIELD(operations)});
#undef STRUCT
/* clang-format on */

#define SUPPORTED_FEATURES_TAG 0

/* Appends the features whose lowest level is above 0, and returns their number. */
static uint64_t keep_features_above_0(struct span supported, struct sink *out)
{
	struct cursor in = cursor_over(supported);
	uint64_t kept = 0;

	for (uint64_t left = cursor_uvarint(&in); left > 1 && !in.error; left--) {
		const uint8_t *start = in.at;

		cursor_take(&in, cursor_uvarint(&in) - 1); /* the name */
		int16_t lowest = cursor_int16(&in);
		cursor_int16(&in);
		cursor_skip_tags(&in);
		if (in.error || lowest == 0)
			continue;
		sink_put(out, start, (size_t)(in.at - start));
		kept++;
	}
	return kept;
}

/* Clients of version 3 fail on a feature that supports level 0. Tags come in rising order. */
void features_for_version_3(struct span features, struct sink *out)
{
	struct cursor in = cursor_over(features);
	uint64_t tags = cursor_uvarint(&in);
	struct sink kept = {0}, list = {0};

	if (tags == 0 || cursor_uvarint(&in) != SUPPORTED_FEATURES_TAG) {
		sink_put(out, features.data, features.len);
		return;
	}

	uint64_t count = keep_features_above_0(cursor_take(&in, cursor_uvarint(&in)), &kept);
	sink_uvarint(out, count > 0 ? tags : tags - 1);
	if (count > 0) {
		sink_uvarint(&list, count + 1);
		sink_put(&list, kept.data, kept.len);
		sink_uvarint(out, SUPPORTED_FEATURES_TAG);
		sink_uvarint(out, list.len);
		sink_put(out, list.data, list.len);
	}
	sink_put(out, in.at, cursor_left(&in));
	out->failed |= kept.failed || list.failed;
	sink_free(&kept);
	sink_free(&list);
}

/* Later versions begin with the same two fields. */
struct api_versions_request api_versions_software(int16_t version, struct cursor body)
{
	struct api_versions_request request = {0};

	if (version >= FIRST_WITH_SOFTWARE)
		schema_read(&api_versions_request_schema,
		            (struct dialect){.version = FIRST_WITH_SOFTWARE, .flexible = true},
		            &body, NULL, &request);
	return request;
}
