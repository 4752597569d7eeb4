#include "protocol/messages/fetch.h"

/* clang-format off */
#define STRUCT struct fetch_partition
static const struct schema fetch_partition_schema = SCHEMA(
	{PARTITION(index)},
	{FIELD(leader_epoch), .since = 9, .absent = -1, .optional = true},
	{FIELD(offset)},
	{FIELD(last_fetched_epoch), .since = 12, .absent = -1},
	{FIELD(log_start_offset), .since = 5, .absent = -1, .optional = true},
	{FIELD(max_bytes)});
#undef STRUCT

#define STRUCT struct fetch_topic
static const struct schema fetch_topic_schema = SCHEMA(
	{NAME(name), .before = 13},
	{TOPIC_ID(id), .since = 13},
	{ITEMS(partitions, fetch_partition_schema)});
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
	{ITEMS(topics, fetch_topic_schema)},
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
	{PARTITION(index)},
	{ERROR(error)},
	{FIELD(high_watermark), .absent = -1},
	{FIELD(last_stable_offset), .since = 4, .absent = -1},
	{FIELD(log_start_offset), .since = 5, .absent = -1},
	{ARRAY(aborted, aborted_transaction_schema), .since = 4, .nullable = true},
	{FIELD(preferred_replica), .since = 11, .absent = -1},
	{BYTES(records), .nullable = true});
#undef STRUCT

#define STRUCT struct fetched_topic
static const struct schema fetched_topic_schema = SCHEMA(
	{NAME(name), .before = 13},
	{TOPIC_ID(id), .since = 13},
	{ITEMS(partitions, fetched_partition_schema)});
#undef STRUCT

#define STRUCT struct fetch_response
const struct schema fetch_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 1},
	{ERROR(error), .since = 7},
	{FIELD(session_id), .since = 7},
	{ITEMS(topics, fetched_topic_schema)});
#undef STRUCT

#define STRUCT struct fetch_head
static const struct schema answer_head_schema = BARE_SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ERROR(error), .since = 7},
	{FIELD(session_id), .since = 7},
	{COUNT(topics)});
static const struct schema topic_head_schema = BARE_SCHEMA(
	{FIELD(name), .before = 13},
	{FIELD(id), .since = 13},
	{COUNT(partitions)});
#undef STRUCT

#define STRUCT struct offset_query
static const struct schema offset_query_schema = SCHEMA(
	{PARTITION(index)},
	{FIELD(leader_epoch), .since = 4, .absent = -1, .optional = true},
	{FIELD(timestamp)},
	{FIELD(max_offsets), .before = 1, .absent = 1});
#undef STRUCT

#define STRUCT struct offset_query_topic
static const struct schema offset_query_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, offset_query_schema)});
#undef STRUCT

#define STRUCT struct list_offsets_request
const struct schema list_offsets_request_schema = SCHEMA(
	{FIELD(replica)},
	{FIELD(isolation), .since = 2},
	{ITEMS(topics, offset_query_topic_schema)},
	{FIELD(timeout_ms), .since = 10, .optional = true});
#undef STRUCT

#define STRUCT struct listed_offset
static const struct schema listed_offset_schema = SCHEMA(
	{PARTITION(index)},
	{ERROR(error)},
	{ARRAY(offsets, int64_schema), .before = 1},
	{FIELD(timestamp), .since = 1, .absent = -1},
	{FIELD(offset), .since = 1, .absent = -1},
	{FIELD(leader_epoch), .since = 4, .absent = -1});
#undef STRUCT

#define STRUCT struct listed_topic
static const struct schema listed_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, listed_offset_schema)});
#undef STRUCT

#define STRUCT struct list_offsets_response
const struct schema list_offsets_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 2},
	{ITEMS(topics, listed_topic_schema)});
#undef STRUCT

#define STRUCT struct epoch_query
static const struct schema epoch_query_schema = SCHEMA(
	{PARTITION(index)},
	{FIELD(current_epoch), .since = 2, .absent = -1},
	{FIELD(epoch)});
#undef STRUCT

#define STRUCT struct epoch_query_topic
static const struct schema epoch_query_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, epoch_query_schema)});
#undef STRUCT

#define STRUCT struct epoch_end_request
const struct schema epoch_end_request_schema = SCHEMA(
	{FIELD(replica), .since = 3, .absent = -2},
	{ITEMS(topics, epoch_query_topic_schema)});
#undef STRUCT

#define STRUCT struct epoch_end
static const struct schema epoch_end_schema = SCHEMA(
	{ERROR(error)},
	{PARTITION(index)},
	{FIELD(epoch), .since = 1, .absent = -1},
	{FIELD(offset), .absent = -1});
#undef STRUCT

#define STRUCT struct epoch_end_topic
static const struct schema epoch_end_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, epoch_end_schema)});
#undef STRUCT

#define STRUCT struct epoch_end_response
const struct schema epoch_end_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 2},
	{ITEMS(topics, epoch_end_topic_schema)});
#undef STRUCT
/* clang-format on */

bool fetch_head_read(struct dialect dialect, struct cursor *in, struct fetch_head *head)
{
	struct fetch_head topic;

	schema_read(&answer_head_schema, dialect, in, NULL, head);
	schema_read(&topic_head_schema, dialect, in, NULL, &topic);
	head->name = topic.name;
	head->id = topic.id;
	head->partitions = topic.partitions;
	return !in->error && head->topics == 1 && head->partitions >= 0 &&
	       head->partitions < INT32_MAX / 2;
}

void fetch_head_write(struct dialect dialect, struct fetch_head head,
                      const struct fetch_response *others, struct sink *out)
{
	const struct fetched_topic *same = NULL;

	EACH(topic, others->topics) {
		if (!same && span_equal(topic->name, head.name) && uuid_equal(topic->id, head.id))
			same = topic;
	}
	head.topics += others->topics.count - (same != NULL);
	head.partitions += same ? same->partitions.count : 0;
	schema_write(&answer_head_schema, dialect, &head, out, NULL);
	EACH(topic, others->topics) {
		if (topic != same)
			schema_write(&fetched_topic_schema, dialect, topic, out, NULL);
	}
	schema_write(&topic_head_schema, dialect, &head, out, NULL);
	for (int32_t i = 0; same && i < same->partitions.count; i++)
		schema_write(&fetched_partition_schema, dialect, &same->partitions.items[i], out,
		             NULL);
}
