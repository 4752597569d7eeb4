#include "protocol/messages/fetch.h"

/* clang-format off */
#define STRUCT struct fetch_partition
static const struct schema fetch_partition_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(leader_epoch), .since = 9, .absent = -1, .optional = true},
	{FIELD(offset)},
	{FIELD(last_fetched_epoch), .since = 12, .absent = -1},
	{FIELD(log_start_offset), .since = 5, .absent = -1, .optional = true},
	{FIELD(max_bytes)});
#undef STRUCT

#define STRUCT struct fetch_topic
static const struct schema fetch_topic_schema = SCHEMA(
	{FIELD(name), .before = 13},
	{FIELD(id), .since = 13},
	{ARRAY(partitions, fetch_partition_schema)});
#undef STRUCT

#define STRUCT struct forgotten_topic
static const struct schema forgotten_topic_schema = SCHEMA(
	{FIELD(name), .before = 13},
	{FIELD(id), .since = 13},
	{ARRAY(partitions, int32_schema)});
#undef STRUCT

#define STRUCT struct fetch_request
const struct schema fetch_request_schema = SCHEMA(
	{FIELD(replica), .before = 15, .absent = -1},
	{FIELD(max_wait_ms)},
	{FIELD(min_bytes)},
	{FIELD(max_bytes), .since = 3, .absent = INT32_MAX},
	{FIELD(isolation), .since = 4},
	{FIELD(session_id), .since = 7},
	{FIELD(session_epoch), .since = 7, .absent = NO_FETCH_SESSION},
	{ARRAY(topics, fetch_topic_schema)},
	{ARRAY(forgotten, forgotten_topic_schema), .since = 7},
	{FIELD(rack), .since = 11, .optional = true});
#undef STRUCT

#define STRUCT struct aborted_transaction
static const struct schema aborted_transaction_schema = SCHEMA(
	{FIELD(producer_id)},
	{FIELD(first_offset)});
#undef STRUCT

#define STRUCT struct fetched_partition
static const struct schema fetched_partition_schema = SCHEMA(
	{FIELD(index)},
	{ERROR(error)},
	{FIELD(high_watermark)},
	{FIELD(last_stable_offset), .since = 4, .absent = -1},
	{FIELD(log_start_offset), .since = 5, .absent = -1},
	{ARRAY(aborted, aborted_transaction_schema), .since = 4, .nullable = true},
	{FIELD(preferred_replica), .since = 11, .absent = -1},
	{BYTES(records), .nullable = true});
#undef STRUCT

#define STRUCT struct fetched_topic
static const struct schema fetched_topic_schema = SCHEMA(
	{FIELD(name), .before = 13},
	{FIELD(id), .since = 13},
	{ARRAY(partitions, fetched_partition_schema)});
#undef STRUCT

#define STRUCT struct fetch_response
const struct schema fetch_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ERROR(error), .since = 7},
	{FIELD(session_id), .since = 7},
	{ARRAY(topics, fetched_topic_schema)});
#undef STRUCT

#define STRUCT struct offset_query
static const struct schema offset_query_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(leader_epoch), .since = 4, .absent = -1, .optional = true},
	{FIELD(timestamp)},
	{FIELD(max_offsets), .before = 1, .absent = 1});
#undef STRUCT

#define STRUCT struct offset_query_topic
static const struct schema offset_query_topic_schema = SCHEMA(
	{FIELD(name)},
	{ARRAY(partitions, offset_query_schema)});
#undef STRUCT

#define STRUCT struct list_offsets_request
const struct schema list_offsets_request_schema = SCHEMA(
	{FIELD(replica)},
	{FIELD(isolation), .since = 2},
	{ARRAY(topics, offset_query_topic_schema)},
	{FIELD(timeout_ms), .since = 10, .optional = true});
#undef STRUCT

#define STRUCT struct listed_offset
static const struct schema listed_offset_schema = SCHEMA(
	{FIELD(index)},
	{ERROR(error)},
	{ARRAY(offsets, int64_schema), .before = 1},
	{FIELD(timestamp), .since = 1, .absent = -1},
	{FIELD(offset), .since = 1, .absent = -1},
	{FIELD(leader_epoch), .since = 4, .absent = -1});
#undef STRUCT

#define STRUCT struct listed_topic
static const struct schema listed_topic_schema = SCHEMA(
	{FIELD(name)},
	{ARRAY(partitions, listed_offset_schema)});
#undef STRUCT

#define STRUCT struct list_offsets_response
const struct schema list_offsets_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 2},
	{ARRAY(topics, listed_topic_schema)});
#undef STRUCT

#define STRUCT struct epoch_query
static const struct schema epoch_query_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(current_epoch), .since = 2, .absent = -1},
	{FIELD(epoch)});
#undef STRUCT

#define STRUCT struct epoch_query_topic
static const struct schema epoch_query_topic_schema = SCHEMA(
	{FIELD(name)},
	{ARRAY(partitions, epoch_query_schema)});
#undef STRUCT

#define STRUCT struct epoch_end_request
const struct schema epoch_end_request_schema = SCHEMA(
	{FIELD(replica), .since = 3, .absent = -2},
	{ARRAY(topics, epoch_query_topic_schema)});
#undef STRUCT

#define STRUCT struct epoch_end
static const struct schema epoch_end_schema = SCHEMA(
	{ERROR(error)},
	{FIELD(index)},
	{FIELD(epoch), .since = 1, .absent = -1},
	{FIELD(offset)});
#undef STRUCT

#define STRUCT struct epoch_end_topic
static const struct schema epoch_end_topic_schema = SCHEMA(
	{FIELD(name)},
	{ARRAY(partitions, epoch_end_schema)});
#undef STRUCT

#define STRUCT struct epoch_end_response
const struct schema epoch_end_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 2},
	{ARRAY(topics, epoch_end_topic_schema)});
#undef STRUCT
/* clang-format on */
