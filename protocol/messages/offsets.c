#include "protocol/messages/offsets.h"

/* clang-format off */
#define STRUCT struct commit_partition
static const struct schema commit_partition_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(offset)},
	{FIELD(leader_epoch), .since = 6, .absent = -1},
	{FIELD(timestamp), .since = 1, .before = 2, .absent = -1},
	{FIELD(metadata), .nullable = true});
#undef STRUCT

#define STRUCT struct commit_topic
static const struct schema commit_topic_schema = SCHEMA(
	{FIELD(name), .before = 10},
	{FIELD(id), .since = 10},
	{ARRAY(partitions, commit_partition_schema)});
#undef STRUCT

#define STRUCT struct offset_commit_request
const struct schema offset_commit_request_schema = SCHEMA(
	{NAME(group)},
	{FIELD(generation), .since = 1, .absent = -1},
	{FIELD(member), .since = 1},
	{FIELD(instance), .since = 7, .nullable = true},
	{FIELD(retention_ms), .since = 2, .before = 5, .absent = -1},
	{ARRAY(topics, commit_topic_schema)});
#undef STRUCT

#define STRUCT struct commit_result
static const struct schema commit_result_schema = SCHEMA(
	{FIELD(index)},
	{ERROR(error)});
#undef STRUCT

#define STRUCT struct commit_result_topic
static const struct schema commit_result_topic_schema = SCHEMA(
	{FIELD(name), .before = 10},
	{FIELD(id), .since = 10},
	{ARRAY(partitions, commit_result_schema)});
#undef STRUCT

#define STRUCT struct offset_commit_response
const struct schema offset_commit_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 3},
	{ARRAY(topics, commit_result_topic_schema)});
#undef STRUCT

#define STRUCT struct commit_partition
static const struct schema txn_commit_partition_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(offset)},
	{FIELD(leader_epoch), .since = 2, .absent = -1},
	{FIELD(metadata), .nullable = true});
#undef STRUCT

#define STRUCT struct commit_topic
static const struct schema txn_commit_topic_schema = SCHEMA(
	{FIELD(name)},
	{ARRAY(partitions, txn_commit_partition_schema)});
#undef STRUCT

#define STRUCT struct txn_offset_commit_request
const struct schema txn_offset_commit_request_schema = SCHEMA(
	{FIELD(transactional_id)},
	{NAME(group)},
	{FIELD(producer_id)},
	{FIELD(producer_epoch)},
	{FIELD(generation), .since = 3, .absent = -1},
	{FIELD(member), .since = 3},
	{FIELD(instance), .since = 3, .nullable = true},
	{ARRAY(topics, txn_commit_topic_schema)});
#undef STRUCT

#define STRUCT struct offset_commit_response
const struct schema txn_offset_commit_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ARRAY(topics, commit_result_topic_schema)});
#undef STRUCT

#define STRUCT struct asked_topic
static const struct schema asked_topic_schema = SCHEMA(
	{FIELD(name), .before = 10},
	{FIELD(id), .since = 10},
	{ARRAY(partitions, int32_schema)});
#undef STRUCT

#define STRUCT struct asked_group
static const struct schema asked_group_schema = SCHEMA(
	{NAME(name)},
	{FIELD(member), .since = 9, .nullable = true},
	{FIELD(member_epoch), .since = 9, .absent = -1},
	{ARRAY(topics, asked_topic_schema), .nullable = true});
#undef STRUCT

#define STRUCT struct offset_fetch_request
const struct schema offset_fetch_request_schema = SCHEMA(
	{NAME(group), .before = 8},
	{ARRAY(topics, asked_topic_schema), .before = 8, .nullable = true},
	{ITEMS(groups, asked_group_schema), .since = 8},
	{FIELD(require_stable), .since = 7});
#undef STRUCT

#define STRUCT struct committed_partition
static const struct schema committed_partition_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(offset)},
	{FIELD(leader_epoch), .since = 5, .absent = -1},
	{FIELD(metadata), .nullable = true},
	{ERROR(error)});
#undef STRUCT

#define STRUCT struct committed_topic
static const struct schema committed_topic_schema = SCHEMA(
	{FIELD(name), .before = 10},
	{FIELD(id), .since = 10},
	{ARRAY(partitions, committed_partition_schema)});
#undef STRUCT

#define STRUCT struct committed_group
static const struct schema committed_group_schema = SCHEMA(
	{NAME(name)},
	{ARRAY(topics, committed_topic_schema)},
	{ERROR(error)});
#undef STRUCT

#define STRUCT struct offset_fetch_response
const struct schema offset_fetch_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 3},
	{ARRAY(topics, committed_topic_schema), .before = 8},
	{ERROR(error), .since = 2, .before = 8},
	{ITEMS(groups, committed_group_schema), .since = 8});
#undef STRUCT
/* clang-format on */
